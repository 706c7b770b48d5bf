//! The dry run with which `check` tries a webhook.

use serde_json::{Value, json};
use unwedge_core::{
    timing::TRIAL_TIMEOUT,
    trial::{Creatable, NAME, Trial},
};
use unwedge_kube::{Api, ApiError, Request};

use crate::resources::objects::list_of;

/// The kinds of which [`contents`] makes a valid object, the most telling first.
pub fn samples() -> Vec<Creatable> {
    let kinds = [
        ("", "pods", "Pod", true),
        ("", "secrets", "Secret", true),
        ("", "configmaps", "ConfigMap", true),
        ("coordination.k8s.io", "leases", "Lease", true),
        ("discovery.k8s.io", "endpointslices", "EndpointSlice", true),
        ("", "endpoints", "Endpoints", true),
        ("", "services", "Service", true),
        ("apps", "deployments", "Deployment", true),
        ("", "namespaces", "Namespace", false),
        ("", "nodes", "Node", false),
    ];
    let sample = |(group, resource, kind, is_namespaced): (&str, &str, &str, bool)| Creatable {
        group: group.into(),
        version: "v1".into(),
        resource: resource.into(),
        kind: kind.into(),
        is_namespaced,
    };
    kinds.map(sample).into()
}

pub async fn send(api: &impl Api, trial: &Trial) -> Result<(), ApiError> {
    let Creatable {
        group,
        version,
        kind,
        ..
    } = &trial.of;
    let mut object = contents(kind);
    object["apiVersion"] = json!(format!("{group}/{version}").trim_start_matches('/'));
    object["kind"] = json!(kind);
    object["metadata"] = json!({"name": NAME, "labels": trial.labels});
    let request = Request::create(&list_of(&trial.of, trial.namespace.as_deref()), &object);
    let timeout = format!("{}s", TRIAL_TIMEOUT.as_secs());
    api.call(request.with("dryRun", "All").with("timeout", &timeout))
        .await
        .map(drop)
}

/// Its pod passes the strictest level of Pod Security, which comes before the webhooks.
fn contents(kind: &str) -> Value {
    let restricted = json!({
        "runAsNonRoot": true,
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let pod = json!({"containers": [{"name": "main", "image": "example.invalid/none", "securityContext": restricted}]});
    let labels = json!({"app": NAME});
    match kind {
        "Pod" => json!({"spec": pod}),
        "Deployment" => {
            json!({"spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}})
        }
        "Service" => json!({"spec": {"clusterIP": "None"}}),
        "EndpointSlice" => json!({"addressType": "IPv4", "endpoints": []}),
        _ => json!({}),
    }
}
