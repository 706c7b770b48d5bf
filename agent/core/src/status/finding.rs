//! Each webhook's state, with all that is needed to put it into words.

use std::rc::Rc;
use std::time::Duration;

use super::bypass::{self, Bypass};
use super::obstacle;
use crate::admission::grade::Blocked;
use crate::admission::lacks::Trouble;
use crate::admission::needs::Need;
use crate::diagnosis::diagnose::Diagnosis;
use crate::model::{
    Address, ConfigurationId, Failure, Fault, Namespace, Opening, Pod, Probe, Situation, Tick,
    Undialable, WebhookId, Workload, World,
};
use crate::opening::next::{Judged, Next};
use crate::outage::outages::{self, Outage, Outages};
use crate::outage::streak::Health;
use crate::plan::event::{Obstacle, SkipReason};
use crate::plan::write::WriteError;
use crate::timing::SETTLE;

/// This many failures in a row count as a refusal.
const PERSISTENT: u32 = 3;

#[derive(Clone, Debug)]
pub struct Finding {
    pub id: WebhookId,
    pub state: WebhookState,
    pub next: Next,
    pub opening: Option<Opening>,
    /// The configuration, or its backup.
    pub annotated_object: ConfigurationId,
    pub backend: Address,
    /// The namespace of the Service behind it. `None` if no Service is known to be.
    pub namespace: Option<Namespace>,
    pub health: Option<Health>,
    /// For how long it has had that health.
    pub lasted: Duration,
    /// Its backend has had endpoints for long enough that the datapath and the probe should have followed.
    pub is_published: bool,
    /// When its backend's outage began.
    pub down_since: Option<Tick>,
    pub probe: Option<Probe>,
    /// Its backend has been down, and that outage has not ended yet.
    pub is_recovering: bool,
    /// The API server proves that calls to it fail, although the probe does not.
    pub calls_fail: bool,
    /// Someone says so, who may be a tenant.
    pub is_reported: bool,
    /// What it is due to be opened for, or else its best graded need.
    pub blocked: Option<Blocked>,
    /// The first need that it blocks and that is not met yet.
    pub missing: Option<Need>,
    pub trouble: Option<Trouble>,
    /// The object that shows that trouble.
    pub subject: Option<Subject>,
    /// It fails, and so do the writes that it is called for.
    pub refuses_writes: bool,
    pub bypass: Option<Bypass>,
    /// What stands against this very webhook.
    pub failure: Option<Rc<Failure>>,
    /// What is wrong, by the API, the API server or the probe.
    pub fault: Option<Fault>,
    pub refusal: Option<WriteError>,
    pub is_protected_by_annotation: bool,
    /// Its Service does not exist.
    pub is_orphaned: bool,
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Debug)]
pub enum Subject {
    Pod(Box<Pod>),
    Workload(Box<Workload>),
    Deployment(String),
}

