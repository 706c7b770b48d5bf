//! How far a person's command has come. It is done only when the cluster shows all that was asked.

use std::collections::BTreeSet;

use unwedge_core::admission::needs::Need;
use unwedge_core::admission::sources;
use unwedge_core::model::{
    Address, ConfigurationId, DeploymentId, Gather, Holder, Opening, PodPhase, PodSet, Situation,
    Source, Stored, WebhookId, World,
};
use unwedge_core::opening::next::{Judged, Next};
use unwedge_core::outage::budgets::LastError;
use unwedge_core::outage::enforcement::Enforcement;
use unwedge_core::outage::scale_down::{ScaleDownPhase, ScaleDownStatus};
use unwedge_core::outage::state::State;
use unwedge_core::plan::event::SkipReason;
use unwedge_core::plan::write::{Object, Write, WriteError};

use super::intent::Intent;
use super::intent::close::CloseIntent;
use super::intent::open::OpenIntent;
use super::lifecycle::awaits_endpoints;
use crate::manual::lifecycle::awaits_new_pod;
use crate::manual::scale_down::has_no_pods;

/// A command gives a write up after this many tries.
const MOST_TRIES: u32 = 8;
/// Or, where admission may be about to let it pass, after about 45 s.
const MOST_ADMISSION_TRIES: u32 = 25;

/// Empty when it is done.
pub type Pending = BTreeSet<Awaited>;
pub type Progress = Result<Pending, Failure>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Awaited {
    Read(Source),
    Write(Object),
    PodsToEnd(DeploymentId),
    ReadyPod(DeploymentId),
    OldPodsToEnd(PodSet),
    Endpoint(Address),
    Need(Need),
    /// Its owner must create the configuration or the webhook of this name again, with rules.
    Registration(String),
    Agent,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    Write {
        object: Object,
        error: WriteError,
    },
    Reverted(ConfigurationId),
    Protected(ConfigurationId),
    /// It has no room for a match condition.
    Full(WebhookId),
    LaterRelease(Object),
    DamagedLedger,
}

pub fn of(
    intent: &Intent,
    judged: &[Judged],
    scale_downs: &[ScaleDownStatus],
    wanted: &[Write],
    state: &State,
    situation: Situation,
) -> Progress {
    let (budgets, mut pending) = (&state.budgets, Pending::new());
    // Only its reply says that a pod was deleted.
    let deletions = budgets
        .in_flight
        .iter()
        .filter(|one| matches!(one, Object::Pod(_)));
    pending.extend(deletions.cloned().map(Awaited::Write));
    for write in wanted {
        let object = write.object();
        let last_error = budgets.last_error(&object, write.purpose());
        match last_error.filter(|last_error| is_hopeless(last_error)) {
            // What matters is whether the opening holds without it.
            Some(_) if object == Object::Guard && matches!(intent, Intent::Open(_)) => {
                continue;
            }
            // Someone who may only edit webhooks can still open them.
            Some(_)
                if object == Object::Ledger
                    && scale_downs.is_empty()
                    && matches!(intent, Intent::Open(_)) =>
            {
                continue;
            }
            Some(last_error) => {
                let error = last_error.error.clone();
                return Err(Failure::Write { object, error });
            }
            None => {}
        }
        pending.insert(Awaited::Write(object));
    }
    for status in scale_downs
        .iter()
        .filter(|status| status.phase == ScaleDownPhase::Unread)
    {
        pending.insert(Awaited::Read(Source::Deployments(
            status.scale_down.deployment.namespace.clone(),
        )));
    }
    let unreadable = unreadable(intent, scale_downs, situation.world);
    match intent {
        Intent::Open(open) if unreadable.is_none() => {
            opening(&mut pending, judged, scale_downs, open, situation)?
        }
        Intent::Close(close) => closing(
            &mut pending,
            judged,
            scale_downs,
            close,
            &state.enforcement,
            situation.world,
        ),
        _ => {}
    }
    match unreadable {
        // `close` undoes all else first.
        Some(failure) if pending.is_empty() || !matches!(intent, Intent::Close(_)) => Err(failure),
        _ => Ok(pending),
    }
}

