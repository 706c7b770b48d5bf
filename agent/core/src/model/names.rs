//! Names and labels, checked where they enter.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

pub type Labels = BTreeMap<String, String>;

/// The one label of a namespace that nobody can change.
pub const NAME_LABEL: &str = "kubernetes.io/metadata.name";

pub fn has_labels(labels: &Labels, wanted: &Labels) -> bool {
    wanted
        .iter()
        .all(|(key, value)| labels.get(key) == Some(value))
}

/// Whether a Service with this selector picks pods with these labels. An empty one picks none.
pub fn picks(selector: &Labels, labels: &Labels) -> bool {
    !selector.is_empty() && has_labels(labels, selector)
}

/// As the names of namespaces and Services are.
pub fn is_dns_label(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (1..=63).contains(&name.len())
        && name.bytes().all(allowed)
        && !name.starts_with('-')
        && !name.ends_with('-')
}

/// A namespace name, checked so that it cannot break out of a CEL string or a URL path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Namespace(Arc<str>);

#[derive(Debug)]
pub struct InvalidNamespace;

impl Namespace {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The one namespace that holds both tenants and a part of the cluster.
    pub fn is_default(&self) -> bool {
        self.as_str() == "default"
    }

    pub fn runs_pods(&self) -> bool {
        !matches!(self.as_str(), "kube-node-lease" | "kube-public")
    }
}

impl AsRef<str> for Namespace {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl FromStr for Namespace {
    type Err = InvalidNamespace;

    fn from_str(name: &str) -> Result<Self, InvalidNamespace> {
        if is_dns_label(name) {
            Ok(Self(name.into()))
        } else {
            Err(InvalidNamespace)
        }
    }
}

impl<'de> Deserialize<'de> for Namespace {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        name.parse().map_err(|_| serde::de::Error::custom(name))
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A name in which `*` and `?` are wildcards.
#[derive(Clone, Debug)]
pub struct Glob(WildMatch);

#[derive(Debug, PartialEq)]
pub enum InvalidGlob {
    Empty,
    RegularExpression,
    HasPrefix,
    Character(char),
}

impl Glob {
    pub fn matches(&self, name: &str) -> bool {
        self.0.matches(name)
    }
}

impl FromStr for Glob {
    type Err = InvalidGlob;

    /// Refuses what could never match: a `--protect` that silently matches nothing protects nothing.
    fn from_str(text: &str) -> Result<Self, InvalidGlob> {
        let pattern = text.trim().to_ascii_lowercase();
        if pattern.starts_with(".*") || pattern.contains("-.*") {
            return Err(InvalidGlob::RegularExpression);
        }
        let is_foreign = |c: &char| !c.is_ascii_alphanumeric() && !"-.*?".contains(*c);
        match pattern.chars().find(is_foreign) {
            Some('/') => Err(InvalidGlob::HasPrefix),
            Some(other) => Err(InvalidGlob::Character(other)),
            None if pattern.is_empty() => Err(InvalidGlob::Empty),
            None => Ok(Self(WildMatch::new(&pattern))),
        }
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_match_or_name_the_mistake() {
        let glob = |text: &str| text.parse::<Glob>();
        assert!(
            glob("Kyverno-*")
                .unwrap()
                .matches("kyverno-resource-validating-webhook-cfg")
        );
        assert!(
            glob("*.gatekeeper.s?")
                .unwrap()
                .matches("validation.gatekeeper.sh")
        );
        assert!(!glob("kyverno").unwrap().matches("kyverno-x"));
        for (text, cause) in [
            ("validatingwebhookconfiguration/x", InvalidGlob::HasPrefix),
            ("'kyverno-*'", InvalidGlob::Character('\'')),
            ("^kyverno", InvalidGlob::Character('^')),
            ("kyverno-{a,b}", InvalidGlob::Character('{')),
            ("kyverno-.*", InvalidGlob::RegularExpression),
            (".*kyverno", InvalidGlob::RegularExpression),
            ("", InvalidGlob::Empty),
        ] {
            assert_eq!(glob(text).unwrap_err(), cause, "{text}");
        }
    }
}
