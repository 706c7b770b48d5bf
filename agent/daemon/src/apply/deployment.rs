//! Stopping a Deployment and scaling it back. The count and the mark change in one write.

use serde_json::json;
use unwedge_core::model::{Deployment, Mark, STOPPED};
use unwedge_core::plan::write::WriteError;
use unwedge_kube::{Api, Request};

use super::request::call;
use crate::resources::objects::Workload;

pub async fn set(
    api: &impl Api,
    deployment: &Deployment,
    mark: Option<&Mark>,
    replicas: u32,
) -> Result<(), WriteError> {
    let patch = json!({
        "metadata": {
            "resourceVersion": deployment.resource_version,
            "labels": {STOPPED: mark.map(|_| "true")},
            "annotations": {STOPPED: mark.map(|mark| json!(mark).to_string())},
        },
        "spec": {"replicas": replicas},
    });
    let path = Workload::path(
        deployment.id.namespace.as_str(),
        "deployments",
        &deployment.id.name,
    );
    call(api, Request::merge_patch(&path, &patch)).await
}
