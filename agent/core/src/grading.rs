//! Grades what a webhook blocks, by the evidence of its outage. Nothing that an Event says raises a grade.

use crate::{
    blocking::{
        blockage::{self, Blockage},
        exemption::API_SERVER_USER,
        grade::{Blocked, Grade},
        lacks::State,
        needs::Need,
        rules::{Match, split},
        start_up,
        writes::{self, Scope, VitalWrite},
    },
    facts::Facts,
    model::{Now, Refused, Tick, World},
    timing::{PROBE_INTERVAL, SETTLE, STILL_FAILING},
};

/// Those that have a grade, the best first.
pub fn all(blockages: &[Blockage], facts: &Facts, world: &World, now: Now) -> Vec<Blocked> {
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
            State::Met | State::Pending => {}
            _ if was_refused(blockage, facts, now) => add(Grade::Seen),
            State::Missing if is_likely => add(Grade::Inferred),
            State::Missing | State::MayBeMissing if may_be_refused => add(Grade::Possible),
            State::Missing | State::MayBeMissing | State::Unknown => {}
        }
        if blockage.is_control_planes && is_likely {
            add(Grade::ControlPlane);
        }
    }
    graded
}

fn refusals<'a>(facts: &'a Facts, since: Tick) -> impl Iterator<Item = &'a Refused> {
    let all = facts.own_failure.iter().flat_map(|own| &own.refusals);
    all.filter(move |(write, at)| *at >= since && !write.is_by_person)
        .map(|(write, _)| write)
}

fn was_refused(blockage: &Blockage, facts: &Facts, now: Now) -> bool {
    if blockage.is_reported {
        return true;
    }
    // Where no listing shows the need, an opening may have met it since an earlier refusal.
    let since = match blockage.state {
        State::Unknown => {
            let opened = facts.track.eased.map(|at| at.plus(PROBE_INTERVAL));
            opened
                .unwrap_or(Tick::MIN)
                .max(now.tick.minus(STILL_FAILING))
        }
        _ => Tick::MIN,
    };
    let write = &blockage.write;
    refusals(facts, since).any(|refused| match (blockage.need, &write.scope) {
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
fn refused_start_up(facts: &Facts, world: &World, now: Now) -> Option<Blocked> {
    let home = facts.home.as_ref().filter(|_| facts.lacks_endpoints())?;
    let pod = start_up::starting_pod(facts.serving?.pods.as_ref()?, world)?;
    let account = format!("system:serviceaccount:{home}:{}", pod.account);
    let is_exempted = |refused: &Refused| {
        let (resource, _) = split(&refused.resource);
        match &refused.namespace {
            Some(namespace) => namespace == home.as_str() && resource != "events",
            None if resource == "namespaces" => refused.name.as_deref() == Some(home.as_str()),
            None if writes::is_known(resource) => {
                writes::infrastructure_resources().contains(resource)
            }
            None => blockage::may_match_custom_cluster_kinds(facts.placed.webhook),
        }
    };
    let refused = refusals(facts, now.tick_at(pod.last_start?).minus(SETTLE))
        .find(|refused| refused.by == account && is_exempted(refused))?;
    let write = VitalWrite {
        operation: refused.verb.clone(),
        resource: refused.resource.clone(),
        scope: match refused.namespace {
            Some(_) => Scope::In(home.clone()),
            None => Scope::Cluster,
        },
    };
    Some(Blocked {
        blockage: Blockage::of(Need::StartUp, State::MayBeMissing, write, Match::Certain),
        grade: Grade::Seen,
    })
}
