//! Deployments, with the marks of `--stop-backend`.

use std::ops::ControlFlow;

use unwedge_core::model::{
    Deployment, DeploymentId, Labelled, Listing, Namespace, STOPPED, Stored,
};
use unwedge_kube::{Api, ApiError, Request};

use super::listing;
use crate::resources::objects::{Object, Workload};

/// A tenant can label any number of its own.
const MOST_LABELLED: usize = 200;

pub fn labelled_list() -> Request {
    Workload::list(None, "deployments").with("labelSelector", STOPPED)
}

pub async fn labelled(api: &impl Api) -> Result<Labelled, ApiError> {
    let mut labelled = Labelled::default();
    api.each_until(
        labelled_list().metadata_only(),
        Workload::PAGE,
        |Object { metadata }| {
            if labelled.first.len() == MOST_LABELLED {
                labelled.has_more = true;
                return ControlFlow::Break(());
            }
            if let Ok(namespace) = metadata.namespace.parse() {
                labelled.first.push(DeploymentId {
                    namespace,
                    name: metadata.name,
                });
            }
            ControlFlow::Continue(())
        },
    )
    .await?;
    Ok(labelled)
}

pub async fn in_namespace(
    api: &impl Api,
    namespace: &Namespace,
) -> Result<Listing<Vec<Deployment>>, ApiError> {
    let mut deployments = Vec::new();
    let list = Workload::list(Some(namespace.as_str()), "deployments");
    let is_complete = listing::visit(api, list, Workload::PAGE, |workload| {
        deployments.push(deployment(workload, namespace));
        true
    })
    .await?;
    Ok(Listing::of(deployments, is_complete))
}

fn deployment(workload: Workload, namespace: &Namespace) -> Deployment {
    let replicas = workload.wanted();
    let is_behind = workload.is_behind();
    let Workload {
        metadata,
        spec,
        status,
    } = workload;
    // The annotation counts only beside the label. Kubernetes copies annotations to a Deployment's
    // ReplicaSet, and a rollback copies them back.
    let mark = match Stored::parse(metadata.annotations.get(STOPPED)) {
        _ if !metadata.labels.contains_key(STOPPED) => Stored::Nothing,
        Stored::Nothing => Stored::Damaged,
        mark => mark,
    };
    Deployment {
        id: DeploymentId {
            namespace: namespace.clone(),
            name: metadata.name,
        },
        uid: metadata.uid,
        resource_version: metadata.resource_version,
        replicas,
        ready: if is_behind { 0 } else { status.ready_replicas },
        is_behind,
        labels: metadata.labels,
        pod_labels: spec.template.metadata.labels,
        mark,
    }
}
