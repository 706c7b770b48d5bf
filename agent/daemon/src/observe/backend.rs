//! What the API says of a webhook's backend.

use unwedge_core::model::{Address, Backend, Endpoint, Undialable, Wiring};
use unwedge_kube::access::Server;
use unwedge_kube::{Api, ApiError};

use super::listing;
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
    with_endpoints(api, &service, port).await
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

pub fn of_service(service: &Service, port: u16) -> Backend {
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
        pods: service.pods(),
        slice_labels: service.slice_labels(),
        ..Backend::default()
    }
}

/// Only those in the family of the ClusterIP count.
pub async fn with_endpoints(
    api: &impl Api,
    service: &Service,
    port: u16,
) -> Result<Backend, ApiError> {
    let family = if service.spec.cluster_ip.contains(':') {
        "IPv6"
    } else {
        "IPv4"
    };
    let selector = format!("{}={}", EndpointSlice::SERVICE_LABEL, service.metadata.name);
    let list =
        EndpointSlice::list(Some(&service.metadata.namespace)).with("labelSelector", &selector);
    let (mut ready, mut has_slice) = (Vec::new(), false);
    let slices = listing::visit(api, list, EndpointSlice::PAGE, |slice: EndpointSlice| {
        has_slice = true;
        let own = slice.ready().filter(|_| slice.address_type == family);
        ready.extend(own.map(|endpoint| Endpoint {
            node: endpoint.node_name.clone(),
            address: endpoint.addresses.first().and_then(|one| one.parse().ok()),
            is_pod: endpoint.target_ref.is_some(),
        }));
        true
    });
    let is_complete = slices.await?;
    Ok(Backend {
        ready,
        lacks_slice: is_complete && !has_slice,
        ..of_service(service, port)
    })
}
