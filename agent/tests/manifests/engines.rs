//! Charts that are not rendered, products that register their webhooks as they run, and Gatekeeper's values.

use serde_json::{Value, json};

use crate::kyverno::{chart, classic};
use crate::{POLICY, check, parsed, strict_report};

fn helm_release(chart: &str) -> Value {
    json!({"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": {"name": "r"}, "spec": {"chart": {"spec": {"chart": chart}}}})
}

#[test]
fn an_engine_that_cannot_be_seen_is_never_ok() {
    let application = |spec| json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": "a"}, "spec": spec});
    let mut without_rules = parsed(POLICY).remove(0);
    without_rules["webhooks"][0]["rules"] = Value::Null;
    for (object, name) in [
        (helm_release("kyverno"), "kyverno"),
        (helm_release("./charts/rancher"), "rancher"),
        (
            application(json!({"source": {"chart": "gatekeeper"}})),
            "gatekeeper",
        ),
        (
            application(
                json!({"sources": [{"repoURL": "oci://charts.test/kyverno-policies", "path": "."}]}),
            ),
            "kyverno-policies",
        ),
        (
            json!({"kind": "DaemonSet", "metadata": {"name": "m", "labels": {"app": "longhorn-manager"}}}),
            "longhorn",
        ),
        (without_rules, "pods.policy.test"),
    ] {
        let page = check(&["-f", "-"], object.to_string(), 0);
        assert!(page.starts_with(&format!("NOT JUDGED: {name}.")), "{page}");
        check(&["-f", "-", "--strict"], object.to_string(), 3);
        check(
            &["-f", "-", "--strict", "--ignore", name],
            object.to_string(),
            0,
        );
    }
    let other = strict_report(&[helm_release("redis")], 0);
    assert!(other["warnings"].to_string().contains("HelmRelease r"));
}

#[test]
fn a_release_counts_until_its_chart_is_rendered() {
    let mut release = helm_release("kyverno");
    strict_report(&[release.clone(), classic("p", "*")], 1);
    // They may hold the fix.
    release["spec"]["values"] = json!({"config": {}});
    strict_report(&[release.clone(), classic("p", "*")], 3);
    strict_report(
        &[chart(&json!({}), &[]), vec![release, classic("p", "Pod")]].concat(),
        0,
    );
}

#[test]
fn gatekeepers_values_keep_its_lists_and_clear_it_in_one_round() {
    let rendered = |values: &Value| {
        let mut config = parsed(POLICY).remove(0);
        config["metadata"]["labels"] = json!({"gatekeeper.sh/system": "yes", "heritage": "Helm"});
        let own = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["policy"]});
        let exempt = values["validatingWebhookExemptNamespacesLabels"]
            .as_object()
            .unwrap()
            .iter();
        let exempt =
            exempt.map(|(key, values)| json!({"key": key, "operator": "NotIn", "values": values}));
        let webhook = &mut config["webhooks"][0];
        webhook["namespaceSelector"]["matchExpressions"] =
            [own].into_iter().chain(exempt).collect();
        webhook["matchConditions"] = values["validatingWebhookMatchConditions"].clone();
        webhook["rules"] = json!([{"operations": ["CREATE", "UPDATE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"]}]);
        [config]
    };
    let values = json!({
        "validatingWebhookExemptNamespacesLabels": {"kubernetes.io/metadata.name": ["kube-system", "monitoring"], "team": ["platform"]},
        "validatingWebhookMatchConditions": [{"name": "mine", "expression": "request.userInfo.username != 'deployer'"}],
    });
    let report = strict_report(&rendered(&values), 1);
    let pasted = &report["fixes"][0]["content"];
    for kept in ["kube-system", "monitoring", "platform", "deployer"] {
        assert!(pasted.to_string().contains(kept), "{pasted}");
    }
    assert_eq!(strict_report(&rendered(pasted), 0)["fixes"], json!([]));
}
