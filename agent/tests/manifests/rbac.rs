//! What the roles and bindings among the manifests prove.

use serde_json::{Value, json};

use crate::{BACKEND, POLICY, parsed, strict_report};

fn role(kind: &str, verb: &str, resource: &str) -> Value {
    json!({"kind": kind, "metadata": {"name": "r"}, "rules": [{"apiGroups": [""], "verbs": [verb], "resources": [resource]}]})
}

fn binding(role_kind: &str, namespace: &str) -> Value {
    let subjects = json!([{"kind": "ServiceAccount", "name": "own", "namespace": namespace}]);
    json!({"kind": format!("{role_kind}Binding"), "roleRef": {"kind": role_kind, "name": "r"}, "subjects": subjects})
}

#[test]
fn only_a_proved_cni_gets_its_namespace_into_a_fix() {
    let pod = json!({"hostNetwork": true, "serviceAccountName": "own", "volumes": [{"hostPath": {"path": "/etc/cni/net.d"}}]});
    let cni = json!({"kind": "DaemonSet", "metadata": {"name": "cni", "namespace": "other"}, "spec": {"template": {"spec": pod}}});
    let risk = |more: &[Value]| {
        strict_report(&[&parsed(POLICY), more].concat(), 1)["webhooks"][0]["coldStart"].to_string()
    };
    let with_a = |kind| {
        risk(&[
            cni.clone(),
            role(kind, "patch", "nodes"),
            binding(kind, "other"),
        ])
    };
    assert_eq!(with_a("Role"), risk(&[]));
    assert!(with_a("ClusterRole").contains("other"));
}

#[test]
fn a_backend_may_need_only_what_its_account_may_write() {
    let webhook = parsed(&POLICY.replace("[pods]", "[services]"));
    let as_own =
        parsed(&BACKEND.replace("control}}", "control}}, spec: {serviceAccountName: own}"));
    let with_role = |verb| {
        [
            as_own.clone(),
            vec![role("Role", verb, "services"), binding("Role", "policy")],
        ]
        .concat()
    };
    for (backend, is_unknown) in [
        (parsed(BACKEND), false),
        (with_role("get"), false),
        (with_role("create"), true),
        (
            [as_own.clone(), vec![binding("Role", "policy")]].concat(),
            true,
        ),
        (as_own.clone(), true),
        (Vec::new(), true),
    ] {
        let report = strict_report(&[&webhook[..], &backend].concat(), 0);
        assert_eq!(
            report["webhooks"][0]["coldStartUnknown"].is_string(),
            is_unknown,
            "{backend:?}"
        );
    }
}
