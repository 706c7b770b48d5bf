//! Configurations that have stopped enforcing anything in the course of an outage, by no doing of ours.
//!
//! Kyverno empties its own after a long outage, and deletes them when it is scaled to 0. That ends the
//! deadlock, and must not pass for a recovery.

use std::collections::BTreeMap;

use super::drill;
use crate::model::{Address, Configuration, ConfigurationId, Placed, Tick, Timers, World};
use crate::plan::event::Condition;
use crate::timing::LOOKBACK;

/// When each configuration with rules was last in trouble, and with which backend.
#[derive(Debug, Default)]
pub struct Enforcement(BTreeMap<ConfigurationId, (Tick, Address)>);

impl Enforcement {
    pub fn note_trouble(&mut self, placed: Placed, now: &Timers) {
        let config = placed.config;
        if has_rules(config) && config.id.name != drill::NAME {
            self.0.insert(
                config.id.clone(),
                (now.tick, placed.webhook.address().clone()),
            );
        }
    }

    pub fn lapses(&mut self, world: &World, now: &Timers) -> Vec<Condition> {
        self.0.retain(|_, (at, _)| now.within(*at, LOOKBACK));
        self.0.keys().filter_map(|id| lapse(id, world)).collect()
    }

    pub fn lapses_of(&self, backend: &Address, world: &World) -> Vec<Condition> {
        let own = self.0.iter().filter(|(_, (_, own))| own == backend);
        own.filter_map(|(id, _)| lapse(id, world)).collect()
    }
}

fn lapse(id: &ConfigurationId, world: &World) -> Option<Condition> {
    let found = world.configuration(id);
    (!found.is_some_and(|(config, _)| has_rules(config))).then(|| Condition::Unenforced {
        configuration: id.clone(),
        is_deleted: found.is_none(),
    })
}

fn has_rules(config: &Configuration) -> bool {
    config
        .webhooks
        .iter()
        .any(|webhook| !webhook.rules.is_empty())
}
