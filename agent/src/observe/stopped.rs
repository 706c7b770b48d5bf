//! Deployments that `--stop-backend` scaled to 0.

use crate::{
    kube::{Api, ApiError, Request, objects::Workload},
    model::{FORMAT_VERSION, STOPPED, Saved, Stopped},
};

pub fn list() -> Request {
    Workload::list(None, "deployments").with("labelSelector", STOPPED)
}

pub async fn read(api: &impl Api, most: usize) -> Result<Vec<Stopped>, ApiError> {
    let mut stopped = Vec::new();
    api.each(list(), Workload::PAGE, |deployment: Workload| {
        if stopped.len() < most {
            stopped.extend(as_stopped(&deployment));
        }
    })
    .await?;
    Ok(stopped)
}

/// The annotation counts only beside the label. Kubernetes copies annotations to a Deployment's ReplicaSet,
/// and a rollback copies them back.
pub fn as_stopped(deployment: &Workload) -> Option<Stopped> {
    let meta = &deployment.metadata;
    let saved: Saved = serde_json::from_str(meta.annotations.get(STOPPED)?).ok()?;
    (meta.labels.contains_key(STOPPED) && saved.version <= FORMAT_VERSION).then(|| Stopped {
        namespace: meta.namespace.clone(),
        name: meta.name.clone(),
        resource_version: meta.resource_version.clone(),
        replicas_now: deployment.wanted(),
        saved,
    })
}
