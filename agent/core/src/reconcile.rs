//! Desired against actual: the writes that would close the gap, in order.
//!
//! The ledger and the guard come first, then one write for each configuration, then Deployments, pods and
//! the node. So a backend is stopped only behind open webhooks. A write is planned afresh by every step
//! until the cluster shows it, and [`admit`] alone decides when it may be tried.

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::model::{
    Backup, Configuration, Extent, Holder, Ledger, Namespace, Now, Opening, Record, Situation,
    Stored, Tick, deletion_entry,
};
use crate::opening::next::{Judged, Next};
use crate::opening::{guard, ledger};
use crate::outage::scale_down::{self, ScaleDownStatus};
use crate::outage::state::State;
use crate::plan::write::{Edit, Goal, Move, Openings, Purpose, Write, record_of};
use crate::timing::TAKEOVER;

/// What the agent, or a person's command, wants the cluster to show.
pub struct Wanted<'a> {
    pub webhooks: &'a [Judged<'a>],
    pub scale_downs: &'a [ScaleDownStatus],
    /// But for its scale-downs, which come from the above.
    pub ledger: Ledger,
    /// The owners that the guard need not hold once nothing of theirs is open.
    pub released: BTreeSet<Namespace>,
    /// Remove a backup beside its original without waiting for whoever made it.
    pub discards_backups: bool,
}

pub fn reconcile(wanted: &Wanted, state: &State, situation: Situation) -> Vec<Write> {
    let world = situation.world;
    let mut writes = Vec::from_iter(ledger::write(
        wanted.ledger.clone(),
        wanted.scale_downs,
        world,
    ));
    writes.extend(guard::write(
        wanted.webhooks,
        &wanted.released,
        state,
        situation,
    ));
    writes.extend(configurations(wanted, state, situation));
    let scale_downs = wanted.scale_downs.iter();
    writes.extend(scale_downs.filter_map(|status| scale_down::scale_back(status, world)));
    writes
}

fn configurations(wanted: &Wanted, state: &State, situation: Situation) -> Vec<Write> {
    let (world, now) = (situation.world, **situation.now);
    let mut writes = Vec::new();
    // Webhooks are judged in the order of their configurations.
    let mut rest = wanted.webhooks.iter().peekable();
    for (config, deleted) in world.all_configurations() {
        let is_own = |one: &&Judged| Rc::ptr_eq(one.diagnosis.placed.config, config);
        let own: Vec<&Judged> = std::iter::from_fn(|| rest.next_if(is_own)).collect();
        let backup = world
            .backups
            .iter()
            .find(|backup| backup.original.id == config.id);
        let is_later = config.record == Stored::Newer
            || backup.is_some_and(|backup| backup.object.record == Stored::Newer);
        if is_later {
            continue;
        }
        let write = match (deleted, backup) {
            (Some(backup), _) => for_deleted(backup, &own, now),
            (None, Some(backup))
                if wanted.discards_backups || may_discard(backup, config, state, situation) =>
            {
                Some(Write::Configuration {
                    edit: Edit::Restore {
                        backup: backup.clone(),
                        openings: Openings::new(),
                    },
                    purpose: Purpose::Upkeep,
                    moves: Vec::new(),
                })
            }
            // Someone else is between their backup and their deletion.
            (None, Some(_)) if deletion(&own).is_some() => None,
            (None, _) => for_live(config, &own, now),
        };
        writes.extend(write.map(|write| (turn(&own), write)));
    }
    writes.sort_by_key(|(turn, _)| *turn);
    writes.into_iter().map(|(_, write)| write).collect()
}

/// What a write does to a webhook, the most urgent first.
#[derive(PartialEq, Eq, PartialOrd, Ord, Clone, Copy)]
enum Urgency {
    OpensOrCloses,
    ChangesExtent,
    Renewals,
}

/// A slow server may take only some writes of a plan. Among equals, whatever has waited longest goes first.
fn turn(judged: &[&Judged]) -> (Option<Urgency>, Option<Tick>) {
    let urgency = |one: &&Judged| match (one.diagnosis.opening(), desired(one)) {
        (Some(_), None) | (None, Some(_)) => Urgency::OpensOrCloses,
        (Some(before), Some(after)) if before.extent != after.extent => Urgency::ChangesExtent,
        _ => Urgency::Renewals,
    };
    let changed = judged.iter().map(|one| one.diagnosis.track.changed).max();
    (judged.iter().map(urgency).min(), changed)
}

/// Beside the very object that it was taken from, a backup may be about to be needed.
fn may_discard(backup: &Backup, live: &Configuration, state: &State, situation: Situation) -> bool {
    if live.uid != backup.original.uid {
        return true;
    }
    let entry = backup
        .object
        .record
        .valid()
        .and_then(|record| record.webhooks.values().next());
    match entry.map(|entry| Opening::explained(Extent::Delete, entry).holder) {
        None | Some(Holder::Nobody) => true,
        Some(Holder::Agent(node)) if node == situation.policy.node => true,
        Some(_) => situation
            .now
            .has_lasted(state.unchanged_since(&backup.object), TAKEOVER),
    }
}

/// The opening that a webhook is to have after this step.
fn desired<'a>(one: &'a Judged) -> Option<&'a Opening> {
    match &one.next {
        Next::Open(opening) | Next::Hold(opening) => Some(opening),
        Next::Respect | Next::Yield => one.diagnosis.opening(),
        Next::Leave(_) | Next::Close(_) => None,
    }
}

