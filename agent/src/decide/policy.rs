//! What the operator allows.

use std::{str::FromStr, time::Duration};

use wildmatch::WildMatch;

use crate::{
    model::{Configuration, Namespace, Remedy, Webhook},
    text::parse_duration,
};

#[derive(Clone, Debug, clap::Args)]
pub struct Policy {
    /// How to take a stuck webhook out of the way
    #[arg(long, value_enum, default_value = "exempt")]
    pub remedy: Remedy,
    /// How long a webhook must fail before it is opened, when no cycle is visible
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    pub hold: Duration,
    /// Turn an exemption that has not helped for this long into a drop [default: never]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub drop_after: Option<Duration>,
    /// How long an automatic drop or delete may last before it falls back to an exemption
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = parse_duration)]
    pub max_drop: Duration,
    /// Never open configurations or webhooks with this name (repeatable; * and ? are wildcards)
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    pub protect: Vec<Glob>,
    /// Let writes to this namespace through as well, such as the CNI's (repeatable)
    #[arg(long = "recovery-namespace", value_name = "NS", value_delimiter = ',')]
    pub recovery_namespaces: Vec<Namespace>,
    /// Uncordon this node after a reboot, if no other node can run the webhook
    #[arg(long)]
    pub uncordon: bool,
    /// The node that this agent runs on.
    #[arg(skip)]
    pub node: String,
    /// When that node booted, in Unix seconds.
    #[arg(skip)]
    pub booted: Option<i64>,
}

impl Policy {
    pub fn protects(&self, config: &Configuration, webhook: &Webhook) -> bool {
        config.forbids_opening || self.protect.iter().any(|glob| glob.names(config, webhook))
    }
}

#[derive(Clone, Debug)]
pub struct Glob(WildMatch);

impl Glob {
    pub fn matches(&self, name: &str) -> bool {
        self.0.matches(name)
    }

    pub fn names(&self, config: &Configuration, webhook: &Webhook) -> bool {
        self.matches(&config.name) || self.matches(&webhook.name)
    }
}

impl FromStr for Glob {
    type Err = String;

    /// Refuses what could never match: a `--protect` that silently matches nothing protects nothing.
    fn from_str(text: &str) -> Result<Self, String> {
        let pattern = text.trim().to_ascii_lowercase();
        if pattern.starts_with(".*") || pattern.contains("-.*") {
            return Err("this is a glob, not a regular expression: write * for any text".into());
        }
        match pattern
            .chars()
            .find(|c| !c.is_ascii_alphanumeric() && !"-.*?".contains(*c))
        {
            Some('/') => Err("give the name alone, without a kind or a namespace before it".into()),
            Some(c) => Err(format!(
                "no name contains {c:?}; the only wildcards are * and ?"
            )),
            None if pattern.is_empty() => Err("the name is empty".into()),
            None => Ok(Self(WildMatch::new(&pattern))),
        }
    }
}

impl std::fmt::Display for Glob {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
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
            ("validatingwebhookconfiguration/x", "name alone"),
            ("'kyverno-*'", "no name contains"),
            ("^kyverno", "no name contains"),
            ("kyverno-{a,b}", "no name contains"),
            ("kyverno-.*", "regular expression"),
            (".*kyverno", "regular expression"),
            ("", "empty"),
        ] {
            assert!(glob(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
