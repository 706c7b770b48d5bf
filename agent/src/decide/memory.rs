//! Timers. Everything else lives in the cluster, so losing these can only delay.

use std::{collections::BTreeMap, time::Duration};

use super::{
    plan::{Action, Outcome, Transition},
    recovery::Recovery,
};
use crate::model::{Address, Now, Opening, Remedy, Target, Tick, WebhookId};

const CONTEST_WINDOW: Duration = Duration::from_secs(60);
const CONTEST_REVERTS: usize = 3;
const RETRY_REFUSED: Duration = Duration::from_secs(120);

#[derive(Debug, Default)]
pub struct Memory {
    pub(super) streaks: BTreeMap<Target, Streak>,
    /// When each backend was last found well. Earlier failed calls no longer nominate it.
    pub(super) cleared: BTreeMap<Address, Tick>,
    pub(super) webhooks: BTreeMap<WebhookId, Timers>,
    /// Since when each backup has stood, unchanged, beside its original.
    pub(super) twins: BTreeMap<String, Tick>,
    pub(super) retries: BTreeMap<String, Retry>,
    pub(super) recovery: Option<Recovery>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Health {
    Up,
    Down,
    Unknown,
}

/// An unbroken run of probes with one result.
#[derive(Clone, Copy, Debug)]
pub(super) struct Streak {
    pub health: Health,
    pub first: Tick,
    pub last: Tick,
    pub probes: u32,
}

impl Streak {
    pub fn length(&self) -> Duration {
        self.last.since(self.first)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Timers {
    pub cycle_since: Option<Tick>,
    pub harmless_since: Option<Tick>,
    pub open_since: Option<Tick>,
    /// The opening as last seen, and since when it has looked like that.
    pub unchanged: Option<(Opening, Tick)>,
    /// The first automatic drop or delete of this outage. It outlives an owner's revert of the record.
    pub wide_since: Option<Tick>,
    pub closed: Option<Tick>,
    /// We opened it, and have not closed it.
    pub expect_open: bool,
    pub last_opened: Option<Tick>,
    pub reverts: Vec<Tick>,
    pub contested: bool,
    pub refusal: Option<Refusal>,
}

/// The API server would not let us open it.
#[derive(Clone, Debug)]
pub(super) struct Refusal {
    pub why: String,
    pub at: Tick,
    pub pause: Duration,
    pub in_a_row: u32,
}

impl Timers {
    /// Notes whether the webhook is open now, and as what.
    pub fn observe(&mut self, open: bool, opening: Option<&Opening>, now: Now) {
        keep_since(&mut self.open_since, open, now);
        let opening = opening.filter(|_| open);
        if self.unchanged.as_ref().map(|(seen, _)| seen) != opening {
            // A manual opening that is renewed starts its length afresh.
            if opening.is_some_and(|opening| opening.until.is_some()) {
                self.open_since = Some(now.tick);
            }
            self.unchanged = opening.map(|opening| (opening.clone(), now.tick));
        }
        if !open && std::mem::take(&mut self.expect_open) {
            self.reverts.retain(|at| now.since(*at) < CONTEST_WINDOW);
            self.reverts.push(now.tick);
            self.contested |= self.reverts.len() >= CONTEST_REVERTS;
        }
        if elapsed(self.open_since, CONTEST_WINDOW, now) {
            self.contested = false;
        }
    }

    pub fn must_wait_for_owner(&self, now: Now) -> bool {
        self.contested && now.within(self.last_opened, CONTEST_WINDOW)
    }

    /// The outage is over; only the time of the last closing still matters.
    pub fn end_outage(&mut self) {
        *self = Self {
            closed: self.closed,
            ..Self::default()
        };
    }
}

/// Keeps `since` at the moment when `condition` last became true.
pub(super) fn keep_since(since: &mut Option<Tick>, condition: bool, now: Now) {
    *since = condition.then(|| since.unwrap_or(now.tick));
}

pub(super) fn elapsed(since: Option<Tick>, duration: Duration, now: Now) -> bool {
    since.is_some_and(|since| now.since(since) >= duration)
}

#[derive(Clone, Debug)]
pub(super) struct Retry {
    pub failures: u32,
    pub last: Tick,
    pub error: Option<String>,
}

impl Retry {
    pub fn is_due(&self, now: Now) -> bool {
        now.since(self.last)
            >= backoff(
                Duration::from_millis(250),
                self.failures,
                Duration::from_secs(15),
            )
    }
}

/// `first`, doubled for each attempt after the first, up to `cap`.
pub fn backoff(first: Duration, attempts: u32, cap: Duration) -> Duration {
    first
        .saturating_mul(1 << attempts.saturating_sub(1).min(20))
        .min(cap)
}

impl Memory {
    /// Learns how an action ended. An owner can revert an opening before we ever read it back.
    pub fn learn(&mut self, action: &Action, outcome: &Outcome, now: Now) {
        let object = action.object();
        let failures = self
            .retries
            .remove(&object)
            .map_or(0, |retry| retry.failures);
        let error = match outcome {
            Outcome::Refused(why) | Outcome::Forbidden(why) | Outcome::Failed(why) => {
                Some(why.clone())
            }
            Outcome::Done | Outcome::Conflict => None,
        };
        if *outcome != Outcome::Done {
            self.retries.insert(
                object,
                Retry {
                    failures: failures.saturating_add(1),
                    last: now.tick,
                    error,
                },
            );
        }
        for change in action.changes() {
            let timers = self.webhooks.entry(change.id.clone()).or_default();
            match (&change.what, outcome) {
                // Cleaning up after a failed deletion succeeds, which would hide the failure from `retries`.
                (Transition::Opened(_), Outcome::Refused(why) | Outcome::Forbidden(why))
                | (Transition::Opened(Remedy::Delete), Outcome::Failed(why)) => {
                    let in_a_row = timers
                        .refusal
                        .as_ref()
                        .map_or(1, |last| last.in_a_row.saturating_add(1));
                    let pause = match outcome {
                        Outcome::Refused(_) => RETRY_REFUSED,
                        _ => backoff(Duration::from_secs(1), in_a_row, Duration::from_secs(15)),
                    };
                    timers.refusal = Some(Refusal {
                        why: why.clone(),
                        at: now.tick,
                        pause,
                        in_a_row,
                    });
                }
                (Transition::Opened(remedy), Outcome::Done) => {
                    timers.expect_open = true;
                    timers.last_opened = Some(now.tick);
                    timers.refusal = None;
                    if remedy.is_wide() {
                        timers.wide_since.get_or_insert(now.tick);
                    }
                }
                (Transition::Widened, Outcome::Done) => {
                    _ = timers.wide_since.get_or_insert(now.tick)
                }
                (Transition::Closed { .. }, Outcome::Done | Outcome::Failed(_)) => {
                    timers.expect_open = false;
                    timers.closed = Some(now.tick);
                }
                _ => {}
            }
            if matches!(change.what, Transition::Opened(_) | Transition::Widened)
                && *outcome == Outcome::Done
            {
                self.recovery
                    .get_or_insert_with(|| Recovery::new(now))
                    .nudge_afresh();
            }
        }
    }
}
