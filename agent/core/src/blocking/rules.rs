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

/// Object selectors and match conditions depend on the object, so they count as a match.
pub fn may_match(webhook: &Webhook, request: &Request) -> bool {
    let selected = match request.place {
        Place::In(labels) => selects(&webhook.namespace_selector, labels),
        Place::Cluster | Place::AnyNamespace => true,
    };
    selected && webhook.rules.iter().any(|rule| rule_matches(rule, request))
}

fn rule_matches(rule: &Rule, request: &Request) -> bool {
    let lists = |values: &[String], value: &str| values.iter().any(|v| v == "*" || v == value);
    let (resource, subresource) = split(request.resource);
    let cluster_scoped = matches!(request.place, Place::Cluster) || resource == "namespaces";
    let in_scope = match rule.scope.as_str() {
        "Cluster" => cluster_scoped,
        "Namespaced" => !cluster_scoped,
        _ => true,
    };
    in_scope
        && lists(&rule.operations, request.operation)
        && lists(&rule.api_groups, request.group)
        && request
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
