//! The phases of a scale-down: entered in the ledger, marked and scaled to 0, scaled back, and
//! taken out of the ledger once it runs again.
//!
//! The entry comes first and goes last, so a mark never lacks its proof, and the webhooks of a backend
//! that is starting are not closed on it. Only those that [`proof`] accepts get here.

use super::proof::{self, mark_of};
use crate::model::{
    Deployment, DeploymentId, LiteMap, Placed, ScaleDown, Situation, Stored, Tick, Timers, World,
    seconds_between,
};
use crate::plan::event::{Author, Event};
use crate::plan::write::Write;
use crate::timing::{GIVE_UP, TAKEOVER};

/// In the order in which they hold a webhook back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ScaleDownPhase {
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
pub struct ScaleDownStatus {
    pub scale_down: ScaleDown,
    pub phase: ScaleDownPhase,
    pub belongs_in_ledger: bool,
}

impl ScaleDownStatus {
    pub fn concerns(&self, placed: Placed) -> bool {
        placed.is_among(&self.scale_down.names)
            && placed.webhook.address().namespace().as_ref()
                == Some(&self.scale_down.deployment.namespace)
    }
}

#[derive(Debug)]
struct ScaleDownTrack {
    scale_down: ScaleDown,
    /// The end time on its mark, and since when that has been seen.
    marked: Option<(i64, Tick)>,
    was_marked: bool,
    unmarked_since: Option<Tick>,
    /// We have tried to stop it or scale it back, and not seen the result.
    is_attempted: bool,
}

#[derive(Debug, Default)]
pub struct ScaleDowns {
    tracks: LiteMap<DeploymentId, ScaleDownTrack>,
    /// Reads that began before this may show a Deployment as it no longer is.
    fresh_from: Tick,
}

impl ScaleDowns {
    pub fn outdate(&mut self, at: Tick) {
        self.fresh_from = self.fresh_from.max(at);
    }

    /// `may_happen` is false once the server has refused the write.
    pub fn note_attempt(&mut self, id: &DeploymentId, may_happen: bool) {
        if let Some(track) = self.tracks.get_mut(id) {
            track.is_attempted = may_happen;
        }
    }

    /// Says where each of these stands now, and forgets all others.
    pub fn observe(
        &mut self,
        scale_downs: Vec<ScaleDown>,
        situation: Situation,
        events: &mut Vec<Event>,
    ) -> Vec<ScaleDownStatus> {
        self.tracks.retain(|_, track| {
            scale_downs
                .iter()
                .any(|scale_down| is_same(scale_down, &track.scale_down))
        });
        let mut statuses = Vec::new();
        for scale_down in scale_downs {
            let track = self
                .tracks
                .entry(scale_down.deployment.clone())
                .or_insert_with(|| ScaleDownTrack {
                    scale_down: scale_down.clone(),
                    marked: None,
                    was_marked: false,
                    unmarked_since: None,
                    is_attempted: false,
                });
            track.scale_down = scale_down;
            let read = situation
                .world
                .deployments
                .get(&track.scale_down.deployment.namespace);
            let is_fresh = read.is_some_and(|read| read.at >= self.fresh_from);
            let is_known = read.is_some_and(|read| read.value.is_complete())
                || situation
                    .world
                    .deployment(&track.scale_down.deployment)
                    .is_some();
            let phase = if is_fresh && is_known {
                track.observe(situation, events);
                track.phase(situation)
            } else {
                ScaleDownPhase::Unread
            };
            let belongs_in_ledger = track.belongs_in_ledger(phase, situation);
            statuses.push(ScaleDownStatus {
                scale_down: track.scale_down.clone(),
                phase,
                belongs_in_ledger,
            });
        }
        statuses
    }

    /// Those that are proven. Once proven, one is followed to its end, even if its proof goes first.
    pub fn proven(&self, situation: Situation) -> Vec<ScaleDown> {
        let mut proven = proof::proven_scale_downs(situation.policy, situation.world);
        for track in self.tracks.values().filter(|track| track.marked.is_some()) {
            if !proven
                .iter()
                .any(|scale_down| scale_down.deployment == track.scale_down.deployment)
            {
                proven.push(track.scale_down.clone());
            }
        }
        proven
    }

