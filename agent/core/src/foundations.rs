//! The API, the network and DNS: what every pod may need, and when each came back.

use std::collections::BTreeMap;

use crate::{
    blocking::{
        needs::{Need, State},
        network,
    },
    model::{Now, Tick},
    situation::Situation,
    timing::SERVICES_DUE,
};

/// Each needs those before it.
pub const ORDER: [Need; 3] = [Need::Api, Need::Network, Need::Dns];

#[derive(Debug, Default)]
pub struct Foundations {
    missing_since: BTreeMap<Need, Tick>,
    restored: BTreeMap<Need, Now>,
}

impl Foundations {
    pub fn observe(&mut self, situation: Situation) {
        let Situation {
            policy, world, now, ..
        } = situation;
        let Some(cluster) = world.cluster() else {
            self.missing_since.clear();
            return;
        };

        let cnis = network::under(policy, world);
        let network = cnis.iter().map(|cni| State::of_workload(cni.daemon_set));
        let states = [
            State::of_service(Some(&cluster.api)),
            network.max().unwrap_or(State::Met),
            State::of_service(cluster.dns.as_ref()),
        ];
        for (need, state) in ORDER.into_iter().zip(states) {
            if state == State::Missing {
                self.missing_since.entry(need).or_insert(now.tick);
            } else if self.missing_since.remove(&need).is_some() {
                self.restored.insert(need, now);
            }
        }
    }

    /// Whether one of these is missing. Many backends do without DNS, so only the API is awaited for long.
    pub fn is_awaited(&self, needs: &[Need], now: Now) -> bool {
        let progress = self.last_restored(needs).map(|at| at.tick);
        needs.iter().any(|need| {
            let since = self.missing_since.get(need).copied();
            since.is_some() && (*need == Need::Api || now.within(since.max(progress), SERVICES_DUE))
        })
    }

    pub fn last_restored(&self, needs: &[Need]) -> Option<Now> {
        let times = needs.iter().filter_map(|need| self.restored.get(need));
        times.max_by_key(|at| at.tick).copied()
    }
}
