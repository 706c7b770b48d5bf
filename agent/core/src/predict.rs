//! What an agent would make of a world, if nothing changed for the length of its hold.

use std::time::Duration;

use crate::{
    attempts::Attempts,
    finding::Finding,
    intent::Intent,
    memory::Memory,
    model::{Now, World},
    outage::Outages,
    policy::Policy,
    situation::Situation,
    step::step,
    streak::Health,
    timing::SETTLE,
};

/// Steps twice on a virtual clock, far enough apart for every probe to have settled.
pub fn predict(policy: &Policy, world: &mut World, outages: Outages, now: Now) -> Vec<Finding> {
    let policy = Policy {
        hold: Duration::ZERO,
        ..policy.clone()
    };
    let mut memory = Memory::new(Attempts::starting_full());
    memory.outages = outages;
    let mut findings = Vec::new();
    for tick in [now.tick, now.tick.plus(SETTLE)] {
        for probe in world.probes.values_mut() {
            probe.at = tick;
        }
        let situation = Situation {
            policy: &policy,
            intent: &Intent::Heal,
            world,
            now: Now { tick, ..now },
        };
        findings = step(situation, &mut memory).findings;
    }
    findings
}

/// When an agent will open a webhook again, after a person has closed it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reopening {
    AtOnce,
    AfterHold,
    AfterPause {
        until: i64,
    },
    /// Its backend is down, but it blocks nothing vital.
    Never,
}

impl Reopening {
    /// `None` if its backend is well. An agent that held it may see what a laptop cannot.
    pub fn of(finding: &Finding, was_automatic: bool, world: &World, now: Now) -> Option<Self> {
        if finding.health != Some(Health::Down) && !was_automatic {
            return None;
        }
        Some(match world.ledger().pause_at(now.unix) {
            _ if finding.blocked.is_none() || finding.is_protected_by_annotation => Self::Never,
            Some(pause) => Self::AfterPause { until: pause.until },
            None if finding.deadlock().is_some() => Self::AtOnce,
            None => Self::AfterHold,
        })
    }
}
