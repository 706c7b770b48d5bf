//! How far a person's command has come. It is done only when the cluster shows all that was asked.

use std::collections::BTreeSet;

use unwedge_core::admission::needs::Need;
use unwedge_core::admission::sources;
use unwedge_core::model::{
    Address, ConfigurationId, DeploymentId, Holder, Phase, PodPhase, PodSet, Situation, Source,
    Stored, WebhookId, World,
};
use unwedge_core::opening::next::{Judged, Next};
use unwedge_core::outage::budgets::{Budgets, LastError};
use unwedge_core::outage::scale_down::{ScaleDownPhase, ScaleDownStatus};
use unwedge_core::plan::event::SkipReason;
use unwedge_core::plan::write::{Object, Write, WriteError};

use super::intent::Intent;
use super::intent::close::CloseIntent;
use super::intent::open::OpenIntent;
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
    /// A backend that deleted its own configurations must create them again.
    Registration(DeploymentId),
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
    budgets: &Budgets,
    situation: Situation,
) -> Progress {
    let mut pending = Pending::new();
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
        Intent::Close(close) => closing(&mut pending, judged, scale_downs, close, situation.world),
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
    if open.awaits_agent && acknowledged_by(open, world).is_none() {
        pending.insert(Awaited::Agent);
    }
    Ok(())
}

fn closing(
    pending: &mut Pending,
    judged: &[Judged],
    scale_downs: &[ScaleDownStatus],
    close: &CloseIntent,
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
        } else if diagnosis.awaits_endpoints() || awaits_new_pod(diagnosis, close) {
            pending.insert(Awaited::Endpoint(diagnosis.address().clone()));
        } else if !diagnosis.is_orphaned() {
            pending.extend(diagnosis.missing().map(Awaited::Need));
        }
    }
    if world.guard.is_none() {
        pending.insert(Awaited::Read(Source::Guard));
    }
    for ScaleDownStatus {
        scale_down, phase, ..
    } in scale_downs.iter().filter(|_| close.patience.is_some())
    {
        // Their names may have changed in part, so one is enough.
        let is_registered = world
            .all_configurations()
            .any(|(config, _)| scale_down.names.contains(&config.id.name));
        if *phase == ScaleDownPhase::Starting {
            pending.insert(Awaited::ReadyPod(scale_down.deployment.clone()));
        } else if !is_registered {
            pending.insert(Awaited::Registration(scale_down.deployment.clone()));
        }
    }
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

/// The node whose agent has signed any part of this opening.
pub fn acknowledged_by(open: &OpenIntent, world: &World) -> Option<String> {
    for placed in world.webhooks() {
        if let Phase::Open(opening) = Phase::of(placed)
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
