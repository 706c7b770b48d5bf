//! When each object may be written: a token bucket, and a pacer for a write that has failed.
//!
//! A bucket gains a token every [`WRITE_INTERVAL`], and holds [`BURST`]. An agent starts with empty buckets,
//! so a crash loop writes no faster than a process that keeps running. Only a first opening may borrow a
//! token, and only where the ledger shows that no earlier process has done so.

use std::collections::BTreeSet;

use crate::model::{LiteMap, Now, Pacer, Tick, Timers};
use crate::plan::write::{Object, Purpose, Write, WriteError};
use crate::timing::{Backoff, PATIENCE, RETRY, SLOW_RETRY, WRITE_INTERVAL};

pub const BURST: u32 = 6;
/// After a refusal by admission, which may pass.
const ADMISSION_RETRY: Backoff = Backoff::millis(250, 2000);
/// One that has lasted this many tries, about two minutes, is unlikely to pass soon.
const EAGER_TRIES: u32 = 60;

/// The last try of a write, which failed.
#[derive(Clone, Debug)]
pub struct LastError {
    pub error: WriteError,
    pub pacer: Pacer,
}

#[derive(Debug, Default)]
pub struct Budgets {
    /// When an object that has not been written yet gets its first token.
    first_token: Tick,
    /// When each of the others has its next.
    next_tokens: LiteMap<Object, Tick>,
    pub in_flight: BTreeSet<Object>,
    last_errors: LiteMap<(Object, Purpose), LastError>,
}

impl Budgets {
    pub fn starting_empty(now: Now) -> Self {
        Self {
            first_token: now.tick.plus(WRITE_INTERVAL),
            ..Self::default()
        }
    }

    /// For a command, which nothing restarts.
    pub fn starting_full() -> Self {
        Self {
            first_token: Tick::MIN,
            ..Self::default()
        }
    }

    pub fn has_first_token(&self, now: &Timers) -> bool {
        now.has_reached(self.first_token)
    }

    /// Requeues need none, since their outage paces them.
    pub fn has_token(&self, object: &Object, now: &Timers) -> bool {
        let next = self.next_tokens.get(object).unwrap_or(&self.first_token);
        matches!(object, Object::Requeue(_)) || now.has_reached(*next)
    }

    pub fn has_written(&self, object: &Object) -> bool {
        self.next_tokens.contains_key(object)
    }

    pub fn last_error(&self, object: &Object, purpose: Purpose) -> Option<&LastError> {
        self.last_errors.get(&(object.clone(), purpose))
    }

    pub fn is_backing_off(&self, object: &Object, purpose: Purpose, now: &Timers) -> bool {
        self.last_error(object, purpose)
            .is_some_and(|last_error| !now.has_reached(last_error.pacer.next))
    }

    pub fn begin(&mut self, object: Object, now: Now) {
        self.in_flight.insert(object.clone());
        let next = self.next_tokens.entry(object).or_insert(self.first_token);
        if now.tick >= *next {
            let full_since = now.tick.minus(WRITE_INTERVAL * (BURST - 1));
            *next = full_since.max(*next).plus(WRITE_INTERVAL);
        }
    }

    /// Returns how many tries in a row have failed.
    pub fn finish(&mut self, write: &Write, result: &Result<(), WriteError>, now: Now) -> u32 {
        self.in_flight.remove(&write.object());
        let key = (write.object(), write.purpose());
        let earlier = self.last_errors.remove(&key);
        let Err(error) = result.clone() else { return 0 };
        let mut pacer = earlier
            .map(|last_error| last_error.pacer)
            .unwrap_or_default();
        let backoff = backoff(&key.0, &error, pacer.tries);
        pacer.defer(backoff, error.retry_after(), now.tick);
        self.last_errors.insert(key, LastError { error, pacer });
        pacer.tries
    }

    /// Forgets buckets that are full again, and errors whose write is no longer being tried.
    pub fn prune(&mut self, now: Now) {
        self.next_tokens
            .retain(|_, next| now.since(*next) < WRITE_INTERVAL * BURST);
        self.last_errors.retain(|(object, _), last_error| {
            self.in_flight.contains(object) || now.since(last_error.pacer.next) < RETRY.longest
        });
    }
}

fn backoff(object: &Object, error: &WriteError, tries: u32) -> Backoff {
    match (object, error) {
        (Object::Requeue(requeue), _) if requeue.is_retried() => SLOW_RETRY,
        (Object::Requeue(_), _) => Backoff::millis(0, 0),
        (_, WriteError::NotAdmitted { .. } | WriteError::ReplacementRefused(_))
            if tries < EAGER_TRIES =>
        {
            ADMISSION_RETRY
        }
        _ if error.is_final() => Backoff {
            first: PATIENCE,
            longest: PATIENCE,
        },
        _ => RETRY,
    }
}
