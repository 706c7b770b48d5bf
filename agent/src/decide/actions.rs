//! Turns the verdicts on webhooks into one write for each configuration.

use std::rc::Rc;

use super::{
    Policy,
    diagnose::Case,
    expression::DROP,
    lifecycle::{Verdict, current_opening, may_discard},
    memory::Memory,
    plan::{Action, Change, Openings, Transition, is_as_wanted, record_of},
};
use crate::model::{Backup, Configuration, Now, Opening, Record, Remedy, Stored, World};

pub(super) type Judged<'a> = (Case<'a>, Verdict);

pub(super) fn actions(
    judged: &[Judged],
    policy: &Policy,
    memory: &mut Memory,
    world: &World,
    now: Now,
) -> Vec<Action> {
    let of = |config: &Rc<Configuration>| -> Vec<&Judged> {
        judged
            .iter()
            .filter(|(case, _)| Rc::ptr_eq(case.config, config))
            .collect()
    };
    let mut actions = Vec::new();
    let mut twins = std::mem::take(&mut memory.twins);
    for backup in world
        .backups
        .iter()
        .filter(|backup| backup.vault.record != Stored::Newer)
    {
        if !world.has_original(backup) {
            actions.extend(for_deleted(backup, &of(&backup.original), now));
            continue;
        }
        let version = format!("{} {}", backup.vault.uid, backup.vault.resource_version);
        let since = twins.remove(&version).unwrap_or(now.tick);
        memory.twins.insert(version, since);
        let opening = backup
            .original
            .webhooks
            .iter()
            .find_map(|webhook| backup.vault.opening(webhook));
        // Beside the very object that it was taken from, a backup may be about to be needed.
        let recreated = world
            .configurations
            .iter()
            .any(|config| backup.is_of(config) && config.uid != backup.original.uid);
        if recreated || may_discard(opening, policy, now.since(since)) {
            actions.push(Action::Restore {
                backup: backup.clone(),
                openings: Openings::new(),
                changes: Vec::new(),
            });
        }
    }
    for config in world
        .configurations
        .iter()
        .filter(|config| config.record != Stored::Newer)
    {
        let backed_up = world.backups.iter().any(|backup| backup.is_of(config));
        let discarding = backed_up
            && actions
                .iter()
                .any(|action| action.object() == config.reference());
        let action = for_live(config, &of(config), now).filter(|_| !discarding);
        // Another agent is between its backup and its delete.
        actions.extend(
            action.filter(|action| !(backed_up && matches!(action, Action::Delete { .. }))),
        );
    }
    actions
}

fn for_live(config: &Rc<Configuration>, judged: &[&Judged], now: Now) -> Option<Action> {
    let mut openings = Openings::new();
    for (case, verdict) in judged {
        let entry = match (verdict, case.webhook.condition(), case.opening()) {
            (Verdict::Open(opening) | Verdict::Hold(opening), ..) => {
                (expression(case, opening), opening.clone())
            }
            (Verdict::Respect, Some(expression), Some(opening)) => {
                (expression.to_owned(), opening.clone())
            }
            // Without a record and without observations there is nothing to go by yet.
            (Verdict::Respect, ..) => return None,
            (Verdict::Leave(_) | Verdict::Close, ..) => continue,
        };
        openings.insert(case.webhook.name.clone(), entry);
    }
    if is_as_wanted(config, &openings) {
        return None;
    }
    let mut changes = changes(judged, now);
    let config = config.clone();
    let Some((_, deletion)) = openings
        .values()
        .find(|(_, opening)| opening.remedy == Remedy::Delete)
    else {
        return Some(Action::Edit {
            config,
            openings,
            changes,
        });
    };
    // A backup must hold the owner's object, so stale traces of ours go first.
    if config.is_marked() {
        return Some(Action::Edit {
            config,
            openings: Openings::new(),
            changes: Vec::new(),
        });
    }
    // All go together, so the narrower wish of a neighbour cannot be recorded.
    let mut record = record_of(&openings);
    record
        .webhooks
        .values_mut()
        .for_each(|opening| *opening = deletion.clone());
    changes
        .iter_mut()
        .for_each(|change| change.what = Transition::Opened(Remedy::Delete));
    Some(Action::Delete {
        config,
        record,
        changes,
    })
}

fn for_deleted(backup: &Backup, judged: &[&Judged], now: Now) -> Option<Action> {
    // The webhooks that it was deleted for decide; all of them if the record is lost.
    let explained = judged.iter().any(|(case, _)| case.opening().is_some());
    let deciding: Vec<&Judged> = judged
        .iter()
        .copied()
        .filter(|(case, _)| !explained || case.opening().is_some())
        .collect();
    // Its Service is gone, so the product was uninstalled. Re-creating it would be a new outage.
    if deciding.iter().any(|(case, _)| case.is_orphaned()) {
        return None;
    }
    let mut record = Record::default();
    let mut openings = Openings::new();
    for (case, verdict) in &deciding {
        let name = case.webhook.name.clone();
        match verdict {
            Verdict::Hold(opening) if opening.remedy != Remedy::Delete => {
                openings.insert(name, (expression(case, opening), opening.clone()));
            }
            Verdict::Hold(opening) => _ = record.webhooks.insert(name, opening.clone()),
            Verdict::Respect => _ = record.webhooks.insert(name, case.opening()?.clone()),
            _ => {}
        }
    }
    let backup = backup.clone();
    // Whether the Service exists is known only once the backend has been read.
    if record.webhooks.is_empty() && deciding.iter().all(|(case, _)| case.backend.is_some()) {
        return Some(Action::Restore {
            backup,
            openings,
            changes: changes(&deciding, now),
        });
    }
    let renewed = record
        .webhooks
        .iter()
        .any(|(name, opening)| match &backup.vault.record {
            Stored::Record(stored) => stored.webhooks.get(name) != Some(opening),
            _ => true,
        });
    renewed.then_some(Action::Renew { backup, record })
}

fn expression(case: &Case, opening: &Opening) -> String {
    match (opening.remedy, case.webhook.condition()) {
        (_, Some(manual)) if opening.until.is_some() => manual.to_owned(),
        (Remedy::Drop, _) => DROP.to_owned(),
        _ => case.exemption.expression(),
    }
}

fn changes(judged: &[&Judged], now: Now) -> Vec<Change> {
    let transition = |(case, verdict): &Judged| {
        let before = current_opening(case, now);
        match verdict {
            Verdict::Open(opening) => Some(Transition::Opened(opening.remedy)),
            Verdict::Close => {
                let by_our_clock = case
                    .timers
                    .last_opened
                    .filter(|_| case.timers.expect_open)
                    .map(|at| now.since(at));
                Some(Transition::Closed {
                    after: by_our_clock.or(case.opening().map(|opening| opening.age(now))),
                })
            }
            Verdict::Hold(after) if after.remedy.is_wide() && !before.remedy.is_wide() => {
                Some(Transition::Widened)
            }
            Verdict::Hold(after) if !after.remedy.is_wide() && before.remedy.is_wide() => {
                Some(Transition::Narrowed)
            }
            Verdict::Hold(after) if after.holder != before.holder && after.until.is_none() => {
                Some(Transition::TookOver {
                    from: before.holder,
                })
            }
            _ => None,
        }
    };
    judged
        .iter()
        .filter_map(|one| {
            Some(Change {
                id: one.0.id.clone(),
                what: transition(one)?,
            })
        })
        .collect()
}
