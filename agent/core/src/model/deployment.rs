//! Deployments, which `--stop-backend` scales to 0.

use super::names::Labels;
use super::stored::{DeploymentId, Mark, Stored};
use super::workload::PodSet;

#[derive(Clone, Debug, PartialEq)]
pub struct Deployment {
    pub id: DeploymentId,
    pub uid: String,
    pub resource_version: String,
    pub replicas: u32,
    /// 0 until its controller has seen the present spec.
    pub ready: u32,
    /// Its controller has not seen the present spec.
    pub is_behind: bool,
    pub labels: Labels,
    pub pod_labels: Labels,
    pub mark: Stored<Mark>,
}

impl Deployment {
    pub fn pods(&self) -> PodSet {
        PodSet {
            namespace: self.id.namespace.clone(),
            selector: self.pod_labels.clone(),
        }
    }
}

/// The Deployments that carry our label, in any namespace. A tenant can label any number of its own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labelled {
    pub first: Vec<DeploymentId>,
    pub has_more: bool,
}
