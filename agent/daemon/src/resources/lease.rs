//! An agent's Lease.

use std::time::Duration;

use serde_json::{Value, json};
use unwedge_core::model::{HEARTBEAT_ANNOTATION, Heartbeat};
use unwedge_kube::collection;
use unwedge_kube::text::rfc3339;

/// An agent whose Lease is this old has missed a renewal, whatever the clocks' skew.
pub const HEARTBEAT_LIMIT: Duration = Duration::from_secs(150);

/// The label of the agents' pods and Leases.
pub const LABEL: (&str, &str) = ("app.kubernetes.io/name", "unwedge");
const LONGEST_NAME: usize = 253;

pub fn list_path() -> String {
    collection("coordination.k8s.io", Some("kube-system"), "leases")
}

/// A rescue pod runs beside the agent, so it has its own. That is listed first, since `status` of 0.1.0 goes by the last.
pub fn name(node: &str, is_rescue: bool) -> String {
    let prefix = if is_rescue { "rescue." } else { "" };
    format!("{prefix}unwedge-{node}")
        .chars()
        .take(LONGEST_NAME)
        .collect()
}

pub fn of(name: &str, heartbeat: &Heartbeat, now: i64) -> Value {
    json!({
        "metadata": {
            "name": name,
            "labels": {LABEL.0: LABEL.1},
            "annotations": {HEARTBEAT_ANNOTATION: json!(heartbeat).to_string()},
        },
        "spec": {
            "holderIdentity": heartbeat.node,
            "leaseDurationSeconds": HEARTBEAT_LIMIT.as_secs(),
            // The server takes this field only with microseconds.
            "renewTime": rfc3339(now).replace('Z', ".000000Z"),
        },
    })
}
