//! What differs between the real engines: their names, and how each is given a policy.

use lab::engine::FORBIDDEN;
use lab::objects::{object, path_of};
use lab::{Lab, wait};
use serde_json::json;

pub struct Product {
    /// Its image's, and the prefix of its variables.
    pub name: &'static str,
    pub namespace: &'static str,
    pub service: &'static str,
    /// The configuration that holds the policy's webhook.
    pub configuration: &'static str,
    /// Makes it deny forbidden pods, fail closed, and see pods and EndpointSlices.
    pub enforce: fn(&Lab),
}

pub const GATEKEEPER: Product = Product {
    name: "gatekeeper",
    namespace: "gatekeeper-system",
    service: "gatekeeper-system/gatekeeper-webhook-service",
    configuration: "gatekeeper-validating-webhook-configuration",
    enforce: gatekeeper,
};

pub const KYVERNO: Product = Product {
    name: "kyverno",
    namespace: "kyverno",
    service: lab::incident::KYVERNO,
    configuration: lab::incident::CONFIGURATION,
    enforce: kyverno,
};

fn gatekeeper(lab: &Lab) {
    let rego = format!(
        "package forbidden\nviolation[{{\"msg\": \"{FORBIDDEN}\"}}] {{ input.review.object.metadata.labels.forbidden }}"
    );
    let template = json!({"spec": {
        "crd": {"spec": {"names": {"kind": "Forbidden"}}},
        "targets": [{"target": "admission.k8s.gatekeeper.sh", "rego": rego}],
    }});
    lab.admin.ensure(&object(
        "templates.gatekeeper.sh/v1",
        "ConstraintTemplate",
        "forbidden",
        template,
    ));
    let pods = json!({"spec": {"match": {"kinds": [{"apiGroups": [""], "kinds": ["Pod"]}]}}});
    let constraint = object(
        "constraints.gatekeeper.sh/v1beta1",
        "Forbidden",
        "pods",
        pods,
    );
    wait::until("the constraint's kind", || {
        lab.admin
            .post(
                "/apis/constraints.gatekeeper.sh/v1beta1/forbidden",
                &constraint,
            )
            .is_ok()
    });
    let configuration =
        lab::objects::configuration(lab::objects::VALIDATING, GATEKEEPER.configuration, &[]);
    let fail = json!({"webhooks": [{"name": "validation.gatekeeper.sh", "failurePolicy": "Fail"}]});
    lab.admin
        .call(
            "PATCH",
            &path_of(&configuration),
            "application/strategic-merge-patch+json",
            &fail,
        )
        .unwrap();
}

fn kyverno(lab: &Lab) {
    let rule = json!({
        "name": "forbidden",
        "match": {"any": [{"resources": {"kinds": ["Pod", "discovery.k8s.io/v1/EndpointSlice"]}}]},
        "validate": {"failureAction": "Enforce", "message": FORBIDDEN, "pattern": {"metadata": {"=(labels)": {"X(forbidden)": "null"}}}},
    });
    let policy = json!({"spec": {"background": false, "rules": [rule]}});
    lab.admin.ensure(&object(
        "kyverno.io/v1",
        "ClusterPolicy",
        "forbidden",
        policy,
    ));
}
