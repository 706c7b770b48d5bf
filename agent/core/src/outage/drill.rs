//! Telling a drill from an incident.
//!
//! An agent treats the canary as it does any webhook, with one exception. The canary has no image, so its
//! backend is the API server, whose certificate is for another name. Any certificate counts as its answer.

use super::outages::Outages;
use crate::model::{Address, Drilled, World};

/// The name of the canary's configuration, Service and slice. No tenant can make any of them.
pub const NAME: &str = "unwedge-drill";
pub const NAMESPACE: &str = "kube-system";

pub fn is_canary(address: &Address) -> bool {
    matches!(address, Address::Service { namespace, name, .. } if namespace == NAMESPACE && name == NAME)
}

/// Adds what is seen of the canary now to what was seen before.
pub fn observation(before: Option<&Drilled>, world: &World, outages: &Outages) -> Option<Drilled> {
    let Some(placed) = world
        .webhooks()
        .find(|placed| placed.config.id.name == NAME)
    else {
        return before.cloned();
    };
    let webhook = placed.webhook;
    let mut seen = before
        .filter(|before| before.webhook == webhook.name)
        .cloned()
        .unwrap_or_default();
    seen.webhook.clone_from(&webhook.name);
    if let Some(failure) = outages.against(placed) {
        seen.log |= failure.is_logged;
        seen.events |= failure.event.is_some();
    }
    let address = world
        .backend(webhook.address())
        .and_then(|backend| backend.cluster_ip());
    seen.maps |= world.route(address).is_some();
    Some(seen)
}
