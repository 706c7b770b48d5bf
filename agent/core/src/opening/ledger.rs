//! What the ledger should hold, and which openings must wait for it.
//!
//! An owner's rewrite erases our record, and a restart erases our memory. So two things that an outage gets
//! only once are first written to the ledger: an automatic drop or delete, and an opening by a new process
//! whose token bucket is still empty. If the ledger cannot be written, the opening goes ahead at the next token.

use std::collections::BTreeSet;

use super::next::{Judged, Next};
use crate::model::{
    Address, Configuration, Ledger, LedgerOutage, Opening, Situation, Stored, Timers, WebhookId,
    World, unix_after,
};
use crate::outage::scale_down::ScaleDownStatus;
use crate::outage::state::State;
use crate::plan::write::{Goal, Move, Object, Purpose, Write, WriteError};
use crate::timing::{TAKEOVER, WRITE_INTERVAL};

/// What the agent wants it to hold, but for scale-downs. Any agent removes a pause that has ended.
pub fn wanted(
    judged: &[Judged],
    well: &BTreeSet<&Address>,
    state: &State,
    situation: Situation,
) -> Ledger {
    let mut ledger = situation.world.ledger().clone();
    ledger.pause = state.pause.in_force(situation.now).cloned();
    ledger.withdraw_manual_openings(|id, entry| {
        let is_overdue =
            |one: &Judged| one.diagnosis.id == *id && one.diagnosis.timers.overdue_since.is_some();
        entry
            .until
            .is_none_or(|until| situation.now.has_reached_unix(until))
            || judged.iter().any(is_overdue)
    });
    ledger.outages.retain(|outage| {
        outage.manual.is_some() || !has_ended(outage, judged, well, state, situation)
    });
    for one in judged {
        if let Some(opening) = one.next.wanted()
            && needs_entry(one, opening, state, situation)
        {
            enter(&mut ledger, &one.diagnosis.id, opening, situation);
        }
    }
    ledger
}

pub fn write(mut ledger: Ledger, scale_downs: &[ScaleDownStatus], world: &World) -> Option<Write> {
    let (stored, present) = (world.ledger.as_ref(), world.ledger());
    for status in scale_downs {
        ledger
            .scale_downs
            .retain(|scale_down| scale_down.deployment != status.scale_down.deployment);
        if status.belongs_in_ledger {
            ledger.scale_downs.push(status.scale_down.clone());
        }
    }
    ledger
        .scale_downs
        .sort_by(|one, other| one.deployment.cmp(&other.deployment));
    let is_as_wanted = match stored.map(|stored| &stored.contents) {
        Some(Stored::Newer | Stored::Damaged) => true,
        Some(_) => ledger == *present && !ledger.is_empty(),
        None => ledger.is_empty(),
    };
    let webhooks = ledger.outages.iter().map(|outage| outage.webhook.clone());
    let adds = webhooks.filter(|id| present.outage(id).is_none()).collect();
    (!is_as_wanted).then(|| Write::Ledger {
        stored: stored.map(|stored| stored.object.clone()),
        ledger,
        adds,
    })
}

fn has_ended(
    outage: &LedgerOutage,
    judged: &[Judged],
    well: &BTreeSet<&Address>,
    state: &State,
    situation: Situation,
) -> bool {
    let Situation { policy, world, now } = situation;
    let diagnosis = judged
        .iter()
        .map(|one| &one.diagnosis)
        .find(|one| one.id == outage.webhook);
    if diagnosis.is_some_and(|diagnosis| diagnosis.is_open()) {
        return false;
    }
    let unchanged_since = world
        .ledger
        .as_ref()
        .and_then(|ledger| state.unchanged_since(&ledger.object));
    let is_abandoned = now.has_lasted(unchanged_since, TAKEOVER);
    match diagnosis {
        // Its owner may be about to create it again.
        None => is_abandoned,
        // A backend that is well from here may still be down from the holder's node.
        Some(diagnosis) => {
            well.contains(diagnosis.address()) && (outage.holder == policy.node || is_abandoned)
        }
    }
}

fn needs_entry(one: &Judged, opening: &Opening, state: &State, situation: Situation) -> bool {
    let Situation {
        policy, world, now, ..
    } = situation;
    if opening.is_manual() {
        return false;
    }
    if opening.full_bypass_since.is_some() && policy.allows_full_bypass() {
        return true;
    }
    let config = one.diagnosis.placed.config;
    matches!(one.next, Next::Open(_))
        && !state.budgets.has_first_token(now)
        && !state
            .budgets
            .has_written(&Object::Configuration(config.id.clone()))
        && !is_untouched(config, now)
        && !world
            .ledger()
            .outages
            .iter()
            .any(|outage| outage.webhook.parent() == config.id)
}

fn enter(ledger: &mut Ledger, id: &WebhookId, opening: &Opening, situation: Situation) {
    let outage = ledger.enter(id);
    if outage.holder.is_empty() {
        outage.holder.clone_from(&situation.policy.node);
    }
    outage.full_bypass_since = outage.full_bypass_since.or(opening.full_bypass_since);
    outage.spent |= opening.full_bypass_since.is_some() && !opening.is_full_bypass();
}

/// Its webhooks have never been edited, so no earlier process has opened it lately.
fn is_untouched(config: &Configuration, now: &Timers) -> bool {
    config.generation == 1
        && config
            .created
            .is_some_and(|created| now.has_reached_unix(unix_after(created, WRITE_INTERVAL)))
}

/// Whether a write may go ahead although its object's token bucket is empty.
pub fn may_borrow(write: &Write, state: &State, now: &Timers) -> bool {
    if state.budgets.has_written(&write.object()) {
        return false;
    }
    match write {
        Write::Ledger { adds, .. } => !adds.is_empty(),
        Write::Configuration {
            edit,
            purpose: Purpose::Open,
            moves,
        } => {
            let is_entered =
                |moved: &Move| state.tracks.get(&moved.webhook).outage.is_entered_by_us;
            is_untouched(edit.configuration(), now) || moves.iter().any(is_entered)
        }
        _ => false,
    }
}

/// Whether a write would begin an automatic drop or delete that the ledger does not show yet.
pub fn must_wait(write: &Write, state: &State, situation: Situation) -> bool {
    let Write::Configuration {
        purpose: Purpose::Open,
        moves,
        ..
    } = write
    else {
        return false;
    };
    let world = situation.world;
    let last_error = state.budgets.last_error(&Object::Ledger, Purpose::Upkeep);
    let is_unwritable = last_error
        .is_some_and(|last_error| last_error.error != WriteError::Conflict)
        || world.unreadable_ledger().is_some();
    let is_full_bypass = |moved: &&Move| matches!(&moved.to, Goal::Open(opening) if opening.is_full_bypass() && !opening.is_manual());
    let is_shown = |moved: &Move| {
        let outage = world.ledger().outage(&moved.webhook);
        outage.is_some_and(|outage| outage.full_bypass_since.is_some())
    };
    let full_bypass: Vec<&Move> = moves.iter().filter(is_full_bypass).collect();
    !is_unwritable && !full_bypass.is_empty() && !full_bypass.into_iter().any(is_shown)
}
