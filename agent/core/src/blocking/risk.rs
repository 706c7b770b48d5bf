//! What a webhook would do if its backend went away.

use std::collections::BTreeMap;

use super::{
    namespaces,
    vital::{Blocked, VitalWrite},
};
use crate::model::{Address, Namespace, Placed, Webhook, World};

#[derive(Clone, Debug)]
pub struct Risk {
    /// The writes that would be blocked, the first one first. Never empty.
    pub writes: Vec<VitalWrite>,
    /// False if an object selector or a match condition might spare them.
    pub certain: bool,
}

/// Whether the webhook blocks something that its backend needs after every pod, slice, lease and node is
/// lost. `network` holds the namespaces of the CNI and DNS.
pub fn cold_start(webhook: &Webhook, world: &World, network: &[Namespace]) -> Option<Risk> {
    let Address::Service { namespace: own, .. } = &webhook.target.address else {
        return None;
    };
    let blocked = Blocked { webhook, world };
    let mut writes = vec![
        blocked.first_pod_in(own),
        blocked.first_pod_in("kube-system"),
    ];
    writes.extend(
        network
            .iter()
            .map(|name| blocked.first_pod_in(name.as_str())),
    );
    writes.extend([
        blocked.leader_election(),
        blocked.nodes(),
        blocked.api_endpoints(),
    ]);
    risk(webhook, writes)
}

/// Whether evictions fail once a drain has taken the backend's last pod.
pub fn drain(webhook: &Webhook, world: &World) -> Option<Risk> {
    let Address::Service { .. } = webhook.target.address else {
        return None;
    };
    let blocked = Blocked { webhook, world };
    risk(webhook, vec![blocked.evictions(), blocked.pod_removal()])
}

fn risk(webhook: &Webhook, writes: Vec<Option<VitalWrite>>) -> Option<Risk> {
    let writes: Vec<VitalWrite> = writes.into_iter().flatten().collect();
    if writes.is_empty() || !webhook.fails_closed() {
        return None;
    }
    let selector = &webhook.object_selector;
    let selects_all = selector.match_labels.is_empty() && selector.match_expressions.is_empty();
    let has_only_ours =
        webhook.match_conditions.len() == usize::from(webhook.condition().is_some());
    Some(Risk {
        writes,
        certain: selects_all && has_only_ours,
    })
}

/// A namespace that a recovery needs, that a webhook blocks, and that the agent would not exempt.
pub struct Suggestion {
    pub namespace: Namespace,
    pub webhook: String,
    /// It is that of the webhook's own backend, not of the CNI or DNS.
    pub is_own: bool,
}

pub fn suggestions(flagged: &[Namespace], world: &World, network: &[Namespace]) -> Vec<Suggestion> {
    let mut found = BTreeMap::new();
    for Placed { webhook, .. } in world
        .webhooks()
        .filter(|placed| placed.webhook.fails_closed())
    {
        let address = &webhook.target.address;
        let exempted = namespaces::for_backend(flagged, world, address);
        for namespace in network.iter().cloned().chain(address.namespace()) {
            let blocked = Blocked { webhook, world }.workloads_in(namespace.as_str());
            if blocked.is_some() && !exempted.contains(&namespace) {
                let is_own = !network.contains(&namespace);
                found.entry(namespace.clone()).or_insert(Suggestion {
                    namespace,
                    webhook: webhook.name.clone(),
                    is_own,
                });
            }
        }
    }
    found.into_values().collect()
}
