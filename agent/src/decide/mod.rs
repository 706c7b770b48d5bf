//! The pure core: no I/O, no runtime and no clock.

mod actions;
mod advice;
mod bystanders;
mod diagnose;
mod explain;
pub mod expression;
mod lifecycle;
mod memory;
mod plan;
mod policy;
mod recovery;
pub mod risk;
pub mod rules;
mod symptoms;
mod vital;

use std::collections::BTreeSet;

use actions::Judged;
pub use diagnose::{namespaces_to_read, recovery_namespaces};
use lifecycle::{Restraint, Verdict};
use memory::Health;
pub use memory::{Memory, backoff};
pub use plan::*;
pub use policy::{Glob, Policy};
pub use vital::is_draining;

use crate::model::{Address, LOOKBACK, Now, Remedy, Saved, Stopped, World};

/// Decides what to do about the world as it is now. Tell [`Memory::learn`] how each action ended.
pub fn step(policy: &Policy, memory: &mut Memory, world: &World, now: Now) -> Plan {
    let judge = |case| {
        let verdict = lifecycle::judge(&case, policy, world, now);
        (case, verdict)
    };
    let judged: Vec<Judged> = diagnose::diagnose(policy, memory, world, now)
        .into_iter()
        .map(judge)
        .collect();

    let mut plan = Plan {
        actions: actions::actions(&judged, policy, memory, world, now),
        ..Plan::default()
    };
    plan.actions.extend(uncordon(&judged, policy, world));
    plan.actions.extend(
        world
            .stopped
            .iter()
            .filter_map(|stopped| tend(stopped, policy, now)),
    );
    symptoms::explain(&judged, world, &mut plan.notices);
    explain::explain(&judged, policy, world, now, &mut plan);
    bystanders::explain(world, now, &mut plan.notices);
    recovery::advance(&mut memory.recovery, &judged, world, now, &mut plan);
    delay_retries(memory, now, &mut plan);
    plan.watch = watch(&judged, policy, memory, world);
    remember(judged, memory, now);
    plan
}

/// Scales a stopped backend back at its end time. Until then, signing it tells the command that we will.
fn tend(stopped: &Stopped, policy: &Policy, now: Now) -> Option<Action> {
    if now.unix >= stopped.saved.until {
        return Some(Action::ScaleBack(stopped.clone()));
    }
    let saved = Saved {
        holder: policy.node.clone(),
        ..stopped.saved.clone()
    };
    stopped.saved.holder.is_empty().then(|| {
        Action::Save(Stopped {
            saved,
            ..stopped.clone()
        })
    })
}

/// A boot since the cordon means that the drain is over, and that whoever began it failed to uncordon.
fn uncordon(judged: &[Judged], policy: &Policy, world: &World) -> Option<Action> {
    let nodes = &world.cluster.as_ref()?.nodes;
    let cordon = nodes
        .cordoned
        .iter()
        .find(|cordon| cordon.node == policy.node)?;
    let backend_waits = judged.iter().any(|(case, _)| {
        case.is(Health::Down) && case.backend.is_some_and(|backend| backend.has_pending_pods)
    });
    (policy.uncordon
        && policy.remedy != Remedy::None
        && !nodes.any_schedulable
        && nodes.cordoned.len() == nodes.total
        && backend_waits
        && policy.booted? > cordon.no_later_than?)
        .then(|| Action::Uncordon(cordon.clone()))
}

fn delay_retries(memory: &mut Memory, now: Now, plan: &mut Plan) {
    memory
        .retries
        .retain(|object, _| plan.actions.iter().any(|action| action.object() == *object));
    plan.actions.retain(|action| {
        memory
            .retries
            .get(&action.object())
            .is_none_or(|retry| retry.is_due(now))
    });
    for (object, retry) in &memory.retries {
        if let Some(error) = &retry.error {
            let text = format!("cannot write {object}: {error}; retrying");
            plan.notices
                .push(Notice::new(Level::Warn, format!("write {object}"), text));
        }
    }
}

fn watch(judged: &[Judged], policy: &Policy, memory: &Memory, world: &World) -> Watch {
    let mut watch = Watch {
        urgent: memory.recovery.is_some(),
        ..Watch::default()
    };
    for (case, verdict) in judged {
        let recovering = memory
            .recovery
            .as_ref()
            .is_some_and(|recovery| recovery.backends.contains(case.address()));
        if case.failure.is_some() || case.is_open() || recovering {
            let bundles = watch.backends.entry(case.address().clone()).or_default();
            bundles.insert(case.webhook.target.ca_bundle.clone());
            watch.urgent |= !matches!(verdict, Verdict::Leave(Restraint::Answers));
            if case.is(Health::Down) || case.streak.is_none() {
                watch
                    .routes
                    .extend(case.backend.and_then(|backend| backend.cluster_ip()));
            }
        }
    }
    if !watch.backends.is_empty() || watch.urgent {
        watch.namespaces = namespaces_to_read(&policy.recovery_namespaces, watch.backends.keys());
    }
    if let Some(cluster) = world.cluster.as_ref().filter(|_| watch.urgent) {
        watch.routes.extend(
            cluster
                .api
                .address
                .into_iter()
                .chain(cluster.dns.and_then(|dns| dns.address)),
        );
    }
    watch
}

/// Stores the timers, and forgets the outages of backends that are well again.
fn remember(judged: Vec<Judged>, memory: &mut Memory, now: Now) {
    let is_well = |(case, verdict): &Judged| {
        *verdict == Verdict::Leave(Restraint::Answers)
            && case.answers(now)
            && !case.failed_within(diagnose::SETTLE, now)
    };
    let unwell: BTreeSet<Address> = judged
        .iter()
        .filter(|one| !is_well(one))
        .map(|(c, _)| c.address().clone())
        .collect();
    memory.cleared.retain(|_, at| now.since(*at) < LOOKBACK);
    memory
        .webhooks
        .retain(|_, timers| now.within(timers.closed.max(timers.last_opened), LOOKBACK));
    for (mut case, _) in judged {
        if !unwell.contains(case.address()) {
            // Only up to the last call that we know of: a line may still be on its way through the log.
            memory.cleared.extend(
                case.failure
                    .map(|failure| (case.address().clone(), failure.calls.last)),
            );
            case.timers.end_outage();
        } else if case.is_open() && lifecycle::current_opening(&case, now).remedy.is_wide() {
            let automatic = case.opening().is_none_or(|opening| opening.until.is_none());
            case.timers.wide_since = case.timers.wide_since.or(automatic.then_some(now.tick));
        }
        memory.webhooks.insert(case.id, case.timers);
    }
}