    /// The start to give one for a Deployment that has no mark. If its mark has come and gone, an agent may be
    /// about to take it out of the ledger. With another start it is entered anew, and that write fails.
    pub fn next_start(&self, id: &DeploymentId) -> Option<i64> {
        let track = self.tracks.get(id)?;
        Some(
            track
                .scale_down
                .since
                .saturating_add(track.was_marked.into()),
        )
    }

    /// The one for this Deployment, if its mark has ever been seen.
    pub fn once_marked(&self, id: &DeploymentId) -> Option<&ScaleDown> {
        self.tracks
            .get(id)
            .filter(|track| track.was_marked)
            .map(|track| &track.scale_down)
    }
}

fn is_same(one: &ScaleDown, other: &ScaleDown) -> bool {
    one.uid == other.uid && one.since == other.since
}

impl ScaleDownTrack {
    fn deployment<'a>(&self, situation: Situation<'a>) -> Option<&'a Deployment> {
        situation
            .world
            .deployment(&self.scale_down.deployment)
            .filter(|deployment| deployment.uid == self.scale_down.uid)
    }

    fn observe(&mut self, situation: Situation, events: &mut Vec<Event>) {
        let found = self.deployment(situation);
        let until = found
            .and_then(|found| mark_of(&self.scale_down, found))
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
        let deployment = self.scale_down.deployment.clone();
        let saved = self.scale_down.replicas;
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

    fn phase(&self, situation: Situation) -> ScaleDownPhase {
        let now = situation.now;
        let Some(deployment) = self.deployment(situation) else {
            return ScaleDownPhase::Over;
        };
        if deployment.mark == Stored::Newer {
            return ScaleDownPhase::Stopped;
        }
        match self.marked {
            Some((until, seen)) if has_ended(self.scale_down.since, until, seen, now) => {
                ScaleDownPhase::Due
            }
            Some(_) => ScaleDownPhase::Stopped,
            // Its end time is lost, but the ledger has its count.
            None if deployment.mark == Stored::Damaged => ScaleDownPhase::Due,
            None if deployment.replicas > 0 && deployment.ready == 0 => ScaleDownPhase::Starting,
            None => ScaleDownPhase::Over,
        }
    }

    fn belongs_in_ledger(&self, phase: ScaleDownPhase, situation: Situation) -> bool {
        let Situation { world, now, .. } = situation;
        let is_listed = is_listed(&self.scale_down, world);
        match phase {
            ScaleDownPhase::Unread => is_listed,
            ScaleDownPhase::Wanted | ScaleDownPhase::Stopped | ScaleDownPhase::Due => true,
            ScaleDownPhase::Starting => is_listed && !now.has_lasted(self.unmarked_since, GIVE_UP),
            // Unless we saw its mark go, the mark may be about to come.
            ScaleDownPhase::Over => {
                is_listed && !self.was_marked && !now.has_lasted(self.unmarked_since, TAKEOVER)
            }
        }
    }
}

/// Whether the ledger has it.
pub fn is_listed(scale_down: &ScaleDown, world: &World) -> bool {
    world
        .ledger()
        .scale_downs
        .iter()
        .any(|listed| is_same(listed, scale_down))
}

/// Whether a person's time is up by either clock. The wall clock carries the limit across restarts, and
/// our own timer, which started at `seen`, carries it across a wall clock that jumps back.
pub fn has_ended(since: i64, until: i64, seen: Tick, now: &Timers) -> bool {
    now.has_reached_unix(until) || now.has_lasted(seen, seconds_between(since, until))
}

/// For one that is due. Whoever scaled it up meanwhile knew better, and their count stays.
pub fn scale_back(status: &ScaleDownStatus, world: &World) -> Option<Write> {
    let deployment = world
        .deployment(&status.scale_down.deployment)
        .filter(|_| status.phase == ScaleDownPhase::Due)?;
    Some(Write::ScaleBack {
        replicas: match deployment.replicas {
            0 => status.scale_down.replicas,
            count => count,
        },
        deployment: deployment.clone(),
    })
}

/// Puts this node's name on the mark, which tells the command that an agent will end it.
pub fn acknowledge(status: &ScaleDownStatus, situation: Situation) -> Option<Write> {
    let deployment = situation.world.deployment(&status.scale_down.deployment)?;
    let mut mark = mark_of(&status.scale_down, deployment)
        .filter(|mark| status.phase == ScaleDownPhase::Stopped && mark.holder.is_empty())?
        .clone();
    mark.holder.clone_from(&situation.policy.node);
    Some(Write::Sign {
        deployment: deployment.clone(),
        mark,
    })
}
