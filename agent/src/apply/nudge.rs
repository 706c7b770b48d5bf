//! Wakes controllers that have backed off, for up to 1000 s, from a write that now would succeed.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};

use crate::{
    decide::Nudge,
    kube::{
        Api, ApiError, Request, collection,
        objects::{EndpointSlice, Object, Service, Workload, metadata_only},
    },
    model::Address,
    run::clock,
};

const ANNOTATION: &str = "unwedge/nudge";
/// The controller manager's own default is 20 requests a second.
const SWEEP_GAP: Duration = Duration::from_millis(50);
const MOST_TARGETS: usize = 20_000;
const SERVICE_PAGE: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Service(String),
    Workload(String),
    /// A Service that kept our annotation through a crash.
    Leftover(String),
}

/// Carries out a nudge until it is done or `superseded`. The error is the last one met.
pub async fn perform(api: &impl Api, nudge: &Nudge, superseded: impl Fn() -> bool) -> Result<(), ApiError> {
    let Nudge::Recovery { backends, namespaces } = nudge else {
        return wake_all(api, stuck(api).await?, SWEEP_GAP, &superseded).await;
    };
    let own: Vec<Target> = backends.iter().filter_map(service_of).collect();
    let mut result = wake_all(api, own.clone(), Duration::ZERO, &|| false).await;
    let first: BTreeSet<_> = backends.iter().filter_map(Address::namespace).collect();
    for namespace in namespaces.intersection(&first).chain(namespaces.difference(&first)) {
        let mut targets = short_workloads(api, Some(namespace.as_str())).await?;
        targets.extend(
            services(api, Some(namespace.as_str()), |_| true).await?.into_iter().filter(|t| !own.contains(t)),
        );
        result = wake_all(api, targets, Duration::ZERO, &superseded).await.and(result);
        if superseded() {
            break;
        }
    }
    result
}

pub async fn remove_leftovers(api: &impl Api) -> Result<(), ApiError> {
    let mut targets = Vec::new();
    api.each(metadata_only(Request::get("/api/v1/services")), SERVICE_PAGE, |Object { metadata }| {
        if metadata.annotations.contains_key(ANNOTATION) && targets.len() < MOST_TARGETS {
            targets.push(Target::Leftover(Service::path(&metadata.namespace, &metadata.name)));
        }
    })
    .await?;
    wake_all(api, targets, SWEEP_GAP, &|| false).await
}

fn service_of(address: &Address) -> Option<Target> {
    let Address::Service { namespace, name, .. } = address else { return None };
    Some(Target::Service(Service::path(namespace, name)))
}

async fn stuck(api: &impl Api) -> Result<Vec<Target>, ApiError> {
    let mut served = BTreeSet::new();
    api.each(EndpointSlice::list(None), EndpointSlice::PAGE, |slice: EndpointSlice| {
        let service = slice
            .metadata
            .labels
            .get(EndpointSlice::SERVICE_LABEL)
            .filter(|_| slice.ready().next().is_some());
        served.extend(service.map(|name| format!("{}/{name}", slice.metadata.namespace)));
    })
    .await?;
    let unserved = |service: &Service| {
        !served.contains(&format!("{}/{}", service.metadata.namespace, service.metadata.name))
    };
    let mut targets = services(api, None, unserved).await?;
    targets.extend(short_workloads(api, None).await?);
    Ok(targets)
}

async fn services(
    api: &impl Api,
    namespace: Option<&str>,
    wanted: impl Fn(&Service) -> bool,
) -> Result<Vec<Target>, ApiError> {
    let mut targets = Vec::new();
    api.each(Request::get(collection("", namespace, "services")), SERVICE_PAGE, |service: Service| {
        let path = || Service::path(&service.metadata.namespace, &service.metadata.name);
        match (
            !service.spec.selector.is_empty() && wanted(&service),
            service.metadata.annotations.contains_key(ANNOTATION),
        ) {
            _ if targets.len() >= MOST_TARGETS => {}
            (true, _) => targets.push(Target::Service(path())),
            (false, true) => targets.push(Target::Leftover(path())),
            (false, false) => {}
        }
    })
    .await?;
    Ok(targets)
}

async fn short_workloads(api: &impl Api, namespace: Option<&str>) -> Result<Vec<Target>, ApiError> {
    let mut targets = Vec::new();
    for resource in Workload::POD_OWNERS {
        api.each(Workload::list(namespace, resource), Workload::PAGE, |workload: Workload| {
            if workload.status.ready_replicas < workload.wanted() && targets.len() < MOST_TARGETS {
                targets.push(Target::Workload(Workload::path(
                    &workload.metadata.namespace,
                    resource,
                    &workload.metadata.name,
                )));
            }
        })
        .await?;
    }
    Ok(targets)
}

async fn wake_all(
    api: &impl Api,
    targets: Vec<Target>,
    gap: Duration,
    superseded: &impl Fn() -> bool,
) -> Result<(), ApiError> {
    let mut result = Ok(());
    for target in targets.iter().take_while(|_| !superseded()) {
        match wake(api, target).await {
            Ok(()) => {}
            Err(error) if error.lacks_permission() || error.code() == Some(500) => result = Err(error),
            // Gone, or denied by a policy: neither will change.
            Err(error) if matches!(error.code(), Some(400 | 403 | 404)) => {}
            Err(error) => return Err(error),
        }
        tokio::time::sleep(gap).await;
    }
    result
}

/// Both kinds of nudge go through `/status`, so the permission cannot change a spec.
async fn wake(api: &impl Api, target: &Target) -> Result<(), ApiError> {
    let patch = async |path: &str, patch: Value| {
        api.call(Request::merge_patch(&format!("{path}/status"), &patch)).await.map(drop)
    };
    let annotation = |value: Value| json!({"metadata": {"annotations": {ANNOTATION: value}}});
    match target {
        // Its controller puts the right number back.
        Target::Workload(path) => patch(path, json!({"status": {"observedGeneration": 0}})).await,
        Target::Service(path) => {
            patch(path, annotation(clock::now().tick.0.to_string().into())).await?;
            patch(path, annotation(Value::Null)).await
        }
        Target::Leftover(path) => patch(path, annotation(Value::Null)).await,
    }
}
