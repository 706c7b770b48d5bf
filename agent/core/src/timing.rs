//! The timers that several decisions share. Any other stands beside its one user.

use std::time::Duration;

/// A pause that starts at `first`, and doubles up to `longest`.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    pub const fn millis(first: u64, longest: u64) -> Self {
        Self {
            first: Duration::from_millis(first),
            longest: Duration::from_millis(longest),
        }
    }
}

/// How long a failed call makes a webhook suspect. Controllers retry at least every 1000 s.
pub const LOOKBACK: Duration = Duration::from_secs(20 * 60);
/// How long a report is worth a line, and how long no call may fail before a backend that cannot be probed
/// counts as back.
pub const RECENT: Duration = Duration::from_secs(120);
/// How long a failed call or a probe describes the present. The API server retries its own endpoints every 10 s.
pub const FRESH: Duration = Duration::from_secs(15);
/// How long a change must last to be believed.
pub const SETTLE: Duration = Duration::from_secs(5);
pub const PROBE_INTERVAL: Duration = Duration::from_millis(500);

/// Between renewals of an opening. Older agents rely on this, on [`TAKEOVER`] and on [`SKEW`]: never change them.
pub const RENEWAL: Duration = Duration::from_secs(30);
/// Whatever has not changed for this long has been abandoned.
pub const TAKEOVER: Duration = Duration::from_secs(120);
/// Clocks of two nodes may differ by this much.
pub const SKEW: Duration = Duration::from_secs(60);

/// Reverts are counted over this long, and a webhook in a revert loop is opened once in it.
pub const REVERT_WINDOW: Duration = Duration::from_secs(60);
/// The API server picks up a new admission policy within a second.
pub const GUARD_DELAY: Duration = Duration::from_millis(1500);
/// How long a backend, DNS or the network gets to come up, once nothing is in its way.
pub const START_UP: Duration = Duration::from_secs(60);
/// How long a recovery may make no progress before a person is called, and how long an unmet need keeps a
/// webhook open beside a backend that answers.
pub const PATIENCE: Duration = Duration::from_secs(120);
/// How long a recovery, or a backend that was scaled back, is followed.
pub const GIVE_UP: Duration = Duration::from_secs(10 * 60);
/// Between reads of what rarely changes: RBAC, and whether a guard was left behind.
pub const RARE_READ: Duration = Duration::from_secs(10 * 60);

/// Each object's token bucket gains one write in this time.
pub const WRITE_INTERVAL: Duration = Duration::from_secs(2);
pub const RETRY: Backoff = Backoff::millis(250, 15_000);
/// For what no recovery waits for.
pub const SLOW_RETRY: Backoff = Backoff::millis(250, 60_000);
