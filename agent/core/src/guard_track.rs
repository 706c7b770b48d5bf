//! Follows the guard: whose reverts it refuses, since when, and when it was last of use.

use std::collections::BTreeMap;

use crate::{
    event::{Author, Event},
    model::{Guard, Namespace, Tick, World},
    situation::Situation,
};

#[derive(Debug, Default)]
pub struct GuardTrack {
    in_force: BTreeMap<Namespace, Tick>,
    /// When each owner that it lists was first seen there, or last had an open webhook.
    needed: BTreeMap<Namespace, Tick>,
    pub last_read: Option<Tick>,
    /// When it was last seen to exist, or written by us.
    pub last_active: Option<Tick>,
    /// Our last write, until a read shows what became of it.
    written: Option<Tick>,
}

impl GuardTrack {
    /// `None` unless it has been read since our last write.
    pub fn current<'a>(&self, world: &'a World) -> Option<&'a Guard> {
        let read = world.guard.as_ref()?;
        (Some(read.at) >= self.written).then_some(&read.value)
    }

    pub fn note_write(&mut self, at: Tick) {
        self.written = Some(at);
        self.last_active = Some(at);
    }

    pub fn is_unsettled(&self) -> bool {
        self.written.is_some()
    }

    pub fn in_force_since(&self, owner: &Namespace) -> Option<Tick> {
        self.in_force.get(owner).copied()
    }

    pub fn last_needed(&self, owner: &Namespace) -> Option<Tick> {
        self.needed.get(owner).copied()
    }

    pub fn observe(&mut self, situation: Situation, events: &mut Vec<Event>) {
        let Situation { world, now, .. } = situation;
        let Some(guard) = self.current(world) else {
            return;
        };
        self.last_read = world.guard.as_ref().map(|read| read.at);
        if guard.exists() {
            self.last_active = self.last_read;
        }
        let by = match self.written.take() {
            Some(_) => Author::Us,
            None => Author::Other,
        };
        let owners = guard.owners();
        self.needed.retain(|owner, _| owners.contains_key(owner));
        self.in_force.retain(|owner, _| {
            let stays = guard.is_bound && owners.contains_key(owner);
            if !stays {
                let owner = owner.clone();
                events.push(Event::Unguarded { owner, by });
            }
            stays
        });
        for owner in owners.into_keys() {
            let has_opening = world.webhooks().any(|placed| {
                placed.is_open()
                    && world.home_of(&placed.webhook.target.address).as_ref() == Some(&owner)
            });
            if has_opening || !self.needed.contains_key(&owner) {
                self.needed.insert(owner.clone(), now.tick);
            }
            if guard.is_bound && !self.in_force.contains_key(&owner) {
                self.in_force.insert(owner.clone(), now.tick);
                events.push(Event::Guarded { owner, by });
            }
        }
    }
}
