//! Which needs a webhook blocks.

use std::time::Duration;

use super::lacks::NeedState;
use super::needs::{Need, Requirement, Writes};
use super::request::Admission;
use super::rules::{self, Match, Place, Request};
use super::start_up;
use super::writes::{self, Scope, Table, VitalWrite};
use crate::model::{Address, Kind, Labels, Namespace, Placed, Webhook, World};

/// A leader election gives up on a request after this long, and no other caller does so sooner.
const ELECTION_TIMEOUT: Duration = Duration::from_secs(5);

/// A need whose write a webhook blocks, or may.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Blockage {
    pub need: Need,
    pub state: NeedState,
    pub write: VitalWrite,
    pub certainty: Match,
    pub is_control_planes: bool,
    /// The status of the controller that makes the write names this webhook.
    pub is_reported: bool,
    /// The namespace of the network component that makes or awaits the write.
    pub component: Option<Namespace>,
    /// Set where the need is that of another dead backend, which the webhook's own waits for.
    pub of: Option<Address>,
}

impl Blockage {
    pub fn of(need: Need, state: NeedState, write: VitalWrite, certainty: Match) -> Self {
        Self {
            need,
            state,
            write,
            certainty,
            is_control_planes: false,
            is_reported: false,
            component: None,
            of: None,
        }
    }
}

/// The write of a requirement that the webhook most certainly blocks; of equals, the first.
pub fn find(webhook: &Webhook, requirement: &Requirement, world: &World) -> Option<Blockage> {
    let mut scope = &requirement.scope;
    let place = match scope {
        Scope::Cluster => Place::Cluster,
        Scope::AnyNamespace => Place::AnyNamespace,
        Scope::In(namespace) => Place::In(world.labels_of(namespace)?),
    };
    let (request, certainty) = match requirement.writes {
        Writes::Listed(table) => listed(webhook, table, place, requirement)?,
        Writes::AnyKind => {
            let request = start_up::find(webhook, requirement.role_rules, place)?;
            // A rule's wildcard is no resource that a condition could be asked about.
            let is_concrete = !request.resource.contains('*') && request.group != "*";
            let certainty = match admission(request, requirement, None).certainty(webhook) {
                Match::No if is_concrete => return None,
                Match::No => Match::Unlikely,
                certainty => certainty,
            };
            if !writes::is_namespaced(request.resource) {
                scope = &Scope::AnyNamespace;
            }
            (request, certainty)
        }
    };
    let write = VitalWrite {
        operation: request.operation.to_owned(),
        resource: request.resource.to_owned(),
        scope: scope.clone(),
    };
    Some(Blockage {
        is_control_planes: requirement.is_control_planes,
        is_reported: is_reported(webhook, requirement),
        component: requirement.component.clone(),
        ..Blockage::of(requirement.need, requirement.state, write, certainty)
    })
}

fn is_reported(webhook: &Webhook, requirement: &Requirement) -> bool {
    requirement.refused_by.contains(&webhook.name.as_str())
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
        Writes::AnyKind => start_up::find(webhook, None, Place::AnyNamespace).is_some(),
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
    if is_reported(webhook, requirement) {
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

/// Whether a caller would give up on these fail-open webhooks if they hung. Mutating ones are called in turn,
/// and validating ones at once.
pub fn outlast_callers<'a>(webhooks: impl Iterator<Item = Placed<'a>>) -> bool {
    let (mut mutating, mut validating) = (Duration::ZERO, Duration::ZERO);
    for Placed {
        webhook, config, ..
    } in webhooks
    {
        match config.id.kind {
            Kind::Mutating => mutating += webhook.timeout(),
            Kind::Validating => validating = validating.max(webhook.timeout()),
        }
    }
    mutating + validating >= ELECTION_TIMEOUT
}
