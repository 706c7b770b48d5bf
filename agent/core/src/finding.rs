//! Each webhook's state, with all that is needed to put it into words.

use std::time::Duration;

use crate::{
    blocking::writes::VitalWrite,
    diagnose::Diagnosis,
    event::{Obstacle, Restraint},
    lifecycle::{Judged, Next},
    model::{Address, ConfigurationId, Namespace, Probe, WebhookId},
    obstacle,
    phase::Opening,
    situation::Situation,
    streak::Health,
    timing::STILL_FAILING,
    write::WriteError,
};

/// This many failures in a row count as a refusal.
const PERSISTENT: u32 = 3;

#[derive(Clone, Debug)]
pub struct Finding {
    pub id: WebhookId,
    pub state: State,
    pub next: Next,
    pub opening: Option<Opening>,
    /// The configuration, or its backup.
    pub carrier: ConfigurationId,
    pub backend: Address,
    /// The namespace of the Service behind it.
    pub namespace: Option<Namespace>,
    pub health: Option<Health>,
    /// For how long it has had that health.
    pub lasted: Duration,
    pub probe: Option<Probe>,
    /// Calls are reported to fail, and not just because it was still down as it was closed.
    pub calls_fail: bool,
    pub blocks: Option<VitalWrite>,
    /// It blocks something that its backend lacks, so no hold applies.
    pub is_in_cycle: bool,
    pub refusal: Option<WriteError>,
    pub is_protected_by_annotation: bool,
    pub suspect: Suspect,
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Healthy,
    Unknown,
    Failing,
    Orphaned,
    Open,
    Contested,
    CannotOpen,
}

impl State {
    pub fn is_trouble(self) -> bool {
        !matches!(self, Self::Healthy | Self::Unknown)
    }
}

/// The likeliest reason why its backend stays down.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Suspect {
    Uninstalled,
    BackendInDefault,
    /// No Service is known to be behind its host.
    Outside,
    Backend,
}

pub(crate) fn of(judged: &Judged, situation: Situation) -> Finding {
    let Situation { world, now, .. } = situation;
    let diagnosis = &judged.diagnosis;
    let refusal = refusal(diagnosis);
    // A retry is no news, so a refusal stands until an opening succeeds.
    let next = match &judged.next {
        Next::Open(_) | Next::Leave(Restraint::BackingOff)
            if refusal.is_some() && !diagnosis.is_open() =>
        {
            Next::Leave(Restraint::Refused)
        }
        next => next.clone(),
    };
    let suspect = if diagnosis.is_orphaned() {
        Suspect::Uninstalled
    } else if obstacle::blocks_itself_in_default(diagnosis, world) {
        Suspect::BackendInDefault
    } else if world.home_of(diagnosis.address()).is_none() {
        Suspect::Outside
    } else {
        Suspect::Backend
    };
    let closed = diagnosis
        .track
        .closed_by_us
        .max(diagnosis.track.closed_by_other);
    Finding {
        id: diagnosis.id.clone(),
        state: state(diagnosis, &next),
        next,
        opening: diagnosis.opening().cloned(),
        carrier: diagnosis.placed.carrier().id.clone(),
        backend: diagnosis.address().clone(),
        namespace: world.home_of(diagnosis.address()),
        health: diagnosis.streak.map(|streak| streak.health),
        lasted: diagnosis
            .streak
            .map_or(Duration::ZERO, |streak| streak.length()),
        probe: diagnosis.probe.cloned(),
        calls_fail: diagnosis.failed_within(STILL_FAILING, now)
            && !now.within(closed, STILL_FAILING),
        blocks: diagnosis.blocks.clone(),
        is_in_cycle: diagnosis.cycle.is_some(),
        refusal,
        is_protected_by_annotation: diagnosis.placed.config.forbids_opening,
        suspect,
        obstacle: obstacle::find(judged, situation),
    }
}

fn refusal(diagnosis: &Diagnosis) -> Option<WriteError> {
    let setback = diagnosis.setback.as_ref()?;
    let keeps_failing =
        setback.error != WriteError::Conflict && setback.backoff.tries() >= PERSISTENT;
    (setback.error.is_refusal() || keeps_failing).then(|| setback.error.clone())
}

fn state(diagnosis: &Diagnosis, next: &Next) -> State {
    let state = match next {
        Next::Leave(Restraint::Answers) if diagnosis.is(Health::Up) => State::Healthy,
        Next::Leave(Restraint::Answers | Restraint::Unobserved | Restraint::NotAsked) => {
            State::Unknown
        }
        Next::Leave(Restraint::Refused | Restraint::LaterRelease) => State::CannotOpen,
        _ if diagnosis.is_orphaned() => State::Orphaned,
        _ if diagnosis.is_open() => State::Open,
        _ => State::Failing,
    };
    // Once contested it stays so through each brief opening, or the alert would never fire.
    if diagnosis.timers.contest.is_on && state.is_trouble() {
        State::Contested
    } else {
        state
    }
}