impl Finding {
    pub fn deadlock(&self) -> Option<&Blocked> {
        self.blocked.as_ref().filter(|one| one.grade.is_deadlock())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WebhookState {
    Healthy,
    Unknown,
    Failing,
    Orphaned,
    Open,
    RevertLoop,
    CannotOpen,
}

impl WebhookState {
    pub fn is_trouble(self) -> bool {
        !matches!(self, Self::Healthy | Self::Unknown)
    }
}

pub fn of(judged: &Judged, outages: &Outages, situation: Situation) -> Finding {
    let Situation { world, now, .. } = situation;
    let diagnosis = &judged.diagnosis;
    let refusal = refusal(diagnosis);
    // A retry is no news, so a refusal stands until an opening succeeds.
    let next = match &judged.next {
        Next::Open(_) | Next::Leave(SkipReason::BackingOff)
            if refusal.is_some() && !diagnosis.is_open() =>
        {
            Next::Leave(SkipReason::Refused)
        }
        next => next.clone(),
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
    let fault = fault(diagnosis, reported.map(|calls| calls.fault));
    let outage = outages.of(diagnosis.address());
    let fails = is_down || diagnosis.calls_fail;
    Finding {
        missing: diagnosis.missing(),
        subject: subject(diagnosis, world),
        refuses_writes: fails && diagnosis.obstructs(now),
        bypass: fails
            .then(|| bypass::find(diagnosis, fault, situation))
            .flatten(),
        id: diagnosis.id.clone(),
        state: state(diagnosis, &next, proved.is_some()),
        next,
        opening: diagnosis.opening().cloned(),
        annotated_object: diagnosis.placed.annotated_object().id.clone(),
        backend: diagnosis.address().clone(),
        namespace: world.backend_namespace_of(diagnosis.address()),
        health: diagnosis.streak.map(|streak| streak.health),
        lasted: diagnosis
            .streak
            .map_or(Duration::ZERO, |streak| streak.length()),
        is_published: now.has_lasted(diagnosis.timers.published_since, SETTLE),
        down_since: outage
            .filter(|outage| outage.status.phase != outages::Phase::Suspected)
            .map(Outage::began),
        probe: diagnosis.probe.cloned(),
        is_recovering: outage.is_some_and(|outage| {
            matches!(
                outage.status.phase,
                outages::Phase::Down | outages::Phase::Closed(_)
            )
        }),
        calls_fail: proved.is_some(),
        is_reported: own.and_then(Failure::latest).is_some_and(is_current),
        blocked: blocked.filter(|_| fails).cloned(),
        trouble: diagnosis.symptoms.lacks.trouble,
        failure: diagnosis.own_failure.clone(),
        fault,
        refusal,
        is_protected_by_annotation: diagnosis.placed.config.forbids_opening,
        is_orphaned: diagnosis.is_orphaned(),
        obstacle: obstacle::find(judged, situation),
    }
}

fn subject(diagnosis: &Diagnosis, world: &World) -> Option<Subject> {
    let pods = diagnosis.serving?.pods.as_ref()?;
    let mut makers = world.makers_of(pods).each();
    let workload = |workload: &Workload| Subject::Workload(Box::new(workload.clone()));
    match diagnosis.symptoms.lacks.trouble? {
        // Only `unwedge close` should scale that back.
        Trouble::ScaledToZero if diagnosis.scale_down.is_some() => None,
        Trouble::ScaledToZero => match world.deployments_of(pods).next() {
            Some(deployment) => Some(Subject::Deployment(deployment.id.name.clone())),
            None => makers.next().map(workload),
        },
        Trouble::NoPod => makers.find(|maker| maker.wanted > 0).map(workload),
        trouble => {
            let mut live = diagnosis.pods?.iter().filter(|pod| !pod.is_ending);
            let pod = live.find(|pod| Trouble::of(pod) == trouble)?;
            Some(Subject::Pod(Box::new(pod.clone())))
        }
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
    let last_error = diagnosis.last_error.as_ref()?;
    let keeps_failing =
        last_error.error != WriteError::Conflict && last_error.pacer.tries >= PERSISTENT;
    (last_error.error.is_refusal() || keeps_failing).then(|| last_error.error.clone())
}

fn state(diagnosis: &Diagnosis, next: &Next, calls_fail: bool) -> WebhookState {
    let state = match next {
        Next::Leave(SkipReason::Answers) if calls_fail => WebhookState::Failing,
        Next::Leave(SkipReason::Answers) if diagnosis.is(Health::Up) => WebhookState::Healthy,
        Next::Leave(SkipReason::Answers | SkipReason::Unobserved | SkipReason::NotAsked) => {
            WebhookState::Unknown
        }
        Next::Leave(SkipReason::Refused | SkipReason::LaterRelease | SkipReason::Full) => {
            WebhookState::CannotOpen
        }
        // It is wanted open by a person, and for no fault.
        Next::Open(_) | Next::Leave(SkipReason::JustClosed | SkipReason::AwaitsGuard)
            if !diagnosis.is(Health::Down) && !diagnosis.calls_fail =>
        {
            WebhookState::Unknown
        }
        _ if diagnosis.is_orphaned() => WebhookState::Orphaned,
        _ if diagnosis.is_open() => WebhookState::Open,
        _ => WebhookState::Failing,
    };
    // A revert loop lasts through each brief opening, or the alert would never fire.
    if diagnosis.timers.revert_loop.is_on && state.is_trouble() {
        WebhookState::RevertLoop
    } else {
        state
    }
}
