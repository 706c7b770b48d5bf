//! How often anything is tried: the one back-off, and a write budget for each object.
//!
//! An object earns a write every [`WRITE_INTERVAL`], and saves up [`BURST`]. An agent starts with nothing
//! saved, so a restart never refills the budget, and a crash loop writes no faster than a long life.
//! The one write that may not wait for its turn is a first opening. [`crate::ledger`] allows that only
//! where the cluster shows that no earlier life has done the same.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    model::{Now, Tick},
    timing::{ADMISSION_RETRY, REFUSAL_RETRY, RETRY, Schedule, WRITE_INTERVAL},
    write::{Object, Purpose, WriteError},
};

pub const BURST: u32 = 6;
/// A refusal by admission that has lasted this many tries, about two minutes, is unlikely to pass soon.
const EAGER_TRIES: u32 = 60;

/// Counts tries in a row, and says how long to pause after the last.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    tries: u32,
}

impl Backoff {
    pub fn tries(self) -> u32 {
        self.tries
    }

    pub fn pause(self, schedule: Schedule) -> Duration {
        let doublings = self.tries.saturating_sub(1).min(20);
        schedule
            .first
            .saturating_mul(1 << doublings)
            .min(schedule.longest)
    }

    /// Counts one more try, and returns the pause after it.
    pub fn advance(&mut self, schedule: Schedule) -> Duration {
        self.tries = self.tries.saturating_add(1);
        self.pause(schedule)
    }
}

/// The last try of a write, which failed.
#[derive(Clone, Debug)]
pub struct Setback {
    pub error: WriteError,
    pub backoff: Backoff,
    retry_at: Tick,
}

#[derive(Clone, Copy, Debug)]
struct Budget {
    next_write: Tick,
    in_flight: bool,
}

#[derive(Debug)]
pub struct Attempts {
    /// When an object that has not been written yet earns its first write.
    first_write: Tick,
    budgets: BTreeMap<Object, Budget>,
    setbacks: BTreeMap<(Object, Purpose), Setback>,
}

impl Attempts {
    pub fn starting_empty(now: Now) -> Self {
        Self {
            first_write: now.tick.plus(WRITE_INTERVAL),
            budgets: BTreeMap::new(),
            setbacks: BTreeMap::new(),
        }
    }

    /// For a command, which nothing restarts.
    pub fn starting_full() -> Self {
        Self {
            first_write: Tick::MIN,
            budgets: BTreeMap::new(),
            setbacks: BTreeMap::new(),
        }
    }

    /// Whether this process has lived long enough to have earned a write.
    pub fn has_earned(&self, now: Now) -> bool {
        now.tick >= self.first_write
    }

    pub fn has_credit(&self, object: &Object, now: Now) -> bool {
        match self.budgets.get(object) {
            Some(budget) => !budget.in_flight && now.tick >= budget.next_write,
            None => self.has_earned(now),
        }
    }

    pub fn in_flight(&self) -> impl Iterator<Item = &Object> {
        let all = self.budgets.iter();
        all.filter_map(|(object, budget)| budget.in_flight.then_some(object))
    }

    pub fn has_written(&self, object: &Object) -> bool {
        self.budgets.contains_key(object)
    }

    pub fn setback(&self, object: &Object, purpose: Purpose) -> Option<&Setback> {
        self.setbacks.get(&(object.clone(), purpose))
    }

    pub fn is_backing_off(&self, object: &Object, purpose: Purpose, now: Now) -> bool {
        self.setback(object, purpose)
            .is_some_and(|setback| now.tick < setback.retry_at)
    }

    pub fn begin(&mut self, object: Object, now: Now) {
        let fresh = Budget {
            next_write: self.first_write,
            in_flight: false,
        };
        let budget = self.budgets.entry(object).or_insert(fresh);
        budget.in_flight = true;
        if now.tick >= budget.next_write {
            let saved_since = now.tick.minus(WRITE_INTERVAL * (BURST - 1));
            budget.next_write = budget.next_write.max(saved_since).plus(WRITE_INTERVAL);
        }
    }

    pub fn finish(
        &mut self,
        object: Object,
        purpose: Purpose,
        result: &Result<(), WriteError>,
        now: Now,
    ) {
        if let Some(budget) = self.budgets.get_mut(&object) {
            budget.in_flight = false;
        }
        let key = (object, purpose);
        let earlier = self.setbacks.remove(&key);
        let Err(error) = result else { return };
        let mut backoff = earlier.map(|setback| setback.backoff).unwrap_or_default();
        let pause = backoff.advance(match error {
            WriteError::NotAdmitted { .. } | WriteError::ReplacementRefused(_)
                if backoff.tries() < EAGER_TRIES =>
            {
                ADMISSION_RETRY
            }
            _ if error.is_final() => REFUSAL_RETRY,
            _ => RETRY,
        });
        let setback = Setback {
            error: error.clone(),
            backoff,
            retry_at: now.tick.plus(pause),
        };
        self.setbacks.insert(key, setback);
    }

    /// Forgets budgets that are full again, and setbacks whose write is no longer being tried.
    pub fn prune(&mut self, now: Now) {
        self.budgets.retain(|_, budget| {
            budget.in_flight || now.since(budget.next_write) < WRITE_INTERVAL * BURST
        });
        self.setbacks
            .retain(|_, setback| now.since(setback.retry_at) < RETRY.longest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> Now {
        Now::default().plus(Duration::from_millis(millis))
    }

    /// Writes whenever it may, and returns when it did.
    fn greedy(
        attempts: &mut Attempts,
        millis: std::ops::Range<u64>,
        result: Result<(), WriteError>,
    ) -> Vec<u64> {
        let mut times = Vec::new();
        for time in millis.step_by(50) {
            let now = at(time);
            attempts.prune(now);
            if attempts.has_credit(&Object::Ledger, now)
                && !attempts.is_backing_off(&Object::Ledger, Purpose::Open, now)
            {
                attempts.begin(Object::Ledger, now);
                attempts.finish(Object::Ledger, Purpose::Open, &result, now);
                times.push(time);
            }
        }
        times
    }

    #[test]
    fn a_new_life_has_saved_nothing_and_an_old_one_a_burst() {
        let mut attempts = Attempts::starting_empty(at(0));
        assert_eq!(greedy(&mut attempts, 0..7000, Ok(())), [2000, 4000, 6000]);
        assert_eq!(
            greedy(&mut attempts, 60_000..63_000, Ok(())),
            [60_000, 60_050, 60_100, 60_150, 60_200, 60_250, 62_000]
        );
    }

    #[test]
    fn what_may_pass_is_retried_sooner_than_a_refusal() {
        let pauses = |error: WriteError| {
            let times = greedy(&mut Attempts::starting_full(), 0..1_000_000, Err(error));
            let pauses = times.windows(2).map(|pair| pair[1] - pair[0]);
            pauses.take(8).collect::<Vec<_>>()
        };
        let doubling = [250, 500, 1000, 2000, 4000, 8000, 15_000, 15_000];
        assert_eq!(pauses(WriteError::Forbidden(String::new())), doubling);
        assert_eq!(pauses(WriteError::Failed(String::new())), doubling);
        assert_eq!(pauses(WriteError::Refused(String::new())), [120_000; 8]);
    }
}
