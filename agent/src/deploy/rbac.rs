//! The agent's role and its binding.

use serde_json::{Value, json};
use unwedge_core::blocking::exemption::AGENT_USER;

use crate::permissions::{ALWAYS, Grant, OPTIONAL, UNCORDON};

const GROUP: &str = "rbac.authorization.k8s.io";

/// The subject of the minted certificate.
pub fn user() -> Value {
    json!({"apiGroup": GROUP, "kind": "User", "name": AGENT_USER})
}

pub fn role() -> Value {
    cluster_role(
        "unwedge",
        ALWAYS.iter().chain(OPTIONAL.iter().map(|(_, grant)| grant)),
    )
}

pub fn for_user() -> [Value; 2] {
    [role(), binding("unwedge", "unwedge", &user())]
}

/// Apart from the rest, because Talos only ever creates manifests and would not update a role.
pub fn for_uncordon() -> [Value; 2] {
    [
        cluster_role("unwedge-uncordon", UNCORDON.iter()),
        binding("unwedge-uncordon", "unwedge-uncordon", &user()),
    ]
}

fn cluster_role(name: &str, grants: impl Iterator<Item = &'static Grant>) -> Value {
    let rule = |grant: &Grant| {
        let mut rule =
            json!({"apiGroups": [grant.group], "resources": grant.resources, "verbs": grant.verbs});
        if let Some(name) = grant.name {
            rule["resourceNames"] = json!([name]);
        }
        rule
    };
    json!({"apiVersion": format!("{GROUP}/v1"), "kind": "ClusterRole", "metadata": {"name": name}, "rules": grants.map(rule).collect::<Value>()})
}

pub fn binding(name: &str, role: &str, subject: &Value) -> Value {
    json!({
        "apiVersion": format!("{GROUP}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": {"apiGroup": GROUP, "kind": "ClusterRole", "name": role},
        "subjects": [subject],
    })
}
