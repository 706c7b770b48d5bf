//! The control plane, its core Services and the nodes.

use std::net::SocketAddr;

use super::{names::Labels, workload::PodSet};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster {
    pub api_ready: bool,
    /// The server is known to keep match conditions, as it does from 1.28.
    pub keeps_conditions: bool,
    /// `default/kubernetes`.
    pub api: CoreService,
    /// `None` in a cluster without a DNS Service.
    pub dns: Option<CoreService>,
    pub nodes: Nodes,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CoreService {
    pub address: Option<SocketAddr>,
    pub ready: usize,
    pub pods: Option<PodSet>,
    /// The labels that its EndpointSlices get.
    pub slice_labels: Labels,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Nodes {
    /// Some node is neither cordoned nor reserved for the control plane.
    pub any_schedulable: bool,
    /// One of those is ready too.
    pub any_ready: bool,
    /// Complete only while none is schedulable, as is `cordoned`.
    pub total: usize,
    pub cordoned: Vec<Cordon>,
}

impl Nodes {
    /// A node is cordoned, and no other can take its pods.
    pub fn is_draining(&self) -> bool {
        !self.any_schedulable && !self.cordoned.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cordon {
    pub node: String,
    pub resource_version: String,
    /// The last write by whoever cordoned it, which is no earlier than the cordon.
    pub no_later_than: Option<i64>,
}
