//! What an agent would make of a world, if nothing changed for the length of its hold.

use std::time::Duration;

use crate::{
    attempts::Attempts,
    finding::Finding,
    intent::Intent,
    memory::Memory,
    model::{Now, World},
    policy::Policy,
    recovery::Recovery,
    situation::Situation,
    step::step,
    timing::SETTLE,
};

/// Steps twice on a virtual clock, far enough apart for every probe to have settled.
pub fn predict(policy: &Policy, world: &mut World, now: Now) -> Vec<Finding> {
    let policy = Policy {
        hold: Duration::ZERO,
        ..policy.clone()
    };
    let mut memory = Memory::new(Attempts::starting_full());
    let mut recovery = Recovery::default();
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
        findings = step(situation, &mut memory, &mut recovery).findings;
    }
    findings
}
