//! What `open`, `close`, `bounce`, `pause` and `resume` say.

use crate::report::lapses::DISMISS;
use std::path::Path;

use unwedge_core::model::{
    Backup, ConfigurationId, Glob, Now, Pause, REMEDY_ANNOTATION, ScaleDown, World,
};
use unwedge_core::outage::streak::Health;
use unwedge_core::plan::write::{Object, WriteError};
use unwedge_core::status::finding::Finding;
use unwedge_daemon::log::names::{self, UNDO};
use unwedge_daemon::log::text::some_of;
use unwedge_daemon::log::{conditions, events, steps};
use unwedge_kube::ApiError;
use unwedge_kube::text::rfc3339;

use super::intent::SelectError;
use super::progress::{Awaited, Failure, Pending};

pub const TOO_SHORT: &str = "--for must be at least 1s";
pub const NOTHING_TO_CLOSE: &str = "nothing is open or stopped";
pub const NO_EVENTS: &str = "note: the cluster takes no Events now, so none records this";
pub const NO_HISTORY: &str =
    "note: the history cannot be written now; a running agent will record this";
pub const NOT_KEPT: &str = "note: if its owner reverts it from now on, no agent will open it again";
pub const NOT_PAUSED: &str = "the agents are not paused";
pub const RESUMED: &str = "resumed: the agents may open webhooks again";
pub const BOUNCE_STOPPING: &str = "[1/2] opening the webhooks and deleting the backend's pods";
pub const BOUNCE_STARTING: &str = "[2/2] waiting for new pods and closing the webhooks";
pub const BOUNCED: &str = "bounced: the backend is ready and its webhooks are closed";

pub fn no_such_name(glob: &Glob, world: &World) -> String {
    let known = some_of(
        world
            .all_configurations()
            .map(|(config, _)| &config.id.name),
    );
    format!("no configuration or webhook is named {glob} (there are: {known})")
}

pub fn select_error(error: &SelectError, world: &World) -> String {
    let cause = match error {
        SelectError::NoSuchName(glob) => no_such_name(glob, world),
        SelectError::Unread(_) => "the backend cannot be read".into(),
        SelectError::ForbiddenByAnnotation(id) => failure(&Failure::Protected(id.clone())),
        SelectError::LaterRelease(id) => {
            failure(&Failure::LaterRelease(Object::Configuration(id.clone())))
        }
        SelectError::NotAService(address) => {
            format!("{address} is no Service, so there is no backend to stop")
        }
        SelectError::NoDeployment(address) => {
            format!("no Deployment runs {address}, and only Deployments can be stopped")
        }
        SelectError::NoPods(address) => format!(
            "no Service with a selector is behind {address}, so there are no pods to restart"
        ),
        SelectError::SharedNamespace(name) => {
            format!("--whole-namespace would stop everything in {name}, so leave it out")
        }
        SelectError::UnreadableMark(id) => {
            format!("deployment {id} holds a saved count that this release cannot read")
        }
    };
    format!("{cause}; nothing was changed")
}

pub fn failure(failure: &Failure) -> String {
    match failure {
        Failure::Write { object, error } => {
            let hint = match (object, error) {
                (Object::Configuration(id), WriteError::ConditionsDiscarded) => {
                    format!(". Next: {}", steps::delete(&id.name))
                }
                _ => String::new(),
            };
            format!(
                "cannot write {}: {}{hint}",
                names::object(object),
                names::write_error(error)
            )
        }
        Failure::Reverted(id) => format!(
            "the owner of {} has reverted it. Next: {}",
            names::configuration(id),
            steps::stop_the_owner(&id.name)
        ),
        Failure::Protected(id) => {
            format!(
                "{} has the annotation {REMEDY_ANNOTATION}, which forbids opening it",
                names::configuration(id)
            )
        }
        Failure::Full(id) => format!(
            "{} already has the 64 match conditions that a webhook may have, so it stays closed. Next: {}",
            id.name,
            steps::delete(&id.configuration)
        ),
        Failure::DamagedLedger => conditions::damaged_ledger(),
        Failure::LaterRelease(object) => {
            format!(
                "{} was written by a later release of unwedge, so use that one",
                names::object(object)
            )
        }
    }
}

pub fn awaited(pending: &Pending) -> String {
    some_of(pending.iter().map(|awaited| match awaited {
        Awaited::Read(_) => "a reply from the API server".into(),
        Awaited::Write(object) => format!("a write to {}", names::object(object)),
        Awaited::PodsToEnd(id) => format!("the pods of {id} to end"),
        Awaited::OldPodsToEnd(pods) => format!("the old pods in {} to end", pods.namespace),
        Awaited::Need(need) => format!("what the backend needs ({})", names::unmet(*need)),
        Awaited::ReadyPod(id) => format!("a ready pod of deployment {id}"),
        Awaited::Endpoint(address) => format!("a ready endpoint of {address}"),
        Awaited::Registration(name) => format!("{name} to be back"),
        Awaited::Agent => "an agent".to_owned(),
    }))
}

pub fn waiting(pending: &Pending) -> String {
    format!("waiting for {}", awaited(pending))
}

pub fn waiting_for_server(error: &ApiError) -> String {
    format!("waiting for the API server: {error}")
}

pub fn gave_up_opening(pending: &Pending) -> String {
    format!(
        "gave up waiting for {}; what is open stays open. {UNDO}",
        awaited(pending)
    )
}

