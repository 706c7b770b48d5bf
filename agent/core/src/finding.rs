//! Each webhook's state, with all that is needed to put it into words.

use std::{rc::Rc, time::Duration};

use crate::{
    blocking::{grade::Blocked, lacks::Trouble},
    diagnose::Diagnosis,
    event::{Obstacle, Restraint},
    lifecycle::{Judged, Next},
    model::{Address, ConfigurationId, Failure, Fault, Namespace, Probe, Undialable, WebhookId},
    obstacle,
    outage::{self, Outages},
    phase::Opening,
    situation::Situation,
    streak::Health,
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
    /// Its backend has been down, and that outage has not ended yet.
    pub is_recovering: bool,
    /// The API server proves that calls to it fail, although the probe does not.
    pub calls_fail: bool,
    /// Someone says so, who may be a tenant.
    pub is_reported: bool,
    /// What it is due to be opened for, or else its best graded need.
    pub blocked: Option<Blocked>,
    pub trouble: Option<Trouble>,
    /// What stands against this very webhook.
    pub failure: Option<Rc<Failure>>,
    /// What is wrong, by the API, the API server or the probe.
    pub fault: Option<Fault>,
    pub refusal: Option<WriteError>,
    pub is_protected_by_annotation: bool,
    pub suspect: Suspect,
    pub obstacle: Option<Obstacle>,
}

impl Finding {
    pub fn deadlock(&self) -> Option<&Blocked> {
        self.blocked.as_ref().filter(|one| one.grade.is_deadlock())
    }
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

pub(crate) fn of(judged: &Judged, outages: &Outages, situation: Situation) -> Finding {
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
    let own = diagnosis.own_failure.as_deref();
    let is_current = |calls| diagnosis.is_current(calls, now);
    let proved = own.and_then(|own| own.proved.as_ref());
    let proved = proved.filter(|calls| is_current(calls));
    let is_down = diagnosis.is(Health::Down);
    let of_backend = diagnosis.failure.as_deref().and_then(Failure::attested);
    let attested = own.and_then(Failure::attested).or(of_backend);
    let reported = proved.or(attested.filter(|_| is_down));
    let blocked = diagnosis.due.as_ref().or(diagnosis.blocked.first());
    Finding {
        id: diagnosis.id.clone(),
        state: state(diagnosis, &next, proved.is_some()),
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
        is_recovering: outages.of(diagnosis.address()).is_some_and(|outage| {
            matches!(
                outage.status.phase,
                outage::Phase::Down | outage::Phase::Closed(_)
            )
        }),
        calls_fail: proved.is_some(),
        is_reported: own.and_then(Failure::latest).is_some_and(is_current),
        blocked: blocked.filter(|_| is_down || diagnosis.calls_fail).cloned(),
        trouble: diagnosis.symptoms.lacks.trouble,
        failure: diagnosis.own_failure.clone(),
        fault: fault(diagnosis, reported.map(|calls| calls.fault)),
        refusal,
        is_protected_by_annotation: diagnosis.placed.config.forbids_opening,
        suspect,
        obstacle: obstacle::find(judged, situation),
    }
}

/// The API's facts come first, then the server's own error, then the probe's.
fn fault(diagnosis: &Diagnosis, reported: Option<Fault>) -> Option<Fault> {
    let by_probe = match diagnosis.probe {
        Some(Probe::Undialable(Undialable::ServiceMissing)) => return Some(Fault::MissingService),
        Some(Probe::Undialable(_)) => return Some(Fault::MissingPort),
        _ if diagnosis.lacks_endpoints() => return Some(Fault::NoEndpoints),
        Some(Probe::NoCertificate(_)) => Some(Fault::NotTls),
        Some(Probe::Hangs) => Some(Fault::Hang),
        Some(Probe::ExpiredCertificate(_)) => Some(Fault::Expired),
        _ => None,
    };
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
