//! The canary: a Service, and a webhook on that Service's own slices and nothing else.

use serde::Deserialize;
use serde_json::{Value, json};
use unwedge_core::model::{BACKUP_PREFIX, ConfigurationId, Kind};
use unwedge_core::outage::drill::{NAME, NAMESPACE};
use unwedge_daemon::resources::configurations;
use unwedge_daemon::resources::objects::EndpointSlice;
use unwedge_kube::collection;

pub const LABEL: &str = "unwedge/drill";
const PORT: &str = "https";

/// The API server's own slice, whose addresses the canary borrows.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Destination {
    address_type: String,
    pub endpoints: Option<Vec<Value>>,
    ports: Value,
}

/// The configuration, and the backup that the `delete` remedy would make of it.
pub fn configuration_paths() -> [String; 2] {
    [NAME.to_owned(), format!("{BACKUP_PREFIX}{NAME}")].map(|name| {
        configurations::path(&ConfigurationId {
            kind: Kind::Validating,
            name,
        })
    })
}

pub fn slices_path() -> String {
    collection("discovery.k8s.io", Some(NAMESPACE), "endpointslices")
}

/// Each drill's webhook has a new name, so that no agent remembers it.
pub fn webhook_name(now: i64) -> String {
    format!("canary-{now}.drill.unwedge")
}

pub fn service() -> Value {
    json!({
        "metadata": {"name": NAME, "labels": {LABEL: "true"}},
        "spec": {"ports": [{"name": PORT, "port": 443}]},
    })
}

/// It picks no pod, but sets the EndpointSlice controller to work.
pub fn selector() -> Value {
    json!({"spec": {"selector": {LABEL: "true"}}})
}

pub fn configuration(webhook: &str) -> Value {
    let rule = json!({
        "operations": ["CREATE", "UPDATE"],
        "apiGroups": ["discovery.k8s.io"],
        "apiVersions": ["v1"],
        "resources": ["endpointslices"],
    });
    json!({
        "metadata": {"name": NAME, "labels": {LABEL: "true"}},
        "webhooks": [{
            "name": webhook,
            "clientConfig": {"service": {"namespace": NAMESPACE, "name": NAME}},
            "rules": [rule],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": NAMESPACE}},
            "objectSelector": {"matchLabels": {LABEL: "true"}},
            "failurePolicy": "Fail",
            "timeoutSeconds": 2,
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }],
    })
}

pub fn slice(destination: &Destination) -> Value {
    let labels = json!({LABEL: "true", EndpointSlice::SERVICE_LABEL: NAME, "endpointslice.kubernetes.io/managed-by": NAME});
    json!({
        "metadata": {"name": NAME, "labels": labels},
        "addressType": destination.address_type,
        "endpoints": destination.endpoints,
        "ports": [{"name": PORT, "port": destination.ports[0]["port"]}],
    })
}
