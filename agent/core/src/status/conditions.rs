//! What is so now, and worth a line in the log: first the evidence, then what is left undone and why,
//! then trouble that the agent never acts on.

use std::collections::{BTreeMap, BTreeSet};

use super::finding::Finding;
use super::network;
use crate::admission::grade::Blocked;
use crate::admission::{denials, namespaces};
use crate::diagnosis::diagnose::Diagnosis;
use crate::model::{Address, Gather, Route, Situation, Stored, Timers, World};
use crate::opening::next::{Judged, Next};
use crate::outage::budgets::Budgets;
use crate::outage::streak::Health;
use crate::plan::event::{Condition, Obstacle, Service, SkipReason};
use crate::plan::write::{Object, Purpose, Write, WriteError};
use crate::timing::{PROBE_INTERVAL, RECENT, SETTLE};

pub fn evidence(judged: &[Judged], world: &World) -> Vec<Condition> {
    let diagnoses = judged.iter().map(|one| &one.diagnosis);
    let mut failing = BTreeSet::new();
    let mut causes: BTreeMap<&Address, &Blocked> = BTreeMap::new();
    for diagnosis in diagnoses {
        if diagnosis.is(Health::Down) && diagnosis.own_failure.is_some() {
            failing.insert(diagnosis.address());
        }
        if let Some(due) = diagnosis.due.as_ref().filter(|_| !diagnosis.is_open()) {
            let best = causes.entry(diagnosis.address()).or_insert(due);
            if due.grade > best.grade {
                *best = due;
            }
        }
    }
    let mut conditions = Vec::from_iter(failing.into_iter().cloned().map(Condition::Failing));
    conditions.extend(unrouted(judged, world));
    conditions.extend(causes.into_iter().map(|(backend, due)| Condition::Stuck {
        backend: backend.clone(),
        need: due.blockage.need,
        is_deadlock: due.grade.is_deadlock(),
    }));
    conditions
}

fn unrouted(judged: &[Judged], world: &World) -> Option<Condition> {
    let cluster = world.cluster()?;
    let mut services = BTreeMap::new();
    for diagnosis in judged
        .iter()
        .map(|one| &one.diagnosis)
        .filter(|one| one.is_stuck() || one.is_unrouted(world))
    {
        let address = diagnosis.serving.and_then(|backend| backend.cluster_ip());
        services.insert(Service::Backend(diagnosis.address().clone()), address);
    }
    if services.is_empty() {
        return None;
    }
    services.insert(Service::Api, cluster.api.cluster_ip());
    services.insert(
        Service::Dns,
        cluster.dns.as_ref().and_then(|dns| dns.cluster_ip()),
    );
    let mut empty = Vec::new();
    for (service, address) in services {
        let Some(address) = address else { continue };
        // It is one line for all, so it waits until all have been read.
        let route = world.route(Some(address))?;
        if matches!(route, Route::Backends(0) | Route::NotProgrammed) {
            empty.push((service, address, route));
        }
    }
    (!empty.is_empty()).then_some(Condition::Unrouted(empty))
}

/// The findings are those of the judged webhooks, in order.
pub fn of_webhooks(judged: &[Judged], findings: &[Finding], now: &Timers) -> Vec<Condition> {
    // Beside an opening, the neighbours that need none are not worth a line.
    let is_opening = |one: &&Judged| match one.next {
        Next::Open(_) => true,
        Next::Leave(SkipReason::NotYetStuck) => one.diagnosis.deadlock().is_some(),
        _ => one.diagnosis.outage.was_opened(),
    };
    let opening = judged.iter().filter(is_opening);
    let opening: BTreeSet<&Address> = opening.map(|one| one.diagnosis.address()).gather();
    let mut said: Vec<(&Address, SkipReason)> = Vec::new();
    let mut conditions = Vec::new();
    for (Judged { diagnosis, .. }, finding) in judged.iter().zip(findings) {
        let backend = diagnosis.address();
        if let Next::Leave(why) = finding.next
            && is_worth_a_line(why, diagnosis, finding, opening.contains(backend), now)
            && !said.contains(&(backend, why))
        {
            said.extend(is_about_the_backend(why).then_some((backend, why)));
            let webhook = finding.id.clone();
            conditions.push(Condition::LeftClosed {
                webhook,
                why,
                is_proved: finding.calls_fail,
            });
        }
        conditions.extend(of_webhook(diagnosis, finding));
    }
    blame_the_network(&mut conditions, findings);
    conditions
}

/// One line replaces those that would send a person to each unreachable backend.
fn blame_the_network(conditions: &mut Vec<Condition>, findings: &[Finding]) {
    let unreachable = network::unreachable(findings);
    let backends = network::backends(&unreachable);
    conditions.retain(|condition| match condition {
        Condition::LeftClosed {
            webhook,
            why: SkipReason::NothingVital | SkipReason::FailsOpen,
            ..
        } => !unreachable.iter().any(|one| one.id == *webhook),
        Condition::NeedsPerson {
            backend,
            why: Obstacle::Unreachable,
        } => !backends.contains(backend),
        _ => true,
    });
    let unreachable = network::unreachable(findings.iter().filter(|one| one.is_published));
    if !unreachable.is_empty() {
        let needs_person = unreachable
            .iter()
            .any(|one| one.obstacle == Some(Obstacle::Unreachable));
        conditions.push(Condition::Unreachable {
            backends: network::backends(&unreachable),
            needs_person,
        });
    }
}

