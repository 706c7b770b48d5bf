//! Each webhook's state, with all that is needed to put it into words.

use std::time::Duration;

use crate::{
    blocking::{blockage::Blockage, writes::VitalWrite},
    diagnose::Diagnosis,
    event::{Obstacle, Restraint},
    lifecycle::{Judged, Next},
    model::{
        Address, ConfigurationId, Failure, Fault, Namespace, Now, Probe, Undialable, WebhookId,
    },
    obstacle,
    phase::Opening,
    situation::Situation,
    streak::Health,
    timing::{RECENT, SETTLE, STILL_FAILING},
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
    /// What its backend lacks and it blocks. No hold applies then.
    pub cycle: Option<Blockage>,
    /// The latest failed call to it, or else to its backend.
    pub failure: Option<Failure>,
    /// What is wrong, as far as anything shows.
    pub fault: Option<Fault>,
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
    let own = world
        .failures
        .get(&diagnosis.id.name)
        .filter(|_| diagnosis.failure.is_some());
    let failure = own.or(diagnosis.failure);
    let calls_fail = own.is_some_and(|own| is_current(own, diagnosis, now))
        && !now.within(closed, STILL_FAILING);
    // A tenant can forge an Event, and cause a timeout.
    let is_proved = calls_fail
        && own.is_some_and(|own| own.fault != Fault::Hang && now.within(own.attested, RECENT));
    Finding {
        id: diagnosis.id.clone(),
        state: state(diagnosis, &next, is_proved),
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
        calls_fail,
        blocks: diagnosis.blocks.clone(),
        cycle: diagnosis.cycle.clone(),
        failure: failure.cloned(),
        fault: fault(
            diagnosis,
            failure.filter(|_| calls_fail || diagnosis.is(Health::Down)),
        ),
        refusal,
        is_protected_by_annotation: diagnosis.placed.config.forbids_opening,
        suspect,
        obstacle: obstacle::find(judged, situation),
    }
}

/// A failure that the probe would have met too is over once the probe passes.
fn is_current(failure: &Failure, diagnosis: &Diagnosis, now: Now) -> bool {
    let last = failure.calls.last;
    if failure.fault.eludes_the_probe() {
        return now.since(last) < RECENT;
    }
    let up = diagnosis
        .streak
        .filter(|streak| streak.health == Health::Up);
    let is_mended = up.is_some_and(|up| now.since(last) + SETTLE > up.length());
    now.since(last) < STILL_FAILING && !is_mended
}

/// The API's facts come first, then the server's own error, then the probe's.
fn fault(diagnosis: &Diagnosis, failure: Option<&Failure>) -> Option<Fault> {
    let by_probe = match diagnosis.probe {
        Some(Probe::Undialable(Undialable::ServiceMissing)) => return Some(Fault::MissingService),
        Some(Probe::Undialable(_)) => return Some(Fault::MissingPort),
        _ if diagnosis.lacks_endpoints() => return Some(Fault::NoEndpoints),
        Some(Probe::Hangs) => Some(Fault::Hang),
        Some(Probe::ExpiredCertificate(_)) => Some(Fault::Expired),
        _ => None,
    };
    let reported = failure.map(|failure| failure.fault);
    let is_outdated = |fault: &Fault| {
        matches!(
            fault,
            Fault::MissingService | Fault::MissingPort | Fault::NoEndpoints
        )
    };
    reported.filter(|fault| !is_outdated(fault)).or(by_probe)
}

fn refusal(diagnosis: &Diagnosis) -> Option<WriteError> {
    let setback = diagnosis.setback.as_ref()?;
    let keeps_failing =
        setback.error != WriteError::Conflict && setback.backoff.tries() >= PERSISTENT;
    (setback.error.is_refusal() || keeps_failing).then(|| setback.error.clone())
}

fn state(diagnosis: &Diagnosis, next: &Next, calls_fail: bool) -> State {
    let state = match next {
        Next::Leave(Restraint::Answers) if calls_fail => State::Failing,
        Next::Leave(Restraint::Answers) if diagnosis.is(Health::Up) => State::Healthy,
        Next::Leave(Restraint::Answers | Restraint::Unobserved | Restraint::NotAsked) => {
            State::Unknown
        }
        Next::Leave(Restraint::Refused | Restraint::LaterRelease | Restraint::Full) => {
            State::CannotOpen
        }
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
