//! A dry run that shows whether calls to a webhook still fail. Reports may be old, or forged.

use std::collections::BTreeMap;

use unwedge_core::admission::request::Admission;
use unwedge_core::admission::rules::{self, Match, Place, Request};
use unwedge_core::model::{Labels, Selector, Webhook};

use crate::discovery::Creatable;

pub const NAME: &str = "unwedge-check";

#[derive(Clone, Debug, PartialEq)]
pub struct DryRun {
    pub of: Creatable,
    pub namespace: Option<String>,
    pub labels: Labels,
}

/// A creation of this kind that is sent to the webhook, unless a condition spares the person who makes it.
/// `first` is the namespace to prefer.
pub fn design(
    webhook: &Webhook,
    of: &Creatable,
    first: Option<&str>,
    namespaces: &BTreeMap<String, Labels>,
) -> Option<(DryRun, Match)> {
    let labels = satisfying(&webhook.object_selector);
    let preferred = first.and_then(|name| namespaces.get_key_value(name));
    let places: Vec<(Option<&String>, Place)> = if of.is_namespaced {
        let all = preferred.into_iter().chain(namespaces);
        all.map(|(name, labels)| (Some(name), Place::In(labels)))
            .collect()
    } else if of.resource == "namespaces" {
        vec![(None, Place::In(&labels))]
    } else {
        vec![(None, Place::Cluster)]
    };
    places.into_iter().find_map(|(namespace, place)| {
        let request = creation(of, place);
        let admission = Admission {
            request,
            user: None,
            namespace: namespace.map(String::as_str),
            name: Some(NAME),
            labels: Some(&labels),
        };
        let meets = admission.meets_as_dry_run(&webhook.match_conditions);
        let is_sent = rules::may_match(webhook, &request)
            && rules::by_object(webhook, Some(&labels)) == Match::Certain;
        let dry_run = || DryRun {
            of: of.clone(),
            namespace: namespace.cloned(),
            labels: labels.clone(),
        };
        (is_sent && meets != Some(false))
            .then(|| (dry_run(), meets.map_or(Match::Maybe, |_| Match::Certain)))
    })
}

impl DryRun {
    /// By its rules and its namespace selector.
    pub fn may_reach(&self, webhook: &Webhook, namespaces: &BTreeMap<String, Labels>) -> bool {
        let labels = self
            .namespace
            .as_ref()
            .and_then(|name| namespaces.get(name));
        rules::may_match(
            webhook,
            &creation(&self.of, labels.map_or(Place::Cluster, Place::In)),
        )
    }
}

fn creation<'a>(of: &'a Creatable, place: Place<'a>) -> Request<'a> {
    Request {
        operation: "CREATE",
        group: &of.group,
        version: Some(&of.version),
        resource: &of.resource,
        place,
    }
}

fn satisfying(selector: &Selector) -> Labels {
    let mut labels = selector.match_labels.clone();
    for requirement in &selector.match_expressions {
        if matches!(requirement.operator.as_str(), "In" | "Exists") {
            let value = requirement.values.first().cloned().unwrap_or_default();
            labels.entry(requirement.key.clone()).or_insert(value);
        }
    }
    labels
}
