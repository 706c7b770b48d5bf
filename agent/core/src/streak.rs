//! Unbroken runs of probes with one result.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    drill,
    model::{Now, Probe, Target, Tick, World},
    timing::{LOOKBACK, PROBE_GAP},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Up,
    Down,
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct Streak {
    pub health: Health,
    pub probes: u32,
    first: Tick,
    last: Tick,
}

impl Streak {
    pub fn length(&self) -> Duration {
        self.last.since(self.first)
    }
}

pub type Streaks = BTreeMap<Target, Streak>;

/// Adds the latest probes. A target that is no longer probed has no streak.
pub fn extend(before: &Streaks, world: &World, now: Now) -> Streaks {
    let mut streaks = Streaks::new();
    for (target, probe) in &world.probes {
        if now.since(probe.at) >= PROBE_GAP {
            continue;
        }
        let health = health(&probe.value, target, world, now);
        let is_unbroken =
            |streak: &&Streak| streak.health == health && now.since(streak.last) < PROBE_GAP;
        let streak = match before.get(target).filter(is_unbroken) {
            Some(streak) if streak.last == probe.at => *streak,
            Some(streak) => Streak {
                last: probe.at,
                probes: streak.probes.saturating_add(1),
                ..*streak
            },
            None => Streak {
                health,
                probes: 1,
                first: probe.at,
                last: probe.at,
            },
        };
        streaks.insert(target.clone(), streak);
    }
    streaks
}

fn health(probe: &Probe, target: &Target, world: &World, now: Now) -> Health {
    match probe {
        Probe::Passed { .. }
        | Probe::Skipped {
            has_endpoints: true,
        } => Health::Up,
        Probe::Failed(_)
        | Probe::Hangs
        | Probe::Undialable(_)
        | Probe::Skipped {
            has_endpoints: false,
        } => Health::Down,
        Probe::BadCertificate(_) if drill::is_canary(&target.address) => Health::Up,
        // Go accepts certificates that rustls does not.
        Probe::BadCertificate(_) | Probe::ExpiredCertificate(_)
            if server_rejects_certificate(target, world, now) =>
        {
            Health::Down
        }
        Probe::BadCertificate(_)
        | Probe::ExpiredCertificate(_)
        | Probe::WantsClientCertificate
        | Probe::Inconclusive(_)
        | Probe::SkippedOutside => Health::Unknown,
    }
}

fn server_rejects_certificate(target: &Target, world: &World, now: Now) -> bool {
    world
        .webhooks()
        .filter(|placed| placed.webhook.target.address == target.address)
        .filter_map(|placed| world.failures.get(&placed.webhook.name))
        .any(|failure| now.within(failure.logged_certificate_error, LOOKBACK))
}
