//! What the agent does with a webhook of its own accord.

use super::next::{Next, extended, may_change};
use crate::admission::lacks;
use crate::diagnosis::diagnose::Diagnosis;
use crate::diagnosis::full_bypass::FullBypass;
use crate::model::{
    Attribution, Extent, Holder, Opening, Placed, Remedy, Situation, Source, Stored, Timers, Wiring,
};
use crate::outage::scale_down::ScaleDownPhase;
use crate::outage::streak::Health;
use crate::plan::event::SkipReason;
use crate::plan::write::CloseReason;
use crate::timing::{FRESH, GUARD_DELAY, PATIENCE, RENEWAL, REVERT_WINDOW, SETTLE, TAKEOVER};

pub fn next(diagnosis: &Diagnosis, situation: Situation) -> Next {
    if !may_change(diagnosis, situation.world) {
        return Next::Respect;
    }
    let Situation { policy, now, .. } = situation;
    let Some(opening) = diagnosis.opening() else {
        if let Some(next) = again_for_a_person(diagnosis, situation) {
            return next;
        }
        return match skip_reason(diagnosis, situation) {
            Some(skip_reason) => Next::Leave(skip_reason),
            None => Next::Open(own_opening(diagnosis, situation)),
        };
    };
    if is_deleted_with_neighbour(diagnosis.placed) {
        return Next::Close(CloseReason::WithNeighbour);
    }
    let is_abandoned = now.has_lasted(diagnosis.track.changed, TAKEOVER);
    match &opening.holder {
        Holder::LaterRelease => Next::Respect,
        Holder::Person { .. } if diagnosis.timers.overdue_since.is_none() => {
            Next::Hold(acknowledged(opening, diagnosis, situation))
        }
        Holder::Person { .. } | Holder::Nobody => as_holder(opening, diagnosis, situation),
        Holder::Agent(_) if diagnosis.track.is_ours || is_abandoned => {
            as_holder(opening, diagnosis, situation)
        }
        Holder::Agent(node) if *node == policy.node => as_twin(opening, diagnosis, situation),
        Holder::Agent(_) => Next::Respect,
    }
}

fn skip_reason(diagnosis: &Diagnosis, situation: Situation) -> Option<SkipReason> {
    let Situation { policy, now, .. } = situation;
    if diagnosis.streak.is_none() {
        return Some(SkipReason::Unobserved);
    }
    if !diagnosis.is(Health::Down) && diagnosis.deadlock().is_none() {
        return Some(SkipReason::Answers);
    }
    if !diagnosis.is_suspected() {
        return Some(SkipReason::NoFailedCall);
    }
    if !diagnosis.obstructs(now) {
        return Some(SkipReason::FailsOpen);
    }
    if diagnosis.blocked.is_empty() && !diagnosis.is_explained {
        return Some(SkipReason::Unobserved);
    }
    if diagnosis.blocked.is_empty() {
        return Some(SkipReason::NothingVital);
    }
    if policy.protects(diagnosis.placed) {
        return Some(SkipReason::Protected);
    }
    if is_just_closed(diagnosis, situation) {
        return Some(SkipReason::JustClosed);
    }
    if !diagnosis.is_stuck() {
        return Some(SkipReason::NotYetStuck);
    }
    if policy.remedy == Remedy::None {
        return Some(SkipReason::RemedyNone);
    }
    if policy.is_paused {
        return Some(SkipReason::Paused);
    }
    if diagnosis.placed.config.record == Stored::Newer {
        return Some(SkipReason::LaterRelease);
    }
    // One patch opens all webhooks of a configuration, and would be refused whole.
    if diagnosis.placed.webhook.is_full()
        && own_opening(diagnosis, situation).extent != Extent::Delete
    {
        return Some(SkipReason::Full);
    }
    reason_to_wait(diagnosis, now)
}

fn reason_to_wait(diagnosis: &Diagnosis, now: &Timers) -> Option<SkipReason> {
    if diagnosis.is_backing_off {
        return Some(SkipReason::BackingOff);
    }
    if diagnosis.timers.revert_loop.is_on && now.within(diagnosis.track.opened_by_us, REVERT_WINDOW)
    {
        return Some(SkipReason::RevertLoop);
    }
    diagnosis
        .awaits_guard(now)
        .then_some(SkipReason::AwaitsGuard)
}

/// It is closed, and the ledger says that a person still wants it open.
fn again_for_a_person(diagnosis: &Diagnosis, situation: Situation) -> Option<Next> {
    let Situation { policy, world, now } = situation;
    let opening = Opening::recorded(world.ledger().outage(&diagnosis.id)?.manual.as_ref()?)?;
    let (placed, track) = (diagnosis.placed, &diagnosis.track);
    let may_open = policy.may_open()
        && !policy.protects(placed)
        && placed.config.record != Stored::Newer
        && (!placed.webhook.is_full() || opening.extent == Extent::Delete);
    let has_ended =
        now.has_reached_unix(opening.until()?) || track.closed_by_us >= Some(track.opened);
    if !may_open || has_ended {
        return None;
    }
    // `close` takes it off the ledger, which may be read a moment later.
    if now.within(track.closed_by_other, GUARD_DELAY) {
        return Some(Next::Leave(SkipReason::JustClosed));
    }
    Some(match reason_to_wait(diagnosis, now) {
        Some(reason) => Next::Leave(reason),
        None => Next::Open(acknowledged(&opening, diagnosis, situation)),
    })
}