pub fn gave_up_closing(pending: &Pending, left_open: &[String]) -> String {
    let awaited = awaited(pending);
    if left_open.is_empty() {
        return format!(
            "gave up waiting for {awaited}. Nothing is left open, but a backend that has not registered its \
             webhooks enforces nothing. Next: read its log; or, if that is meant to last: {DISMISS}"
        );
    }
    format!(
        "gave up waiting for {awaited}. Left open: {}. Next: mend the backend, and run this again; or close \
         everything without waiting: unwedge close --all --force",
        some_of(left_open)
    )
}

pub fn not_awaited(id: &ConfigurationId) -> String {
    format!(
        "note: {} is not back, so nothing that it checked is enforced",
        names::configuration(id)
    )
}

pub fn bounce_failed(cause: &dyn std::fmt::Display) -> String {
    format!("{cause}. See what is open with unwedge check")
}

pub fn who_will_undo(acknowledged_by: Option<&str>, until: i64) -> String {
    let end = rfc3339(until);
    match acknowledged_by {
        Some(node) => {
            format!("The agent on {node} will undo this at {end}. Sooner: unwedge close --all")
        }
        None => format!(
            "No agent has answered, so nothing will undo this at {end}. Undo it yourself: unwedge close --all"
        ),
    }
}

pub fn wrote_backup(path: &Path) -> String {
    format!(
        "wrote a backup; to restore it without unwedge: kubectl apply -f {}",
        path.display()
    )
}

pub fn cannot_back_up(path: &Path, cause: &dyn std::fmt::Display) -> String {
    format!(
        "cannot write {}: {cause}; nothing was deleted",
        path.display()
    )
}

pub fn not_recreated(backup: &Backup) -> String {
    format!(
        "{} was not re-created, because its Service is gone. If it was uninstalled: kubectl delete {}",
        names::configuration(&backup.original.id),
        names::configuration(&backup.object.id)
    )
}

pub fn dry_run(cluster: &str) -> String {
    format!("This was a dry run: nothing was changed in {cluster}.")
}

pub fn would_open(finding: &Finding) -> Option<String> {
    let opening = finding
        .next
        .wanted()
        .filter(|opening| !opening.is_full_bypass())?;
    Some(format!(
        "would exempt from {}: {}",
        finding.id.name,
        events::exempted(opening)
    ))
}

pub fn would_close(webhook: &str) -> String {
    format!("would close {webhook}")
}

pub fn would_scale_back(scale_down: &ScaleDown) -> String {
    format!(
        "would scale {} back to {}",
        scale_down.deployment, scale_down.replicas
    )
}

pub fn reopening(webhook: &str, when: &Reopening) -> String {
    const PAUSE: &str = "To keep it closed: unwedge pause --for 1h, then close it again";
    match when {
        Reopening::AtOnce => format!(
            "warning: a running agent opens {webhook} again within seconds, unless its backend is back. {PAUSE}"
        ),
        Reopening::AfterHold => format!(
            "warning: the backend of {webhook} is down, so a running agent opens it again once calls have failed for its --hold, 30s by default. {PAUSE}"
        ),
        Reopening::AfterPause { until } => format!(
            "note: the agents are paused until {}. Then one opens {webhook} again, unless its backend is back",
            rfc3339(*until)
        ),
        Reopening::Never => format!(
            "warning: the backend of {webhook} is down. No agent will open it again, as it blocks nothing vital"
        ),
    }
}

pub fn paused(pause: &Pause, cluster: &str) -> String {
    format!(
        "paused: no agent in {cluster} opens anything until {}. What is open stays open; to close it: unwedge close --all. Undo: unwedge resume",
        rfc3339(pause.until)
    )
}

pub fn may_ignore_pause(nodes: &[String]) -> String {
    format!(
        "warning: an early 0.1.0 agent ignores a pause, and the one on {} has never reported",
        some_of(nodes)
    )
}

pub fn agents_unread(error: &ApiError) -> String {
    format!(
        "skipped: the search for agents that ignore a pause, since they cannot be listed: {error}"
    )
}

pub fn gave_up(pending: &Pending) -> String {
    format!("gave up waiting for {}", awaited(pending))
}

pub fn not_requeued(error: &ApiError) -> String {
    format!(
        "note: some objects could not be requeued, and their controllers will retry by themselves: {error}"
    )
}

/// When an agent will open a webhook again, after a person has closed it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reopening {
    AtOnce,
    AfterHold,
    AfterPause {
        until: i64,
    },
    /// Its backend is down, but it blocks nothing vital.
    Never,
}

impl Reopening {
    /// `None` if its backend is well. An agent that held it may see what a laptop cannot.
    pub fn of(finding: &Finding, was_automatic: bool, world: &World, now: Now) -> Option<Self> {
        if finding.health != Some(Health::Down) && !was_automatic {
            return None;
        }
        Some(match world.ledger().pause_at(now.unix) {
            _ if finding.blocked.is_none() || finding.is_protected_by_annotation => Self::Never,
            Some(pause) => Self::AfterPause { until: pause.until },
            None if finding.deadlock().is_some() => Self::AtOnce,
            None => Self::AfterHold,
        })
    }
}

pub fn requeues_skipped(error: &ApiError) -> String {
    format!("some requeues, so their controllers will retry by themselves: {error}")
}
