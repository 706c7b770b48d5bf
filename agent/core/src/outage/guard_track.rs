//! Follows the guard: whose reverts it refuses, since when, and when it was last of use.

use crate::model::{Guard, LiteMap, Namespace, Situation, Source, Tick, World};
use crate::plan::event::{Author, Event};

#[derive(Debug, Default)]
pub struct GuardTrack {
    in_force: LiteMap<Namespace, Tick>,
    /// When each owner that it lists was first seen there, or last had an open webhook.
    needed: LiteMap<Namespace, Tick>,
    pub last_read: Option<Tick>,
    /// When it was last seen to exist, or written by us.
    pub last_active: Option<Tick>,
    /// Our last write and whose any change then is, until a read shows what became of it.
    written: Option<(Tick, Author)>,
}

impl GuardTrack {
    /// `None` unless it has been read since our last write.
    pub fn current<'a>(&self, world: &'a World) -> Option<&'a Guard> {
        world.guard().filter(|_| self.is_fresh(world))
    }

    fn is_fresh(&self, world: &World) -> bool {
        let written = self.written.map(|(at, _)| at);
        let read = world.read_at(&Source::Guard);
        read.is_some() && read >= written
    }

    pub fn note_write(&mut self, at: Tick, may_have_happened: bool) {
        let by = if may_have_happened {
            Author::Us
        } else {
            Author::Other
        };
        self.written = Some((at, by));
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
        if !self.is_fresh(world) {
            return;
        }
        self.last_read = world.read_at(&Source::Guard);
        let by = self.written.take().map_or(Author::Other, |(_, by)| by);
        let Some(guard) = world.guard() else {
            return;
        };
        if guard.exists() {
            self.last_active = self.last_read;
        }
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
                    && world
                        .backend_namespace_of(placed.webhook.address())
                        .as_ref()
                        == Some(&owner)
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
