//! The dry run with which `check` tries a webhook.

use std::time::Duration;

use serde_json::{Value, json};
use unwedge_core::model::Labels;
use unwedge_kube::{Api, ApiError, Request};

use super::design::{DryRun, NAME};
use crate::discovery::{Creatable, list_of};

/// The server gives a write 34 s. Only a request that outlasts a hanging webhook's timeout has it named.
pub const DRY_RUN_TIMEOUT: Duration = Duration::from_secs(40);

pub const IMAGE_HOST: &str = "example.invalid";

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

/// A pod that every cluster must admit.
pub fn system_pod() -> Option<DryRun> {
    Some(DryRun {
        of: samples().into_iter().next()?,
        namespace: Some("kube-system".into()),
        labels: Labels::new(),
    })
}

pub async fn send(api: &impl Api, dry_run: &DryRun) -> Result<(), ApiError> {
    let Creatable {
        group,
        version,
        kind,
        ..
    } = &dry_run.of;
    let mut object = contents(kind);
    object["apiVersion"] = json!(format!("{group}/{version}").trim_start_matches('/'));
    object["kind"] = json!(kind);
    object["metadata"] = json!({"name": NAME, "labels": dry_run.labels});
    let request = Request::create(&list_of(&dry_run.of, dry_run.namespace.as_deref()), &object);
    let request = Request {
        time_limit: DRY_RUN_TIMEOUT,
        ..request.with("dryRun", "All")
    };
    api.call(request).await.map(drop)
}

/// Its pod passes the strictest level of Pod Security, which comes before the webhooks.
fn contents(kind: &str) -> Value {
    let restricted = json!({
        "runAsNonRoot": true,
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let pod = json!({"containers": [{"name": "main", "image": format!("{IMAGE_HOST}/none"), "securityContext": restricted}]});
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
