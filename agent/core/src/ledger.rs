//! What the ledger should hold, and which openings must wait for it.
//!
//! An owner's rewrite erases our record, and a restart erases our memory. So two things are written to
//! the ledger before they are done: an automatic drop or delete, of which an outage gets one, and an
//! opening that a new process makes before it has earned a write, of which an outage also gets one.
//! Neither needs the ledger for long: if it cannot be written, the opening goes ahead within the budget.

use std::collections::BTreeSet;

use crate::{
    intent::Intent,
    lifecycle::{Judged, Next},
    memory::Memory,
    model::{
        Address, Configuration, Ledger, LedgerOutage, Now, Stored, WebhookId, seconds_between,
    },
    phase::Opening,
    situation::Situation,
    stops::StopStatus,
    timing::{TAKEOVER, WRITE_INTERVAL},
    write::{Goal, Move, Object, Purpose, Write, WriteError},
};

pub(crate) fn write(
    judged: &[Judged],
    stops: &[StopStatus],
    well: &BTreeSet<&Address>,
    memory: &Memory,
    situation: Situation,
) -> Option<Write> {
    let stored = situation.world.ledger.as_ref();
    let present = situation.world.ledger();
    let mut ledger = present.clone();
    ledger.pause = memory.pause.wanted(situation.intent, situation.now);
    for status in stops {
        ledger
            .stops
            .retain(|stop| stop.deployment != status.stop.deployment);
        if status.belongs_in_ledger {
            ledger.stops.push(status.stop.clone());
        }
    }
    ledger
        .stops
        .sort_by(|one, other| one.deployment.cmp(&other.deployment));
    ledger
        .outages
        .retain(|outage| !has_ended(outage, judged, well, memory, situation));
    let mut adds = Vec::new();
    for one in judged {
        if let Some(opening) = one.next.wanted()
            && needs_entry(one, opening, memory, situation)
        {
            enter(
                &mut ledger,
                &one.diagnosis.id,
                opening,
                situation,
                &mut adds,
            );
        }
    }

    let is_as_wanted = match stored.map(|stored| &stored.contents) {
        Some(Stored::Newer | Stored::Damaged) => true,
        Some(_) => ledger == *present && !ledger.is_empty(),
        None => ledger.is_empty(),
    };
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
    memory: &Memory,
    situation: Situation,
) -> bool {
    let Situation {
        policy,
        intent,
        world,
        now,
    } = situation;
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
        .and_then(|ledger| memory.unchanged_since(&ledger.object));
    let is_abandoned = now.has_lasted(unchanged_since, TAKEOVER);
    match (intent, diagnosis) {
        (Intent::Open(_) | Intent::Pause(_), _) => false,
        (Intent::Close(close), _) => close.everything || intent.names(&outage.webhook),
        // Its owner may be about to create it again.
        (Intent::Heal, None) => is_abandoned,
        // A backend that is well from here may still be down from the holder's node.
        (Intent::Heal, Some(diagnosis)) => {
            well.contains(diagnosis.address()) && (outage.holder == policy.node || is_abandoned)
        }
    }
}

fn needs_entry(one: &Judged, opening: &Opening, memory: &Memory, situation: Situation) -> bool {
    let Situation {
        policy, world, now, ..
    } = situation;
    if opening.is_manual() {
        return false;
    }
    if opening.wide_since.is_some() && policy.may_open_wide() {
        return true;
    }
    let config = one.diagnosis.placed.config;
    matches!(one.next, Next::Open(_))
        && !memory.attempts.has_earned(now)
        && !memory
            .attempts
            .has_written(&Object::Configuration(config.id.clone()))
        && !is_untouched(config, now)
        && !world
            .ledger()
            .outages
            .iter()
            .any(|outage| outage.webhook.parent() == config.id)
}

fn enter(
    ledger: &mut Ledger,
    id: &WebhookId,
    opening: &Opening,
    situation: Situation,
    adds: &mut Vec<WebhookId>,
) {
    let spent = opening.wide_since.is_some() && !opening.is_wide();
    if let Some(outage) = ledger
        .outages
        .iter_mut()
        .find(|outage| outage.webhook == *id)
    {
        outage.wide_since = outage.wide_since.or(opening.wide_since);
        outage.spent |= spent;
        return;
    }
    adds.push(id.clone());
    ledger.outages.push(LedgerOutage {
        webhook: id.clone(),
        holder: situation.policy.node.clone(),
        wide_since: opening.wide_since,
        spent,
    });
}

/// Its webhooks have never been edited, so no earlier life has opened it lately.
fn is_untouched(config: &Configuration, now: Now) -> bool {
    config.generation == 1
        && config
            .created
            .is_some_and(|created| seconds_between(created, now.unix) >= WRITE_INTERVAL)
}

/// Whether a write may go ahead although its object has earned none yet.
pub(crate) fn may_borrow(write: &Write, memory: &Memory, now: Now) -> bool {
    if memory.attempts.has_written(&write.object()) {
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
                |moved: &Move| memory.tracks.get(&moved.webhook).outage.is_entered_by_us;
            is_untouched(edit.configuration(), now) || moves.iter().any(is_entered)
        }
        _ => false,
    }
}

/// Whether a write would begin an automatic drop or delete that the ledger does not show yet.
pub(crate) fn must_wait(write: &Write, memory: &Memory, situation: Situation) -> bool {
    let Write::Configuration {
        purpose: Purpose::Open,
        moves,
        ..
    } = write
    else {
        return false;
    };
    let world = situation.world;
    let setback = memory.attempts.setback(&Object::Ledger, Purpose::Upkeep);
    let is_unwritable = setback.is_some_and(|setback| setback.error != WriteError::Conflict)
        || world.unreadable_ledger().is_some();
    let is_wide = |moved: &&Move| matches!(&moved.to, Goal::Open(opening) if opening.is_wide() && !opening.is_manual());
    let is_shown = |moved: &Move| {
        let outage = world.ledger().outage(&moved.webhook);
        outage.is_some_and(|outage| outage.wide_since.is_some())
    };
    let wide: Vec<&Move> = moves.iter().filter(is_wide).collect();
    !is_unwritable && !wide.is_empty() && !wide.into_iter().any(is_shown)
}
