//! Time as a value.

use std::cell::Cell;
use std::ops::Deref;
use std::time::Duration;

/// Milliseconds on a clock that never jumps. Timers use this one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tick(pub i64);

impl Tick {
    pub const MIN: Self = Self(i64::MIN);
    pub const MAX: Self = Self(i64::MAX);

    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis(duration)))
    }

    pub fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }

    pub fn rounded_down(self, step: Duration) -> Self {
        Self(self.0 - self.0.rem_euclid(millis(step)))
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Now {
    pub tick: Tick,
    /// Wall-clock seconds. They may jump, and differ between nodes.
    pub unix: i64,
    /// Past that second.
    pub millis: u16,
}

impl Now {
    pub fn unix_millis(self) -> i64 {
        self.unix
            .saturating_mul(1000)
            .saturating_add(self.millis.into())
    }

    pub fn since(self, earlier: Tick) -> Duration {
        self.tick.since(earlier)
    }

    /// The moment when a condition last became true, given that moment as it was known before.
    pub fn true_since(self, condition: bool, before: Option<Tick>) -> Option<Tick> {
        condition.then(|| before.unwrap_or(self.tick))
    }

    pub fn plus(self, duration: Duration) -> Self {
        let millis = millis(duration);
        Self {
            tick: self.tick.plus(duration),
            unix: self.unix.saturating_add(millis / 1000),
            ..self
        }
    }

    /// The tick of a wall-clock time. The future counts as now.
    pub fn tick_at(self, unix: i64) -> Tick {
        self.tick.minus(seconds_between(unix, self.unix))
    }
}

/// The time of one step. Every comparison with a timer goes through it, so it knows when an answer will next
/// change.
#[derive(Debug)]
pub struct Timers {
    now: Now,
    earliest: Cell<Option<Tick>>,
}

impl Deref for Timers {
    type Target = Now;

    fn deref(&self) -> &Now {
        &self.now
    }
}

impl Timers {
    pub fn at(now: Now) -> Self {
        let earliest = Cell::default();
        Self { now, earliest }
    }

    /// The earliest deadline so far.
    pub fn wake_at(&self) -> Option<Tick> {
        self.earliest.get()
    }

    pub fn wake_by(&self, deadline: Tick) {
        let earliest = self.wake_at().map_or(deadline, |known| known.min(deadline));
        self.earliest.set(Some(earliest));
    }

    pub fn has_reached(&self, deadline: Tick) -> bool {
        if self.tick < deadline {
            self.wake_by(deadline);
        }
        self.tick >= deadline
    }

    /// By the wall clock.
    pub fn has_reached_unix(&self, unix: i64) -> bool {
        let left = unix.saturating_mul(1000).saturating_sub(self.unix_millis());
        self.has_reached(Tick(self.tick.0.saturating_add(left)))
    }

    pub fn has_lasted(&self, since: impl Into<Option<Tick>>, duration: Duration) -> bool {
        since
            .into()
            .is_some_and(|since| self.has_reached(since.plus(duration)))
    }

    pub fn within(&self, earlier: impl Into<Option<Tick>>, window: Duration) -> bool {
        earlier
            .into()
            .is_some_and(|earlier| !self.has_lasted(earlier, window))
    }
}

/// The time between two Unix times, or zero if they are out of order.
pub fn seconds_between(from: i64, to: i64) -> Duration {
    Duration::from_secs(to.saturating_sub(from).try_into().unwrap_or(0))
}

pub fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

/// A value, and when the read that gave it began. It shows every change made before then.
#[derive(Clone, Debug)]
pub struct Observed<T> {
    pub at: Tick,
    pub value: T,
}

/// A Unix time, this much later.
pub fn unix_after(unix: i64, duration: Duration) -> i64 {
    unix.saturating_add_unsigned(duration.as_secs())
}
