//! Which needs a webhook blocks.

use super::{
    admission::Admission,
    needs::{Need, Requirement, State, Writes},
    rules::{self, Match, Place, Request},
    writes::{self, Scope, Table, VitalWrite},
};
use crate::model::{Address, Labels, Namespace, Webhook, World};

/// A need whose write a webhook blocks, or may.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Blockage {
    pub need: Need,
    pub state: State,
    pub write: VitalWrite,
    pub certainty: Match,
    /// The namespace of the CNI that makes or awaits the write.
    pub cni: Option<Namespace>,
    /// Set where the need is that of another dead backend, which the webhook's own waits for.
    pub of: Option<Address>,
}

impl Blockage {
    /// A need that is at least this far from met, and whose write the webhook is called for.
    pub fn is_cycle(&self, least: State) -> bool {
        self.state >= least && self.certainty >= Match::Likely
    }
}

/// The write of a requirement that the webhook most certainly blocks; of equals, the first.
pub fn find(webhook: &Webhook, requirement: &Requirement, world: &World) -> Option<Blockage> {
    let place = match &requirement.scope {
        Scope::Cluster => Place::Cluster,
        Scope::AnyNamespace => Place::AnyNamespace,
        Scope::In(namespace) => Place::In(world.labels_of(namespace)?),
    };
    let (request, certainty) = match requirement.writes {
        Writes::Listed(table) => listed(webhook, table, place, requirement)?,
        Writes::AnyKind => {
            let request = any_kind(webhook, place)?;
            // A rule's wildcard is no resource that a condition could be asked about.
            let is_concrete = !request.resource.contains('*') && request.group != "*";
            let certainty = match admission(request, requirement, None).certainty(webhook) {
                Match::No if is_concrete => return None,
                Match::No => Match::Unlikely,
                certainty => certainty,
            };
            (request, certainty)
        }
    };
    Some(Blockage {
        need: requirement.need,
        state: requirement.state,
        write: VitalWrite {
            operation: request.operation.to_owned(),
            resource: request.resource.to_owned(),
            scope: requirement.scope.clone(),
        },
        certainty,
        cni: requirement.cni.clone(),
        of: None,
    })
}

pub fn all(webhook: &Webhook, requirements: &[Requirement], world: &World) -> Vec<Blockage> {
    requirements
        .iter()
        .filter_map(|requirement| find(webhook, requirement, world))
        .collect()
}

/// Whether the webhook may block such writes in any namespace at all.
pub fn may_block(webhook: &Webhook, writes: Writes) -> bool {
    match writes {
        Writes::Listed(table) => writes::requests(table, Place::AnyNamespace)
            .any(|request| rules::may_match(webhook, &request)),
        Writes::AnyKind => any_kind(webhook, Place::AnyNamespace).is_some(),
    }
}

/// Whether the webhook may block what a controller writes to show that it is stuck.
pub fn hides_trouble(webhook: &Webhook) -> bool {
    may_block(webhook, Writes::Listed(writes::SIGNS_OF_TROUBLE))
}

/// Whether its rules may match a custom kind outside any namespace.
pub fn may_match_custom_cluster_kinds(webhook: &Webhook) -> bool {
    webhook.rules.iter().any(|rule| {
        let may_be_custom = !rule.resources.iter().all(|one| writes::is_known(one));
        let is_custom = |group: &String| {
            group.contains('.') && !group.ends_with(".k8s.io") || group == "*" && may_be_custom
        };
        rule.scope != "Namespaced" && rule.api_groups.iter().any(is_custom)
    })
}

fn listed<'a>(
    webhook: &Webhook,
    table: &'static Table,
    place: Place<'a>,
    requirement: &Requirement,
) -> Option<(Request<'a>, Match)> {
    let mut best: Option<(Request, Match)> = None;
    for request in writes::requests(table, place) {
        if !rules::may_match(webhook, &request) {
            continue;
        }
        let certainty = certainty(webhook, &request, requirement);
        if certainty > best.map_or(Match::No, |(_, best)| best) {
            best = Some((request, certainty));
        }
    }
    best
}

fn certainty(webhook: &Webhook, request: &Request, requirement: &Requirement) -> Match {
    if requirement.refused_by.contains(&webhook.name.as_str()) {
        return Match::Certain;
    }
    let on = |labels| admission(*request, requirement, labels).certainty(webhook);
    let none = Labels::new();

    match &requirement.objects {
        _ if writes::has_no_labels(request.resource) => on(Some(&none)),
        Some(objects) if webhook.reads_labels() => objects
            .iter()
            .map(|labels| on(Some(labels)))
            .max()
            .unwrap_or(Match::No),
        _ => on(None),
    }
}

fn admission<'a>(
    request: Request<'a>,
    requirement: &'a Requirement,
    labels: Option<&'a Labels>,
) -> Admission<'a> {
    let namespace = match &requirement.scope {
        Scope::In(namespace) => Some(namespace.as_str()),
        Scope::Cluster | Scope::AnyNamespace => None,
    };
    let name = (requirement.need == Need::Api).then_some("kubernetes");
    Admission {
        request,
        user: None,
        namespace,
        name,
        labels,
    }
}

/// A request, in the words of the webhook's own rules, for a kind that a backend may write as it starts.
fn any_kind<'a>(webhook: &'a Webhook, place: Place<'a>) -> Option<Request<'a>> {
    for rule in &webhook.rules {
        for resource in rule
            .resources
            .iter()
            .filter(|one| writes::may_be_start_up(one))
        {
            for operation in writes::SAVE {
                let request = Request {
                    operation,
                    group: rule.api_groups.first().map_or("", String::as_str),
                    version: None,
                    resource,
                    place,
                };
                if rules::may_match(webhook, &request) {
                    return Some(request);
                }
            }
        }
    }
    None
}
