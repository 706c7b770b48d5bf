//! What one process remembers between steps: timers, and the last state seen.
//!
//! [`Memory::observe`] opens each step, and the driver brackets each write with [`Memory::begin`] and
//! [`Memory::learn`]. Nothing here is needed to undo a change, so losing it can only delay.

use std::collections::BTreeMap;

use crate::{
    attempts::Attempts,
    deletions::Deletions,
    enforcement::Enforcement,
    event::Event,
    foundations::Foundations,
    gather::Gather,
    guard_track::GuardTrack,
    intent::Intent,
    model::{Configuration, Now, PodPhase, Tick},
    outage::Outages,
    pause::PauseTrack,
    situation::Situation,
    stops::{StopPhase, StopStatus, Stops},
    streak::{self, Streaks},
    track::Tracks,
    write::{Edit, Write, WriteError},
};

#[derive(Debug)]
pub struct Memory {
    pub outages: Outages,
    pub(crate) attempts: Attempts,
    pub(crate) streaks: Streaks,
    pub(crate) tracks: Tracks,
    pub(crate) foundations: Foundations,
    pub(crate) guard: GuardTrack,
    pub(crate) pause: PauseTrack,
    pub(crate) deletions: Deletions,
    pub(crate) enforcement: Enforcement,
    /// Since when all the pods that a person is stopping or restarting have been gone.
    pub(crate) all_stopped_since: Option<Tick>,
    pub(crate) unproven_since: Option<Tick>,
    stops: Stops,
    /// Since when the ledger and each backup have had their present version.
    versions: BTreeMap<Version, Tick>,
    ledger: Option<Version>,
    is_newly_connected: bool,
}

type Version = (String, String);

fn version(object: &Configuration) -> Version {
    (object.uid.clone(), object.resource_version.clone())
}

/// What is new in one step.
pub(crate) struct News {
    pub events: Vec<Event>,
    pub stops: Vec<StopStatus>,
    pub has_ledger_changed: bool,
}

impl Memory {
    pub fn new(attempts: Attempts) -> Self {
        Self {
            attempts,
            streaks: Streaks::new(),
            tracks: Tracks::default(),
            foundations: Foundations::default(),
            guard: GuardTrack::default(),
            pause: PauseTrack::default(),
            deletions: Deletions::default(),
            enforcement: Enforcement::default(),
            outages: Outages::default(),
            all_stopped_since: None,
            unproven_since: None,
            stops: Stops::default(),
            versions: BTreeMap::new(),
            ledger: None,
            is_newly_connected: true,
        }
    }

    /// The cluster may have been restored meanwhile, and then holds our own earlier writes again.
    pub fn note_disconnection(&mut self) {
        self.is_newly_connected = true;
        self.guard.last_read = None;
    }

    pub(crate) fn observe(&mut self, situation: Situation) -> News {
        let Situation {
            intent, world, now, ..
        } = situation;
        let mut events = Vec::new();
        self.attempts.prune(now);
        self.streaks = streak::extend(&self.streaks, world, &self.outages, now);
        let inherits = std::mem::take(&mut self.is_newly_connected);
        self.tracks
            .observe(situation, &self.streaks, inherits, &mut events);
        self.foundations.observe(situation);
        self.guard.observe(situation, &mut events);

        let ledger = world.ledger.as_ref().map(|ledger| version(&ledger.object));
        let vaults = world.backups.iter().map(|backup| version(&backup.vault));
        let first_seen = |version: Version| {
            let since = self.versions.get(&version).copied().unwrap_or(now.tick);
            (version, since)
        };
        self.versions = vaults.chain(ledger.clone()).map(first_seen).gather();
        let has_ledger_changed = self.ledger != ledger;
        if has_ledger_changed {
            self.ledger = ledger;
            self.stops.outdate(world.listed);
        }

        let stops = self.stops.observe(situation, &mut events);
        let has_old_pods =
            matches!(intent, Intent::Open(open) if !open.selection.old_pods(world).is_empty());
        let all_stopped =
            !has_old_pods && stops.iter().all(|status| has_no_pods(status, situation));
        self.all_stopped_since = now.true_since(all_stopped, self.all_stopped_since);
        News {
            events,
            stops,
            has_ledger_changed,
        }
    }

    /// When the ledger or a backup last changed.
    pub(crate) fn unchanged_since(&self, object: &Configuration) -> Option<Tick> {
        self.versions.get(&version(object)).copied()
    }

    pub fn begin(&mut self, write: &Write, now: Now) {
        self.attempts.begin(write.object(), now);
        if let Write::Stop { deployment, .. } | Write::ScaleBack { deployment, .. } = write {
            self.stops.note_attempt(&deployment.id, true);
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
            .attempts
            .setback(&write.object(), write.purpose())
            .is_some();
        self.attempts
            .finish(write.object(), write.purpose(), result, now);
        let may_have_happened = matches!(result, Ok(()) | Err(WriteError::Failed(_)));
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
                moves.iter().for_each(|moved| self.tracks.suspect(moved));
            }
            Write::Ledger { adds, .. } if result.is_ok() => {
                for id in adds {
                    self.tracks.timers_mut(id).is_entered_by_us = true;
                }
            }
            Write::Stop { deployment, .. }
            | Write::Sign { deployment, .. }
            | Write::ScaleBack { deployment, .. } => {
                self.stops.outdate(now.tick);
                if !may_have_happened && !is_retry {
                    self.stops.note_attempt(&deployment.id, false);
                }
            }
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

pub(crate) fn has_no_pods(status: &StopStatus, situation: Situation) -> bool {
    let world = situation.world;
    match (status.phase, world.deployment(&status.stop.deployment)) {
        (StopPhase::Over, _) => true,
        (StopPhase::Stopped, Some(deployment)) => {
            world.has_pods(&deployment.pods(), PodPhase::Running) == Some(false)
        }
        _ => false,
    }
}
