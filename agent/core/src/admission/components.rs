//! Cluster components: the ServiceAccounts that a ClusterRoleBinding names for a [`Power`].
//!
//! A tenant can imitate a name, a label, a priority class and a host path, but cannot make that binding.
//!
//! | A backend needs | The component's power | It skips the webhook for |
//! |---|---|---|
//! | the network | `ConfiguresNetwork`, `ProxiesServices` | its own pods and kinds |
//! | a node | `WritesNodes` | Node writes |
//! | a volume | `ProvisionsVolumes` | nothing; a person is told of its namespace |

use std::collections::BTreeSet;

use super::namespaces;
use crate::model::{Gather, Namespace, PodSet, Policy, Power, Workload, WorkloadKind, World};

const NETWORK: [Power; 2] = [Power::ConfiguresNetwork, Power::ProxiesServices];

/// A CNI, or the Service proxy.
#[derive(Clone, Debug)]
pub struct NetworkComponent<'a> {
    pub namespace: Namespace,
    pub daemon_set: &'a Workload,
}

impl NetworkComponent<'_> {
    pub fn pods(&self) -> PodSet {
        PodSet {
            namespace: self.namespace.clone(),
            selector: self.daemon_set.pod_labels.clone(),
        }
    }
}

/// By namespace and name. Tenants can run pods as any account of `default`.
pub fn accounts(power: Power, world: &World) -> impl Iterator<Item = (&Namespace, &str)> {
    world
        .holders(power)
        .filter(|(namespace, _)| !namespace.is_default())
}

/// The only namespaces that can hold a part of the network. However many DaemonSets a tenant makes, none is read.
pub fn network_namespaces(trusted: &BTreeSet<Namespace>, world: &World) -> BTreeSet<Namespace> {
    let bound = NETWORK.into_iter().flat_map(|power| accounts(power, world));
    let inhabited = trusted.iter().filter(|namespace| namespace.runs_pods());
    bound
        .map(|(namespace, _)| namespace)
        .chain(inhabited)
        .cloned()
        .gather()
}

/// Those that an agent with this policy goes by.
pub fn network_under<'a>(policy: &Policy, world: &'a World) -> Vec<NetworkComponent<'a>> {
    network(
        &namespaces::trusted(&policy.recovery_namespaces, world),
        world,
    )
}

pub fn network<'a>(trusted: &BTreeSet<Namespace>, world: &'a World) -> Vec<NetworkComponent<'a>> {
    let mut found = Vec::new();
    for namespace in network_namespaces(trusted, world) {
        for daemon_set in world
            .workloads_of(&namespace, WorkloadKind::DaemonSet)
            .each()
        {
            let has = |power| {
                accounts(power, world).any(|account| account == (&namespace, &daemon_set.account))
            };
            // Autoscalers and many operators write nodes too, so a CNI must also look like one.
            let is_cni = daemon_set.looks_like_cni
                && (trusted.contains(&namespace) || has(Power::ConfiguresNetwork));
            if is_cni || has(Power::ProxiesServices) {
                found.push(NetworkComponent {
                    namespace: namespace.clone(),
                    daemon_set,
                });
            }
        }
    }
    found
}
