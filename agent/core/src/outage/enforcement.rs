//! Configurations that have stopped enforcing anything in the course of an outage, by no doing of ours.
//!
//! Kyverno empties its own after a long outage, and deletes them when it is scaled to 0. That ends the
//! deadlock, and must not pass for a recovery.

use std::rc::Rc;

use super::drill;
use crate::model::{Address, Configuration, ConfigurationId, LiteMap, Placed, Tick, Timers, World};
use crate::plan::event::Condition;
use crate::timing::LOOKBACK;

/// Each configuration with rules that has been in trouble.
#[derive(Clone, Debug, Default)]
pub struct Enforcement(LiteMap<ConfigurationId, Troubled>);

#[derive(Clone, Debug)]
pub struct Troubled {
    last: Tick,
    pub backend: Address,
    /// As it was then.
    pub configuration: Rc<Configuration>,
}

impl Enforcement {
    pub fn note_trouble(&mut self, placed: Placed, now: &Timers) {
        let config = placed.config;
        if config.has_rules() && config.id.name != drill::NAME {
            let troubled = Troubled {
                last: now.tick,
                backend: placed.webhook.address().clone(),
                configuration: config.clone(),
            };
            self.0.insert(config.id.clone(), troubled);
        }
    }

    pub fn lapses(&mut self, world: &World, now: &Timers) -> Vec<Condition> {
        self.0
            .retain(|_, troubled| now.within(troubled.last, LOOKBACK));
        self.lapsed(world).map(|one| one.condition(world)).collect()
    }

    pub fn lapses_of(&self, backend: &Address, world: &World) -> Vec<Condition> {
        let own = self.lapsed(world).filter(|one| one.backend == *backend);
        own.map(|one| one.condition(world)).collect()
    }

    pub fn lapsed<'a>(&'a self, world: &'a World) -> impl Iterator<Item = &'a Troubled> {
        self.0
            .values()
            .filter(|one| !world.has_rules(&one.configuration.id))
    }
}

impl Troubled {
    fn condition(&self, world: &World) -> Condition {
        let id = &self.configuration.id;
        Condition::Unenforced {
            configuration: id.clone(),
            is_deleted: world.configuration(id).is_none(),
        }
    }
}
