//! Kyverno's webhooks, worked out from its chart and its policies. `make test-engines` holds them against the real ones.

use serde_json::{Value, json};

use crate::{check, strict_report};

const NAME: &str = "kubernetes.io/metadata.name";

/// What matters of the chart, rendered with these values. As the chart does, it adds its own namespace to the list.
pub fn chart(values: &Value, flags: &[&str]) -> Vec<Value> {
    let usual = json!({"namespaceSelector": {"matchExpressions": [{"key": NAME, "operator": "NotIn", "values": ["kube-system"]}]}});
    let mut webhooks = values.pointer("/config/webhooks").unwrap_or(&usual).clone();
    let own = json!({"key": NAME, "operator": "NotIn", "values": ["policy"]});
    webhooks["namespaceSelector"]["matchExpressions"]
        .as_array_mut()
        .unwrap()
        .push(own);
    let mut data = json!({"webhooks": webhooks.to_string()});
    if let Some(conditions) = values.pointer("/config/matchConditions") {
        data["matchConditions"] = json!(conditions.to_string());
    }
    let labels = json!({"app.kubernetes.io/component": "admission-controller", "helm.sh/chart": "kyverno-3.9.0"});
    let metadata = |name: &str| json!({"name": name, "namespace": "policy", "labels": labels});
    let env = json!([{"name": "INIT_CONFIG", "value": "settings"}, {"name": "KYVERNO_SVC", "value": "front"}]);
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"env": env, "args": flags}]}});
    vec![
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata("settings"), "data": data}),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata("front"), "spec": {"selector": labels}}),
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata("controller"), "spec": {"template": template}}),
    ]
}

pub fn classic(name: &str, kind: &str) -> Value {
    let rule = json!({"match": {"any": [{"resources": {"kinds": [kind], "operations": ["CREATE", "UPDATE"]}}]}, "validate": {"deny": {}}});
    json!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": name}, "spec": {"rules": [rule]}})
}

fn cel(name: &str, resource: &str) -> Value {
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": [resource]});
    json!({"apiVersion": "policies.kyverno.io/v1", "kind": "ValidatingPolicy", "metadata": {"name": name}, "spec": {"matchConstraints": {"resourceRules": [rule]}}})
}

fn with(mut policy: Value, field: &str, value: Value) -> Value {
    policy["spec"][field] = value;
    policy
}

fn installed(policies: &[Value], code: i32) -> Value {
    strict_report(&[&chart(&json!({}), &[]), policies].concat(), code)
}

fn own_condition() -> Value {
    json!([{"name": "spare-nodes", "expression": "request.userInfo.username != 'deployer'"}])
}

#[test]
fn a_policy_on_all_kinds_is_named_for_the_deadlock_and_its_harmless_neighbour_is_not() {
    for (wide, narrow, culprit) in [
        (
            classic("wide", "*"),
            classic("narrow", "Ingress"),
            "ClusterPolicy wide",
        ),
        (
            cel("wide", "*"),
            cel("narrow", "ingresses"),
            "ValidatingPolicy wide",
        ),
    ] {
        let report = installed(&[wide, narrow.clone()], 1);
        let row = &report["webhooks"][0];
        assert_eq!(row["backend"], "policy/front");
        assert_eq!(row["coldStart"]["policies"], json!([culprit]));
        assert_eq!(installed(&[narrow], 0)["fixes"], json!([]));
    }
}

#[test]
fn what_a_policy_would_block() {
    let slices = Some("create endpointslices in default");
    let wide = || classic("p", "*");
    let mut generating = cel("p", "*");
    generating["kind"] = json!("GeneratingPolicy");
    for (policy, write) in [
        (classic("p", "discovery.k8s.io/v1/EndpointSlice"), slices),
        (classic("p", "other.test/v1/EndpointSlice"), None),
        (
            classic("p", "v1/Endpoints"),
            Some("create endpoints in default"),
        ),
        (classic("p", "Node/status"), Some("update nodes/status")),
        (classic("p", "Node/*"), Some("update nodes/status")),
        (classic("p", "Pod"), None),
        (with(wide(), "failurePolicy", json!("Ignore")), None),
        (
            with(
                wide(),
                "webhookConfiguration",
                json!({"failurePolicy": "Ignore"}),
            ),
            None,
        ),
        (with(wide(), "admission", json!(false)), None),
        (cel("p", "endpointslices"), slices),
        (generating, None),
        (with(cel("p", "*"), "failurePolicy", json!("Ignore")), None),
        (
            with(
                cel("p", "*"),
                "evaluation",
                json!({"admission": {"enabled": false}}),
            ),
            None,
        ),
    ] {
        let report = installed(
            &[policy.clone(), classic("other", "Ingress")],
            write.is_some().into(),
        );
        let mut rows = report["webhooks"].as_array().unwrap().iter();
        assert_eq!(
            rows.find_map(|row| row["coldStart"]["write"].as_str()),
            write,
            "{policy}"
        );
    }
}

