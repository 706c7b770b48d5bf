//! Unbroken runs of probes with one result.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    drill,
    model::{Now, Probe, Target, Tick, World},
    outage::{Outages, Phase},
    timing::{LOOKBACK, PROBE_GAP, SILENCE},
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
    pub fn since(&self) -> Tick {
        self.first
    }

    pub fn length(&self) -> Duration {
        self.last.since(self.first)
    }
}

pub type Streaks = BTreeMap<Target, Streak>;

/// Adds the latest probes. A target that is no longer probed has no streak.
pub fn extend(before: &Streaks, world: &World, outages: &Outages, now: Now) -> Streaks {
    let mut streaks = Streaks::new();
    for (target, probe) in &world.probes {
        if now.since(probe.at) >= PROBE_GAP {
            continue;
        }
        let health = health(&probe.value, target, || {
            server_rejects_certificate(target, world, outages, now)
        });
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
fn server_rejects_certificate(target: &Target, world: &World, outages: &Outages, now: Now) -> bool {
    let outage = outages.of(&target.address);
    let is_open = outage.is_some_and(|outage| outage.status.phase == Phase::Open);
    let window = if is_open { LOOKBACK } else { SILENCE };
    world
        .webhooks()
        .filter(|placed| placed.webhook.target() == target)
        .filter_map(|placed| outages.against(placed))
        .any(|failure| now.within(failure.certificate_error, window))
}
