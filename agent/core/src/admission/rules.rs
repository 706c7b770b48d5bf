//! Whether the API server would send a request to a webhook.

use crate::model::{Labels, Rule, Selector, Webhook, has_labels};

/// One kind of request, as admission sees it.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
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
    /// A namespace with these labels. A Namespace object is placed in itself.
    In(&'a Labels),
    AnyNamespace,
}

/// How sure it is that a request which fits a webhook's rules is sent to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Match {
    No,
    /// A match condition spares the users who usually make it.
    Unlikely,
    /// It depends on labels that are unknown, or on a match condition about the object or its namespace.
    Maybe,
    /// Only a match condition about something else, such as the user, could spare it.
    Likely,
    Certain,
}

/// `labels` is `None` where they are unknown.
pub fn by_object(webhook: &Webhook, labels: Option<&Labels>) -> Match {
    match labels {
        Some(labels) if !selects(&webhook.object_selector, labels) => Match::No,
        None if webhook.selects_objects() => Match::Maybe,
        _ => Match::Certain,
    }
}

/// By the rules and the namespace selector alone.
pub fn may_match(webhook: &Webhook, request: &Request) -> bool {
    let is_selected = || match request.place {
        Place::In(labels) => selects(&webhook.namespace_selector, labels),
        Place::Cluster | Place::AnyNamespace => true,
    };
    webhook.rules.iter().any(|rule| rule_matches(rule, request)) && is_selected()
}

pub fn rule_matches(rule: &Rule, request: &Request) -> bool {
    let (resource, subresource) = split(request.resource);
    let cluster_scoped = matches!(request.place, Place::Cluster) || resource == "namespaces";
    let in_scope = match rule.scope.as_str() {
        "Cluster" => cluster_scoped,
        "Namespaced" => !cluster_scoped,
        _ => true,
    };
    let names_it = |pattern: &String| {
        let (main, sub) = split(pattern);
        (main == "*" || main == resource) && (sub == "*" || sub == subresource)
    };
    rule.resources.iter().any(names_it)
        && in_scope
        && lists(&rule.operations, request.operation)
        && lists(&rule.api_groups, request.group)
        && request
            .version
            .is_none_or(|version| lists(&rule.api_versions, version))
}

/// As the rules of webhooks and of RBAC list things.
pub fn lists(values: &[String], value: &str) -> bool {
    values.iter().any(|listed| listed == "*" || listed == value)
}

pub fn split(resource: &str) -> (&str, &str) {
    resource.split_once('/').unwrap_or((resource, ""))
}

pub fn selects(selector: &Selector, labels: &Labels) -> bool {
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