fn is_hopeless(last_error: &LastError) -> bool {
    match last_error.error {
        WriteError::NotAdmitted { .. } => last_error.pacer.tries >= MOST_ADMISSION_TRIES,
        _ => last_error.error.is_refusal() || last_error.pacer.tries >= MOST_TRIES,
    }
}

fn opening(
    pending: &mut Pending,
    judged: &[Judged],
    scale_downs: &[ScaleDownStatus],
    open: &OpenIntent,
    situation: Situation,
) -> Result<(), Failure> {
    let Situation { policy, world, now } = situation;
    for Judged { diagnosis, next } in judged.iter().filter(|one| one.diagnosis.is_chosen) {
        if diagnosis.placed.config.forbids_opening {
            return Err(Failure::Protected(diagnosis.id.parent()));
        }
        let mut unread = sources::survey(diagnosis.address(), policy, world);
        unread.retain(|source| !world.has_read(source));
        pending.extend(unread.into_iter().map(Awaited::Read));
        if *next == Next::Leave(SkipReason::AwaitsGuard) {
            pending.insert(Awaited::Write(Object::Guard));
        }
        // A guard that has not helped is taken away first.
        let is_tidy = !pending.contains(&Awaited::Write(Object::Guard));
        let has_given_up = matches!(next, Next::Leave(SkipReason::Reverted) | Next::Respect);
        if has_given_up && is_tidy && diagnosis.is_surveyed && !open.has_run_out(now) {
            return Err(Failure::Reverted(diagnosis.id.parent()));
        }
    }
    // Its neighbours are opened first.
    let is_opening = |awaited: &Awaited| {
        matches!(
            awaited,
            Awaited::Read(_) | Awaited::Write(Object::Configuration(_))
        )
    };
    if let Some(full) = judged
        .iter()
        .find(|one| one.next == Next::Leave(SkipReason::Full))
        && !pending.iter().any(is_opening)
    {
        return Err(Failure::Full(full.diagnosis.id.clone()));
    }
    for status in scale_downs
        .iter()
        .filter(|status| !has_no_pods(status, world))
    {
        let id = &status.scale_down.deployment;
        match (status.phase, world.deployment(id)) {
            (ScaleDownPhase::Wanted, _) => {
                _ = pending.insert(Awaited::Write(Object::Deployment(id.clone())))
            }
            (ScaleDownPhase::Stopped, Some(deployment)) => {
                let pods = deployment.pods();
                pending.insert(match world.has_pods(&pods, PodPhase::Running) {
                    Some(_) => Awaited::PodsToEnd(id.clone()),
                    None => Awaited::Read(Source::Pods(pods)),
                });
            }
            _ => {}
        }
    }
    for pods in open.selection.old_pods(world) {
        pending.insert(match world.pods_of(pods).found() {
            Some(_) => Awaited::OldPodsToEnd(pods.clone()),
            None => Awaited::Read(Source::Pods(pods.clone())),
        });
    }
    if open.awaits_agent && !is_kept_by_an_agent(open, world) {
        pending.insert(Awaited::Agent);
    }
    Ok(())
}

