//! What a person's command does with a webhook. It overrides any agent, touches only what it names, and
//! never fights for long.

use unwedge_core::diagnosis::diagnose::Diagnosis;
use unwedge_core::model::{
    Attribution, Extent, Holder, Opening, Remedy, Situation, Stored, Tick, Timers,
};
use unwedge_core::opening::next::{Next, extended, may_change};
use unwedge_core::outage::scale_down::ScaleDownPhase;
use unwedge_core::outage::streak::Health;
use unwedge_core::plan::event::SkipReason;
use unwedge_core::plan::write::CloseReason;
use unwedge_core::timing::{GUARD_DELAY, PATIENCE};

use super::intent::close::CloseIntent;
use super::intent::open::OpenIntent;
use crate::manual::command::COMMAND_LIMIT;
use crate::manual::intent::Intent;

/// `all_stopped_since` is since when no pod that the command stops or restarts has been running.
pub fn next(
    diagnosis: &Diagnosis,
    intent: &Intent,
    all_stopped_since: Option<Tick>,
    situation: Situation,
) -> Next {
    let is_later =
        diagnosis.is_open() && diagnosis.placed.annotated_object().record == Stored::Newer;
    match intent {
        Intent::Open(intent) if !is_later => open(diagnosis, intent, all_stopped_since, situation),
        Intent::Close(intent) if may_change(diagnosis, situation.world) => {
            close(diagnosis, intent, situation)
        }
        _ => unchanged(diagnosis, SkipReason::NotAsked),
    }
}

fn unchanged(diagnosis: &Diagnosis, why: SkipReason) -> Next {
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

fn open(
    diagnosis: &Diagnosis,
    intent: &OpenIntent,
    all_stopped_since: Option<Tick>,
    situation: Situation,
) -> Next {
    if !diagnosis.is_chosen {
        let is_in_the_way = diagnosis.placed.backup.is_some()
            && intent.selection.reaches(&diagnosis.placed.config.id)
            && intent.remedy != Remedy::Delete;
        if is_in_the_way {
            return Next::Close(CloseReason::WithNeighbour);
        }
        return unchanged(diagnosis, SkipReason::NotAsked);
    }
    if !may_open(diagnosis) {
        return unchanged(diagnosis, SkipReason::Unobserved);
    }
    // One patch opens all webhooks of a configuration, and would be refused whole.
    if diagnosis.placed.webhook.is_full() && intent.remedy != Remedy::Delete {
        return unchanged(diagnosis, SkipReason::Full);
    }
    if let Some(opening) = diagnosis.opening()
        && intent.is_met_by(opening)
    {
        return Next::Hold(extended(opening, diagnosis));
    }
    if let Some(opened) = diagnosis.track.opened_by_us {
        // A backend that is being stopped may revert it with its last breath.
        let was_in_reach = all_stopped_since.is_none_or(|stopped| opened < stopped);
        let is_newly_guarded = diagnosis
            .guarded_since
            .is_some_and(|since| opened < since.plus(GUARD_DELAY));
        // A command tries the guard once.
        let has_not_helped =
            diagnosis.timers.revert_loop.was_guarded && diagnosis.guarded_since.is_none();
        let awaits_guard = diagnosis.awaits_guard(situation.now) && !has_not_helped;
        let may_hold = was_in_reach || is_newly_guarded || awaits_guard;
        if !may_hold || intent.has_run_out(situation.now) {
            return unchanged(diagnosis, SkipReason::Reverted);
        }
        if awaits_guard && !diagnosis.is_open() {
            return Next::Leave(SkipReason::AwaitsGuard);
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
            Remedy::Exempt | Remedy::None => Extent::Exempt(diagnosis.needed.clone()),
        },
        holder: Holder::Person {
            until,
            acknowledged_by: None,
        },
        renewals: 0,
        since: earlier.or(Some(began)),
        asked: earlier.and(Some(began)),
        full_bypass_since: None,
        attribution: Attribution::default(),
    }
}

fn close(diagnosis: &Diagnosis, intent: &CloseIntent, situation: Situation) -> Next {
    // If an agent has opened it again, it had a reason.
    let is_done = diagnosis.track.closed_by_us >= Some(intent.began.tick);
    if !diagnosis.is_chosen || is_done {
        return unchanged(diagnosis, SkipReason::NotAsked);
    }
    let Some(opening) = diagnosis.opening() else {
        if !blocks_its_own_start(diagnosis, intent) {
            return Next::Leave(SkipReason::NotAsked);
        }
        if diagnosis.awaits_guard(situation.now) {
            return Next::Leave(SkipReason::AwaitsGuard);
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
    let is_starting = matches!(
        diagnosis.scale_down,
        Some(ScaleDownPhase::Due | ScaleDownPhase::Starting)
    );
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
        || is_brought_back(diagnosis, intent) && awaits_endpoints(diagnosis)
}

/// An automatic opening is simply undone. One made by hand was made to get its backend back.
fn is_still_needed(
    opening: &Opening,
    diagnosis: &Diagnosis,
    intent: &CloseIntent,
    now: &Timers,
) -> bool {
    let waits = intent.patience.is_some();
    let awaits_need = diagnosis.missing().is_some()
        && !diagnosis.is_orphaned()
        && now.within(intent.began.tick, PATIENCE);
    let awaits_backend = awaits_endpoints(diagnosis) || awaits_new_pod(diagnosis, intent);
    match diagnosis.scale_down {
        Some(ScaleDownPhase::Starting) => waits,
        Some(_) => true,
        None => waits && opening.is_manual() && (awaits_backend || awaits_need),
    }
}

/// Its Service may yet get an endpoint, and has not been seen with one.
pub fn awaits_endpoints(diagnosis: &Diagnosis) -> bool {
    diagnosis.backend.is_none()
        || !diagnosis.is_tied
        || diagnosis.lacks_endpoints() && !diagnosis.is_orphaned()
}
