//! What a person's command does with a webhook. It overrides any agent, touches only what it names, and
//! never fights for long.

use super::{Next, extended};
use crate::{
    diagnose::Diagnosis,
    event::Restraint,
    intent::{close::CloseIntent, open::OpenIntent},
    model::{Attribution, Now, Remedy, Stored},
    phase::{Extent, Holder, Opening},
    situation::Situation,
    stops::StopPhase,
    streak::Health,
    timing::{COMMAND_LIMIT, GUARD_DELAY, PATIENCE},
    write::CloseReason,
};

pub fn unchanged(diagnosis: &Diagnosis, why: Restraint) -> Next {
    if diagnosis.is_open() {
        Next::Respect
    } else {
        Next::Leave(why)
    }
}

fn may_open(diagnosis: &Diagnosis) -> bool {
    let config = diagnosis.placed.config;
    diagnosis.is_surveyed && !config.forbids_opening && config.record != Stored::Newer
}

pub fn open(diagnosis: &Diagnosis, intent: &OpenIntent, situation: Situation) -> Next {
    if !situation.intent.names(&diagnosis.id) {
        let is_in_the_way = diagnosis.placed.backup.is_some()
            && situation.intent.reaches(&diagnosis.placed.config.id)
            && intent.remedy != Remedy::Delete;
        if is_in_the_way {
            return Next::Close(CloseReason::WithNeighbour);
        }
        return unchanged(diagnosis, Restraint::NotAsked);
    }
    if !may_open(diagnosis) {
        return unchanged(diagnosis, Restraint::Unobserved);
    }
    // One patch opens all webhooks of a configuration, and would be refused whole.
    if diagnosis.placed.webhook.is_full() && intent.remedy != Remedy::Delete {
        return unchanged(diagnosis, Restraint::Full);
    }
    if let Some(opening) = diagnosis.opening()
        && intent.is_met_by(opening)
    {
        return Next::Hold(extended(opening, diagnosis));
    }
    if let Some(opened) = diagnosis.track.opened_by_us {
        // A backend that is being stopped may revert it with its last breath.
        let was_in_reach = diagnosis
            .all_stopped_since
            .is_none_or(|stopped| opened < stopped);
        let is_newly_guarded = diagnosis
            .guarded_since
            .is_some_and(|since| opened < since.plus(GUARD_DELAY));
        // A command tries the guard once.
        let has_not_helped =
            diagnosis.timers.contest.was_guarded && diagnosis.guarded_since.is_none();
        let awaits_guard = diagnosis.awaits_guard(situation.now) && !has_not_helped;
        let may_hold = was_in_reach || is_newly_guarded || awaits_guard;
        if !may_hold || intent.has_run_out(situation.now) {
            return unchanged(diagnosis, Restraint::Reverted);
        }
        if awaits_guard && !diagnosis.is_open() {
            return Next::Leave(Restraint::AwaitsGuard);
        }
    }
    Next::Open(Opening {
        attribution: intent.attribution.clone(),
        ..by_hand(diagnosis, intent.remedy, intent.began.unix, intent.until())
    })
}

fn by_hand(diagnosis: &Diagnosis, remedy: Remedy, began: i64, until: i64) -> Opening {
    let earlier = diagnosis
        .opening()
        .and_then(|opening| opening.since)
        .filter(|since| *since < began);
    Opening {
        extent: match remedy {
            Remedy::Delete => Extent::Delete,
            Remedy::Drop => Extent::Drop,
            Remedy::Exempt | Remedy::None => Extent::Exempt(diagnosis.needed.expression.clone()),
        },
        holder: Holder::Person {
            until,
            witness: None,
        },
        beat: 0,
        since: earlier.or(Some(began)),
        asked: earlier.and(Some(began)),
        wide_since: None,
        attribution: Attribution::default(),
    }
}

pub fn close(diagnosis: &Diagnosis, intent: &CloseIntent, situation: Situation) -> Next {
    // If an agent has opened it again, it had a reason.
    let is_done = diagnosis.track.closed_by_us >= Some(intent.began.tick);
    if !situation.intent.names(&diagnosis.id) || is_done {
        return unchanged(diagnosis, Restraint::NotAsked);
    }
    let Some(opening) = diagnosis.opening() else {
        if !blocks_its_own_start(diagnosis, intent) {
            return Next::Leave(Restraint::NotAsked);
        }
        if diagnosis.awaits_guard(situation.now) {
            return Next::Leave(Restraint::AwaitsGuard);
        }
        let until = intent
            .began
            .plus(intent.patience.unwrap_or(COMMAND_LIMIT))
            .unix;
        return Next::Open(by_hand(diagnosis, Remedy::Exempt, intent.began.unix, until));
    };
    if !is_still_needed(opening, diagnosis, intent, situation.now) {
        return Next::Close(CloseReason::Requested);
    }
    if opening.is_manual() && diagnosis.is(Health::Down) {
        return Next::Hold(extended(opening, diagnosis));
    }
    Next::Respect
}

/// Someone closed it on its stopped or restarted backend, or created it anew, and it would keep that down.
fn blocks_its_own_start(diagnosis: &Diagnosis, intent: &CloseIntent) -> bool {
    let is_starting = matches!(diagnosis.stop, Some(StopPhase::Due | StopPhase::Starting));
    (is_starting || is_brought_back(diagnosis, intent) && diagnosis.lacks_endpoints())
        && diagnosis.is(Health::Down)
        && diagnosis.missing().is_some()
        && diagnosis.placed.webhook.fails_closed()
        && !diagnosis.placed.webhook.is_full()
        && may_open(diagnosis)
}

fn is_restarted(diagnosis: &Diagnosis, intent: &CloseIntent) -> bool {
    let pods = diagnosis.serving.and_then(|backend| backend.pods.as_ref());
    pods.is_some_and(|pods| intent.restarted.contains(pods))
}

fn is_brought_back(diagnosis: &Diagnosis, intent: &CloseIntent) -> bool {
    is_restarted(diagnosis, intent)
        || intent.patience.is_some() && intent.scales_back(&diagnosis.id.name)
}

/// A slice that could not be written still lists the old pods.
pub fn awaits_new_pod(diagnosis: &Diagnosis, intent: &CloseIntent) -> bool {
    let has_ready_pod = diagnosis.pods.into_iter().flatten().any(|pod| pod.is_ready);
    is_restarted(diagnosis, intent) && !has_ready_pod
        || is_brought_back(diagnosis, intent) && diagnosis.awaits_endpoints()
}

/// An automatic opening is simply undone. One made by hand was made to get its backend back.
fn is_still_needed(
    opening: &Opening,
    diagnosis: &Diagnosis,
    intent: &CloseIntent,
    now: Now,
) -> bool {
    let waits = intent.patience.is_some();
    let awaits_need = diagnosis.missing().is_some()
        && !diagnosis.is_orphaned()
        && now.since(intent.began.tick) < PATIENCE;
    let awaits_backend = diagnosis.awaits_endpoints() || awaits_new_pod(diagnosis, intent);
    match diagnosis.stop {
        Some(StopPhase::Starting) => waits,
        Some(_) => true,
        None => waits && opening.is_manual() && (awaits_backend || awaits_need),
    }
}