fn closing(
    pending: &mut Pending,
    judged: &[Judged],
    scale_downs: &[ScaleDownStatus],
    close: &CloseIntent,
    enforcement: &Enforcement,
    world: &World,
) {
    for Judged { diagnosis, next } in judged.iter().filter(|one| one.diagnosis.is_chosen) {
        let is_waiting = matches!(next, Next::Respect | Next::Hold(_))
            && diagnosis.placed.annotated_object().record != Stored::Newer
            && diagnosis.track.closed_by_us < Some(close.began.tick);
        if !is_waiting && !awaits_new_pod(diagnosis, close) {
            continue;
        }
        if diagnosis.backend.is_none() {
            pending.insert(Awaited::Read(Source::Backend(diagnosis.address().clone())));
        } else if close.patience.is_none() {
            continue;
        } else if awaits_endpoints(diagnosis) || awaits_new_pod(diagnosis, close) {
            pending.insert(Awaited::Endpoint(diagnosis.address().clone()));
        } else if !diagnosis.is_orphaned() {
            pending.extend(diagnosis.missing().map(Awaited::Need));
        }
    }
    if world.guard.is_none() {
        pending.insert(Awaited::Read(Source::Guard));
    }
    if close.patience.is_none() {
        return;
    }
    let starting = scale_downs
        .iter()
        .filter(|status| status.phase == ScaleDownPhase::Starting);
    let starting: Pending = starting
        .map(|status| Awaited::ReadyPod(status.scale_down.deployment.clone()))
        .gather();
    if !starting.is_empty() {
        return pending.extend(starting);
    }
    let is_back = |name: &&String| {
        let mut with_rules = world.webhooks().filter(|placed| placed.config.has_rules());
        with_rules.any(|placed| placed.is_among(std::slice::from_ref(name)))
    };
    let stopped = close
        .scale_downs
        .iter()
        .flat_map(|scale_down| &scale_down.names);
    let seen = enforcement
        .lapsed(world)
        .map(|troubled| &troubled.configuration.id);
    let lapsed = seen
        .filter(|id| close.configurations.contains(id))
        .chain(&close.lapsed);
    let lapsed = lapsed.filter(|id| !world.has_rules(id)).map(|id| &id.name);
    pending.extend(
        stopped
            .filter(|name| !is_back(name))
            .chain(lapsed)
            .cloned()
            .map(Awaited::Registration),
    );
}

/// Something that the command would write, and cannot read.
fn unreadable(intent: &Intent, scale_downs: &[ScaleDownStatus], world: &World) -> Option<Failure> {
    if let Some(object) = later_release(intent, scale_downs, world) {
        return Some(Failure::LaterRelease(object));
    }
    let needs_ledger = match intent {
        Intent::Pause(_) => true,
        Intent::Close(close) if close.everything => true,
        _ => !scale_downs.is_empty(),
    };
    Some(match world.unreadable_ledger().filter(|_| needs_ledger)? {
        Stored::Newer => Failure::LaterRelease(Object::Ledger),
        _ => Failure::DamagedLedger,
    })
}

fn later_release(
    intent: &Intent,
    scale_downs: &[ScaleDownStatus],
    world: &World,
) -> Option<Object> {
    for config in &world.configurations {
        if config.record == Stored::Newer && intent.reaches(&config.id) {
            return Some(Object::Configuration(config.id.clone()));
        }
    }
    for backup in &world.backups {
        if backup.object.record == Stored::Newer && intent.reaches(&backup.original.id) {
            return Some(Object::Configuration(backup.object.id.clone()));
        }
    }
    for deployment in scale_downs
        .iter()
        .filter_map(|status| world.deployment(&status.scale_down.deployment))
    {
        if deployment.mark == Stored::Newer {
            return Some(Object::Deployment(deployment.id.clone()));
        }
    }
    None
}

/// One has signed it, and would make it again.
pub fn is_kept_by_an_agent(open: &OpenIntent, world: &World) -> bool {
    let is_entered = |id: &WebhookId| {
        let outage = world.ledger().outage(id);
        world.webhook(id).is_none() || outage.is_some_and(|outage| outage.manual.is_some())
    };
    acknowledged_by(open, world).is_some()
        && world.ledger().pause.is_none()
        && open.selection.webhooks.iter().all(is_entered)
}

/// The node whose agent has signed any part of this opening.
pub fn acknowledged_by(open: &OpenIntent, world: &World) -> Option<String> {
    for placed in world.webhooks() {
        if let Some(opening) = Opening::of(placed)
            && let Holder::Person {
                until,
                acknowledged_by: Some(node),
            } = opening.holder
            && until == open.until()
        {
            return Some(node);
        }
    }
    let mut marks = open
        .selection
        .deployments
        .iter()
        .filter_map(|id| world.deployment(id)?.mark.valid());
    let signed = marks.find(|mark| mark.until == open.until() && !mark.holder.is_empty())?;
    Some(signed.holder.clone())
}
