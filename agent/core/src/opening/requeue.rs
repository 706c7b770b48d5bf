//! When to requeue a backend's controllers. After refused writes they back off for up to 1000 s, so an opening
//! alone would help only then.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::admission::blockage;
use crate::admission::grade::Grade;
use crate::diagnosis::diagnose::Diagnosis;
use crate::model::{Address, Gather, Namespace, Pacer, Situation};
use crate::outage::outages::Requeues;
use crate::outage::requeues::RequeueQueue;
use crate::outage::scale_down::ScaleDownPhase;
use crate::outage::streak::Health;
use crate::plan::write::Requeue;
use crate::timing::Backoff;

const REQUEUE: Backoff = Backoff::millis(500, 300_000);
/// After these, which take half a minute, only a backend that is seen to lack something is requeued.
const EAGER_TRIES: u32 = 7;

/// Whether a requeue could help the backend of a person's opening.
pub fn could_come_up(diagnosis: &Diagnosis) -> bool {
    diagnosis.is_open_by_hand()
        && diagnosis.is(Health::Down)
        && matches!(diagnosis.scale_down, None | Some(ScaleDownPhase::Starting))
}

/// Queues the backend of these open webhooks, if that is due. Returns whether it was the first time since one
/// of them came to let more through.
pub fn backend(
    requeues: &mut Requeues,
    open: &[&Diagnosis],
    queue: &mut RequeueQueue,
    situation: Situation,
) -> bool {
    let Situation { world, now, .. } = situation;
    let any = |test: fn(&Diagnosis) -> bool| open.iter().any(|one| test(one));
    requeues.is_blind |= any(|one| blockage::hides_trouble(one.placed.webhook));
    requeues.has_final_resync = false;
    let eased = open.iter().filter_map(|one| one.track.eased).max();
    if eased > requeues.eased {
        requeues.eased = eased;
        requeues.pacer = Pacer::default();
    }
    let Pacer { tries, next } = requeues.pacer;
    let is_waiting = any(|one| !one.is(Health::Up) || !one.unmet.is_empty());
    let may_help = tries < EAGER_TRIES || any(|one| one.grade() > Some(Grade::ControlPlane));
    if tries > 0 && !(is_waiting && may_help && now.has_reached(next)) {
        return false;
    }
    requeues.pacer.defer(REQUEUE, Duration::ZERO, now.tick);
    let mut exemptions: Vec<_> = open
        .iter()
        .filter_map(|one| one.needed.exemption())
        .collect();
    exemptions.dedup();
    let reached: BTreeSet<Namespace> = exemptions.iter().flat_map(|one| one.reached()).gather();
    let service = open.first().map(|one| world.service_of(one.address()));
    let own = service
        .as_ref()
        .and_then(Address::namespace)
        .filter(|own| reached.contains(own));
    let namespaces = own.into_iter().chain(reached).map(Requeue::Namespace);
    for requeue in service.map(Requeue::Service).into_iter().chain(namespaces) {
        queue.add(requeue, requeues.is_blind);
    }
    tries == 0
}
