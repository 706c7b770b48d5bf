//! What an agent says of itself on its Lease.

use serde::{Deserialize, Serialize};

use super::stored::Remedy;

pub const HEARTBEAT_ANNOTATION: &str = "unwedge/agent";

/// Its texts are for display only.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Heartbeat {
    pub version: u32,
    pub node: String,
    pub release: String,
    pub remedy: Remedy,
    pub flags: Vec<String>,
    pub credential_expiry: Option<i64>,
    /// The permissions without which it cannot do its work.
    pub missing: Vec<String>,
    /// Optional permissions, and sources of evidence that it cannot read.
    pub lacks: Vec<String>,
    /// It was told to end.
    pub stopped: bool,
    pub drill: Option<Drilled>,
}

/// The sources in which an agent has seen the latest drill.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Drilled {
    pub webhook: String,
    pub log: bool,
    pub events: bool,
    pub maps: bool,
}
