//! Whether the API server would send a write to a webhook.

use std::fmt;

use crate::model::{Labels, Rule, Selector, Webhook};

/// One kind of request, as admission sees it.
#[derive(Clone, Copy, Debug)]
pub struct Write<'a> {
    pub operation: &'a str,
    pub group: &'a str,
    /// `None` where the served version differs between clusters.
    pub version: Option<&'a str>,
    /// With its subresource, as in `pods/status`.
    pub resource: &'a str,
    pub place: Place<'a>,
}

#[derive(Clone, Copy, Debug)]
pub enum Place<'a> {
    Cluster,
    /// A namespace and its labels. A Namespace object is placed in itself.
    In(&'a str, &'a Labels),
    AnyNamespace,
}

impl fmt::Display for Write<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}",
            self.operation.to_ascii_lowercase(),
            self.resource
        )?;
        match self.place {
            Place::In(name, _) if self.resource == "namespaces" => write!(f, "/{name}"),
            Place::In(name, _) => write!(f, " in {name}"),
            Place::Cluster | Place::AnyNamespace => Ok(()),
        }
    }
}

/// Object selectors and match conditions depend on the object, so they count as a match.
pub fn may_match(webhook: &Webhook, write: &Write) -> bool {
    let selected = match write.place {
        Place::In(_, labels) => selects(&webhook.namespace_selector, labels),
        Place::Cluster | Place::AnyNamespace => true,
    };
    selected && webhook.rules.iter().any(|rule| rule_matches(rule, write))
}

fn rule_matches(rule: &Rule, write: &Write) -> bool {
    let lists = |values: &[String], value: &str| values.iter().any(|v| v == "*" || v == value);
    let (resource, subresource) = split(write.resource);
    let cluster_scoped = matches!(write.place, Place::Cluster) || resource == "namespaces";
    let in_scope = match rule.scope.as_str() {
        "Cluster" => cluster_scoped,
        "Namespaced" => !cluster_scoped,
        _ => true,
    };
    in_scope
        && lists(&rule.operations, write.operation)
        && lists(&rule.api_groups, write.group)
        && write
            .version
            .is_none_or(|version| lists(&rule.api_versions, version))
        && rule
            .resources
            .iter()
            .map(|pattern| split(pattern))
            .any(|(main, sub)| {
                (main == "*" || main == resource) && (sub == "*" || sub == subresource)
            })
}

fn split(resource: &str) -> (&str, &str) {
    resource.split_once('/').unwrap_or((resource, ""))
}

fn selects(selector: &Selector, labels: &Labels) -> bool {
    has_labels(labels, &selector.match_labels)
        && selector.match_expressions.iter().all(|requirement| {
            let value = labels.get(&requirement.key);
            let listed = value.is_some_and(|value| requirement.values.contains(value));
            match requirement.operator.as_str() {
                "In" => listed,
                "NotIn" => !listed,
                "Exists" => value.is_some(),
                "DoesNotExist" => value.is_none(),
                _ => true,
            }
        })
}

pub fn has_labels(labels: &Labels, wanted: &Labels) -> bool {
    wanted
        .iter()
        .all(|(key, value)| labels.get(key) == Some(value))
}
