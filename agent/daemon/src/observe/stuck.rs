//! Finds what is waiting for its controller.

use std::collections::BTreeSet;

use serde::Deserialize;
use unwedge_core::model::{Address, Namespace, WorkloadKind, is_dns_label};
use unwedge_kube::{Api, ApiError, Request, collection};

use crate::resources::objects::{
    EndpointSlice, Meta, Object, REQUEUE_ANNOTATION, Service, StuckObject, Workload,
};

/// It takes longer to requeue this many than their controllers take to try again by themselves.
const MOST_STUCK_OBJECTS: usize = 25_000;
const PAGE: usize = 100;

/// In the order in which they are to be requeued.
pub type StuckObjects = BTreeSet<StuckObject>;

pub fn service_of(address: &Address) -> Option<StuckObject> {
    let Address::Service {
        namespace, name, ..
    } = address
    else {
        return None;
    };
    Some(StuckObject::Service(Service::path(namespace, name)))
}

/// Every Service of one namespace, and its workloads that are under-replicated or, if `blind`, want any.
pub async fn in_namespace(
    api: &impl Api,
    namespace: &Namespace,
    blind: bool,
) -> Result<StuckObjects, ApiError> {
    let mut search = Search::of(api, Some(namespace.as_str()));
    search.services(|_| true).await?;
    search.workloads(blind).await?;
    Ok(search.found)
}

/// Services without a ready endpoint, and under-replicated workloads, in all namespaces.
pub async fn stuck(api: &impl Api) -> Result<StuckObjects, ApiError> {
    let mut served = BTreeSet::new();
    api.each(
        EndpointSlice::list(None),
        EndpointSlice::PAGE,
        |slice: EndpointSlice| {
            let Meta {
                namespace, labels, ..
            } = &slice.metadata;
            let service = labels
                .get(EndpointSlice::SERVICE_LABEL)
                .filter(|_| slice.ready().next().is_some());
            served.extend(service.map(|name| format!("{namespace}/{name}")));
        },
    )
    .await?;
    let mut search = Search::of(api, None);
    let is_unserved =
        |Meta {
             namespace, name, ..
         }: &Meta| !served.contains(&format!("{namespace}/{name}"));
    search.services(is_unserved).await?;
    search.workloads(false).await?;
    Ok(search.found)
}

pub async fn everything(api: &impl Api) -> Result<StuckObjects, ApiError> {
    let mut search = Search::of(api, None);
    search.services(|_| true).await?;
    search.workloads(true).await?;
    Ok(search.found)
}

/// Services whose slices could not be written, and so may list pods that are gone. Only the controller's
/// Events tell of that.
pub async fn stale_services(api: &impl Api) -> Result<StuckObjects, ApiError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Event {
        metadata: Meta,
        involved_object: Meta,
    }
    let mut search = Search::of(api, None);
    let failures =
        Request::get("/api/v1/events").with("fieldSelector", "reason=FailedToUpdateEndpointSlices");
    api.each(failures, PAGE, |event: Event| {
        // The Event's own namespace, so that a forged one reaches only its author's Services.
        let (namespace, name) = (&event.metadata.namespace, &event.involved_object.name);
        if is_dns_label(name) {
            search.add(StuckObject::Service(Service::path(namespace, name)));
        }
    })
    .await?;
    Ok(search.found)
}

pub async fn leftovers(api: &impl Api) -> Result<StuckObjects, ApiError> {
    let mut search = Search::of(api, None);
    let list = Request::get("/api/v1/services").metadata_only();
    api.each(list, PAGE, |Object { metadata }| {
        if metadata.annotations.contains_key(REQUEUE_ANNOTATION) {
            search.add(StuckObject::Leftover(Service::path(
                &metadata.namespace,
                &metadata.name,
            )));
        }
    })
    .await?;
    Ok(search.found)
}

struct Search<'a, A> {
    api: &'a A,
    /// `None` for all.
    namespace: Option<&'a str>,
    found: StuckObjects,
}

impl<'a, A: Api> Search<'a, A> {
    fn of(api: &'a A, namespace: Option<&'a str>) -> Self {
        Self {
            api,
            namespace,
            found: StuckObjects::new(),
        }
    }

    fn add(&mut self, object: StuckObject) {
        self.found.insert(object);
        if self.found.len() > MOST_STUCK_OBJECTS {
            self.found.pop_last();
            self.api.skipped().note(&format!(
                "what is stuck after the first {MOST_STUCK_OBJECTS}; their controllers retry within 17 minutes"
            ));
        }
    }

    async fn services(&mut self, is_wanted: impl Fn(&Meta) -> bool) -> Result<(), ApiError> {
        let list = Request::get(collection("", self.namespace, "services"));
        self.api
            .each(list, PAGE, |Service { metadata, spec, .. }| {
                let path = || Service::path(&metadata.namespace, &metadata.name);
                if !spec.selector.is_empty() && is_wanted(&metadata) {
                    self.add(StuckObject::Service(path()));
                } else if metadata.annotations.contains_key(REQUEUE_ANNOTATION) {
                    self.add(StuckObject::Leftover(path()));
                }
            })
            .await
    }

    /// Those that say they are under-replicated or, if `blind`, all that want any.
    async fn workloads(&mut self, blind: bool) -> Result<(), ApiError> {
        let path = |Meta {
                        namespace, name, ..
                    }: &Meta,
                    resource| Workload::path(namespace, resource, name);
        let list = Workload::list(self.namespace, "deployments");
        self.api
            .each(list, Workload::PAGE, |one: Workload| {
                let is_stuck =
                    blind || one.status.updated_replicas < one.wanted() || one.is_behind();
                if is_stuck && one.wanted() > 0 {
                    self.add(StuckObject::Deployment(
                        path(&one.metadata, "deployments"),
                        one.status.observed_generation > 0,
                    ));
                }
            })
            .await?;
        for resource in WorkloadKind::ALL.map(Workload::resource) {
            let list = Workload::list(self.namespace, resource);
            self.api
                .each(list, Workload::PAGE, |one: Workload| {
                    let ready = if blind { 0 } else { one.status.ready_replicas };
                    if ready < one.wanted() {
                        self.add(StuckObject::Workload(
                            path(&one.metadata, resource),
                            one.status.observed_generation > 0,
                        ));
                    }
                })
                .await?;
        }
        Ok(())
    }
}
