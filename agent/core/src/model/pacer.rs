//! When something is tried again.

use std::time::Duration;

use super::Tick;
use crate::timing::Backoff;

/// Each object that is written, and each source that is read, has its own. So a `Retry-After` defers nothing
/// else.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pacer {
    /// In a row.
    pub tries: u32,
    pub next: Tick,
}

impl Pacer {
    /// Counts a try, and returns the pause before the next: the back-off, or the server's `Retry-After`.
    pub fn pause(&mut self, backoff: Backoff, retry_after: Duration) -> Duration {
        let doubled = backoff.first.saturating_mul(1 << self.tries.min(20));
        self.tries = self.tries.saturating_add(1);
        doubled.min(backoff.longest).max(retry_after)
    }

    /// The same, for a caller that cannot sleep.
    pub fn defer(&mut self, backoff: Backoff, retry_after: Duration, now: Tick) {
        self.next = now.plus(self.pause(backoff, retry_after));
    }
}
