//! What one process remembers between steps: timers, and the last state seen.
//!
//! [`State::observe`] opens each step, and the driver brackets each write with [`State::begin`] and
//! [`State::learn`]. Nothing here is needed to undo a change, so losing it can only delay.

use std::collections::BTreeMap;

use super::budgets::Budgets;
use super::cluster_services::ClusterServices;
use super::deletions::Deletions;
use super::enforcement::Enforcement;
use super::guard_track::GuardTrack;
use super::outages::Outages;
use super::pause::PauseTrack;
use super::requeues::RequeueQueue;
use super::scale_down::ScaleDowns;
use super::streak::{self, Streaks};
use super::track::Tracks;
use super::unlisted::Unlisted;
use crate::model::{Configuration, Gather, Now, Situation, Tick};
use crate::plan::event::Event;
use crate::plan::write::{Edit, Write, WriteError};

#[derive(Debug, Default)]
pub struct State {
    pub outages: Outages,
    pub budgets: Budgets,
    pub requeues: RequeueQueue,
    pub streaks: Streaks,
    pub tracks: Tracks,
    pub cluster_services: ClusterServices,
    pub guard: GuardTrack,
    pub pause: PauseTrack,
    pub scale_downs: ScaleDowns,
    pub deletions: Deletions,
    pub enforcement: Enforcement,
    pub unlisted: Unlisted,
    pub unproven_since: Option<Tick>,
    pub leaderless_since: Option<Tick>,
    /// Since when the ledger and each backup have had their present version.
    versions: BTreeMap<Version, Tick>,
    ledger: Option<Version>,
    is_connected: bool,
}

type Version = (String, String);

fn version(object: &Configuration) -> Version {
    (object.uid.clone(), object.resource_version.clone())
}

impl State {
    pub fn new(budgets: Budgets) -> Self {
        Self {
            budgets,
            ..Self::default()
        }
    }

    /// The cluster may have been restored meanwhile, and then holds our own earlier writes again.
    pub fn note_disconnection(&mut self) {
        self.is_connected = false;
        self.guard.last_read = None;
    }

    /// Compares the world with what was last seen. Each difference is an event. Returns whether the ledger has changed.
    pub fn observe(&mut self, situation: Situation, events: &mut Vec<Event>) -> bool {
        let Situation { world, now, .. } = situation;
        self.budgets.prune(**now);
        self.streaks = streak::extend(&self.streaks, world, &self.outages, now);
        let inherits = !std::mem::replace(&mut self.is_connected, true);
        self.tracks
            .observe(situation, &self.streaks, inherits, events);
        self.cluster_services.observe(situation);
        self.guard.observe(situation, events);

        let ledger = world.ledger.as_ref().map(|ledger| version(&ledger.object));
        let backups = world.backups.iter().map(|backup| version(&backup.object));
        let first_seen = |version: Version| {
            let since = self.versions.get(&version).copied().unwrap_or(now.tick);
            (version, since)
        };
        self.versions = backups.chain(ledger.clone()).map(first_seen).gather();
        let has_ledger_changed = self.ledger != ledger;
        if has_ledger_changed {
            self.ledger = ledger;
            self.scale_downs.outdate(world.listed);
        }

        has_ledger_changed
    }

    /// When the ledger or a backup last changed.
    pub fn unchanged_since(&self, object: &Configuration) -> Option<Tick> {
        self.versions.get(&version(object)).copied()
    }

    pub fn begin(&mut self, write: &Write, now: Now) {
        self.budgets.begin(write.object(), now);
        if let Write::ScaleDown { deployment, .. } | Write::ScaleBack { deployment, .. } = write {
            self.scale_downs.note_attempt(&deployment.id, true);
        }
        if let Write::Requeue { of, .. } = write {
            self.requeues.begin(of);
        }
    }

    /// Learns how a write ended. A reply counts as seeing the change, because an owner can revert an
    /// opening before any listing shows it.
    pub fn learn(
        &mut self,
        write: &Write,
        result: &Result<(), WriteError>,
        now: Now,
    ) -> Vec<Event> {
        let is_retry = self
            .budgets
            .last_error(&write.object(), write.purpose())
            .is_some();
        let failures = self.budgets.finish(write, result, now);
        let may_have_happened = matches!(result, Ok(()) | Err(WriteError::Failed(..)));
        let mut events = Vec::new();
        match write {
            Write::Configuration { moves, .. } if result.is_ok() => {
                moves
                    .iter()
                    .for_each(|moved| self.tracks.confirm(moved, now, &mut events));
            }
            // A restore can fail after the write that matters.
            Write::Configuration { moves, edit, .. }
                if may_have_happened || matches!(edit, Edit::Restore { .. }) =>
            {
                moves
                    .iter()
                    .for_each(|moved| self.tracks.note_unconfirmed(moved));
            }
            Write::Ledger { adds, .. } if result.is_ok() => {
                for id in adds {
                    self.tracks.timers_mut(id).is_entered_by_us = true;
                }
            }
            Write::ScaleDown { deployment, .. }
            | Write::Sign { deployment, .. }
            | Write::ScaleBack { deployment, .. } => {
                self.scale_downs.outdate(now.tick);
                if !may_have_happened && !is_retry {
                    self.scale_downs.note_attempt(&deployment.id, false);
                }
            }
            Write::Requeue { of, .. } => events.extend(self.requeues.finish(of, result, failures)),
            Write::Guard { .. } => self.guard.note_write(now.tick, may_have_happened),
            Write::Restart {
                pods,
                pod,
                replacement,
            } => match result {
                Ok(()) => {
                    self.deletions.note(pods, pod, now);
                    events.push(Event::PodDeleted {
                        pod: pod.id.clone(),
                        lacked: replacement.as_ref().map(|replacement| replacement.lacked),
                    });
                }
                Err(error) if may_have_happened && !is_retry => {
                    let (pod, error) = (pod.id.clone(), error.clone());
                    events.push(Event::PodMayBeDeleted { pod, error });
                }
                Err(_) => {}
            },
            Write::Uncordon(cordon) if result.is_ok() => events.push(Event::Uncordoned {
                node: cordon.node.clone(),
            }),
            _ => {}
        }
        events
    }
}
