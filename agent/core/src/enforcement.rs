//! Configurations that have stopped enforcing anything in the course of an outage, by no doing of ours.
//!
//! Kyverno empties its own after a long outage, and deletes them when it is scaled to 0. That ends the
//! deadlock, and must not pass for a recovery.

use std::collections::BTreeMap;

use crate::{
    drill,
    event::Condition,
    model::{Configuration, ConfigurationId, Now, Tick, World},
    timing::LOOKBACK,
};

/// When each configuration with rules was last in trouble.
#[derive(Debug, Default)]
pub struct Enforcement(BTreeMap<ConfigurationId, Tick>);

impl Enforcement {
    pub fn note_trouble(&mut self, config: &Configuration, now: Now) {
        if has_rules(config) && config.id.name != drill::NAME {
            self.0.insert(config.id.clone(), now.tick);
        }
    }

    pub fn lapses(&mut self, world: &World, now: Now) -> Vec<Condition> {
        self.0.retain(|_, at| now.since(*at) < LOOKBACK);
        let mut lapses = Vec::new();
        for id in self.0.keys() {
            let found = world.configuration(id);
            if !found.is_some_and(|(config, _)| has_rules(config)) {
                lapses.push(Condition::Unenforced {
                    configuration: id.clone(),
                    is_deleted: found.is_none(),
                });
            }
        }
        lapses
    }
}

fn has_rules(config: &Configuration) -> bool {
    config
        .webhooks
        .iter()
        .any(|webhook| !webhook.rules.is_empty())
}