/// One line then stands for all its webhooks.
fn is_about_the_backend(why: SkipReason) -> bool {
    !matches!(
        why,
        SkipReason::Protected
            | SkipReason::LaterRelease
            | SkipReason::Full
            | SkipReason::Refused
            | SkipReason::RevertLoop
    )
}

fn of_webhook(diagnosis: &Diagnosis, finding: &Finding) -> Vec<Condition> {
    let id = &finding.id;
    let mut conditions = Vec::new();
    match finding.next {
        Next::Yield => conditions.push(Condition::Twin(id.clone())),
        _ if diagnosis.is_open() && diagnosis.is_orphaned() => {
            conditions.push(Condition::Orphaned(id.clone()))
        }
        _ => {}
    }
    let is_held_back = finding.next == Next::Leave(SkipReason::BackingOff)
        || diagnosis.is_open() && finding.refusal.is_some();
    if is_held_back && let Some(last_error) = &diagnosis.last_error {
        conditions.extend(cannot_write(
            Object::Configuration(id.parent()),
            &last_error.error,
        ));
    }
    let revert_loop = &diagnosis.timers.revert_loop;
    if revert_loop.gives_way() {
        conditions.push(Condition::GaveWay(
            finding.backend.clone(),
            revert_loop.guard_state,
        ));
    }
    if let Some(why) = &finding.obstacle {
        conditions.push(Condition::NeedsPerson {
            backend: finding.backend.clone(),
            why: why.clone(),
        });
    }
    conditions
}

fn is_worth_a_line(
    why: SkipReason,
    diagnosis: &Diagnosis,
    finding: &Finding,
    is_opening: bool,
    now: &Timers,
) -> bool {
    // Of the webhooks that need no action, only those that callers ran into get a line.
    let is_named = finding.failure.is_some();
    // What a backend lacks may take a moment to show.
    let has_lasted = diagnosis.is_explained && diagnosis.streak_has_lasted(SETTLE, now);
    match why {
        SkipReason::Answers if finding.calls_fail => true,
        // An Event may arrive before the line of the log that proves it.
        SkipReason::Answers => {
            finding.is_reported
                && !is_opening
                && diagnosis.streak_has_lasted(PROBE_INTERVAL * 2, now)
        }
        SkipReason::FailsOpen | SkipReason::NothingVital => is_named && has_lasted && !is_opening,
        SkipReason::NotYetStuck if !diagnosis.is(Health::Down) => true,
        SkipReason::NotYetStuck => has_lasted && !is_opening,
        SkipReason::Protected
        | SkipReason::RemedyNone
        | SkipReason::Paused
        | SkipReason::LaterRelease
        | SkipReason::Full
        | SkipReason::Refused
        | SkipReason::RevertLoop => true,
        SkipReason::Unobserved
        | SkipReason::NoFailedCall
        | SkipReason::JustClosed
        | SkipReason::BackingOff
        | SkipReason::AwaitsGuard
        | SkipReason::NotAsked
        | SkipReason::Reverted => false,
    }
}

/// A failed opening is reported with its webhook.
pub fn of_upkeep(write: &Write, budgets: &Budgets) -> Option<Condition> {
    let last_error = budgets.last_error(&write.object(), Purpose::Upkeep)?;
    match (write, &last_error.error) {
        (
            Write::Restart { pod, .. },
            error @ (WriteError::ReplacementRefused(_) | WriteError::ReplacementUntried),
        ) => Some(Condition::PodKept {
            namespace: pod.id.namespace.clone(),
            pod: Some(pod.id.clone()),
            error: Some(error.clone()),
        }),
        // The permission test names what is forbidden, and one failure may be a lost connection.
        (Write::Requeue { .. }, WriteError::Forbidden(_)) => None,
        (Write::Requeue { of, .. }, _) if !of.is_retried() || last_error.pacer.tries < 2 => None,
        (_, error) => cannot_write(write.object(), error),
    }
}

fn cannot_write(object: Object, error: &WriteError) -> Option<Condition> {
    (*error != WriteError::Conflict).then(|| Condition::CannotWrite {
        object,
        error: Some(error.clone()),
    })
}

pub fn beyond_our_reach(situation: Situation) -> Vec<Condition> {
    let Situation {
        policy, world, now, ..
    } = situation;
    let absent = namespaces::absent(&policy.recovery_namespaces, world).cloned();
    let mut conditions: Vec<Condition> = absent.map(Condition::AbsentNamespace).collect();
    if world.unreadable_ledger() == Some(&Stored::Damaged) {
        conditions.push(Condition::DamagedLedger);
    }
    for (name, all) in world
        .denials
        .iter()
        .filter(|(name, _)| world.has_webhook(name))
    {
        match denials::concern(all, policy, world) {
            Some((concern, seen)) if now.within(seen.last, RECENT) => {
                conditions.push(Condition::Denials(name.clone(), concern))
            }
            Some((_, seen)) if now.within(seen.last, RECENT * 2) => {
                conditions.push(Condition::DenialsStopped(name.clone()))
            }
            _ => {}
        }
    }
    for (lookalike, seen) in &world.lookalikes {
        if now.within(seen.last, RECENT) {
            conditions.push(Condition::Lookalike {
                kind: *lookalike,
                is_attested: seen.namespace.is_none(),
            });
        }
    }
    conditions
}
