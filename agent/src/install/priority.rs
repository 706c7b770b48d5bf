//! The FlowSchema that keeps the agent from queueing behind the clients that a hanging webhook holds up.

use serde_json::{Value, json};
use unwedge_core::admission::exemption::AGENT_USER;

/// Its API is served from Kubernetes 1.29, so it always ships apart from what an install needs.
pub fn flow_schema() -> Value {
    let subjects = json!([
        {"kind": "User", "user": {"name": AGENT_USER}},
        {"kind": "ServiceAccount", "serviceAccount": {"namespace": "kube-system", "name": "unwedge"}},
    ]);
    let rule = json!({
        "subjects": subjects,
        "resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true}],
        "nonResourceRules": [{"verbs": ["get"], "nonResourceURLs": ["*"]}],
    });
    json!({
        "apiVersion": "flowcontrol.apiserver.k8s.io/v1",
        "kind": "FlowSchema",
        "metadata": {"name": "unwedge"},
        "spec": {"matchingPrecedence": 50, "priorityLevelConfiguration": {"name": "exempt"}, "rules": [rule]},
    })
}
