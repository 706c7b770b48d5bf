//! The ReplicaSets, DaemonSets and StatefulSets of one namespace.

use unwedge_core::model::{self, Listing, Namespace, WorkloadKind};
use unwedge_kube::{Api, ApiError};

use super::evidence::{Evidence, in_client_error};
use super::listing;
use super::pod_status::quoted;
use crate::resources::objects::Workload;

/// Far more than a system namespace has; the cap is there to bound memory.
const MOST_WORKLOADS: usize = 500;

pub async fn in_namespace(
    api: &impl Api,
    namespace: &Namespace,
    kind: WorkloadKind,
) -> Result<Listing<Vec<model::Workload>>, ApiError> {
    let mut workloads = Vec::new();
    let list = Workload::list(Some(namespace.as_str()), Workload::resource(kind));
    let is_complete = listing::visit(api, list, Workload::PAGE, |wire| {
        let has_room = workloads.len() < MOST_WORKLOADS;
        if has_room {
            workloads.push(workload(wire, kind));
        } else {
            api.skipped().note(&format!(
                "the {} in {namespace} after the first {MOST_WORKLOADS}",
                Workload::resource(kind)
            ));
        }
        has_room
    })
    .await?;
    Ok(Listing::of(workloads, is_complete))
}

pub fn workload(wire: Workload, kind: WorkloadKind) -> model::Workload {
    let wanted = wire.wanted();
    let looks_like_cni = wire.spec.template.spec.host_network && wire.mounts_cni_directory();
    let Workload {
        metadata,
        spec,
        status,
    } = wire;
    let failure = status
        .conditions
        .iter()
        .flatten()
        .find(|condition| condition.r#type == "ReplicaFailure");
    let refused_by = match failure.and_then(|failure| in_client_error(&failure.message)) {
        Some(Evidence::FailedCall { callee, .. }) => Some(callee.webhook),
        _ => None,
    };
    model::Workload {
        kind,
        name: metadata.name,
        uid: metadata.uid,
        pod_labels: spec.template.metadata.labels,
        account: spec
            .template
            .spec
            .service_account_name
            .unwrap_or_else(|| "default".into()),
        wanted,
        ready: status.ready_replicas,
        failure: failure
            .filter(|_| refused_by.is_none())
            .map(|failure| quoted(&failure.message)),
        fits_no_node: kind == WorkloadKind::DaemonSet
            && status.observed_generation > 0
            && status.desired_number_scheduled == 0,
        looks_like_cni,
        refused_by,
    }
}
