//! How far a person's command has come. It is done only when the cluster shows all that was asked.

use std::collections::BTreeSet;

use crate::{
    attempts::{Attempts, Setback},
    blocking::needs::Need,
    causes,
    event::Restraint,
    intent::{Intent, close::CloseIntent, open::OpenIntent},
    lifecycle::{Judged, Next, awaits_new_pod},
    memory::has_no_pods,
    model::{
        Address, ConfigurationId, DeploymentId, PodPhase, PodSet, Source, Stored, WebhookId, World,
    },
    phase::{Holder, Phase},
    situation::Situation,
    stops::{StopPhase, StopStatus},
    write::{Object, Write, WriteError},
};

/// A command gives a write up after this many tries.
const MOST_TRIES: u32 = 8;
/// Or, where admission may be about to let it pass, after about 45 s.
const MOST_ADMISSION_TRIES: u32 = 25;

/// Empty when it is done.
pub type Pending = BTreeSet<Awaited>;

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

pub(crate) fn of(
    judged: &[Judged],
    stops: &[StopStatus],
    wanted: &[Write],
    attempts: &Attempts,
    situation: Situation,
) -> Result<Pending, Failure> {
    let mut pending = Pending::new();
    // Only its reply says that a pod was deleted.
    let deletions = attempts
        .in_flight()
        .filter(|one| matches!(one, Object::Pod(_)));
    pending.extend(deletions.cloned().map(Awaited::Write));
    for write in wanted {
        let object = write.object();
        let setback = attempts.setback(&object, write.purpose());
        match setback.filter(|setback| is_hopeless(setback)) {
            // What matters is whether the opening holds without it.
            Some(_) if object == Object::Guard && matches!(situation.intent, Intent::Open(_)) => {
                continue;
            }
            Some(setback) => {
                let error = setback.error.clone();
                return Err(Failure::Write { object, error });
            }
            None => {}
        }
        pending.insert(Awaited::Write(object));
    }
    for status in stops
        .iter()
        .filter(|status| status.phase == StopPhase::Unread)
    {
        pending.insert(Awaited::Read(Source::Deployments(
            status.stop.deployment.namespace.clone(),
        )));
    }
    match situation.intent {
        Intent::Pause(_) => unreadable_ledger(situation.world).map_or(Ok(()), Err)?,
        Intent::Heal => {}
        Intent::Open(open) => opening(&mut pending, judged, stops, open, situation)?,
        Intent::Close(close) => closing(&mut pending, judged, stops, close, situation)?,
    }
    Ok(pending)
}

fn is_hopeless(setback: &Setback) -> bool {
    match setback.error {
        WriteError::NotAdmitted { .. } => setback.backoff.tries() >= MOST_ADMISSION_TRIES,
        _ => setback.error.is_refusal() || setback.backoff.tries() >= MOST_TRIES,
    }
}

fn opening(
    pending: &mut Pending,
    judged: &[Judged],
    stops: &[StopStatus],
    open: &OpenIntent,
    situation: Situation,
) -> Result<(), Failure> {
    let Situation {
        policy,
        intent,
        world,
        now,
    } = situation;
    if let Some(failure) = unreadable(stops, situation) {
        return Err(failure);
    }
    for Judged { diagnosis, next } in judged.iter().filter(|one| intent.names(&one.diagnosis.id)) {
        if diagnosis.placed.config.forbids_opening {
            return Err(Failure::Protected(diagnosis.id.parent()));
        }
        let mut unread = causes::survey(diagnosis.address(), policy, world);
        unread.retain(|source| !world.has_read(source));
        pending.extend(unread.into_iter().map(Awaited::Read));
        if *next == Next::Leave(Restraint::AwaitsGuard) {
            pending.insert(Awaited::Write(Object::Guard));
        }
        // A guard that has not helped is taken away first.
        let is_tidy = !pending.contains(&Awaited::Write(Object::Guard));
        let has_given_up = matches!(next, Next::Leave(Restraint::Reverted) | Next::Respect);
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
        .find(|one| one.next == Next::Leave(Restraint::Full))
        && !pending.iter().any(is_opening)
    {
        return Err(Failure::Full(full.diagnosis.id.clone()));
    }
    for status in stops
        .iter()
        .filter(|status| !has_no_pods(status, situation))
    {
        let id = &status.stop.deployment;
        match (status.phase, world.deployment(id)) {
            (StopPhase::Wanted, _) => {
                _ = pending.insert(Awaited::Write(Object::Deployment(id.clone())))
            }
            (StopPhase::Stopped, Some(deployment)) => {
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
    if open.awaits_agent && witness(open, world).is_none() {
        pending.insert(Awaited::Agent);
    }
    Ok(())
}

fn closing(
    pending: &mut Pending,
    judged: &[Judged],
    stops: &[StopStatus],
    close: &CloseIntent,
    situation: Situation,
) -> Result<(), Failure> {
    let Situation { intent, world, .. } = situation;
    for Judged { diagnosis, next } in judged.iter().filter(|one| intent.names(&one.diagnosis.id)) {
        let is_waiting = matches!(next, Next::Respect | Next::Hold(_))
            && diagnosis.placed.carrier().record != Stored::Newer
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
    for StopStatus { stop, phase, .. } in stops.iter().filter(|_| close.patience.is_some()) {
        // Their names may have changed in part, so one is enough.
        let is_registered = world
            .all_configurations()
            .any(|(config, _)| stop.names.contains(&config.id.name));
        if *phase == StopPhase::Starting {
            pending.insert(Awaited::ReadyPod(stop.deployment.clone()));
        } else if !is_registered {
            pending.insert(Awaited::Registration(stop.deployment.clone()));
        }
    }
    // All else is undone first.
    match unreadable(stops, situation) {
        Some(failure) if pending.is_empty() => Err(failure),
        _ => Ok(()),
    }
}

/// Something that the command would write, and cannot read.
fn unreadable(stops: &[StopStatus], situation: Situation) -> Option<Failure> {
    let needs_ledger =
        !stops.is_empty() || matches!(situation.intent, Intent::Close(close) if close.everything);
    let ledger = || unreadable_ledger(situation.world).filter(|_| needs_ledger);
    later_release(stops, situation)
        .map(Failure::LaterRelease)
        .or_else(ledger)
}

fn unreadable_ledger(world: &World) -> Option<Failure> {
    Some(match world.unreadable_ledger()? {
        Stored::Newer => Failure::LaterRelease(Object::Ledger),
        _ => Failure::DamagedLedger,
    })
}

fn later_release(stops: &[StopStatus], situation: Situation) -> Option<Object> {
    let Situation { intent, world, .. } = situation;
    for config in &world.configurations {
        if config.record == Stored::Newer && intent.reaches(&config.id) {
            return Some(Object::Configuration(config.id.clone()));
        }
    }
    for backup in &world.backups {
        if backup.vault.record == Stored::Newer && intent.reaches(&backup.original.id) {
            return Some(Object::Configuration(backup.vault.id.clone()));
        }
    }
    for deployment in stops
        .iter()
        .filter_map(|status| world.deployment(&status.stop.deployment))
    {
        if deployment.mark == Stored::Newer {
            return Some(Object::Deployment(deployment.id.clone()));
        }
    }
    None
}

/// The node whose agent has signed any part of this opening.
pub fn witness(open: &OpenIntent, world: &World) -> Option<String> {
    for placed in world.webhooks() {
        if let Phase::Open(opening) = Phase::of(placed)
            && let Holder::Person {
                until,
                witness: Some(node),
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
