//! The words for things, as they appear inside sentences, tables and labels.

use std::collections::BTreeSet;

use unwedge_core::admission::lacks::Trouble;
use unwedge_core::admission::needs::Need;
use unwedge_core::admission::writes::{Scope, VitalWrite};
use unwedge_core::history::Ending;
use unwedge_core::model::{
    ConfigurationId, Exemption, GUARD_NAME, Gather, Kind, LEDGER_NAME, Probe, Remedy, Undialable,
    Webhook, WebhookId, World,
};
use unwedge_core::plan::write::{Object, WriteError};
use unwedge_core::status::finding::{Finding, Subject, WebhookState};

use super::text::{first_of, some_of};
use crate::observe::probe::PROBE_TIMEOUT;
use crate::resources::configurations::{LEDGER_KIND, resource};

pub const UNDO: &str = "Undo: unwedge close --all";

/// Gatekeeper copies this webhook's match conditions into the admission policies that it generates.
pub const GATEKEEPER: &str = "validation.gatekeeper.sh";

pub fn kind(kind: Kind) -> &'static str {
    match kind {
        Kind::Mutating => "mutating",
        Kind::Validating => "validating",
    }
}

pub fn remedy(remedy: Remedy) -> &'static str {
    match remedy {
        Remedy::Exempt => "exempt",
        Remedy::Drop => "drop",
        Remedy::Delete => "delete",
        Remedy::None => "none",
    }
}

pub fn state(state: WebhookState) -> &'static str {
    match state {
        WebhookState::Healthy => "healthy",
        WebhookState::Unknown => "unknown",
        WebhookState::Failing => "failing",
        WebhookState::Orphaned => "orphaned",
        WebhookState::Open => "open",
        WebhookState::RevertLoop => "contested",
        WebhookState::CannotOpen => "cannot-open",
    }
}

/// A webhook's name, with its configuration if the name alone is ambiguous.
pub fn webhook(id: &WebhookId, world: &World) -> String {
    let mut namesakes = world
        .webhooks()
        .filter(|placed| placed.webhook.name == id.name);
    match namesakes.nth(1) {
        Some(_) => format!("{} ({} {})", id.name, kind(id.kind), id.configuration),
        None => id.name.clone(),
    }
}

/// As kubectl takes it.
pub fn configuration(id: &ConfigurationId) -> String {
    format!("{}/{}", resource(id.kind), id.name)
}

pub fn object(object: &Object) -> String {
    match object {
        Object::Ledger => format!("{}/{LEDGER_NAME}", resource(LEDGER_KIND)),
        Object::Configuration(id) => configuration(id),
        Object::Deployment(id) => format!("deployment {id}"),
        Object::Guard => format!("validatingadmissionpolicies/{GUARD_NAME}"),
        Object::Pod(id) => format!("pod {id}"),
        Object::Node(name) => format!("node/{name}"),
        Object::Requeue(_) => "the status of stuck objects".into(),
    }
}

pub fn write(write: &VitalWrite) -> String {
    let action = format!(
        "{} {}",
        write.operation.to_ascii_lowercase(),
        write.resource
    );
    match &write.scope {
        Scope::In(name) if write.resource == "namespaces" => format!("{action}/{name}"),
        Scope::In(name) => format!("{action} in {name}"),
        Scope::Cluster | Scope::AnyNamespace => action,
    }
}

/// What is so while a need is unmet.
pub fn unmet(need: Need) -> &'static str {
    match need {
        Need::Publication => "its endpoints are missing or out of date",
        Need::Pods => "it has too few ready pods",
        Need::StartUp => "it has not started",
        Need::Certificate => "its certificate is missing or has expired",
        Need::Controllers => "the controller manager or the scheduler has lost its Lease",
        Need::Node => "a node is missing, not ready or cordoned",
        Need::Server => "the API server has not finished starting",
        Need::Drain => "the last node is being drained",
        Need::Network => "the CNI or the Service proxy has too few ready pods",
        Need::Api => "default/kubernetes does not list this API server",
        Need::Dns => "DNS has no working endpoint",
        Need::System => "a system component is waiting",
    }
}

/// What is wrong with its backend's pods, and what kubectl would show of that.
pub fn trouble(finding: &Finding) -> Option<String> {
    let words = match finding.trouble? {
        // The probe's result says that.
        Trouble::NoService => return None,
        Trouble::ScaledToZero => "it is scaled to 0",
        Trouble::NoWorkload => "its Service selects no pod, and no workload makes one",
        Trouble::CannotPull => "its pod cannot pull an image",
        Trouble::NoPod => "it has no pod",
        Trouble::PendingClaim => "its pod waits for a volume",
        Trouble::Unschedulable => "its pod fits no node",
        Trouble::CannotStart => "its pod cannot start a container",
        Trouble::Crashing => "its pod has crashed",
        Trouble::NotReady => "its pod is not ready",
    };
    Some(match &finding.subject {
        Some(Subject::Pod(pod)) => format!("{words} ({}: {})", pod.id.name, pod.status),
        Some(Subject::Workload(workload)) => match &workload.failure {
            Some(failure) => format!("{words} (the status of {} says {failure})", workload.name),
            None => words.into(),
        },
        _ => words.into(),
    })
}

