//! `--uncordon`. A boot since the cordon means that the drain is over, and that whoever began it failed to
//! uncordon.

use super::next::Judged;
use crate::model::{PodPhase, Situation};
use crate::outage::streak::Health;
use crate::plan::write::Write;

pub fn write(judged: &[Judged], situation: Situation) -> Option<Write> {
    let Situation { policy, world, .. } = situation;
    if !policy.uncordon || !policy.may_open() {
        return None;
    }
    let nodes = &world.cluster()?.nodes;
    if nodes.any_schedulable || nodes.cordoned.len() != nodes.total {
        return None;
    }
    let cordon = nodes
        .cordoned
        .iter()
        .find(|cordon| cordon.node == policy.node)?;
    if policy.booted? <= cordon.no_later_than? {
        return None;
    }
    let waits_for_a_node = |one: &Judged| {
        let pods = one
            .diagnosis
            .serving
            .and_then(|backend| backend.pods.as_ref());
        one.diagnosis.is(Health::Down)
            && pods.and_then(|pods| world.has_pods(pods, PodPhase::Pending)) == Some(true)
    };
    judged
        .iter()
        .any(waits_for_a_node)
        .then(|| Write::Uncordon(cordon.clone()))
}
