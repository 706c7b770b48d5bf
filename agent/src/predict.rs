//! What an agent would make of a world, if nothing changed for the length of its hold.

use std::time::Duration;

use unwedge_core::model::{Now, Policy, Situation, Timers, World};
use unwedge_core::outage::budgets::Budgets;
use unwedge_core::outage::outages::Outages;
use unwedge_core::outage::state::State;
use unwedge_core::status::finding::Finding;
use unwedge_core::step::step;
use unwedge_core::timing::SETTLE;

/// Steps twice on a virtual clock, far enough apart for every probe to have settled.
pub fn predict(policy: &Policy, world: &mut World, outages: Outages, now: Now) -> Vec<Finding> {
    let policy = Policy {
        hold: Duration::ZERO,
        ..policy.clone()
    };
    let mut state = State::new(Budgets::starting_full());
    state.outages = outages;
    let mut findings = Vec::new();
    for tick in [now.tick, now.tick.plus(SETTLE)] {
        for (_, probe) in &mut world.probes {
            probe.at = tick;
        }
        let situation = Situation {
            policy: &policy,

            world,
            now: &Timers::at(Now { tick, ..now }),
        };
        findings = step(situation, &mut state).findings;
    }
    findings
}
