//! What the API says of a webhook's backend.

use std::ops::ControlFlow;

use unwedge_core::model::{Address, Backend, PodPhase, PodSet, Undialable, Wiring, picks};
use unwedge_kube::{Api, ApiError, access::Server};

use crate::resources::objects::{EndpointSlice, Object, Service, Workload, pod_list};

pub async fn read(api: &impl Api, address: &Address) -> Result<Backend, ApiError> {
    let (namespace, name, port) = match address {
        Address::Service {
            namespace,
            name,
            port,
        } => (namespace, name, *port),
        Address::Url(authority) => {
            let wiring = match Server::parse(authority, None) {
                Ok(Server { host, port, .. }) => Wiring::Host { host, port },
                Err(_) => Wiring::Undialable(Undialable::MalformedUrl),
            };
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
        None => Wiring::Undialable(Undialable::Headless),
        Some(_) if !has_port => Wiring::Undialable(Undialable::PortMissing),
        Some(ip) => Wiring::ClusterIp(ip),
    };
    let ready = ready_endpoints(api, &service).await?;
    let selector = service.spec.selector;
    let pods = match address.namespace() {
        Some(namespace) if !selector.is_empty() => Some(PodSet {
            namespace,
            selector,
        }),
        _ => None,
    };
    Ok(Backend {
        wiring,
        ready,
        pods,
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

/// How many such pods the workloads want, or `None` if no workload makes them.
pub async fn wanted_replicas(api: &impl Api, pods: &PodSet) -> Result<Option<u32>, ApiError> {
    let mut wanted: Option<u32> = None;
    for resource in Workload::POD_OWNERS {
        let list = Workload::list(Some(pods.namespace.as_str()), resource);
        api.each(list, Workload::PAGE, |workload: Workload| {
            if picks(&pods.selector, &workload.spec.template.metadata.labels) {
                wanted = Some(wanted.unwrap_or(0).saturating_add(workload.wanted()));
            }
        })
        .await?;
    }
    Ok(wanted)
}

pub async fn has_pods(api: &impl Api, pods: &PodSet, phase: PodPhase) -> Result<bool, ApiError> {
    let fields = match phase {
        PodPhase::Pending => "status.phase=Pending",
        PodPhase::Running => "status.phase=Running",
    };
    let mut found = false;
    let list = pod_list(pods).metadata_only().with("fieldSelector", fields);
    api.each_until(list, 10, |_: Object| {
        found = true;
        ControlFlow::Break(())
    })
    .await?;
    Ok(found)
}
