//! Deleting a pod so that its controller replaces it, and trying whether a new one would be admitted.

use serde_json::{Value, json};
use unwedge_core::model::{Namespace, Pod, Workload};
use unwedge_core::plan::write::{Replacement, WriteError};
use unwedge_kube::{Api, ApiError, Page, Request, collection, encode};

use super::request::call;
use crate::resources::objects;

/// The agent deletes only a pod whose replacement is admitted, and only the very version that it saw crashed,
/// since a later one may be ready.
pub async fn delete(
    api: &impl Api,
    pod: &Pod,
    replacement: Option<&Replacement>,
) -> Result<(), WriteError> {
    let mut preconditions = json!({"uid": pod.uid});
    if let Some(Replacement { controller, .. }) = replacement {
        let admitted = dry_run(api, &pod.id.namespace, controller).await;
        admitted.map_err(|error| match error {
            ApiError::Forbidden(_) => WriteError::ReplacementUntried,
            error => WriteError::ReplacementRefused(error.to_string()),
        })?;
        preconditions["resourceVersion"] = json!(pod.resource_version);
    }
    let path = format!("{}/{}", list_path(&pod.id.namespace), encode(&pod.id.name));
    call(
        api,
        Request::delete(&path, &json!({"preconditions": preconditions})),
    )
    .await
}

/// Sends the workload's template as a dry run, which changes nothing.
pub async fn dry_run(
    api: &impl Api,
    namespace: &Namespace,
    workload: &Workload,
) -> Result<(), ApiError> {
    let resource = objects::Workload::resource(workload.kind);
    // By a list, which is all that the agent's role allows.
    let list = objects::Workload::list(Some(namespace.as_str()), resource)
        .with("fieldSelector", &format!("metadata.name={}", workload.name));
    let page: Page<Value> = api.send(list).await?;
    let stored = page.items.unwrap_or_default().pop().unwrap_or_default();
    let template = &stored["spec"]["template"];
    let mut volumes = template["spec"]["volumes"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    // A StatefulSet adds these to each pod, whose containers mount them.
    for claim in stored["spec"]["volumeClaimTemplates"]
        .as_array()
        .into_iter()
        .flatten()
    {
        let name = &claim["metadata"]["name"];
        volumes.retain(|volume| volume["name"] != *name);
        volumes.push(json!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
    }
    let mut spec = template["spec"].as_object().cloned().unwrap_or_default();
    spec.insert("volumes".into(), volumes.into());
    let owner = json!({"apiVersion": "apps/v1", "kind": format!("{:?}", workload.kind), "name": workload.name, "uid": workload.uid, "controller": true});
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "generateName": format!("{}-", workload.name),
            "labels": template["metadata"]["labels"],
            "annotations": template["metadata"]["annotations"],
            "ownerReferences": [owner],
        },
        "spec": spec,
    });
    let request = Request::create(&list_path(namespace), &pod).with("dryRun", "All");
    api.call(request).await.map(drop)
}

fn list_path(namespace: &Namespace) -> String {
    collection("", Some(namespace.as_str()), "pods")
}
