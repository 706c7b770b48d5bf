//! Unbroken runs of probes with one result.

use std::collections::BTreeMap;
use std::time::Duration;

use super::drill;
use super::outages::{Outages, Phase};
use crate::model::{Probe, Target, Tick, Timers, World};
use crate::timing::{FRESH, LOOKBACK, PROBE_INTERVAL, RECENT, SETTLE};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Up,
    Down,
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct Streak {
    pub health: Health,

    first: Tick,
    last: Tick,
}

impl Streak {
    pub fn since(&self) -> Tick {
        self.first
    }

    pub fn length(&self) -> Duration {
        self.last.since(self.first)
    }

    /// Only a probe can make it longer, so a deadline that has passed moves to the next one.
    pub fn has_lasted(&self, duration: Duration, now: &Timers) -> bool {
        let end = self.first.plus(duration);
        if self.last < end {
            now.wake_by(end.max(now.tick.plus(PROBE_INTERVAL)));
        }
        self.last >= end
    }
}

pub type Streaks = BTreeMap<Target, Streak>;

/// Adds the latest probes. A target that is no longer probed has no streak.
pub fn extend(before: &Streaks, world: &World, outages: &Outages, now: &Timers) -> Streaks {
    let mut streaks = Streaks::new();
    for (target, probe) in &world.probes {
        if now.has_lasted(probe.at, FRESH) {
            continue;
        }
        let health = health(&probe.value, target, || {
            server_rejects_certificate(target, world, outages, now)
        });
        let is_unbroken =
            |streak: &&Streak| streak.health == health && now.since(streak.last) < FRESH;
        let streak = match before.get(target).filter(is_unbroken) {
            Some(streak) => Streak {
                last: probe.at,

                ..*streak
            },
            None => Streak {
                health,

                first: probe.at,
                last: probe.at,
            },
        };
        streaks.insert(target.clone(), streak);
        // A probe with the same result starts no step, and only a step keeps the streak unbroken.
        now.wake_by(now.tick.plus(SETTLE));
    }
    streaks
}

fn health(probe: &Probe, target: &Target, is_rejected: impl Fn() -> bool) -> Health {
    match probe {
        Probe::Passed { .. }
        | Probe::Skipped {
            has_endpoints: true,
        } => Health::Up,
        Probe::Failed(_)
        | Probe::NoCertificate(_)
        | Probe::Hangs
        | Probe::Undialable(_)
        | Probe::Skipped {
            has_endpoints: false,
        } => Health::Down,
        Probe::BadCertificate(_) if drill::is_canary(&target.address) => Health::Up,
        // Go accepts certificates that rustls does not.
        Probe::BadCertificate(_) | Probe::ExpiredCertificate(_) if is_rejected() => Health::Down,
        Probe::BadCertificate(_)
        | Probe::ExpiredCertificate(_)
        | Probe::WantsClientCertificate
        | Probe::Inconclusive(_)
        | Probe::SkippedOutside => Health::Unknown,
    }
}

/// No call fails through an opening, so there the server's last word stands for longer.
fn server_rejects_certificate(
    target: &Target,
    world: &World,
    outages: &Outages,
    now: &Timers,
) -> bool {
    let outage = outages.of(&target.address);
    let is_open = outage.is_some_and(|outage| outage.status.phase == Phase::Open);
    let window = if is_open { LOOKBACK } else { RECENT };
    world
        .webhooks()
        .filter(|placed| placed.webhook.target() == target)
        .filter_map(|placed| outages.against(placed))
        .any(|failure| now.within(failure.certificate_error, window))
}
