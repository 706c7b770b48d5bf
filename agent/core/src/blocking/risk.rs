//! What a webhook would do if its backend went away.

use std::collections::BTreeMap;

use super::{
    blockage::{self, Blockage},
    namespaces,
    needs::{self, Need, Requirement, State, Symptoms},
    network,
    rules::Match,
    writes::{self, Scope, VitalWrite},
};
use crate::model::{Namespace, Placed, Webhook, World};

#[derive(Clone, Debug)]
pub struct Risk {
    /// The writes that would be blocked, the first one first. Never empty.
    pub writes: Vec<VitalWrite>,
    /// False if an object selector or a match condition might spare them.
    pub certain: bool,
}

/// Whether the webhook blocks something that its backend needs after every pod, slice, lease and node is
/// lost. What it writes as it starts is unknown, and left out. `guessed` holds the namespaces of all that
/// looks like a CNI or DNS, proved or not.
pub fn cold_start(
    webhook: &Webhook,
    flagged: &[Namespace],
    guessed: &[Namespace],
    world: &World,
) -> Option<Risk> {
    let address = &webhook.target.address;
    let home = world.home_of(address)?;
    let lost = |need, table, scope| Requirement::new(need, State::Missing, table, scope);
    let mut requirements =
        needs::at_home(&home, world.serving(address), Symptoms::default(), world);
    requirements.retain(|requirement| requirement.need != Need::StartUp);
    requirements.extend(needs::of_dns(world));
    let proved = network::find(&namespaces::trusted(flagged, world), world);
    requirements.extend(proved.iter().flat_map(needs::of_network));
    for namespace in guessed.iter().filter(|one| one.as_str() != "kube-system") {
        if !proved.iter().any(|cni| cni.namespace == *namespace) {
            requirements.push(lost(
                Need::Network,
                writes::PODS,
                Scope::In(namespace.clone()),
            ));
        }
    }
    let system = Scope::named("kube-system")?;
    requirements.push(lost(Need::Controllers, writes::LEASES, system));
    requirements.push(lost(Need::Node, writes::NODES, Scope::Cluster));
    requirements.extend(needs::of_api(world.cluster()));
    let mut blockages = blockage::all(webhook, &requirements, world);
    // Nothing is left to delete.
    blockages.retain(|blockage| blockage.write.operation != "DELETE");
    risk(webhook, blockages)
}

/// Whether evictions fail once a drain has taken the backend's last pod.
pub fn drain(webhook: &Webhook, world: &World) -> Option<Risk> {
    world.home_of(&webhook.target.address)?;
    let requirements = needs::of_drain(State::Missing);
    risk(webhook, blockage::all(webhook, &requirements, world))
}

fn risk(webhook: &Webhook, blockages: Vec<Blockage>) -> Option<Risk> {
    if blockages.is_empty() || !webhook.fails_closed() {
        return None;
    }
    Some(Risk {
        certain: blockages.iter().any(|one| one.certainty == Match::Certain),
        writes: blockages.into_iter().map(|one| one.write).collect(),
    })
}

/// A namespace that a recovery needs, that a webhook blocks, and that the agent would not exempt.
pub struct Suggestion {
    pub namespace: Namespace,
    pub webhook: String,
    /// It is that of the webhook's own backend, not of the CNI or DNS.
    pub is_own: bool,
}

pub fn suggestions(flagged: &[Namespace], world: &World, guessed: &[Namespace]) -> Vec<Suggestion> {
    let mut exempted = namespaces::trusted(flagged, world);
    let proved = network::find(&exempted, world);
    exempted.extend(proved.into_iter().map(|cni| cni.namespace));
    let mut found = BTreeMap::new();
    for Placed { webhook, .. } in world.webhooks() {
        let address = &webhook.target.address;
        let home = namespaces::home(flagged, world, address);
        for namespace in guessed.iter().cloned().chain(world.home_of(address)) {
            let is_exempted = exempted.contains(&namespace) || home.as_ref() == Some(&namespace);
            if webhook.fails_closed() && !is_exempted && blocks_pods_in(webhook, &namespace, world)
            {
                let is_own = !guessed.contains(&namespace);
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

/// Whether it may keep any pod there from running or being published.
pub fn blocks_pods_in(webhook: &Webhook, namespace: &Namespace, world: &World) -> bool {
    let requirements = needs::at_home(namespace, None, Symptoms::default(), world);
    let blockages = blockage::all(webhook, &requirements, world);
    blockages.iter().any(|one| one.need != Need::StartUp)
}
