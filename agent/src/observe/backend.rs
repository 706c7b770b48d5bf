//! What the API says of a webhook's backend.

use unwedge_core::model::{Address, Backend, Undialable, Wiring};
use unwedge_kube::{Api, ApiError, access::Server};

use crate::resources::objects::{EndpointSlice, Service};

pub async fn read(api: &impl Api, address: &Address) -> Result<Backend, ApiError> {
    let (namespace, name, port) = match address {
        Address::Service {
            namespace,
            name,
            port,
        } => (namespace, name, *port),
        Address::Url(authority) => return Ok(of_url(authority)),
    };
    let Some(service) = api.find::<Service>(&Service::path(namespace, name)).await? else {
        return Ok(Backend::default());
    };
    Ok(of_service(
        &service,
        port,
        ready_endpoints(api, &service).await?,
    ))
}

pub fn of_url(authority: &str) -> Backend {
    let wiring = match Server::parse(authority, None) {
        Ok(Server { host, port, .. }) => Wiring::Host { host, port },
        Err(_) => Wiring::Undialable(Undialable::MalformedUrl),
    };
    Backend {
        wiring,
        ..Backend::default()
    }
}

pub fn of_service(service: &Service, port: u16, ready: Vec<String>) -> Backend {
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
    Backend {
        wiring,
        ready,
        pods: service.pods(),
        slice_labels: service.slice_labels(),
    }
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
