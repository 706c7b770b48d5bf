//! Finds what is waiting for its controller.

use std::collections::BTreeSet;

use serde::Deserialize;
use unwedge_core::model::{Address, WorkloadKind, is_dns_label};
use unwedge_kube::{Api, ApiError, Request, collection};

use crate::resources::objects::{
    EndpointSlice, Meta, NUDGE_ANNOTATION, Object, Service, Sleeper, Workload,
};

const MOST_TARGETS: usize = 20_000;
const PAGE: usize = 100;

fn add(api: &impl Api, targets: &mut Vec<Sleeper>, sleeper: Sleeper) {
    if targets.len() < MOST_TARGETS {
        targets.push(sleeper);
    } else {
        api.skipped().note(&format!("what is stuck after the first {MOST_TARGETS} of a kind; their controllers retry within 17 minutes"));
    }
}

pub fn service_of(address: &Address) -> Option<Sleeper> {
    let Address::Service {
        namespace, name, ..
    } = address
    else {
        return None;
    };
    Some(Sleeper::Service(Service::path(namespace, name)))
}

/// Services without a ready endpoint, and workloads that are short of pods, in all namespaces.
pub async fn stuck(api: &impl Api) -> Result<Vec<Sleeper>, ApiError> {
    let mut served = BTreeSet::new();
    api.each(
        EndpointSlice::list(None),
        EndpointSlice::PAGE,
        |slice: EndpointSlice| {
            let service = slice
                .metadata
                .labels
                .get(EndpointSlice::SERVICE_LABEL)
                .filter(|_| slice.ready().next().is_some());
            served.extend(service.map(|name| format!("{}/{name}", slice.metadata.namespace)));
        },
    )
    .await?;
    let unserved = |service: &Service| {
        !served.contains(&format!(
            "{}/{}",
            service.metadata.namespace, service.metadata.name
        ))
    };
    let mut targets = services(api, None, unserved).await?;
    targets.extend(workloads(api, None, false).await?);
    Ok(targets)
}

pub async fn services(
    api: &impl Api,
    namespace: Option<&str>,
    wanted: impl Fn(&Service) -> bool,
) -> Result<Vec<Sleeper>, ApiError> {
    let mut targets = Vec::new();
    let list = Request::get(collection("", namespace, "services"));
    api.each(list, PAGE, |service: Service| {
        let path = || Service::path(&service.metadata.namespace, &service.metadata.name);
        if !service.spec.selector.is_empty() && wanted(&service) {
            add(api, &mut targets, Sleeper::Service(path()));
        } else if service.metadata.annotations.contains_key(NUDGE_ANNOTATION) {
            add(api, &mut targets, Sleeper::Leftover(path()));
        }
    })
    .await?;
    Ok(targets)
}

/// Those that say they are short of pods or, if `blind`, all that want any.
pub async fn workloads(
    api: &impl Api,
    namespace: Option<&str>,
    blind: bool,
) -> Result<Vec<Sleeper>, ApiError> {
    let mut targets = Vec::new();
    api.each(
        Workload::list(namespace, "deployments"),
        Workload::PAGE,
        |deployment: Workload| {
            let updated = if blind {
                0
            } else {
                deployment.status.updated_replicas
            };
            let is_asleep = updated < deployment.wanted() || deployment.is_behind();
            if is_asleep && deployment.wanted() > 0 {
                let Meta {
                    namespace, name, ..
                } = &deployment.metadata;
                add(
                    api,
                    &mut targets,
                    Sleeper::Deployment(Workload::path(namespace, "deployments", name)),
                );
            }
        },
    )
    .await?;
    for resource in WorkloadKind::ALL.map(Workload::resource) {
        api.each(
            Workload::list(namespace, resource),
            Workload::PAGE,
            |workload: Workload| {
                let ready = if blind {
                    0
                } else {
                    workload.status.ready_replicas
                };
                if ready < workload.wanted() {
                    add(
                        api,
                        &mut targets,
                        Sleeper::Workload(Workload::path(
                            &workload.metadata.namespace,
                            resource,
                            &workload.metadata.name,
                        )),
                    );
                }
            },
        )
        .await?;
    }
    Ok(targets)
}

pub async fn everything(api: &impl Api) -> Result<Vec<Sleeper>, ApiError> {
    let mut targets = services(api, None, |_| true).await?;
    targets.extend(workloads(api, None, true).await?);
    Ok(targets)
}

/// Services whose slices could not be written, and so may list pods that are gone. Only the controller's
/// Events tell of that.
pub async fn stale_services(api: &impl Api) -> Result<Vec<Sleeper>, ApiError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Event {
        metadata: Meta,
        involved_object: Meta,
    }
    let mut targets = Vec::new();
    let failures =
        Request::get("/api/v1/events").with("fieldSelector", "reason=FailedToUpdateEndpointSlices");
    api.each(
        failures,
        PAGE,
        |Event {
             metadata,
             involved_object,
         }| {
            // The Event's own namespace, so that a forged one reaches only its author's Services.
            if is_dns_label(&involved_object.name) {
                add(
                    api,
                    &mut targets,
                    Sleeper::Service(Service::path(&metadata.namespace, &involved_object.name)),
                );
            }
        },
    )
    .await?;
    Ok(targets)
}

pub async fn leftovers(api: &impl Api) -> Result<Vec<Sleeper>, ApiError> {
    let mut targets = Vec::new();
    api.each(
        Request::get("/api/v1/services").metadata_only(),
        PAGE,
        |Object { metadata }| {
            if metadata.annotations.contains_key(NUDGE_ANNOTATION) {
                add(
                    api,
                    &mut targets,
                    Sleeper::Leftover(Service::path(&metadata.namespace, &metadata.name)),
                );
            }
        },
    )
    .await?;
    Ok(targets)
}
