//! Every duration that a decision or the driver goes by. docs/architecture.md has the same table.

use std::time::Duration;

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

const fn minutes(count: u64) -> Duration {
    seconds(count * 60)
}

/// A pause that starts at `first`, and doubles up to `longest`.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub first: Duration,
    pub longest: Duration,
}

const fn doubling(first: Duration, longest: Duration) -> Schedule {
    Schedule { first, longest }
}

// Diagnosis.

/// How long a failed call nominates a webhook. Controllers retry at least every 1000 s.
pub const LOOKBACK: Duration = minutes(20);
/// Calls count as still failing for this long. The API server retries its own endpoints every 10 s.
pub const STILL_FAILING: Duration = seconds(15);
pub const PROBE_INTERVAL: Duration = millis(500);
/// The most that is added to that, in a crowd of backends in which nothing changes.
pub const SLOWEST_PROBE: Duration = seconds(4);
pub const PROBE_TIMEOUT: Duration = seconds(2);
/// A longer gap between two probes breaks a streak.
pub const PROBE_GAP: Duration = seconds(15);
/// How long a change must last to be believed.
pub const SETTLE: Duration = seconds(5);
/// How long no call may fail before a backend that cannot be probed counts as back.
pub const SILENCE: Duration = minutes(2);

/// A leader election gives up on a request after this long, so a webhook that hangs for as long ends it.
pub const ELECTION_TIMEOUT: Duration = seconds(5);

// Holding an opening.

pub const BEAT: Duration = seconds(30);
/// Whatever has not changed for this long has been abandoned.
pub const TAKEOVER: Duration = minutes(2);
/// How long an opening past its time may wait for an observation, or for its backend to be scaled back.
pub const OVERTIME: Duration = seconds(15);
/// Clocks of two nodes may differ by this much.
pub const SKEW: Duration = minutes(1);
/// Reverts are counted over this long, and a contested webhook is opened once in it.
pub const CONTEST: Duration = minutes(1);
/// The API server picks up a new admission policy within a second.
pub const GUARD_DELAY: Duration = millis(1500);
/// The guard gives way if its backend has not come up behind it in this long.
pub const GUARD_LIMIT: Duration = minutes(1);
/// A guard that has had no opening to hold for this long has been left behind.
pub const GUARD_IDLE: Duration = seconds(10);
/// How long a recovery that makes no progress is waited for before a person is called, and how long an unmet
/// need keeps a webhook open beside a backend that answers.
pub const PATIENCE: Duration = minutes(2);
/// How long the API and DNS Services may lack backends after closing before that is reported, and how long
/// a crashed pod waits for DNS or the network.
pub const SERVICES_DUE: Duration = minutes(1);
/// How long a recovery, or a backend that was scaled back, is followed.
pub const GIVE_UP: Duration = minutes(10);

// Trying again.

/// Each object earns one write in this time.
pub const WRITE_INTERVAL: Duration = seconds(2);
pub const RETRY: Schedule = doubling(millis(250), seconds(15));
/// For what is not on the path of a recovery.
pub const SLOW_RETRY: Schedule = doubling(millis(250), minutes(1));
/// After a refusal by admission, which may pass. [`RETRY`] takes over from one that has not.
pub const ADMISSION_RETRY: Schedule = doubling(millis(250), seconds(2));
/// For what would fail again in the same way.
pub const REFUSAL_RETRY: Schedule = doubling(minutes(2), minutes(2));
/// A refused connection costs the server nothing, and it may stay up for only a minute.
pub const RECONNECT: Schedule = doubling(millis(250), seconds(1));
pub const RELIST: Schedule = doubling(millis(250), seconds(8));
pub const NUDGE: Schedule = doubling(millis(500), minutes(5));
/// The controller manager's own default is 20 requests a second.
pub const SWEEP_INTERVAL: Duration = millis(50);

// Observing.

/// Changes that arrive within this time share a pass.
pub const SHORTEST_PASS: Duration = millis(25);
pub const BUSY_PASS: Duration = millis(500);
pub const IDLE_PASS: Duration = seconds(30);
/// After this long, a pass leaves the remaining configurations to the next one. It is well below [`PROBE_GAP`].
pub const LONGEST_WRITING: Duration = seconds(5);
/// A source is read this often just after a change.
pub const FASTEST_READ: Duration = millis(400);
/// And this often when nothing has changed for a while.
pub const SLOWEST_READ: Duration = seconds(15);
pub const NAMESPACE_READ: Duration = seconds(30);
pub const RBAC_READ: Duration = minutes(10);
pub const LOG_READ: Duration = millis(500);
pub const LOG_SCAN: Duration = seconds(1);
/// The server ends each watch after this long, which also proves that it was alive.
pub const WATCH: Duration = minutes(5);
/// Reading all Events again is expensive, so it is done no more often than this.
pub const EVENT_BACKLOG: Duration = minutes(1);
pub const SELF_TEST: Duration = minutes(60);
/// A permission that is missing is tested again after this long, since RBAC may have been half loaded.
pub const RBAC_LOADING: Duration = seconds(1);
/// How long a starting server gets to load RBAC.
pub const WARM_UP: Duration = seconds(30);

// Reporting.

/// How long a denial or a lookalike is worth a line.
pub const RECENT: Duration = minutes(2);
/// A status line is printed at least this often.
pub const REMINDER: Duration = minutes(10);
/// A warning that comes and goes faster than this is counted, not printed.
pub const FLAPPING: Duration = minutes(1);
pub const EXPIRES_SOON: Duration = minutes(30 * 24 * 60);

pub const HEARTBEAT: Duration = minutes(1);
/// An agent whose Lease is this old has missed a renewal, whatever the clocks' skew.
pub const HEARTBEAT_LIMIT: Duration = seconds(150);
/// How often the issuer looks at the CA and the clock.
pub const ISSUER_READ: Duration = seconds(2);

/// A write this near an opening's start or end may be on either side of it, by another machine's clock.
pub const EDGE: Duration = seconds(1);

// Commands.

/// How long `check` gives a dry run, before it counts as hanging.
pub const TRIAL_TIMEOUT: Duration = seconds(4);

/// A command looks at the cluster this often while it waits.
pub const COMMAND_POLL: Schedule = doubling(millis(250), seconds(1));
/// An agent that runs signs a manual opening well within this time.
pub const AGENT_ANSWER: Duration = seconds(4);
/// How long a command waits for its writes and for stopped pods: twice a pod's default grace period.
pub const COMMAND_LIMIT: Duration = minutes(1);
/// How long `close` and `bounce` spend on their summary.
pub const SUMMARY_LIMIT: Duration = seconds(30);
/// A command cannot wait for Events or the history to work again.
pub const EVENT_LIMIT: Duration = seconds(3);
