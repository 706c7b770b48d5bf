//! Telling a drill from an incident.
//!
//! An agent treats the canary as it does any webhook, with one exception. The canary has no image, so its
//! backend is the API server, whose certificate is for another name. Any certificate counts as its answer.

use crate::model::{Address, Drilled, Placed, World};

/// The name of the canary's configuration, Service and slice. No tenant can make any of them.
pub const NAME: &str = "unwedge-drill";
pub const NAMESPACE: &str = "kube-system";

pub fn is_canary(address: &Address) -> bool {
    matches!(address, Address::Service { namespace, name, .. } if namespace == NAMESPACE && name == NAME)
}

/// Adds what is seen of the canary now to what was seen before.
pub fn sighting(before: Option<&Drilled>, world: &World) -> Option<Drilled> {
    let Some(Placed { webhook, .. }) = world
        .webhooks()
        .find(|placed| placed.config.id.name == NAME)
    else {
        return before.cloned();
    };
    let mut seen = before
        .filter(|before| before.webhook == webhook.name)
        .cloned()
        .unwrap_or_default();
    seen.webhook.clone_from(&webhook.name);
    if let Some(failure) = world.failures.get(&webhook.name) {
        seen.log |= failure.logged.is_some();
        seen.events |= failure.is_in_events;
    }
    let address = world
        .backend(&webhook.target.address)
        .and_then(|backend| backend.cluster_ip());
    seen.maps |= world.route(address).is_some();
    Some(seen)
}
