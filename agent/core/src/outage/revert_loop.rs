//! Openings that went through and that someone else then undid, and whether to hold them against an owner.

use crate::model::{Extent, GuardState, Now, Opening, Tick, Timers};
use crate::timing::{REVERT_WINDOW, START_UP};

/// This many reverts within [`REVERT_WINDOW`] call for the guard.
const REVERTS_TO_GUARD: usize = 2;
/// And this many are a revert loop.
const REVERTS_IN_A_LOOP: usize = 3;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RevertLoop {
    reverts: Vec<Tick>,
    pub is_on: bool,
    pub guard_state: GuardState,
    pub was_guarded: bool,
    /// How often the backend's pods had exited when nothing but the guard could explain another exit.
    exits_before: Option<u32>,
    /// Since when nothing but the guard can explain that it is not back.
    stalled_since: Option<Tick>,
}

/// How a backend fares behind the guard.
pub struct Guarded {
    /// It has had the API, the network and DNS for a while.
    pub has_cluster_services: bool,
    pub is_back: bool,
    pub exits: Option<u32>,
}

impl RevertLoop {
    pub fn note_revert(&mut self, now: Now, opening: &Opening) {
        self.reverts.retain(|at| now.since(*at) < REVERT_WINDOW);
        self.reverts.push(now.tick);
        self.is_on |= self.reverts.len() >= REVERTS_IN_A_LOOP;
        // A person is waiting, so one revert is enough.
        let is_enough = opening.is_manual() || self.reverts.len() >= REVERTS_TO_GUARD;
        // Anyone may have created it again, and the guard refuses no creation.
        if is_enough && opening.extent != Extent::Delete {
            self.guard_state = self.guard_state.max(GuardState::Wanted);
        }
    }

    pub fn has_begun(&self, now: &Timers) -> bool {
        self.guard_state != GuardState::Unneeded
            || now.within(self.reverts.last().copied(), REVERT_WINDOW)
    }

    pub fn gives_way(&self) -> bool {
        self.guard_state > GuardState::Wanted
    }

    /// `None` while no guard is in force.
    pub fn follow(&mut self, guarded: Option<Guarded>, now: &Timers) {
        let Some(guarded) = guarded else {
            self.exits_before = None;
            self.stalled_since = None;
            if self.guard_state == GuardState::Lifting {
                self.guard_state = GuardState::Unneeded;
            }
            return;
        };
        if !self.was_guarded {
            self.was_guarded = true;
            self.reverts.clear();
            self.is_on = false;
        }
        let exits = guarded.exits.filter(|_| guarded.has_cluster_services);
        if self.exits_before.is_some() && exits > self.exits_before {
            self.guard_state = GuardState::Abandoned;
        }
        self.exits_before = exits;
        let is_stalled = guarded.has_cluster_services && !guarded.is_back;
        self.stalled_since = now.true_since(is_stalled, self.stalled_since);
        if now.has_lasted(self.stalled_since, START_UP) {
            self.guard_state = self.guard_state.max(GuardState::Lifting);
        }
    }
}