/// `close` goes by the API, which is ahead of our last read, and ahead of this node's datapath.
fn is_just_closed(diagnosis: &Diagnosis, situation: Situation) -> bool {
    let Some(closed) = diagnosis.track.closed_by_other else {
        return false;
    };
    let world = situation.world;
    let backend = Source::Backend(world.service_of(diagnosis.address()));
    let pods = diagnosis.serving.and_then(|backend| backend.pods.clone());
    let mut sources = [backend, Source::Cluster]
        .into_iter()
        .chain(pods.map(Source::Pods));
    if sources.any(|source| world.read_at(&source).is_some_and(|at| at < closed)) {
        return true;
    }
    let is_served = diagnosis
        .serving
        .is_some_and(|one| lacks::is_served(one, world));
    is_served && situation.now.within(closed, SETTLE)
}

/// The webhooks that a configuration was deleted for decide when it returns; all, if the record is lost.
fn is_deleted_with_neighbour(placed: Placed) -> bool {
    let Some(record) = placed
        .backup
        .and_then(|backup| backup.object.record.valid())
    else {
        return false;
    };
    let has_entry = |placed: Placed| record.webhooks.contains_key(&placed.webhook.name);
    !has_entry(placed) && placed.neighbours().any(has_entry)
}

/// A person's opening stays theirs until its time is up. We sign it, and add what a recovery needs.
fn acknowledged(opening: &Opening, diagnosis: &Diagnosis, situation: Situation) -> Opening {
    let policy = situation.policy;
    let may_extend =
        diagnosis.is(Health::Down) && policy.may_open() && !policy.protects(diagnosis.placed);
    let mut next = if may_extend {
        extended(opening, diagnosis)
    } else {
        opening.clone()
    };
    if let Holder::Person {
        acknowledged_by, ..
    } = &mut next.holder
    {
        acknowledged_by.get_or_insert_with(|| policy.node.clone());
    }
    next
}

/// The opening has our node's name, but another process wrote it since we connected. The later writer
/// keeps it, so two agents with one name settle at once, and a restarted one applies its new flags.
fn as_twin(opening: &Opening, diagnosis: &Diagnosis, situation: Situation) -> Next {
    let next = as_holder(opening, diagnosis, situation);
    match &next {
        Next::Respect
        | Next::Close(CloseReason::BackendAnswers | CloseReason::NeedStaysUnmet(_)) => next,
        Next::Hold(wanted) if wanted.extent == opening.extent => next,
        _ => Next::Yield,
    }
}

fn as_holder(opening: &Opening, diagnosis: &Diagnosis, situation: Situation) -> Next {
    let Situation { policy, now, .. } = situation;
    let is_out_of_overtime = now.has_lasted(diagnosis.timers.overdue_since, FRESH);
    if opening.is_manual() && !is_out_of_overtime && needs_it_as_it_is(diagnosis) {
        return Next::Respect;
    }
    if diagnosis.streak.is_none() {
        return if is_out_of_overtime {
            Next::Close(CloseReason::TimeUp)
        } else {
            Next::Respect
        };
    }
    if let Some(reason) = reason_to_close(opening, diagnosis, situation) {
        return Next::Close(reason);
    }
    let mut next = own_opening(diagnosis, situation);
    // An agent that may open nothing leaves an exemption as it is, and takes none over.
    if !policy.may_open() && !opening.is_full_bypass() && !opening.is_manual() {
        if !diagnosis.track.is_ours {
            return Next::Respect;
        }
        next = opening.clone();
    }
    next.since = opening.since.or(next.since);
    next.renewals = opening.renewals;
    // Rounded, so that openings made one after another are renewed in one pass, and share the listing that follows.
    if now.has_lasted(diagnosis.track.changed.rounded_down(SETTLE), RENEWAL) {
        next.renewals = next.renewals.wrapping_add(1);
    }
    Next::Hold(next)
}

/// A stopped backend is scaled back through the opening that it was stopped behind.
fn needs_it_as_it_is(diagnosis: &Diagnosis) -> bool {
    match diagnosis.scale_down {
        Some(ScaleDownPhase::Unread | ScaleDownPhase::Due) => true,
        Some(ScaleDownPhase::Starting) => diagnosis.backend_namespace.is_none(),
        _ => false,
    }
}