#[test]
fn its_flags_count() {
    let run = |flag, kind, code| {
        strict_report(
            &[chart(&json!({}), &[flag]), vec![classic("p", kind)]].concat(),
            code,
        )
    };
    run("--forceFailurePolicyIgnore=true", "*", 0);
    run("--forceFailurePolicyIgnore=false", "*", 1);
    run("--excludeBootstrapResources", "*", 1);
    run(
        "--excludeBootstrapResources",
        "CertificateSigningRequest",
        0,
    );
    run("--autoUpdateWebhooks=false", "Ingress", 3);
}

#[test]
fn one_round_of_pasting_clears_it_and_loses_nothing() {
    let selector = json!({"matchLabels": {"a": "b"}, "matchExpressions": [{"key": "team", "operator": "Exists", "values": []}]});
    let values = json!({"config": {"matchConditions": own_condition(), "webhooks": {
        "namespaceSelector": {"matchExpressions": [{"key": NAME, "operator": "NotIn", "values": ["kube-system", "monitoring"]}]},
    }}});
    let mut selecting = cel("selecting", "nodes");
    selecting["spec"]["matchConstraints"]["namespaceSelector"] = selector;
    let mut policies = vec![
        classic("plain", "*/*"),
        with(
            classic("own", "*"),
            "webhookConfiguration",
            json!({"matchConditions": own_condition()}),
        ),
        cel("plain", "*/*"),
        with(cel("own", "*"), "matchConditions", own_condition()),
        selecting,
    ];
    let report = strict_report(&[chart(&values, &[]), policies.clone()].concat(), 1);
    let (pasted, snippets) = report["fixes"].as_array().unwrap().split_first().unwrap();
    let config = &pasted["content"]["config"];
    assert_eq!(config["matchConditions"][0], own_condition()[0]);
    assert_eq!(config["matchConditions"][1]["name"], "spare-nodes-2");
    let names = [
        "kube-system",
        "monitoring",
        "policy",
        "kube-node-lease",
        "kube-public",
    ];
    let list = json!({"matchExpressions": [{"key": NAME, "operator": "NotIn", "values": names}]});
    assert_eq!(config["webhooks"]["namespaceSelector"], list);

    assert_eq!(snippets.len(), 4);
    for snippet in snippets {
        let title =
            |one: &Value| format!("{} {}", one["kind"], one["metadata"]["name"]).replace('"', "");
        let policy = policies
            .iter_mut()
            .find(|one| snippet["name"] == title(one))
            .unwrap();
        assert_eq!(
            snippet.to_string().contains("deployer"),
            policy.to_string().contains("deployer")
        );
        let fields = snippet["content"]["spec"].as_object().unwrap().clone();
        policy["spec"].as_object_mut().unwrap().extend(fields);
    }
    let fixed = chart(&pasted["content"], &[]);
    assert_eq!(
        strict_report(&[fixed.clone(), policies].concat(), 0)["fixes"],
        json!([])
    );
    // The chart's conditions do not reach a CEL policy.
    strict_report(&[fixed, vec![cel("new", "*")]].concat(), 1);
}

#[test]
fn policies_alone_are_judged_under_the_charts_defaults() {
    check(&["-f", "-", "--strict"], classic("p", "Pod").to_string(), 0);
    let page = check(&["-f", "-"], classic("p", "*").to_string(), 1);
    assert!(
        page.contains("under the chart's defaults") && page.contains("\nconfig:\n"),
        "{page}"
    );
}

#[test]
fn what_cannot_be_worked_out_is_not_judged_unless_it_is_harmless_at_worst() {
    let lookup = json!([{"name": "a", "expression": "resource.Get('v1', 'configmaps', 'a', 'b').data.on == 'yes'"}]);
    let native = json!({"validatingAdmissionPolicy": {"enabled": true}});
    for policy in [
        classic("p", "No*"),
        with(cel("p", "nodes"), "matchConditions", lookup.clone()),
        with(cel("p", "nodes"), "autogen", native),
    ] {
        assert_eq!(installed(&[policy], 3)["notJudged"][0]["name"], "p");
    }
    installed(&[with(cel("p", "ingresses"), "matchConditions", lookup)], 0);

    assert_eq!(installed(&[], 3)["notJudged"][0]["name"], "kyverno");
    let without_settings = [&chart(&json!({}), &[])[1..], &[classic("p", "*")]].concat();
    assert!(
        strict_report(&without_settings, 3)
            .to_string()
            .contains("ConfigMap policy/settings")
    );
}

#[test]
fn no_condition_is_advised_that_kyverno_would_undo() {
    let report = installed(&[cel("p", "pods")], 1);
    assert_eq!(report["fixes"], json!([]));
    assert!(report.to_string().contains("narrow the resourceRules"));
}
