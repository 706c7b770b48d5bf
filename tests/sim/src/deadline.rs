//! When a simulated part next has something to do, unless something changes first.

use std::cell::Cell;

use tokio::time::Instant;

#[derive(Default)]
pub struct Deadline(Cell<Option<Instant>>);

impl Deadline {
    pub fn set_by(&self, at: Instant) {
        self.0
            .set(Some(self.0.get().map_or(at, |other| other.min(at))));
    }

    /// If it has not, the deadline is no later than that.
    pub fn has_come(&self, at: Instant) -> bool {
        let has_come = Instant::now() >= at;
        if !has_come {
            self.set_by(at);
        }
        has_come
    }

    pub fn is_due(&self) -> bool {
        self.0.get().is_some_and(|at| Instant::now() >= at)
    }

    pub fn clear(&self) {
        self.0.take();
    }
}
