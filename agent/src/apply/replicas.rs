//! Stopping a Deployment and scaling it back. The count and its record change in one write.

use serde_json::{Value, json};

use super::Failure;
use crate::{
    kube::{Api, Request, objects::Workload},
    model::{STOPPED, Stopped},
};

/// Stores `stopped.saved`, and sets the replicas to `stopped.replicas_now`.
pub async fn stop(api: &impl Api, stopped: &Stopped) -> Result<(), Failure> {
    write(
        api,
        stopped,
        json!("true"),
        json!(json!(stopped.saved).to_string()),
        stopped.replicas_now,
    )
    .await
}

/// Whoever scaled it up meanwhile knew better, so their count stays.
pub async fn scale_back(api: &impl Api, stopped: &Stopped) -> Result<(), Failure> {
    let replicas = if stopped.replicas_now == 0 {
        stopped.saved.replicas
    } else {
        stopped.replicas_now
    };
    write(api, stopped, Value::Null, Value::Null, replicas).await
}

async fn write(
    api: &impl Api,
    stopped: &Stopped,
    label: Value,
    annotation: Value,
    replicas: u32,
) -> Result<(), Failure> {
    let patch = json!({
        "metadata": {"resourceVersion": stopped.resource_version, "labels": {STOPPED: label}, "annotations": {STOPPED: annotation}},
        "spec": {"replicas": replicas},
    });
    api.call(Request::merge_patch(
        &Workload::path(&stopped.namespace, "deployments", &stopped.name),
        &patch,
    ))
    .await?;
    Ok(())
}
