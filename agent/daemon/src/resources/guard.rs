//! The guard as Kubernetes objects: a ValidatingAdmissionPolicy and its binding.

use serde_json::{Value, json};
use unwedge_core::model::{
    FORMAT_VERSION, GUARD_ANNOTATION, GUARD_NAME, GuardRecord, Kind, Owners,
};
use unwedge_kube::collection;

use super::configurations::{API_VERSION, resource};

const GROUP: &str = "admissionregistration.k8s.io";
pub const POLICIES: &str = "validatingadmissionpolicies";
pub const BINDINGS: &str = "validatingadmissionpolicybindings";

/// True for an update that keeps every opening, or that brings a new CA, without which nothing would heal.
pub const KEEPS_OPENINGS: &str = "!has(oldObject.webhooks) || oldObject.webhooks.all(o, \
    !has(o.matchConditions) || !o.matchConditions.exists(c, c.name == 'unwedge/open') \
    || has(object.webhooks) && object.webhooks.exists(n, n.name == o.name && (\
    has(n.matchConditions) && n.matchConditions.exists(c, c.name == 'unwedge/open') \
    || has(n.clientConfig.caBundle) \
    && (!has(o.clientConfig.caBundle) || n.clientConfig.caBundle != o.clientConfig.caBundle))))";

pub fn list_path(resource: &str) -> String {
    collection(GROUP, None, resource)
}

pub fn path(resource: &str) -> String {
    format!("{}/{GUARD_NAME}", list_path(resource))
}

/// It sees only updates, so an uninstall goes through, and it fails open.
pub fn policy(owners: &Owners) -> Value {
    let record = GuardRecord {
        version: FORMAT_VERSION,
        owners: owners.clone(),
    };
    let rule = json!({
        "apiGroups": [GROUP],
        "apiVersions": ["*"],
        "operations": ["UPDATE"],
        "resources": Kind::ALL.map(resource),
    });
    let message =
        "unwedge holds this webhook open for a recovery, and will put it back; see unwedge check";
    json!({
        "apiVersion": API_VERSION,
        "kind": "ValidatingAdmissionPolicy",
        "metadata": {"name": GUARD_NAME, "annotations": {GUARD_ANNOTATION: json!(record).to_string()}},
        "spec": {
            "failurePolicy": "Ignore",
            "matchConstraints": {"resourceRules": [rule]},
            "matchConditions": [{"name": "owners", "expression": is_owner(owners)}],
            "validations": [{"expression": KEEPS_OPENINGS, "message": message, "reason": "Forbidden"}],
        },
    })
}

pub fn binding() -> Value {
    json!({
        "apiVersion": API_VERSION,
        "kind": "ValidatingAdmissionPolicyBinding",
        "metadata": {"name": GUARD_NAME},
        "spec": {"policyName": GUARD_NAME, "validationActions": ["Deny"]},
    })
}

/// A list of JSON strings is a list of CEL strings, so no name can break out.
fn is_owner(owners: &Owners) -> String {
    let (mut users, mut groups) = (Vec::new(), Vec::new());
    for (namespace, accounts) in owners {
        if accounts.is_empty() {
            groups.push(format!("system:serviceaccounts:{namespace}"));
        }
        let user = |account| format!("system:serviceaccount:{namespace}:{account}");
        users.extend(accounts.iter().map(user));
    }
    format!(
        "request.userInfo.username in {} || request.userInfo.groups.exists(g, g in {})",
        json!(users),
        json!(groups)
    )
}
