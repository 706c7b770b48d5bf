//! What the API says of a webhook's backend.

use std::ops::ControlFlow;

use crate::{
    kube::{
        Api, ApiError,
        access::Server,
        objects::{EndpointSlice, Object, Service, Workload, metadata_only, pods_behind},
    },
    model::{Address, Backend, Labels, Wiring},
};

/// Everything but the probes and the workloads.
pub async fn read(api: &impl Api, address: &Address) -> Result<Backend, ApiError> {
    let (namespace, name, port) = match address {
        Address::Service {
            namespace,
            name,
            port,
        } => (namespace, name, *port),
        Address::Url(authority) => {
            let host = |server: Server| Wiring::Host {
                host: server.host,
                port: server.port,
            };
            let wiring = Server::parse(authority, None)
                .map_or(Wiring::Unusable("has a malformed url"), host);
            return Ok(Backend {
                wiring,
                ..Backend::default()
            });
        }
    };
    let Some(service) = api.find::<Service>(&Service::path(namespace, name)).await? else {
        return Ok(Backend::default());
    };
    let has_port = service.spec.ports.iter().any(|listed| listed.port == port);
    let wiring = match service.address(port) {
        _ if !service.spec.external_name.is_empty() => Wiring::Host {
            host: service.spec.external_name.clone(),
            port,
        },
        None => Wiring::Unusable("is a headless Service, which the API server cannot call"),
        Some(_) if !has_port => Wiring::Unusable("lacks the port that the webhook names"),
        Some(ip) => Wiring::ClusterIp(ip),
    };
    let ready = ready_endpoints(api, &service).await?;
    Ok(Backend {
        wiring,
        ready,
        selector: service.spec.selector,
        ..Backend::default()
    })
}

/// The node of each ready endpoint, in the family of the ClusterIP.
pub async fn ready_endpoints(api: &impl Api, service: &Service) -> Result<Vec<String>, ApiError> {
    let family = if service.spec.cluster_ip.contains(':') {
        "IPv6"
    } else {
        "IPv4"
    };
    let selector = format!("{}={}", EndpointSlice::SERVICE_LABEL, service.metadata.name);
    let list =
        EndpointSlice::list(Some(&service.metadata.namespace)).with("labelSelector", &selector);
    let mut nodes = Vec::new();
    api.each(list, EndpointSlice::PAGE, |slice: EndpointSlice| {
        nodes.extend(
            slice
                .ready()
                .filter(|_| slice.address_type == family)
                .map(|endpoint| endpoint.node_name.clone()),
        );
    })
    .await?;
    Ok(nodes)
}

/// How many pods the workloads behind a Service want, or `None` if there is no such workload.
pub async fn wanted_replicas(
    api: &impl Api,
    namespace: &str,
    selector: &Labels,
) -> Result<Option<u32>, ApiError> {
    let mut wanted: Option<u32> = None;
    for resource in Workload::POD_OWNERS {
        api.each(
            Workload::list(Some(namespace), resource),
            Workload::PAGE,
            |workload: Workload| {
                if workload.is_behind(selector) {
                    wanted = Some(wanted.unwrap_or(0).saturating_add(workload.wanted()));
                }
            },
        )
        .await?;
    }
    Ok(wanted)
}

/// Whether a Service selects a pod that also meets this field selector.
pub async fn has_pods(
    api: &impl Api,
    namespace: &str,
    selector: &Labels,
    fields: &str,
) -> Result<bool, ApiError> {
    let mut found = false;
    let list = metadata_only(pods_behind(namespace, selector)).with("fieldSelector", fields);
    api.each_until(list, 10, |_: Object| {
        found = !selector.is_empty();
        ControlFlow::Break(())
    })
    .await?;
    Ok(found)
}
