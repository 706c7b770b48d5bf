//! The control plane, its core Services and the nodes.

use std::net::IpAddr;

use super::backend::Backend;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster {
    pub api_ready: bool,
    /// The server is known to keep match conditions, as it does from 1.28.
    pub keeps_conditions: bool,
    /// `default/kubernetes`.
    pub api: Backend,
    /// The address that this API server advertises, if it says.
    pub api_address: Option<IpAddr>,
    /// `None` in a cluster without a DNS Service.
    pub dns: Option<Backend>,
    pub nodes: Nodes,
}

impl Cluster {
    /// Whether `default/kubernetes` leads to the API server that we ask. A restored one may list only others.
    pub fn is_api_published(&self) -> bool {
        !self.api.ready.is_empty() && self.api_address.is_none_or(|own| self.api.lists(own))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeState {
    Unregistered,
    NotReady,
    Ready,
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

pub const CONTROLLER_MANAGER: &str = "kube-controller-manager";

/// The Lease of the controller manager or the scheduler.
#[derive(Clone, Debug, PartialEq)]
pub struct Leader {
    pub name: &'static str,
    pub has_lapsed: bool,
}
