//! What is so now, and worth a line in the log: first the evidence, then what is left undone and why,
//! then trouble that the agent never acts on.

use std::collections::BTreeMap;

use crate::{
    attempts::Attempts,
    blocking::namespaces,
    denials,
    diagnose::Diagnosis,
    event::{Condition, Restraint, Service},
    finding::Finding,
    lifecycle::{Judged, Next},
    model::{Route, World},
    situation::Situation,
    streak::Health,
    timing::RECENT,
    write::{Object, Purpose, Write, WriteError},
};

pub fn evidence(judged: &[Judged], world: &World) -> Vec<Condition> {
    let diagnoses = judged.iter().map(|one| &one.diagnosis);
    let mut conditions = Vec::new();
    for diagnosis in diagnoses.clone() {
        if diagnosis.is(Health::Down)
            && diagnosis.failure.is_some()
            && world.failures.contains_key(&diagnosis.id.name)
        {
            conditions.push(Condition::Failing(diagnosis.id.name.clone()));
        }
    }
    conditions.extend(unrouted(judged, world));
    let mut cycles = BTreeMap::new();
    for diagnosis in diagnoses.filter(|one| one.is_stuck && !one.is_orphaned()) {
        if let Some(cycle) = &diagnosis.cycle {
            let named = cycles.entry(diagnosis.address()).or_insert(cycle);
            if named.need.is_presumed() && !cycle.need.is_presumed() {
                *named = cycle;
            }
        }
    }
    for (backend, cycle) in cycles {
        conditions.push(Condition::Deadlock {
            backend: backend.clone(),
            cycle: cycle.clone(),
        });
    }
    conditions
}

fn unrouted(judged: &[Judged], world: &World) -> Option<Condition> {
    let cluster = world.cluster()?;
    let mut services = BTreeMap::new();
    for diagnosis in judged
        .iter()
        .map(|one| &one.diagnosis)
        .filter(|one| one.is(Health::Down))
    {
        let address = diagnosis.serving.and_then(|backend| backend.cluster_ip());
        services.insert(Service::Backend(diagnosis.address().clone()), address);
    }
    if services.is_empty() {
        return None;
    }
    services.insert(Service::Api, cluster.api.address);
    services.insert(
        Service::Dns,
        cluster.dns.as_ref().and_then(|dns| dns.address),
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

pub fn of_webhook(diagnosis: &Diagnosis, finding: &Finding, world: &World) -> Vec<Condition> {
    let id = &finding.id;
    let mut conditions = Vec::new();
    match finding.next {
        Next::Leave(why) if is_worth_a_line(why, diagnosis, finding, world) => {
            conditions.push(Condition::LeftClosed {
                webhook: id.clone(),
                why,
            });
        }
        Next::Yield => conditions.push(Condition::Twin(id.clone())),
        _ if diagnosis.is_open() && diagnosis.is_orphaned() => {
            conditions.push(Condition::Orphaned(id.clone()))
        }
        _ => {}
    }
    let is_held_back = finding.next == Next::Leave(Restraint::BackingOff)
        || diagnosis.is_open() && finding.refusal.is_some();
    if is_held_back && let Some(setback) = &diagnosis.setback {
        conditions.extend(cannot_write(
            Object::Configuration(id.parent()),
            &setback.error,
        ));
    }
    let contest = &diagnosis.timers.contest;
    if contest.gives_way() {
        conditions.push(Condition::GaveWay(finding.backend.clone(), contest.defence));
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
    why: Restraint,
    diagnosis: &Diagnosis,
    finding: &Finding,
    world: &World,
) -> bool {
    // Of the webhooks that need no action, only those that callers ran into get a line.
    let is_named = world.failures.contains_key(&finding.id.name);
    match why {
        Restraint::Answers => is_named && finding.calls_fail,
        Restraint::FailsOpen | Restraint::NothingVital => is_named,
        // In a cycle the second probe is half a second away.
        Restraint::NotYetStuck => {
            diagnosis.is_explained && !(diagnosis.cycle.is_some() && diagnosis.is(Health::Down))
        }
        Restraint::Protected
        | Restraint::RemedyNone
        | Restraint::Paused
        | Restraint::LaterRelease
        | Restraint::Full
        | Restraint::Refused
        | Restraint::Contested => true,
        Restraint::Unobserved
        | Restraint::NoFailedCall
        | Restraint::JustClosed
        | Restraint::BackingOff
        | Restraint::AwaitsGuard
        | Restraint::NotAsked
        | Restraint::Reverted => false,
    }
}

/// A failed opening is reported with its webhook.
pub fn of_upkeep(write: &Write, attempts: &Attempts) -> Option<Condition> {
    let setback = attempts.setback(&write.object(), Purpose::Upkeep)?;
    cannot_write(write.object(), &setback.error)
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
    for (name, all) in world
        .denials
        .iter()
        .filter(|(name, _)| world.has_webhook(name))
    {
        match denials::concern(all, policy, world) {
            Some((concern, seen)) if now.since(seen.last) < RECENT => {
                conditions.push(Condition::Denials(name.clone(), concern))
            }
            Some((_, seen)) if now.since(seen.last) < RECENT * 2 => {
                conditions.push(Condition::DenialsStopped(name.clone()))
            }
            _ => {}
        }
    }
    for (lookalike, seen) in &world.lookalikes {
        if now.since(seen.last) < RECENT {
            conditions.push(Condition::Lookalike(*lookalike));
        }
    }
    // File-based webhooks are not served by the API. Any other unknown name was simply deleted.
    for (name, failure) in &world.failures {
        if name.ends_with(".static.k8s.io")
            && now.within(failure.logged, RECENT)
            && !world.has_webhook(name)
        {
            conditions.push(Condition::FileBased(name.clone()));
        }
    }
    conditions
}
