//! What serves a webhook, the API or DNS, as the API and a probe see it.

use std::net::{IpAddr, SocketAddr};

use super::names::Labels;
use super::workload::PodSet;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Backend {
    pub wiring: Wiring,
    /// `None` without a Service that selects pods.
    pub pods: Option<PodSet>,
    pub ready: Vec<Endpoint>,
    /// A complete listing has shown no EndpointSlice of it, not even an empty one.
    pub lacks_slice: bool,
    /// The labels that its EndpointSlices get.
    pub slice_labels: Labels,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Endpoint {
    pub node: String,
    pub address: Option<IpAddr>,
    /// Its slice says that it is a pod's.
    pub is_pod: bool,
}

impl Backend {
    pub fn cluster_ip(&self) -> Option<SocketAddr> {
        match self.wiring {
            Wiring::ClusterIp(address) => Some(address),
            _ => None,
        }
    }

    pub fn lacks_endpoints(&self) -> bool {
        self.ready.is_empty() && !matches!(self.wiring, Wiring::Host { .. })
    }

    pub fn lists(&self, address: IpAddr) -> bool {
        self.ready.iter().any(|one| one.address == Some(address))
    }

    pub fn is_gone(&self) -> bool {
        self.wiring == Wiring::Undialable(Undialable::ServiceMissing)
    }
}

/// How the API server turns a webhook's address into something to dial.
#[derive(Clone, Debug, PartialEq)]
pub enum Wiring {
    ClusterIp(SocketAddr),
    /// A `url`, or an ExternalName Service.
    Host {
        host: String,
        port: u16,
    },
    Undialable(Undialable),
}

impl Default for Wiring {
    fn default() -> Self {
        Self::Undialable(Undialable::ServiceMissing)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Undialable {
    ServiceMissing,
    Headless,
    PortMissing,
    MalformedUrl,
}

/// What dialling a backend showed. The texts are the system's or the TLS library's, for display only.
#[derive(Clone, Debug, PartialEq)]
pub enum Probe {
    Passed {
        certificate_expiry: Option<i64>,
    },
    Failed(String),
    Hangs,
    BadCertificate(String),
    ExpiredCertificate(String),
    /// It speaks TLS, and has no certificate to offer.
    NoCertificate(String),
    WantsClientCertificate,
    /// The fault may be on our side.
    Inconclusive(String),
    Undialable(Undialable),
    /// It was not dialled, because only a node can. Its endpoints stand in.
    Skipped {
        has_endpoints: bool,
    },
    /// It was not dialled, and is outside the cluster.
    SkippedOutside,
}

/// What the BPF maps do with a connection to a Service address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    Backends(u16),
    NotProgrammed,
    /// Handed to an L7 proxy, so the count means nothing.
    Proxied,
}
