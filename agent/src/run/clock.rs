//! The only clock.
#![expect(clippy::disallowed_methods)]

use std::{
    sync::LazyLock,
    time::{Instant, SystemTime, UNIX_EPOCH},
};

use crate::model::{Now, Tick};

pub fn now() -> Now {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let unix = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_secs());
    Now {
        tick: Tick(START.elapsed().as_millis().try_into().unwrap_or(i64::MAX)),
        unix: unix.try_into().unwrap_or(i64::MAX),
    }
}

/// When this node booted, in Unix seconds.
pub fn booted() -> Option<i64> {
    std::fs::read_to_string("/proc/stat")
        .ok()?
        .lines()
        .find_map(|line| line.strip_prefix("btime ")?.parse().ok())
}
