//! The guard as Kubernetes objects: a ValidatingAdmissionPolicy and its binding.

use serde_json::{Value, json};
use unwedge_core::model::{
    FORMAT_VERSION, GUARD_ANNOTATION, GUARD_NAME, GuardRecord, Kind, OPEN, Owners,
};
use unwedge_kube::collection;

use super::configurations::{API_VERSION, resource};

const GROUP: &str = "admissionregistration.k8s.io";
pub const POLICIES: &str = "validatingadmissionpolicies";
pub const BINDINGS: &str = "validatingadmissionpolicybindings";

/// True unless an update of an open configuration empties it, or takes an opening off and changes no webhook
/// otherwise. An owner's new rule, webhook or CA must go through.
pub fn allows_update() -> String {
    let conditions = |webhook: &str| format!("{webhook}.?matchConditions.orValue([])");
    let is_open = |webhook| format!("{}.exists(c, c.name == '{OPEN}')", conditions(webhook));
    let owners = |webhook| format!("{}.filter(c, c.name != '{OPEN}')", conditions(webhook));
    let has_fields = |one: &str, other: &str| {
        format!(
            "dyn({one}).all(k, k == 'matchConditions' || k in dyn({other}) && dyn({one})[k] == dyn({other})[k])"
        )
    };
    let (old, new) = (
        "oldObject.?webhooks.orValue([])",
        "object.?webhooks.orValue([])",
    );
    let (was_open, stays_open) = (is_open("o"), is_open("n"));
    let is_same = [
        has_fields("o", "n"),
        has_fields("n", "o"),
        format!("{} == {}", owners("o"), owners("n")),
    ]
    .join(" && ");
    let keeps_openings =
        format!("{old}.all(o, !{was_open} || {new}.exists(n, n.name == o.name && {stays_open}))");
    let changes_more = format!(
        "size({old}) != size({new}) || {old}.exists(o, !{new}.exists(n, n.name == o.name && {is_same}))"
    );
    let has_rules = format!("{new}.exists(n, size(n.?rules.orValue([])) > 0)");
    format!("!{old}.exists(o, {was_open}) || {has_rules} && ({keeps_openings} || {changes_more})")
}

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
            "validations": [{"expression": allows_update(), "message": message, "reason": "Forbidden"}],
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
