//! What has happened, and what is so. The daemon's log words both.
//!
//! An [`Event`] happens once. It comes from a reply, or from a change seen in the cluster, so another node's
//! opening is recorded too. A [`Condition`] is reported by every step for as long as it holds.

use std::net::SocketAddr;
use std::time::Duration;

use super::write::{CloseReason, Object, WriteError};
use crate::admission::denials::Concern;
use crate::admission::needs::Need;
use crate::admission::writes::VitalWrite;
use crate::model::{
    Address, ConfigurationId, DeploymentId, GuardState, Holder, Lookalike, Namespace, Opening,
    PodId, Refused, Route, Undialable, WebhookId, World,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Changed {
        webhook: WebhookId,
        change: Change,
        now: Opening,
        by: Author,
    },
    Closed {
        webhook: WebhookId,
        after: Option<Duration>,
        reason: CloseReason,
    },
    /// From its backup.
    Recreated(ConfigurationId),
    Stopped {
        deployment: DeploymentId,
        saved: u32,
        until: i64,
        by: Author,
    },
    ScaledBack {
        deployment: DeploymentId,
        saved: u32,
        replicas: u32,
        by: Author,
    },
    /// The guard has begun to refuse the reverts of this namespace's ServiceAccounts.
    Guarded {
        owner: Namespace,
        by: Author,
    },
    Unguarded {
        owner: Namespace,
        by: Author,
    },
    /// The server has confirmed it.
    PodDeleted {
        pod: PodId,
        /// What it crashed without. `None` where a person asked for it.
        lacked: Option<Need>,
    },
    /// The server neither confirmed nor refused the deletion.
    PodMayBeDeleted {
        pod: PodId,
        error: WriteError,
    },
    Uncordoned {
        node: String,
    },
    Recovered(Recovered),
    /// It kept failing, so what is still stuck is left to its controllers.
    ResyncAbandoned(WriteError),
}

