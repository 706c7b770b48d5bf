//! Webhooks that come from a file. The API lists no configuration for them, and neither does it for one that was
//! deleted. So only a call that began after the last listing shows one.

use crate::model::{Fault, Tick, Timers, World};
use crate::plan::event::Condition;
use crate::timing::{FRESH, RECENT, SETTLE};

/// By name, with when such a call was first seen.
#[derive(Debug, Default)]
pub struct Unlisted(Vec<(String, Tick)>);

impl Unlisted {
    pub fn observe(&mut self, world: &World, now: &Timers) -> Vec<Condition> {
        let mut earlier = std::mem::take(&mut self.0);
        // The news of a new configuration may come a moment after its first failed call.
        earlier.retain(|(_, since)| !(*since..since.plus(SETTLE)).contains(&world.listed));
        for (callee, failure) in &world.failures {
            let Some(calls) = failure
                .attested()
                .filter(|calls| now.within(calls.seen.last, RECENT))
            else {
                continue;
            };
            let waited = match calls.fault {
                Fault::Hang => callee.timeout.unwrap_or(FRESH * 2),
                _ => SETTLE,
            };
            let is_after_listing = calls.seen.last.minus(waited) > world.listed;
            let known = earlier
                .iter()
                .find(|(name, _)| *name == callee.webhook)
                .cloned();
            self.0.extend(
                known.or_else(|| is_after_listing.then(|| (callee.webhook.clone(), now.tick))),
            );
        }
        let certain = self
            .0
            .iter()
            .filter(|(_, since)| now.has_lasted(*since, SETTLE));
        certain
            .map(|(name, _)| Condition::FileBased(name.clone()))
            .collect()
    }
}
