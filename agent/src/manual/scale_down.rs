//! The scale-downs that `open --stop-backend` makes and `close` undoes.

use std::collections::BTreeSet;

use unwedge_core::model::{
    Deployment, FORMAT_VERSION, Gather, Mark, PodPhase, ScaleDown, Situation, Stored, World,
};
use unwedge_core::outage::proof;
use unwedge_core::outage::scale_down::{ScaleDownPhase, ScaleDownStatus, ScaleDowns, is_listed};
use unwedge_core::plan::event::Event;
use unwedge_core::plan::write::Write;

use crate::manual::intent::Intent;
use crate::manual::intent::open::OpenIntent;

/// Where each one that the intent is about stands now.
pub fn observe(
    intent: &Intent,
    known: &mut ScaleDowns,
    situation: Situation,
    events: &mut Vec<Event>,
) -> Vec<ScaleDownStatus> {
    let world = situation.world;
    let scale_downs = match intent {
        Intent::Open(open) => {
            let deployments = open
                .selection
                .deployments
                .iter()
                .filter_map(|id| world.deployment(id));
            deployments
                .map(|deployment| to_make(deployment, open, known, situation))
                .collect()
        }
        Intent::Close(close) => close.scale_downs.clone(),
        Intent::Pause(_) => Vec::new(),
    };
    let mut statuses = known.observe(scale_downs, situation, events);
    for status in &mut statuses {
        status.phase = phase(status, intent, known, situation).unwrap_or(status.phase);
        let is_listed = is_listed(&status.scale_down, world);
        status.belongs_in_ledger = match (intent, status.phase) {
            (Intent::Open(_), ScaleDownPhase::Wanted | ScaleDownPhase::Stopped) => true,
            (Intent::Close(close), ScaleDownPhase::Starting) => {
                is_listed && close.patience.is_some()
            }
            (Intent::Close(_), ScaleDownPhase::Over) => false,
            _ => is_listed,
        };
    }
    statuses
}

/// `None` where a command sees it as an agent does.
fn phase(
    status: &ScaleDownStatus,
    intent: &Intent,
    known: &ScaleDowns,
    situation: Situation,
) -> Option<ScaleDownPhase> {
    let scale_down = &status.scale_down;
    let deployment = situation.world.deployment(&scale_down.deployment)?;
    if status.phase == ScaleDownPhase::Unread
        || deployment.uid != scale_down.uid
        || deployment.mark == Stored::Newer
    {
        return None;
    }
    let until = proof::mark_of(scale_down, deployment).map(|mark| mark.until);
    let Intent::Open(open) = intent else {
        return until.map(|_| ScaleDownPhase::Due);
    };
    Some(if until == Some(open.until()) && deployment.replicas == 0 {
        ScaleDownPhase::Stopped
    } else if left_to_agents(deployment, open, known, situation).is_some() {
        ScaleDownPhase::Over
    } else {
        ScaleDownPhase::Wanted
    })
}

/// Once its time is up an agent scales it back, and the command must not undo that.
fn left_to_agents<'a>(
    deployment: &Deployment,
    open: &OpenIntent,
    known: &'a ScaleDowns,
    situation: Situation,
) -> Option<&'a ScaleDown> {
    known
        .once_marked(&deployment.id)
        .filter(|_| open.has_run_out(situation.now))
}

/// A count that is already saved is never replaced.
fn to_make(
    deployment: &Deployment,
    open: &OpenIntent,
    known: &ScaleDowns,
    situation: Situation,
) -> ScaleDown {
    if let Some(scale_down) = left_to_agents(deployment, open, known, situation) {
        return scale_down.clone();
    }
    let mut proven = proof::proven_scale_downs(situation.policy, situation.world).into_iter();
    let earlier = proven.find(|scale_down| proof::mark_of(scale_down, deployment).is_some());
    // The person chose this Deployment, and at 0 only its mark knows its count.
    let claimed = proof::claim(deployment).filter(|_| deployment.replicas == 0);
    let mut scale_down = earlier.or(claimed).unwrap_or_else(|| ScaleDown {
        deployment: deployment.id.clone(),
        uid: deployment.uid.clone(),
        replicas: deployment.replicas,
        since: known.next_start(&deployment.id).unwrap_or(open.began.unix),
        names: Vec::new(),
    });
    let chosen = open
        .selection
        .webhooks
        .iter()
        .flat_map(|id| [&id.configuration, &id.name]);
    let names: BTreeSet<String> = chosen.chain(&scale_down.names).cloned().gather();
    scale_down.names = names.into_iter().collect();
    scale_down
}

/// The ledger must list it first, so that its mark never lacks a proof.
pub fn write(status: &ScaleDownStatus, open: &OpenIntent, world: &World) -> Option<Write> {
    let scale_down = &status.scale_down;
    let is_due =
        status.phase == ScaleDownPhase::Wanted && world.ledger().scale_downs.contains(scale_down);
    let deployment = world
        .deployment(&scale_down.deployment)
        .filter(|_| is_due)?
        .clone();
    let mark = Mark {
        version: FORMAT_VERSION,
        replicas: scale_down.replicas,
        since: scale_down.since,
        until: open.until(),
        holder: String::new(),
        names: scale_down.names.clone(),
    };
    Some(Write::ScaleDown { deployment, mark })
}

pub fn has_no_pods(status: &ScaleDownStatus, world: &World) -> bool {
    match (
        status.phase,
        world.deployment(&status.scale_down.deployment),
    ) {
        (ScaleDownPhase::Over, _) => true,
        (ScaleDownPhase::Stopped, Some(deployment)) => {
            world.has_pods(&deployment.pods(), PodPhase::Running) == Some(false)
        }
        _ => false,
    }
}