impl Event {
    pub fn author(&self) -> Author {
        match self {
            Self::Changed { by, .. }
            | Self::Stopped { by, .. }
            | Self::ScaledBack { by, .. }
            | Self::Guarded { by, .. }
            | Self::Unguarded { by, .. } => *by,
            Self::Closed {
                reason: CloseReason::Elsewhere | CloseReason::Reverted | CloseReason::Removed,
                ..
            } => Author::Other,
            Self::Closed { .. }
            | Self::Recreated(_)
            | Self::PodDeleted { .. }
            | Self::PodMayBeDeleted { .. }
            | Self::Uncordoned { .. }
            | Self::ResyncAbandoned(_)
            | Self::Recovered(_) => Author::Us,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Author {
    /// This process.
    Us,
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Opened,
    Widened,
    Narrowed,
    TookOver {
        from: Holder,
    },
    /// The exemption lets something else through.
    Rescoped,
}

/// A backend has endpoints and answers again.
#[derive(Clone, Debug, PartialEq)]
pub struct Recovered {
    pub backend: Address,
    pub took: Duration,
    pub endpoints: usize,
    /// How many backends the API and DNS have. `None` if this process opened nothing in the outage.
    pub core_services: Option<(usize, Option<usize>)>,
    pub still_open: usize,
    /// Configurations that were emptied or deleted meanwhile, and are not back.
    pub unenforced: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    /// Calls to this backend are reported to fail, and the probe agrees.
    Failing(Address),
    /// The BPF maps have no backends for these.
    Unrouted(Vec<(Service, SocketAddr, Route)>),
    /// Why a webhook of this backend is due to be opened.
    Stuck {
        backend: Address,
        need: Need,
        is_deadlock: bool,
    },
    /// It has been opened for, and is not back yet. The need is what it is seen to wait for.
    Waiting {
        backend: Address,
        need: Option<Need>,
    },
    /// A crashed pod would be replaced, but for this.
    PodKept {
        namespace: Namespace,
        pod: Option<PodId>,
        error: Option<WriteError>,
    },
    DamagedLedger,
    LeftClosed {
        /// The API server proves that calls fail. That is news even after an Event has said so.
        is_proved: bool,
        webhook: WebhookId,
        why: SkipReason,
    },
    /// It is open, and its Service is gone.
    Orphaned(WebhookId),
    /// It was in trouble, and has been emptied or deleted by someone else.
    Unenforced {
        configuration: ConfigurationId,
        is_deleted: bool,
    },
    /// The guard has been lifted for this backend, for this reason.
    GaveWay(Address, GuardState),
    Paused {
        until: i64,
    },
    /// A `--recovery-namespace` that does not exist, and so is not exempted.
    AbsentNamespace(Namespace),
    /// Another agent with our node name holds it, and wants it otherwise.
    Twin(WebhookId),
    NeedsPerson {
        backend: Address,
        why: Obstacle,
    },
    /// The webhook answers, but this Service has no backends.
    NotRecovered(Service),
    CannotWrite {
        object: Object,
        error: Option<WriteError>,
    },
    /// The webhook of this name denies writes, and not as a policy should.
    Denials(String, Concern),
    /// It did, and has not for a while.
    DenialsStopped(String),
    Lookalike {
        kind: Lookalike,
        /// The API server says so, and not an Event.
        is_attested: bool,
    },
    /// These backends are ready, and this node reaches none of them.
    Unreachable {
        backends: Vec<Address>,
        /// Opening one has not helped.
        needs_person: bool,
    },
    ControllersDown(ControllersDown),
    /// The failing webhook of this name comes from a file, not from the API.
    FileBased(String),
    /// These carry our label, but nothing that a tenant cannot write says that we stopped them.
    UnprovenScaleDowns(Vec<DeploymentId>),
}

impl Condition {
    /// Whether it belongs to the story of this backend's outage.
    pub fn is_about(&self, backend: &Address, world: &World) -> bool {
        match self {
            Self::Failing(own)
            | Self::Stuck { backend: own, .. }
            | Self::Waiting { backend: own, .. } => own == backend,
            Self::LeftClosed { webhook, .. } => world
                .webhook(webhook)
                .is_some_and(|placed| placed.webhook.address() == backend),
            _ => false,
        }
    }

    /// Without the details that may change while it is still the same condition.
    pub fn identity(&self) -> Self {
        match self {
            Self::Unrouted(_) => Self::Unrouted(Vec::new()),
            Self::Denials(name, Concern::Vital(_)) => {
                Self::Denials(name.clone(), Concern::Vital(Refused::default()))
            }
            Self::PodKept { namespace, .. } => Self::PodKept {
                namespace: namespace.clone(),
                pod: None,
                error: None,
            },
            Self::Unreachable { needs_person, .. } => Self::Unreachable {
                backends: Vec::new(),
                needs_person: *needs_person,
            },
            Self::ControllersDown(down) => Self::ControllersDown(ControllersDown {
                cause: None,
                ..down.clone()
            }),
            Self::UnprovenScaleDowns(_) => Self::UnprovenScaleDowns(Vec::new()),
            Self::CannotWrite { object, .. } => Self::CannotWrite {
                object: object.clone(),
                error: None,
            },
            other => other.clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Api,
    Dns,
    Backend(Address),
}

/// The controller manager, the scheduler, or both.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ControllersDown {
    pub names: Vec<&'static str>,
    pub sign: Sign,
    /// A failing webhook, and the write that they need and it blocks.
    pub cause: Option<(WebhookId, VitalWrite)>,
}

/// What shows that they are down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sign {
    LeaseLapsed,
    TokenRefused,
    /// Only the cause is known.
    None,
}

/// Why a webhook stays closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SkipReason {
    Unobserved,
    Answers,
    NoFailedCall,
    FailsOpen,
    NothingVital,
    Protected,
    /// Someone has just closed it, and may know more than we have seen yet.
    JustClosed,
    NotYetStuck,
    RemedyNone,
    Paused,
    LaterRelease,
    /// It has no room for our condition.
    Full,
    /// The last try failed.
    BackingOff,
    /// The last try was refused.
    Refused,
    RevertLoop,
    /// Its owner has reverted it, and the guard is not in force yet.
    AwaitsGuard,
    /// The person did not ask for it.
    NotAsked,
    /// The person's opening did not last.
    Reverted,
}

/// Why opening is not enough.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    Cordoned {
        node: String,
        is_only_node: bool,
        /// The drain may still be going on, and then needs nobody.
        is_recent: bool,
    },
    ScaledToZero,
    BackendInDefault,
    Undialable(Undialable),
    NoNode,
    NoEndpoints,
    /// Its backend has endpoints, but this need is still missing.
    Missing(Need),
    Unreachable,
}
