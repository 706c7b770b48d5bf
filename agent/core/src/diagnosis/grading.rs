//! Grades what a webhook blocks, by the evidence of its outage. Nothing that an Event says raises a grade.

use super::facts::Facts;
use crate::admission::blockage::{self, Blockage};
use crate::admission::exemption::API_SERVER_USER;
use crate::admission::grade::{Blocked, Grade};
use crate::admission::lacks::NeedState;
use crate::admission::needs::Need;
use crate::admission::rules::{Match, split};
use crate::admission::start_up;
use crate::admission::writes::{self, Scope, VitalWrite};
use crate::model::{Refused, Tick, Timers, World};
use crate::timing::{FRESH, PROBE_INTERVAL, SETTLE};

/// Those that have a grade, the best first.
pub fn all(blockages: &[Blockage], facts: &Facts, world: &World, now: &Timers) -> Vec<Blocked> {
    let mut graded = Vec::from_iter(refused_start_up(facts, world, now));
    // Whoever waits for a write tries it, so calls to this very webhook would have failed.
    let may_be_refused = facts.own_failure.is_some() && !facts.outage.is_audited;
    for blockage in blockages {
        let mut add = |grade| {
            let rank = |one: &Blocked| (one.grade, one.blockage.need != Need::Controllers);
            let new = Blocked {
                blockage: blockage.clone(),
                grade,
            };
            graded.insert(graded.partition_point(|one| rank(one) >= rank(&new)), new);
        };
        let is_likely = blockage.certainty >= Match::Likely;
        match blockage.state {
            NeedState::Met | NeedState::Pending => {}
            _ if was_refused(blockage, facts, now) => add(Grade::Seen),
            NeedState::Missing if is_likely => add(Grade::Inferred),
            NeedState::Missing | NeedState::MayBeMissing if may_be_refused => add(Grade::Possible),
            NeedState::Missing | NeedState::MayBeMissing | NeedState::Unknown => {}
        }
        if blockage.is_control_planes && is_likely {
            add(Grade::ControlPlane);
        }
    }
    graded
}

fn refusals<'a>(
    facts: &'a Facts,
    counts: impl Fn(Tick) -> bool,
) -> impl Iterator<Item = &'a Refused> {
    let all = facts.own_failure.iter().flat_map(|own| &own.refusals);
    all.filter(move |(write, at)| counts(*at) && !write.is_by_person)
        .map(|(write, _)| write)
}

fn was_refused(blockage: &Blockage, facts: &Facts, now: &Timers) -> bool {
    if blockage.is_reported {
        return true;
    }
    // Where no listing shows the need, an opening may have met it since an earlier refusal.
    let opened = facts.track.eased.map(|at| at.plus(PROBE_INTERVAL));
    let counts =
        |at| blockage.state != NeedState::Unknown || Some(at) >= opened && now.within(at, FRESH);
    let write = &blockage.write;
    refusals(facts, counts).any(|refused| match (blockage.need, &write.scope) {
        (Need::Api, _) => {
            refused.by == API_SERVER_USER && writes::publishes_endpoints(&refused.resource)
        }
        // Others write those kinds too.
        (Need::StartUp, _) if blockage.of.is_none() => false,
        _ if refused.resource != write.resource => false,
        (_, Scope::In(namespace)) => refused.namespace.as_deref() == Some(namespace.as_str()),
        (_, Scope::Cluster | Scope::AnyNamespace) => true,
    })
}

/// A write of the backend's own that was refused since its pod last started, and that an exemption lets through.
fn refused_start_up(facts: &Facts, world: &World, now: &Timers) -> Option<Blocked> {
    let backend_namespace = facts
        .backend_namespace
        .as_ref()
        .filter(|_| facts.lacks_endpoints())?;
    let pod = start_up::starting_pod(facts.serving?.pods.as_ref()?, world)?;
    let account = format!("system:serviceaccount:{backend_namespace}:{}", pod.account);
    let is_exempted = |refused: &Refused| {
        let (resource, _) = split(&refused.resource);
        match &refused.namespace {
            Some(namespace) => namespace == backend_namespace.as_str() && resource != "events",
            None if resource == "namespaces" => {
                refused.name.as_deref() == Some(backend_namespace.as_str())
            }
            None if writes::is_known(resource) => {
                writes::INFRASTRUCTURE_RESOURCES.contains(resource)
            }
            None => blockage::may_match_custom_cluster_kinds(facts.placed.webhook),
        }
    };
    let started = now.tick_at(pod.last_start?).minus(SETTLE);
    let refused = refusals(facts, |at| at >= started)
        .find(|refused| refused.by == account && is_exempted(refused))?;
    let write = VitalWrite {
        operation: refused.verb.clone(),
        resource: refused.resource.clone(),
        scope: match refused.namespace {
            Some(_) => Scope::In(backend_namespace.clone()),
            None => Scope::Cluster,
        },
    };
    Some(Blocked {
        blockage: Blockage::of(
            Need::StartUp,
            NeedState::MayBeMissing,
            write,
            Match::Certain,
        ),
        grade: Grade::Seen,
    })
}
