//! The API, the network and DNS: what every pod may need, and when each came back.

use crate::admission::needs::Need;
use crate::admission::{components, lacks};
use crate::model::{Now, Situation, Tick, Timers};
use crate::timing::START_UP;

/// Each needs those before it.
pub const ORDER: [Need; 3] = [Need::Api, Need::Network, Need::Dns];

#[derive(Debug, Default)]
pub struct ClusterServices([ClusterService; 3]);

#[derive(Debug, Default)]
struct ClusterService {
    missing_since: Option<Tick>,
    /// When it was last seen to be there, in Unix seconds.
    last_seen: Option<i64>,
    last_gap: Option<Gap>,
}

/// A time in which one of them was missing.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    pub need: Need,
    /// It began later than this, in Unix seconds. `None` if it was missing from the first look.
    pub after: Option<i64>,
    pub end: Now,
}

impl ClusterServices {
    pub fn observe(&mut self, situation: Situation) {
        let Situation {
            policy, world, now, ..
        } = situation;
        let Some(cluster) = world.cluster() else {
            self.0.iter_mut().for_each(|one| one.missing_since = None);
            return;
        };
        let network = components::network_under(policy, world);
        let dns = cluster.dns.as_ref();
        let has_read_dns = dns
            .and_then(|dns| dns.pods.as_ref())
            .is_none_or(|pods| !world.pods_of(pods).is_unread());
        let are_there = [
            Some(cluster.is_api_published()),
            (!network.is_empty()).then(|| !network.iter().any(|one| one.daemon_set.is_down())),
            dns.filter(|_| has_read_dns)
                .map(|dns| lacks::is_served(dns, world)),
        ];
        for ((need, one), is_there) in ORDER.into_iter().zip(&mut self.0).zip(are_there) {
            let was_missing = one.missing_since.is_some();
            one.missing_since = now.true_since(is_there == Some(false), one.missing_since);
            if is_there == Some(true) {
                let after = one.last_seen.replace(now.unix);
                let end = **now;
                one.last_gap = was_missing
                    .then_some(Gap { need, after, end })
                    .or(one.last_gap);
            }
        }
    }

    fn among(&self, needs: &[Need]) -> impl Iterator<Item = (Need, &ClusterService)> {
        let all = ORDER.into_iter().zip(&self.0);
        all.filter(move |(need, _)| needs.contains(need))
    }

    /// Whether one of these is missing. Many backends do without DNS, so only the API is awaited for long.
    pub fn is_awaited(&self, needs: &[Need], now: &Timers) -> bool {
        let progress = self.last_restored(needs);
        self.among(needs).any(|(need, one)| {
            let since = one.missing_since;
            since.is_some() && (need == Need::Api || now.within(since.max(progress), START_UP))
        })
    }

    /// The last gap of each, in order.
    pub fn gaps(&self, needs: &[Need]) -> impl Iterator<Item = Gap> {
        self.among(needs).filter_map(|(_, one)| one.last_gap)
    }

    pub fn last_restored(&self, needs: &[Need]) -> Option<Tick> {
        self.gaps(needs).map(|gap| gap.end.tick).max()
    }
}