/// Those that the rules of these webhooks name.
pub fn resources<'a>(webhooks: impl IntoIterator<Item = &'a Webhook>) -> String {
    let rules = webhooks.into_iter().flat_map(|webhook| &webhook.rules);
    let resources: BTreeSet<&String> = rules.flat_map(|rule| &rule.resources).gather();
    some_of(resources)
}

pub fn write_error(error: &WriteError) -> String {
    match error {
        WriteError::Conflict => "it keeps changing".into(),
        WriteError::Failed(text, _)
        | WriteError::Forbidden(text)
        | WriteError::Refused(text)
        | WriteError::NotAdmitted { message: text, .. } => text.clone(),
        WriteError::ConditionsDiscarded => {
            "this API server drops match conditions, as those before 1.28 do".into()
        }
        WriteError::NoAdmissionPolicies => {
            "this API server has no admission policies, which came in 1.30".into()
        }
        WriteError::HasFinalizers => "it has finalizers, so deleting it would not remove it".into(),
        WriteError::TooLargeForBackup { bytes } => {
            format!("it is too large for a backup ({} KiB)", bytes >> 10)
        }
        WriteError::DamagedBackup => "its backup is damaged".into(),
        WriteError::ReplacementRefused(text) => {
            format!("a dry run of its replacement did not pass: {text}")
        }
        WriteError::ReplacementUntried => {
            "the agent may not create pods, and so cannot try its replacement in a dry run".into()
        }
    }
}

/// What follows the backend's name.
pub fn undialable(why: Undialable) -> &'static str {
    match why {
        Undialable::ServiceMissing => "does not exist",
        Undialable::Headless => "is a headless Service, which the API server cannot call",
        Undialable::PortMissing => "lacks the port that the webhook names",
        Undialable::MalformedUrl => "has a malformed url",
    }
}

pub fn probe(probe: Option<&Probe>) -> String {
    let Some(probe) = probe else {
        return String::new();
    };
    match probe {
        Probe::Passed { .. } => "the probe passes".into(),
        Probe::Failed(text)
        | Probe::BadCertificate(text)
        | Probe::ExpiredCertificate(text)
        | Probe::NoCertificate(text)
        | Probe::Inconclusive(text) => text.clone(),
        Probe::Hangs => format!("no answer within {}s", PROBE_TIMEOUT.as_secs()),
        Probe::WantsClientCertificate => "it asks for a client certificate".into(),
        Probe::Undialable(Undialable::ServiceMissing) => "its Service does not exist".into(),
        Probe::Undialable(why) => format!("it {}", undialable(*why)),
        Probe::Skipped {
            has_endpoints: true,
        } => "not probed; it has ready endpoints".into(),
        Probe::Skipped {
            has_endpoints: false,
        } => "not probed; no ready endpoints".into(),
        Probe::SkippedOutside => "not probed; it is outside the cluster".into(),
    }
}

pub fn exemption(exemption: &Exemption) -> String {
    /// More than any usual exemption has. The condition itself lists them all.
    const MOST_SHOWN: usize = 20;
    let reached = exemption.reached();
    let namespaces = first_of(MOST_SHOWN, reached.iter().map(|name| name.as_str()));
    let drain = if exemption.drain { ", and a drain" } else { "" };
    let mut text = format!("{namespaces}{drain}");
    if !exemption.node_writers.is_empty() {
        text += &format!(", and Node writes by {}", some_of(&exemption.node_writers));
    }
    text
}

pub fn ending(ending: Ending) -> &'static str {
    match ending {
        Ending::BackendAnswers => "its backend answers",
        Ending::NeedStaysUnmet => "its backend answers, although it lacks something",
        Ending::NothingVital => "it blocks nothing vital",
        Ending::Protected => "it is protected",
        Ending::TimeUp => "its time is up",
        Ending::Requested => "as asked",
        Ending::WithNeighbour => "its configuration is back",
        Ending::Elsewhere => "by a person, its owner or another agent",
        Ending::Removed => "it no longer exists, and so enforces nothing",
        Ending::Changed => "it stayed open in another way",
        Ending::Unseen => "it was found closed, and may have been for some time",
    }
}
