//! Openings that went through and that someone else then undid, and whether to hold them against an owner.

use crate::{
    model::{Now, Tick},
    timing::{CONTEST, GUARD_LIMIT},
};

/// This many reverts within [`CONTEST`] call for the guard.
const REVERTS_TO_GUARD: usize = 2;
/// And this many make a webhook contested.
const REVERTS_TO_CONTEST: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct Contest {
    reverts: Vec<Tick>,
    pub is_on: bool,
    pub defence: Defence,
    pub was_guarded: bool,
    /// How often the backend's pods had exited when nothing but the guard could explain another exit.
    exits_before: Option<u32>,
    /// Since when nothing but the guard can explain that it is not back.
    stalled_since: Option<Tick>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Defence {
    #[default]
    Unneeded,
    Wanted,
    /// Its backend has not come up behind the guard, and may be waiting for a write of its own.
    Lifting,
    /// Its backend has exited behind the guard, so there is none for the rest of this outage.
    Abandoned,
}

/// How a backend fares behind the guard.
pub struct Guarded {
    /// It has had the API, the network and DNS for a while.
    pub has_foundations: bool,
    pub is_back: bool,
    pub exits: Option<u32>,
}

impl Contest {
    pub fn note_revert(&mut self, now: Now) {
        self.reverts.retain(|at| now.since(*at) < CONTEST);
        self.reverts.push(now.tick);
        self.is_on |= self.reverts.len() >= REVERTS_TO_CONTEST;
        if self.reverts.len() >= REVERTS_TO_GUARD {
            self.call_for_guard();
        }
    }

    pub fn call_for_guard(&mut self) {
        self.defence = self.defence.max(Defence::Wanted);
    }

    pub fn has_begun(&self, now: Now) -> bool {
        self.defence != Defence::Unneeded || now.within(self.reverts.last().copied(), CONTEST)
    }

    pub fn gives_way(&self) -> bool {
        self.defence > Defence::Wanted
    }

    /// `None` while no guard is in force.
    pub fn follow(&mut self, guarded: Option<Guarded>, now: Now) {
        let Some(guarded) = guarded else {
            self.exits_before = None;
            self.stalled_since = None;
            if self.defence == Defence::Lifting {
                self.defence = Defence::Unneeded;
            }
            return;
        };
        if !self.was_guarded {
            self.was_guarded = true;
            self.reverts.clear();
            self.is_on = false;
        }
        let exits = guarded.exits.filter(|_| guarded.has_foundations);
        if self.exits_before.is_some() && exits > self.exits_before {
            self.defence = Defence::Abandoned;
        }
        self.exits_before = exits;
        let is_stalled = guarded.has_foundations && !guarded.is_back;
        self.stalled_since = now.true_since(is_stalled, self.stalled_since);
        if now.has_lasted(self.stalled_since, GUARD_LIMIT) {
            self.defence = self.defence.max(Defence::Lifting);
        }
    }
}