fn deletion<'a>(judged: &[&'a Judged]) -> Option<&'a Opening> {
    judged
        .iter()
        .filter_map(|one| desired(one))
        .find(|opening| opening.extent == Extent::Delete)
}

fn openings(judged: &[&Judged], now: Now) -> Openings {
    let mut openings = Openings::new();
    for one in judged {
        if let Some(opening) = desired(one)
            && let Some(condition) = opening.extent.condition()
        {
            openings.insert(
                one.diagnosis.id.name.clone(),
                (condition, opening.entry(now.unix)),
            );
        }
    }
    openings
}

fn moves(judged: &[&Judged]) -> Vec<Move> {
    let mut moves = Vec::new();
    for Judged { diagnosis, next } in judged {
        let to = match next {
            Next::Open(opening) | Next::Hold(opening) if diagnosis.opening() != Some(opening) => {
                Goal::Open(opening.clone())
            }
            Next::Close(reason) => Goal::Closed(*reason),
            _ => continue,
        };
        moves.push(Move {
            webhook: diagnosis.id.clone(),
            to,
        });
    }
    moves
}

fn purpose(judged: &[&Judged]) -> Purpose {
    let opens = |one: &&Judged| match (&one.next, one.diagnosis.opening()) {
        (Next::Open(_), _) => true,
        (Next::Hold(after), Some(before)) => {
            after.is_full_bypass() && after.remedy() != before.remedy()
        }
        _ => false,
    };
    if judged.iter().any(opens) {
        Purpose::Open
    } else {
        Purpose::Upkeep
    }
}

fn for_live(config: &Rc<Configuration>, judged: &[&Judged], now: Now) -> Option<Write> {
    let purpose = purpose(judged);
    if let Some(deletion) = deletion(judged) {
        // All go together, so a narrower opening of a neighbour cannot be recorded.
        let concerned = judged.iter().filter(|one| desired(one).is_some());
        let record = Record::of(
            concerned.map(|one| (one.diagnosis.id.name.clone(), deletion.entry(now.unix))),
        );
        let moves = moves_to(&record, config);
        return Some(Write::Configuration {
            edit: Edit::Delete {
                config: config.clone(),
                record,
            },
            purpose,
            moves,
        });
    }
    let openings = openings(judged, now);
    let moves = moves(judged);
    // An opening without a record gets one from the agent that takes it, not from one that waits.
    let has_unexplained = judged
        .iter()
        .filter_map(|one| desired(one))
        .any(|opening| opening.since.is_none());
    if moves.is_empty() && (has_unexplained || !has_stale_traces(config, &openings)) {
        return None;
    }
    Some(Write::Configuration {
        edit: Edit::Patch {
            config: config.clone(),
            openings,
        },
        purpose,
        moves,
    })
}

fn has_stale_traces(config: &Configuration, openings: &Openings) -> bool {
    if openings.is_empty() {
        return config.labelled_open || config.record != Stored::Nothing;
    }
    !config.labelled_open || config.record != Stored::Valid(record_of(openings))
}

/// It stays deleted for as long as any of its webhooks is to, and then comes back whole.
fn for_deleted(backup: &Backup, judged: &[&Judged], now: Now) -> Option<Write> {
    let purpose = purpose(judged);
    if deletion(judged).is_none() {
        let edit = Edit::Restore {
            backup: backup.clone(),
            openings: openings(judged, now),
        };
        return Some(Write::Configuration {
            edit,
            purpose,
            moves: moves(judged),
        });
    }
    let stored = backup.object.record.valid();
    let mut record = stored.cloned().unwrap_or_else(|| Record::of([]));
    for Judged { diagnosis, next } in judged {
        if let Some(opening) = next
            .wanted()
            .filter(|opening| opening.extent == Extent::Delete)
        {
            record
                .webhooks
                .insert(diagnosis.id.name.clone(), opening.entry(now.unix));
        }
    }
    if record.webhooks.is_empty() || stored == Some(&record) {
        return None;
    }
    let moves = moves_to(&record, &backup.original);
    Some(Write::Configuration {
        edit: Edit::Renew {
            backup: backup.clone(),
            record,
        },
        purpose,
        moves,
    })
}

/// Where each webhook of a deleted configuration is once its backup has this record.
fn moves_to(record: &Record, config: &Configuration) -> Vec<Move> {
    let mut moves = Vec::new();
    for webhook in &config.webhooks {
        if let Some(entry) = deletion_entry(record, &webhook.name) {
            let to = Goal::Open(Opening::explained(Extent::Delete, entry));
            moves.push(Move {
                webhook: config.id_of(webhook),
                to,
            });
        }
    }
    moves
}

/// The writes that may be tried now.
pub fn admit(writes: &[Write], state: &State, situation: Situation) -> Vec<Write> {
    let (budgets, now) = (&state.budgets, situation.now);
    let may_go = |write: &&Write| {
        let object = write.object();
        !budgets.in_flight.contains(&object)
            && !budgets.is_backing_off(&object, write.purpose(), now)
            && (ledger::may_borrow(write, state, now) || budgets.has_token(&object, now))
            && !ledger::must_wait(write, state, situation)
    };
    writes.iter().filter(may_go).cloned().collect()
}
