//! The life of a stopped Deployment: entered in the ledger, marked and scaled to 0, scaled back, and
//! taken out of the ledger once it runs again.
//!
//! The entry comes first and goes last, so a mark never lacks its proof, and the webhooks of a backend
//! that is starting are not closed on it. Only stops that [`crate::proof`] accepts get here.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    event::{Author, Event},
    gather::Gather,
    intent::{Intent, open::OpenIntent},
    model::{
        Deployment, DeploymentId, FORMAT_VERSION, Mark, Now, Placed, Stop, Stored, Tick,
        seconds_between,
    },
    proof::{self, mark_of},
    situation::Situation,
    timing::{GIVE_UP, TAKEOVER},
    write::Write,
};

/// In the order in which they hold a webhook back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StopPhase {
    /// It has not been read since the last change.
    Unread,
    /// To be scaled back now.
    Due,
    /// To be scaled to 0 now.
    Wanted,
    Stopped,
    /// Scaled back, and without a ready pod.
    Starting,
    Over,
}

#[derive(Clone, Debug)]
pub struct StopStatus {
    pub stop: Stop,
    pub phase: StopPhase,
    pub belongs_in_ledger: bool,
}

impl StopStatus {
    pub fn concerns(&self, placed: Placed) -> bool {
        placed.is_among(&self.stop.names)
            && placed.webhook.address().namespace().as_ref()
                == Some(&self.stop.deployment.namespace)
    }
}

#[derive(Debug)]
struct StopTrack {
    stop: Stop,
    /// The end time on its mark, and since when that has been seen.
    marked: Option<(i64, Tick)>,
    was_marked: bool,
    unmarked_since: Option<Tick>,
    /// We have tried to stop it or scale it back, and not seen the result.
    is_attempted: bool,
}

#[derive(Debug, Default)]
pub struct Stops {
    tracks: BTreeMap<DeploymentId, StopTrack>,
    /// Reads that began before this may show a Deployment as it no longer is.
    fresh_from: Tick,
}

impl Stops {
    pub fn outdate(&mut self, at: Tick) {
        self.fresh_from = self.fresh_from.max(at);
    }

    /// `may_happen` is false once the server has refused the write.
    pub fn note_attempt(&mut self, id: &DeploymentId, may_happen: bool) {
        if let Some(track) = self.tracks.get_mut(id) {
            track.is_attempted = may_happen;
        }
    }

    /// Says where each stop that the intent is about stands now.
    pub fn observe(&mut self, situation: Situation, events: &mut Vec<Event>) -> Vec<StopStatus> {
        let stops = self.stops_for(situation);
        self.tracks
            .retain(|_, track| stops.iter().any(|stop| is_same(stop, &track.stop)));
        let mut statuses = Vec::new();
        for stop in stops {
            let track = self
                .tracks
                .entry(stop.deployment.clone())
                .or_insert_with(|| StopTrack {
                    stop: stop.clone(),
                    marked: None,
                    was_marked: false,
                    unmarked_since: None,
                    is_attempted: false,
                });
            track.stop = stop;
            let read = situation
                .world
                .deployments
                .get(&track.stop.deployment.namespace);
            let is_fresh = read.is_some_and(|read| read.at >= self.fresh_from);
            let is_known = read.is_some_and(|read| read.value.is_complete())
                || situation.world.deployment(&track.stop.deployment).is_some();
            let phase = if is_fresh && is_known {
                track.observe(situation, events);
                track.phase(situation)
            } else {
                StopPhase::Unread
            };
            let belongs_in_ledger = track.belongs_in_ledger(phase, situation);
            statuses.push(StopStatus {
                stop: track.stop.clone(),
                phase,
                belongs_in_ledger,
            });
        }
        statuses
    }

    fn stops_for(&self, situation: Situation) -> Vec<Stop> {
        let mut proven = proof::proven_stops(situation.policy, situation.world);
        match situation.intent {
            Intent::Heal => {
                // Once proven, a stop is followed to its end, even if its proof goes first.
                for track in self.tracks.values().filter(|track| track.marked.is_some()) {
                    if !proven
                        .iter()
                        .any(|stop| stop.deployment == track.stop.deployment)
                    {
                        proven.push(track.stop.clone());
                    }
                }
                proven
            }
            Intent::Open(open) => {
                let deployments = open
                    .selection
                    .deployments
                    .iter()
                    .filter_map(|id| situation.world.deployment(id));
                deployments
                    .map(|deployment| self.stop_to_make(deployment, &proven, open, situation.now))
                    .collect()
            }
            Intent::Close(close) => close.stops.clone(),
            Intent::Pause(_) => Vec::new(),
        }
    }

    /// A count that is already saved is never replaced.
    fn stop_to_make(
        &self,
        deployment: &Deployment,
        proven: &[Stop],
        open: &OpenIntent,
        now: Now,
    ) -> Stop {
        if let Some(track) = self.tracks.get(&deployment.id)
            && track.is_left_to_agents(open, now)
        {
            return track.stop.clone();
        }
        let earlier = match proven
            .iter()
            .find(|stop| mark_of(stop, deployment).is_some())
        {
            Some(stop) => Some(stop.clone()),
            // The person chose this Deployment, and at 0 only its mark knows its count.
            None if deployment.replicas == 0 => proof::claim(deployment),
            None => None,
        };
        let stop = earlier.unwrap_or_else(|| Stop {
            deployment: deployment.id.clone(),
            uid: deployment.uid.clone(),
            replicas: deployment.replicas,
            since: open.began.unix,
            names: Vec::new(),
        });
        let chosen = open
            .selection
            .webhooks
            .iter()
            .flat_map(|id| [&id.configuration, &id.name]);
        let names: BTreeSet<&String> = chosen.chain(&stop.names).gather();
        Stop {
            names: names.into_iter().cloned().collect(),
            ..stop.clone()
        }
    }
}

