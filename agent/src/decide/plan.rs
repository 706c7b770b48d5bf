//! What the core asks for.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    rc::Rc,
    time::Duration,
};

use serde::Serialize;

use crate::model::{
    Address, Backup, CaBundle, Configuration, Cordon, Namespace, Now, Opening, Record, Remedy,
    Stopped, Stored, WebhookId,
};

#[derive(Debug, Default)]
pub struct Plan {
    pub actions: Vec<Action>,
    pub nudge: Option<Nudge>,
    pub watch: Watch,
    /// One for each webhook that is being looked at.
    pub findings: Vec<Finding>,
    /// What is true now and worth a line in the log.
    pub notices: Vec<Notice>,
}

/// What the core needs observed. It is empty on a healthy cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Watch {
    pub backends: BTreeMap<Address, BTreeSet<CaBundle>>,
    pub namespaces: BTreeSet<Namespace>,
    pub routes: BTreeSet<SocketAddr>,
    /// Something is open or down, so the cluster's state matters from second to second.
    pub urgent: bool,
}

#[derive(Clone, Debug)]
pub enum Action {
    /// Make these the only openings of a configuration.
    Edit {
        config: Rc<Configuration>,
        openings: Openings,
        changes: Vec<Change>,
    },
    /// Back a configuration up, then delete it.
    Delete {
        config: Rc<Configuration>,
        record: Record,
        changes: Vec<Change>,
    },
    /// Replace the record on a backup.
    Renew {
        backup: Backup,
        record: Record,
    },
    /// Re-create the original if it is absent, give it these openings, and remove the backup.
    Restore {
        backup: Backup,
        openings: Openings,
        changes: Vec<Change>,
    },
    /// Store a replica count and its record on a Deployment.
    Save(Stopped),
    ScaleBack(Stopped),
    Uncordon(Cordon),
}

/// By webhook name: the condition's expression, and its explanation.
pub type Openings = BTreeMap<String, (String, Opening)>;

pub fn record_of(openings: &Openings) -> Record {
    let webhooks = openings
        .iter()
        .map(|(name, (_, opening))| (name.clone(), opening.clone()))
        .collect();
    Record {
        webhooks,
        ..Record::default()
    }
}

/// Whether a configuration already has exactly these openings, and no stale trace of another.
pub fn is_as_wanted(config: &Configuration, openings: &Openings) -> bool {
    let record = if openings.is_empty() {
        Stored::Nothing
    } else {
        Stored::Record(record_of(openings))
    };
    let expression = |name: &str| {
        openings
            .get(name)
            .map(|(expression, _)| expression.as_str())
    };
    config.record == record
        && config.labelled_open != openings.is_empty()
        && config
            .webhooks
            .iter()
            .all(|webhook| webhook.condition() == expression(&webhook.name))
}

impl Action {
    /// The object written, as kubectl takes it.
    pub fn object(&self) -> String {
        match self {
            Self::Save(stopped) | Self::ScaleBack(stopped) => format!("deployment {stopped}"),
            Self::Uncordon(cordon) => format!("node/{}", cordon.node),
            _ => self
                .configuration()
                .map(Configuration::reference)
                .unwrap_or_default(),
        }
    }

    pub fn configuration(&self) -> Option<&Configuration> {
        match self {
            Self::Edit { config, .. } | Self::Delete { config, .. } => Some(config),
            Self::Renew { backup, .. } | Self::Restore { backup, .. } => Some(&backup.original),
            Self::Save(_) | Self::ScaleBack(_) | Self::Uncordon(_) => None,
        }
    }

    pub fn changes(&self) -> &[Change] {
        match self {
            Self::Edit { changes, .. }
            | Self::Delete { changes, .. }
            | Self::Restore { changes, .. } => changes,
            Self::Renew { .. } | Self::Save(_) | Self::ScaleBack(_) | Self::Uncordon(_) => &[],
        }
    }
}

/// What an action means for one webhook.
#[derive(Clone, Debug)]
pub struct Change {
    pub id: WebhookId,
    pub what: Transition,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Transition {
    Opened(Remedy),
    Widened,
    Narrowed,
    TookOver { from: String },
    Closed { after: Option<Duration> },
}

/// How an action ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Done,
    /// Someone else wrote first.
    Conflict,
    /// The same request would fail again.
    Refused(String),
    /// The credential may not do it, at least for now.
    Forbidden(String),
    /// It may or may not have happened.
    Failed(String),
}

/// `blind` means that the webhook also blocked the writes that would show what is stuck.
#[derive(Clone, Debug, PartialEq)]
pub enum Nudge {
    /// These backends' Services first, then everything in the recovery namespaces.
    Recovery {
        backends: BTreeSet<Address>,
        namespaces: BTreeSet<Namespace>,
        blind: bool,
    },
    /// Whatever is still stuck, in any namespace.
    Everywhere { blind: bool },
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub id: WebhookId,
    pub state: State,
    pub reason: String,
    pub opening: Option<Opening>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "&str")]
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
    pub const ALL: [Self; 7] = [
        Self::Healthy,
        Self::Unknown,
        Self::Failing,
        Self::Orphaned,
        Self::Open,
        Self::Contested,
        Self::CannotOpen,
    ];

    pub fn is_trouble(self) -> bool {
        !matches!(self, Self::Healthy | Self::Unknown)
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Unknown => "unknown",
            Self::Failing => "failing",
            Self::Orphaned => "orphaned",
            Self::Open => "open",
            Self::Contested => "contested",
            Self::CannotOpen => "cannot-open",
        }
    }
}

impl From<State> for &str {
    fn from(state: State) -> Self {
        state.word()
    }
}

/// A standing condition. It is printed when its key first appears; its text may change without that.
#[derive(Clone, Debug)]
pub struct Notice {
    pub key: String,
    pub level: Level,
    pub text: String,
}

impl Notice {
    const RECOVERY: &str = "recovered";

    /// Each one is printed, however soon it follows the last.
    pub fn recovery(now: Now, text: String) -> Self {
        Self::new(
            Level::Info,
            format!("{} {}", Self::RECOVERY, now.tick.0),
            text,
        )
    }

    pub fn is_recovery(&self) -> bool {
        self.key.starts_with(Self::RECOVERY)
    }

    pub fn new(level: Level, key: impl Into<String>, text: impl Into<String>) -> Self {
        Self {
            key: key.into(),
            level,
            text: text.into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Info,
    Warn,
    Error,
}
