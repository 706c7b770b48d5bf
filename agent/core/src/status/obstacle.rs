//! Why opening will not be enough, once that is certain or has gone on too long.

use crate::admission::blockage;
use crate::admission::needs::{self, Need, Symptoms};
use crate::diagnosis::diagnose::Diagnosis;
use crate::model::{Cordon, Namespace, Situation, Webhook, Wiring, World, unix_after};
use crate::opening::next::{Judged, Next};
use crate::outage::streak::Health;
use crate::plan::event::Obstacle;
use crate::timing::{FRESH, GIVE_UP, PATIENCE};

pub fn find(judged: &Judged, situation: Situation) -> Option<Obstacle> {
    let Situation {
        policy, world, now, ..
    } = situation;
    let diagnosis = &judged.diagnosis;
    let backend = diagnosis.serving?;
    let cluster = world.cluster()?;
    let is_in_trouble = diagnosis.is_open() || diagnosis.failure.is_some();
    if !is_in_trouble
        || diagnosis.is_open_by_hand()
        || diagnosis.is_orphaned()
        || matches!(judged.next, Next::Close(_))
    {
        return None;
    }
    let has_no_pods = diagnosis.is(Health::Down) && backend.lacks_endpoints();
    if has_no_pods && cluster.nodes.is_draining() {
        let Cordon {
            node,
            no_later_than,
            ..
        } = cluster.nodes.cordoned.first()?;
        let is_over = |cordoned: i64| {
            let has_rebooted = *node == policy.node && policy.booted > Some(cordoned);
            has_rebooted || now.has_reached_unix(unix_after(cordoned, GIVE_UP))
        };
        let has_lasted = diagnosis.streak_has_lasted(GIVE_UP, now);
        return Some(Obstacle::Cordoned {
            node: node.clone(),
            is_only_node: cluster.nodes.total == 1,
            is_recent: !has_lasted && !no_later_than.is_some_and(is_over),
        });
    }
    let opening = diagnosis.opening()?;
    // A backend of ours that is being scaled back still shows 0 for a moment.
    if has_no_pods && world.replicas_of(backend) == Some(0) && diagnosis.scale_down.is_none() {
        return Some(Obstacle::ScaledToZero);
    }
    if has_no_pods && blocks_itself_in_default(diagnosis, world) {
        return Some(Obstacle::BackendInDefault);
    }
    // A person's opening may have kept its backend stopped until just now.
    let began = diagnosis
        .track
        .by_hand_until
        .unwrap_or_default()
        .max(diagnosis.track.opened);
    if now.within(began, PATIENCE) || !opening.is_held_by(&policy.node) {
        return None;
    }
    Some(match diagnosis.backend?.wiring {
        Wiring::Undialable(why) => Obstacle::Undialable(why),
        _ if has_no_pods && !cluster.nodes.any_schedulable => Obstacle::NoNode,
        _ if has_no_pods => Obstacle::NoEndpoints,
        // The probe and the other reads take a moment to follow the endpoints.
        _ if now.within(diagnosis.timers.published_since, FRESH) => return None,
        _ => match diagnosis.missing() {
            Some(need) => Obstacle::Missing(need),
            None if diagnosis.is(Health::Down) => Obstacle::Unreachable,
            None => return None,
        },
    })
}

pub fn blocks_itself_in_default(diagnosis: &Diagnosis, world: &World) -> bool {
    let own = world.backend_namespace_of(diagnosis.address());
    diagnosis.backend_namespace.is_none()
        && own.is_some_and(|own| blocks_pods_in(diagnosis.placed.webhook, &own, world))
}

/// Whether it may keep any pod there from running or being published.
pub fn blocks_pods_in(webhook: &Webhook, namespace: &Namespace, world: &World) -> bool {
    let requirements = needs::in_backend_namespace(namespace, None, Symptoms::default(), world);
    let blockages = blockage::all(webhook, &requirements, world);
    blockages.iter().any(|one| one.need != Need::StartUp)
}