fn is_same(one: &Stop, other: &Stop) -> bool {
    one.uid == other.uid && one.since == other.since
}

impl StopTrack {
    fn deployment<'a>(&self, situation: Situation<'a>) -> Option<&'a Deployment> {
        situation
            .world
            .deployment(&self.stop.deployment)
            .filter(|deployment| deployment.uid == self.stop.uid)
    }

    fn is_left_to_agents(&self, open: &OpenIntent, now: Now) -> bool {
        self.was_marked && open.has_run_out(now)
    }

    fn observe(&mut self, situation: Situation, events: &mut Vec<Event>) {
        let found = self.deployment(situation);
        let until = found
            .and_then(|found| mark_of(&self.stop, found))
            .map(|mark| mark.until);
        self.unmarked_since = situation
            .now
            .true_since(until.is_none(), self.unmarked_since);
        if until == self.marked.map(|(until, _)| until) {
            return;
        }
        self.marked = until.map(|until| (until, situation.now.tick));
        self.was_marked = true;
        let by = if std::mem::take(&mut self.is_attempted) {
            Author::Us
        } else {
            Author::Other
        };
        let deployment = self.stop.deployment.clone();
        let saved = self.stop.replicas;
        match (until, found) {
            (Some(until), _) => events.push(Event::Stopped {
                deployment,
                saved,
                until,
                by,
            }),
            (None, Some(found)) => events.push(Event::ScaledBack {
                deployment,
                saved,
                replicas: found.replicas,
                by,
            }),
            (None, None) => {}
        }
    }

    fn phase(&self, situation: Situation) -> StopPhase {
        let now = situation.now;
        let Some(deployment) = self.deployment(situation) else {
            return StopPhase::Over;
        };
        if deployment.mark == Stored::Newer {
            return StopPhase::Stopped;
        }
        match (situation.intent, self.marked) {
            (Intent::Open(open), Some((until, _)))
                if until == open.until() && deployment.replicas == 0 =>
            {
                StopPhase::Stopped
            }
            (Intent::Open(open), _) if self.is_left_to_agents(open, now) => StopPhase::Over,
            (Intent::Open(_), _) => StopPhase::Wanted,
            (Intent::Close(_), Some(_)) => StopPhase::Due,
            (Intent::Heal, Some((until, seen))) if has_ended(self.stop.since, until, seen, now) => {
                StopPhase::Due
            }
            (Intent::Heal | Intent::Pause(_), Some(_)) => StopPhase::Stopped,
            // Its end time is lost, but the ledger has its count.
            (_, None) if deployment.mark == Stored::Damaged => StopPhase::Due,
            (_, None) if deployment.replicas > 0 && deployment.ready == 0 => StopPhase::Starting,
            (_, None) => StopPhase::Over,
        }
    }

    fn belongs_in_ledger(&self, phase: StopPhase, situation: Situation) -> bool {
        let Situation {
            intent, world, now, ..
        } = situation;
        let is_listed = world
            .ledger()
            .stops
            .iter()
            .any(|stop| is_same(stop, &self.stop));
        match (intent, phase) {
            (
                Intent::Heal | Intent::Open(_),
                StopPhase::Wanted | StopPhase::Stopped | StopPhase::Due,
            ) => true,
            (Intent::Heal, StopPhase::Starting) => {
                is_listed && !now.has_lasted(self.unmarked_since, GIVE_UP)
            }
            // Unless we saw its mark go, the mark may be about to come.
            (Intent::Heal, StopPhase::Over) => {
                is_listed && !self.was_marked && !now.has_lasted(self.unmarked_since, TAKEOVER)
            }
            (Intent::Close(close), StopPhase::Starting) => is_listed && close.patience.is_some(),
            (Intent::Close(_), StopPhase::Over) => false,
            _ => is_listed,
        }
    }
}

/// Whether a person's time is up by either clock. The wall clock carries the limit across restarts, and
/// our own timer, which started at `seen`, carries it across a wall clock that jumps back.
pub fn has_ended(since: i64, until: i64, seen: Tick, now: Now) -> bool {
    now.unix >= until || now.since(seen) >= seconds_between(since, until)
}

/// The write that a stop needs now, if any.
pub fn write(status: &StopStatus, situation: Situation) -> Option<Write> {
    let stop = &status.stop;
    let deployment = situation.world.deployment(&stop.deployment)?.clone();
    match (status.phase, situation.intent) {
        (StopPhase::Due, _) => {
            // Whoever scaled it up meanwhile knew better.
            let replicas = if deployment.replicas == 0 {
                stop.replicas
            } else {
                deployment.replicas
            };
            Some(Write::ScaleBack {
                deployment,
                replicas,
            })
        }
        (StopPhase::Wanted, Intent::Open(open))
            if situation.world.ledger().stops.contains(stop) =>
        {
            let mark = Mark {
                version: FORMAT_VERSION,
                replicas: stop.replicas,
                since: stop.since,
                until: open.until(),
                holder: String::new(),
                names: stop.names.clone(),
            };
            Some(Write::Stop { deployment, mark })
        }
        // Signing it tells the command that an agent will end it.
        (StopPhase::Stopped, Intent::Heal) => {
            let unsigned = mark_of(stop, &deployment).filter(|mark| mark.holder.is_empty())?;
            let mark = Mark {
                holder: situation.policy.node.clone(),
                ..unsigned.clone()
            };
            Some(Write::Sign { deployment, mark })
        }
        _ => None,
    }
}
