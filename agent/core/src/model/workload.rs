//! The controllers that make pods, and the pods themselves.

use std::fmt;
use std::net::IpAddr;

use super::names::{Labels, Namespace};

/// The kinds that create pods themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WorkloadKind {
    ReplicaSet,
    DaemonSet,
    StatefulSet,
}

impl WorkloadKind {
    pub const ALL: [Self; 3] = [Self::ReplicaSet, Self::DaemonSet, Self::StatefulSet];
}

#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub kind: WorkloadKind,
    pub name: String,
    pub uid: String,
    pub pod_labels: Labels,
    /// The ServiceAccount of its pods.
    pub account: String,
    pub wanted: u32,
    pub ready: u32,
    /// It is a DaemonSet that fits no node.
    pub fits_no_node: bool,
    /// Its pods use the host's network and mount a CNI directory. A tenant can ask for both.
    pub looks_like_cni: bool,
    /// The webhook whose failed call its controller last reported in its status.
    pub refused_by: Option<String>,
    /// Any other reason that its status gives for not creating a pod. For display only.
    pub failure: Option<String>,
}

impl Workload {
    /// By its status, some of its pods are not ready.
    pub fn is_under_replicated(&self) -> bool {
        self.ready < self.wanted && !self.fits_no_node
    }

    pub fn is_down(&self) -> bool {
        self.is_under_replicated() && self.ready == 0
    }
}

/// The pods of one namespace that have these labels.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodSet {
    pub namespace: Namespace,
    pub selector: Labels,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodId {
    pub namespace: Namespace,
    pub name: String,
}

impl fmt::Display for PodId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PodPhase {
    Pending,
    Running,
}

/// A pod that has not run to its end.
#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub id: PodId,
    pub uid: String,
    pub resource_version: String,
    pub labels: Labels,
    pub created: Option<i64>,
    /// The `uid` of its controller.
    pub controller: Option<String>,
    pub phase: PodPhase,
    pub is_ready: bool,
    /// It has been deleted, and is shutting down.
    pub is_ending: bool,
    pub is_unschedulable: bool,
    /// `None` until it is bound.
    pub node: Option<String>,
    pub addresses: Vec<IpAddr>,
    pub account: String,
    pub mounts_secret: bool,
    pub cannot_pull: bool,
    /// The kubelet cannot create one of its containers, as for want of a Secret.
    pub cannot_start: bool,
    /// The name of a volume claim that it waits for.
    pub pending_claim: Option<String>,
    /// The first container that is not ready.
    pub container: String,
    /// Why it is not ready, as kubectl would show it. For display only.
    pub status: String,
    /// One of its containers runs, or has run.
    pub has_started: bool,
    /// One of its containers is in CrashLoopBackOff.
    pub is_backing_off: bool,
    /// How often its containers have exited.
    pub exits: u32,
    /// When its latest run began, by its node's clock. Of a pod that is backing off, the run that exited.
    pub last_start: Option<i64>,
    pub last_exit: Option<i64>,
}
