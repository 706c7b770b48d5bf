//! Where the CNI is.
//!
//! A tenant can imitate a name, a label, a priority class and a host path, but cannot make a
//! ClusterRoleBinding. So outside the trusted namespaces, a DaemonSet that looks like a CNI is one only if
//! its own ServiceAccount is bound by name to write nodes.

use std::collections::BTreeSet;

use super::namespaces;
use crate::model::{Gather, Namespace, PodSet, Policy, Workload, WorkloadKind, World};

#[derive(Clone, Debug)]
pub struct Cni<'a> {
    pub namespace: Namespace,
    pub daemon_set: &'a Workload,
}

impl Cni<'_> {
    pub fn pods(&self) -> PodSet {
        PodSet {
            namespace: self.namespace.clone(),
            selector: self.daemon_set.pod_labels.clone(),
        }
    }
}

/// The only namespaces that can hold one. However many DaemonSets a tenant makes, none is read.
pub fn places(trusted: &BTreeSet<Namespace>, world: &World) -> BTreeSet<Namespace> {
    let bound = world
        .grants()
        .into_iter()
        .flat_map(|grants| &grants.node_writers)
        .map(|(namespace, _)| namespace)
        .filter(|namespace| !namespace.is_default());
    let inhabited = trusted.iter().filter(|namespace| namespace.runs_pods());
    bound.chain(inhabited).cloned().gather()
}

/// Those that an agent with this policy goes by.
pub fn under<'a>(policy: &Policy, world: &'a World) -> Vec<Cni<'a>> {
    find(
        &namespaces::trusted(&policy.recovery_namespaces, world),
        world,
    )
}

pub fn find<'a>(trusted: &BTreeSet<Namespace>, world: &'a World) -> Vec<Cni<'a>> {
    let mut found = Vec::new();
    for namespace in places(trusted, world) {
        let daemon_sets = world.workloads_of(&namespace, WorkloadKind::DaemonSet);
        for daemon_set in daemon_sets.each() {
            let account = (namespace.clone(), daemon_set.account.clone());
            let is_bound = world
                .grants()
                .is_some_and(|grants| grants.node_writers.contains(&account));
            if daemon_set.looks_like_cni && (is_bound || trusted.contains(&namespace)) {
                found.push(Cni {
                    namespace: namespace.clone(),
                    daemon_set,
                });
            }
        }
    }
    found
}