fn reason_to_close(
    opening: &Opening,
    diagnosis: &Diagnosis,
    situation: Situation,
) -> Option<CloseReason> {
    let Situation { policy, now, .. } = situation;
    if policy.protects(diagnosis.placed) {
        return Some(CloseReason::Protected);
    }
    let is_needless = diagnosis.blocked.is_empty() && diagnosis.unmet.is_empty();
    if opening.is_manual() && (diagnosis.is(Health::Up) || is_needless) {
        return Some(CloseReason::TimeUp);
    }
    if diagnosis.answers(now) && !diagnosis.lacks_endpoints() {
        // While calls fail for want of it, a missing need is no mere report.
        let has_waited = diagnosis.streak_has_lasted(PATIENCE, now)
            && !(diagnosis.missing().is_some() && diagnosis.calls_fail);
        match diagnosis.unmet.first() {
            _ if diagnosis.calls_fail => return has_waited.then_some(CloseReason::NothingVital),
            None if diagnosis.is_explained || has_waited => {
                return Some(CloseReason::BackendAnswers);
            }
            Some(need) if has_waited => return Some(CloseReason::NeedStaysUnmet(*need)),
            _ => {}
        }
    }
    if now.has_lasted(diagnosis.timers.harmless_since, SETTLE) {
        return Some(CloseReason::NothingVital);
    }
    // An agent that may open nothing keeps only what a stopped backend needs in order to start.
    if !policy.may_open()
        && diagnosis.timers.overdue_since.is_some()
        && diagnosis.scale_down.is_none()
    {
        return Some(CloseReason::TimeUp);
    }
    None
}

/// The opening that our flags call for now.
fn own_opening(diagnosis: &Diagnosis, situation: Situation) -> Opening {
    let now = situation.now.unix;
    // The end of a person's opening is no occasion for an automatic drop.
    let full_bypass = if diagnosis.is_open_by_hand() {
        FullBypass::Spent
    } else {
        diagnosis.full_bypass
    };
    let widest = if full_bypass == FullBypass::Spent {
        None
    } else {
        full_bypass_extent(diagnosis, situation)
    };
    let recorded = diagnosis
        .opening()
        .and_then(|opening| opening.full_bypass_since);
    let full_bypass_since = match full_bypass {
        FullBypass::Spent => recorded.or(Some(now)),
        _ if widest.is_none() => None,
        FullBypass::Since(since) => Some(since),
        FullBypass::Unused => Some(now),
    };
    Opening {
        extent: widest.unwrap_or_else(|| exemption(diagnosis)),
        holder: Holder::Agent(situation.policy.node.clone()),
        renewals: 0,
        since: Some(now),
        asked: None,
        full_bypass_since,
        attribution: Attribution::default(),
    }
}

/// An agent that has just come to an opening must not narrow it for want of having read why it is so.
fn exemption(diagnosis: &Diagnosis) -> Extent {
    let extended = diagnosis
        .extended
        .as_ref()
        .filter(|_| !diagnosis.is_explained);
    Extent::Exempt(extended.unwrap_or(&diagnosis.needed).clone())
}

fn full_bypass_extent(diagnosis: &Diagnosis, situation: Situation) -> Option<Extent> {
    let policy = situation.policy;
    if !policy.allows_full_bypass() || diagnosis.is_orphaned() {
        return None;
    }
    let present = diagnosis.opening().map(Opening::remedy);
    let may_change = present.is_none()
        || diagnosis.is(Health::Down)
            && !diagnosis.is_backing_off
            && diagnosis.scale_down.is_none();
    let may_be = |remedy| may_change || present == Some(remedy);
    if policy.remedy == Remedy::Delete
        && may_be(Remedy::Delete)
        && !is_entangled(diagnosis.placed, situation)
    {
        return Some(Extent::Delete);
    }
    if policy.remedy == Remedy::Drop && may_be(Remedy::Drop) {
        return Some(Extent::Drop);
    }
    let drop_after = policy.drop_after?;
    if present == Some(Remedy::Drop) {
        return Some(Extent::Drop);
    }
    let has_not_helped =
        present.is_some() && situation.now.has_lasted(diagnosis.track.opened, drop_after);
    (has_not_helped && may_change && could_start(diagnosis, situation)).then_some(Extent::Drop)
}

/// Deleting would take along a protected neighbour, or an opening that is not ours to widen.
fn is_entangled(placed: Placed, situation: Situation) -> bool {
    let policy = situation.policy;
    let must_stay = |opening: Opening| {
        let is_spent = !opening.is_full_bypass() && opening.full_bypass_since.is_some();
        opening.extent != Extent::Delete && (!opening.is_held_by(&policy.node) || is_spent)
    };
    let mut neighbours = placed.neighbours();
    neighbours.any(|one| policy.protects(one) || Opening::of(one).is_some_and(must_stay))
}

/// A drop cannot help a backend that has no replicas or no node.
fn could_start(diagnosis: &Diagnosis, situation: Situation) -> bool {
    let world = situation.world;
    let is_wanted = diagnosis
        .serving
        .is_some_and(|backend| match backend.wiring {
            Wiring::Host { .. } => true,
            Wiring::ClusterIp(_) => {
                !backend.ready.is_empty() || world.replicas_of(backend) > Some(0)
            }
            Wiring::Undialable(_) => false,
        });
    is_wanted
        && world
            .cluster()
            .is_some_and(|cluster| cluster.nodes.any_schedulable)
}
