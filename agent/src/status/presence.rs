//! Whether each node has an agent that would act, by its Lease and its pod.

use serde::Serialize;
use unwedge_core::model::{Heartbeat, Remedy, Stored, seconds_between};
use unwedge_daemon::resources::lease::HEARTBEAT_LIMIT;

/// What the cluster shows of one node.
#[derive(Debug, Default)]
pub struct Post {
    pub node: String,
    pub is_control_plane: bool,
    pub has_pod: bool,
    pub heartbeat: Stored<Heartbeat>,
    /// By the node's clock.
    pub renewed: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Presence {
    Armed,
    /// It runs under `--remedy none`.
    Shadow,
    /// It lacks a permission that it needs.
    Powerless,
    Stopped,
    /// It no longer renews its Lease.
    Silent,
    /// It has a pod, and has never had a Lease.
    Unreported,
    Absent,
    /// Its Lease is of a later format, or damaged.
    Unknown,
}

impl Post {
    pub fn is_renewing(&self, now: i64) -> bool {
        // One that is dated far ahead would seem fresh for as long.
        let is_fresh =
            |at: i64| seconds_between(at, now).max(seconds_between(now, at)) < HEARTBEAT_LIMIT;
        let has_stopped = self.heartbeat.valid().is_some_and(|last| last.stopped);
        !has_stopped && self.renewed.is_some_and(is_fresh)
    }

    /// An agent can act without a Lease, so its pod counts too.
    pub fn is_alive(&self, now: i64) -> bool {
        self.has_pod || self.is_renewing(now)
    }

    pub fn presence(&self, now: i64) -> Presence {
        let heartbeat = match &self.heartbeat {
            Stored::Valid(heartbeat) => heartbeat,
            Stored::Nothing if self.has_pod => return Presence::Unreported,
            Stored::Nothing => return Presence::Absent,
            Stored::Damaged | Stored::Newer => return Presence::Unknown,
        };
        if heartbeat.stopped {
            Presence::Stopped
        } else if !self.is_renewing(now) {
            Presence::Silent
        } else if !heartbeat.missing.is_empty() {
            Presence::Powerless
        } else if heartbeat.remedy == Remedy::None {
            Presence::Shadow
        } else {
            Presence::Armed
        }
    }
}

/// Every labelled control-plane node, and at least one node, has an armed agent.
pub fn is_armed(posts: &[Post], now: i64) -> bool {
    let is_armed = |post: &Post| post.presence(now) == Presence::Armed;
    posts.iter().any(is_armed)
        && posts
            .iter()
            .filter(|post| post.is_control_plane)
            .all(is_armed)
}
