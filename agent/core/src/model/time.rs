//! Time as a value.

use std::time::Duration;

/// Milliseconds on a clock that never jumps. Timers use this one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tick(pub i64);

impl Tick {
    pub const MIN: Self = Self(i64::MIN);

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

#[derive(Clone, Copy, Debug, Default)]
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

    pub fn within(self, earlier: Option<Tick>, window: Duration) -> bool {
        earlier.is_some_and(|earlier| self.since(earlier) < window)
    }

    pub fn has_lasted(self, since: Option<Tick>, duration: Duration) -> bool {
        since.is_some_and(|since| self.since(since) >= duration)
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
