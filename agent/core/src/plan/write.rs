//! The writes that the core asks for, and how each can end.
//!
//! Each names the very version of the object that it was decided on, so a write that comes late, or
//! after someone else's, changes nothing.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use crate::admission::needs::Need;
use crate::model::{
    Address, Backup, Configuration, ConfigurationId, Cordon, Deployment, DeploymentId, Entry,
    Guard, Ledger, Mark, Namespace, Opening, Owners, Pod, PodId, PodSet, Record, WebhookId,
    Workload,
};

#[derive(Clone, Debug)]
pub enum Write {
    /// Create, replace or, if it is empty, delete the ledger.
    Ledger {
        stored: Option<Rc<Configuration>>,
        ledger: Ledger,
        adds: Vec<WebhookId>,
    },
    Configuration {
        edit: Edit,
        purpose: Purpose,
        moves: Vec<Move>,
    },
    /// Mark a Deployment and scale it to 0. Only after all earlier writes have gone through.
    ScaleDown {
        deployment: Deployment,
        mark: Mark,
    },
    /// Replace its mark alone.
    Sign {
        deployment: Deployment,
        mark: Mark,
    },
    /// Take the mark off, and set this count.
    ScaleBack {
        deployment: Deployment,
        replicas: u32,
    },
    /// Create, change or, without owners, delete the guard.
    Guard {
        stored: Guard,
        owners: Owners,
    },
    /// Delete a pod of this set. For a person, only after all earlier writes have gone through.
    Restart {
        pods: PodSet,
        pod: Box<Pod>,
        /// `None` where a person asked for it.
        replacement: Option<Replacement>,
    },
    Uncordon(Cordon),
    /// Make the controllers of stuck objects try again now.
    Requeue {
        of: Requeue,
        /// A webhook also blocked the writes that would show what is stuck, so requeue what looks well too.
        is_blind: bool,
        /// The Services in the namespace that have a requeue of their own.
        skips: Vec<Address>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Requeue {
    /// A backend's Service.
    Service(Address),
    /// The Services and the stuck workloads of a namespace.
    Namespace(Namespace),
    /// Whatever is still stuck, in any namespace.
    Resync,
    /// Only remove the annotations that an interrupted requeue has left on Services.
    Cleanup,
}

impl Requeue {
    /// An outage repeats the others itself, and its webhook refuses some of them as a matter of course.
    pub fn is_retried(&self) -> bool {
        matches!(self, Self::Resync | Self::Cleanup)
    }
}

/// The agent deletes a pod only once a dry run has shown that its controller's next one is admitted.
#[derive(Clone, Debug)]
pub struct Replacement {
    pub controller: Workload,
    /// What the pod crashed without, and is there now.
    pub lacked: Need,
}

#[derive(Clone, Debug)]
pub enum Edit {
    /// Make these the only openings of a live configuration.
    Patch {
        config: Rc<Configuration>,
        openings: Openings,
    },
    /// Back a configuration up, without our marks, then delete it.
    Delete {
        config: Rc<Configuration>,
        record: Record,
    },
    /// Replace the record on a backup.
    Renew { backup: Backup, record: Record },
    /// Re-create the original with these openings if it is absent, then remove the backup.
    Restore { backup: Backup, openings: Openings },
}

/// By webhook name: the condition's expression, and its explanation.
pub type Openings = BTreeMap<String, (Rc<str>, Entry)>;

pub fn record_of(openings: &Openings) -> Record {
    Record::of(
        openings
            .iter()
            .map(|(name, (_, entry))| (name.clone(), entry.clone())),
    )
}

/// Where a write takes one webhook.
#[derive(Clone, Debug)]
pub struct Move {
    pub webhook: WebhookId,
    pub to: Goal,
}

#[derive(Clone, Debug)]
pub enum Goal {
    Open(Opening),
    Closed(CloseReason),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CloseReason {
    BackendAnswers,
    /// Its backend answers, and has done without this need for minutes.
    NeedStaysUnmet(Need),
    NothingVital,
    Protected,
    TimeUp,
    /// A person asked.
    Requested,
    /// It was deleted only along with a neighbour, and is back with it.
    WithNeighbour,
    /// Seen only: a person, an owner or another node closed it.
    Elsewhere,
    /// The same, while its backend is still down.
    Reverted,
    /// Seen only: the webhook no longer exists.
    Removed,
}

/// Failures are counted apart for each, since cleaning up after a failed opening succeeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    /// It opens a webhook, or opens it wider.
    Open,
    Upkeep,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Object {
    Ledger,
    /// With its backup.
    Configuration(ConfigurationId),
    Deployment(DeploymentId),
    Node(String),
    Guard,
    Pod(PodId),
    Requeue(Requeue),
}

impl Edit {
    pub fn configuration(&self) -> &Rc<Configuration> {
        match self {
            Self::Patch { config, .. } | Self::Delete { config, .. } => config,
            Self::Renew { backup, .. } | Self::Restore { backup, .. } => &backup.original,
        }
    }
}

impl Write {
    pub fn object(&self) -> Object {
        match self {
            Self::Ledger { .. } => Object::Ledger,
            Self::Configuration { edit, .. } => {
                Object::Configuration(edit.configuration().id.clone())
            }
            Self::ScaleDown { deployment, .. }
            | Self::Sign { deployment, .. }
            | Self::ScaleBack { deployment, .. } => Object::Deployment(deployment.id.clone()),
            Self::Guard { .. } => Object::Guard,
            Self::Restart { pod, .. } => Object::Pod(pod.id.clone()),
            Self::Requeue { of, .. } => Object::Requeue(of.clone()),
            Self::Uncordon(cordon) => Object::Node(cordon.node.clone()),
        }
    }

    pub fn purpose(&self) -> Purpose {
        match self {
            Self::Configuration { purpose, .. } => *purpose,
            _ => Purpose::Upkeep,
        }
    }

    /// Whether it takes a backend down, which may be done only behind open webhooks.
    pub fn needs_openings(&self) -> bool {
        matches!(
            self,
            Self::ScaleDown { .. }
                | Self::Restart {
                    replacement: None,
                    ..
                }
        )
    }

    /// Whether a webhook can hold it up.
    pub fn passes_admission(&self) -> bool {
        !matches!(
            self,
            Self::Ledger { .. } | Self::Configuration { .. } | Self::Guard { .. }
        )
    }
}

/// The texts are the server's or the client's, for display only.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WriteError {
    /// Someone else wrote first.
    Conflict,
    /// It may or may not have happened. With the server's `Retry-After`, or zero.
    Failed(String, Duration),
    /// The credential may not do it, at least for now.
    Forbidden(String),
    /// An admission policy or plugin said no, as each does until it has loaded what it needs.
    NotAdmitted {
        policy: Option<String>,
        message: String,
    },
    /// Validation or a webhook said no.
    Refused(String),
    /// The server took the patch without its match conditions, as those before 1.28 do.
    ConditionsDiscarded,
    /// The server is older than 1.30.
    NoAdmissionPolicies,
    /// Deleting it would not remove it.
    HasFinalizers,
    TooLargeForBackup {
        bytes: usize,
    },
    DamagedBackup,
    /// The dry run of a pod's replacement did not pass, so the pod was not deleted.
    ReplacementRefused(String),
    /// The credential may not make that dry run.
    ReplacementUntried,
}

impl WriteError {
    pub fn retry_after(&self) -> Duration {
        match self {
            Self::Failed(_, pause) => *pause,
            _ => Duration::ZERO,
        }
    }

    /// Whether the same request would fail again.
    pub fn is_final(&self) -> bool {
        !matches!(
            self,
            Self::Conflict
                | Self::Failed(..)
                | Self::Forbidden(_)
                | Self::NotAdmitted { .. }
                | Self::ReplacementRefused(_)
        )
    }

    /// Whether the server has said no, for now or for good.
    pub fn is_refusal(&self) -> bool {
        !matches!(self, Self::Conflict | Self::Failed(..))
    }
}
