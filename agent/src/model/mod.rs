//! Plain data shared by the observers, the core and the writers. No I/O.

mod clock;
mod configuration;
mod record;
mod world;

pub use clock::{Now, Tick, seconds_between};
pub use configuration::*;
pub use record::*;
pub use world::*;

pub type Labels = std::collections::BTreeMap<String, String>;

/// As the names of namespaces and Services are.
pub fn is_dns_label(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    (1..=63).contains(&name.len()) && name.chars().all(allowed) && name.trim_matches('-') == name
}

/// A namespace name, checked so that it cannot break out of a CEL string or a URL path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Namespace(String);

impl Namespace {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl std::str::FromStr for Namespace {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        if is_dns_label(name) {
            Ok(Self(name.to_owned()))
        } else {
            Err(
                "not a namespace name (up to 63 lower-case letters, digits and inner dashes)"
                    .into(),
            )
        }
    }
}

impl std::fmt::Display for Namespace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}
