//! What we store in a cluster. Every later release must read these formats; see docs/formats.md.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Now, Stored, seconds_between};

pub const FORMAT_VERSION: u32 = 1;
/// The label on a Deployment that we scaled to 0, and the annotation that holds its [`Saved`] count.
pub const STOPPED: &str = "unwedge/stopped";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Remedy {
    /// Only recovery writes skip the webhook
    Exempt,
    /// Everyone skips the webhook
    Drop,
    /// Back the configuration up, then delete it
    Delete,
    /// Open nothing; say what would be done
    None,
}

impl Remedy {
    /// Whether tenants skip the webhook too.
    pub fn is_wide(self) -> bool {
        matches!(self, Self::Drop | Self::Delete)
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Exempt => "exempt",
            Self::Drop => "drop",
            Self::Delete => "delete",
            Self::None => "none",
        }
    }
}

/// Explains the openings of one configuration, by webhook name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    pub webhooks: BTreeMap<String, Opening>,
}

impl Default for Record {
    fn default() -> Self {
        Self {
            version: FORMAT_VERSION,
            webhooks: BTreeMap::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Opening {
    pub remedy: Remedy,
    /// The node whose agent will close it. Empty until an agent has seen a manual opening.
    pub holder: String,
    /// Goes up while the holder lives.
    pub beat: u64,
    pub since: i64,
    /// The end of a manual opening.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<i64>,
    /// When an automatic drop or delete began. It stays after one ends, so that no second one begins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wide_since: Option<i64>,
}

impl Opening {
    /// An automatic opening that begins now.
    pub fn new(remedy: Remedy, holder: &str, now: Now) -> Self {
        Self {
            remedy,
            holder: holder.to_owned(),
            beat: 0,
            since: now.unix,
            until: None,
            wide_since: None,
        }
    }

    pub fn age(&self, now: Now) -> Duration {
        seconds_between(self.since, now.unix)
    }
}

impl Stored {
    pub fn parse(annotation: &str) -> Self {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        match serde_json::from_str::<Versioned>(annotation) {
            Ok(Versioned { version }) if version > FORMAT_VERSION => Self::Newer,
            _ => serde_json::from_str(annotation).map_or(Self::Damaged, Self::Record),
        }
    }
}

/// The replica count of a Deployment before `--stop-backend`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    pub version: u32,
    pub replicas: u32,
    pub since: i64,
    pub until: i64,
    /// Empty until an agent has seen it.
    pub holder: String,
    /// The configurations and webhooks that it was stopped for. Kyverno deletes its own on the way down,
    /// and `close NAME` must still find it.
    pub names: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Stopped {
    pub namespace: String,
    pub name: String,
    pub resource_version: String,
    pub replicas_now: u32,
    pub saved: Saved,
}

impl std::fmt::Display for Stopped {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
