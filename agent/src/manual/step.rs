//! One step of a person's command. The core observes, diagnoses and reconciles as it does for the agent, and the
//! intent says what is wanted.

use std::collections::{BTreeMap, BTreeSet};

use unwedge_core::admission::sources;
use unwedge_core::diagnosis::diagnose::{Diagnosis, diagnose};
use unwedge_core::model::{
    Address, Entry, Gather, Guard, Placed, Policy, Situation, Source, Tick, WebhookId,
};
use unwedge_core::opening::next::{Judged, Next};
use unwedge_core::opening::restart::Restarts;
use unwedge_core::opening::{guard, requeue};
use unwedge_core::outage::outages::Requeues;
use unwedge_core::outage::requeues::RequeueQueue;
use unwedge_core::outage::scale_down::ScaleDownStatus;
use unwedge_core::outage::state::State;
use unwedge_core::plan::write::{Object, Write};
use unwedge_core::reconcile::{Wanted, admit, reconcile};
use unwedge_core::status::conditions;
use unwedge_core::status::finding::{self, Finding};
use unwedge_core::step::{Plan, remember, well_backends};

use super::{lifecycle, progress, scale_down};
use crate::manual::intent::Intent;
use crate::manual::progress::Progress;

/// What a command remembers beside the core's state.
#[derive(Default)]
pub struct Stepper {
    /// Since when no pod that it stops or restarts has been running.
    all_stopped_since: Option<Tick>,
    requeues: BTreeMap<Address, Requeues>,
}

impl Stepper {
    pub fn step(
        &mut self,
        intent: &Intent,
        situation: Situation,
        state: &mut State,
    ) -> (Plan, Progress) {
        let Situation { world, now, .. } = situation;
        let ids = world.webhooks().map(Placed::id);
        let policy = &Policy {
            chosen: ids.filter(|id| intent.names(id)).gather(),
            ..situation.policy.clone()
        };
        let situation = Situation {
            policy,
            ..situation
        };

        let mut events = Vec::new();
        state.pause.observe(world, now);
        state.observe(situation, &mut events);
        let scale_downs =
            scale_down::observe(intent, &mut state.scale_downs, situation, &mut events);
        let has_old_pods =
            matches!(intent, Intent::Open(open) if !open.selection.old_pods(world).is_empty());
        let all_stopped = !has_old_pods
            && scale_downs
                .iter()
                .all(|status| scale_down::has_no_pods(status, world));
        self.all_stopped_since = now.true_since(all_stopped, self.all_stopped_since);

        let judge = |diagnosis| Judged {
            next: lifecycle::next(&diagnosis, intent, self.all_stopped_since, situation),
            diagnosis,
        };
        let judged: Vec<Judged> = diagnose(situation, state, &scale_downs)
            .into_iter()
            .map(judge)
            .collect();
        let wanted = writes(intent, &judged, &scale_downs, state, situation);
        let mut writes = admit(&wanted, state, situation);
        if !will_all_be_open(&judged, &writes) {
            writes.retain(|write| !write.needs_openings());
        }
        writes.extend(self.requeues(&judged, situation).writes());

        let finding = |one| finding::of(one, &state.outages, situation);
        let findings: Vec<Finding> = judged.iter().map(finding).collect();
        let mut conditions = conditions::of_webhooks(&judged, &findings, now);
        conditions.extend(state.enforcement.lapses(world, now));
        conditions.extend(conditions::beyond_our_reach(situation));
        let reads = reads(intent, &judged, &scale_downs, situation);
        let progress = progress::of(intent, &judged, &scale_downs, &wanted, state, situation);
        remember(&judged, &well_backends(&judged, now), state, now);
        (
            Plan {
                writes,
                reads,
                events,
                conditions,
                findings,
                ..Plan::default()
            },
            progress,
        )
    }

    fn requeues(&mut self, judged: &[Judged], situation: Situation) -> RequeueQueue {
        let mut by_backend: BTreeMap<&Address, Vec<&Diagnosis>> = BTreeMap::new();
        for Judged { diagnosis, .. } in judged {
            if diagnosis.is_chosen && requeue::could_come_up(diagnosis) {
                by_backend
                    .entry(diagnosis.address())
                    .or_default()
                    .push(diagnosis);
            }
        }
        let mut queue = RequeueQueue::default();
        for (backend, open) in by_backend {
            let requeues = self.requeues.entry(backend.clone()).or_default();
            requeue::backend(requeues, &open, &mut queue, situation);
        }
        queue
    }
}

fn writes(
    intent: &Intent,
    judged: &[Judged],
    scale_downs: &[ScaleDownStatus],
    state: &State,
    situation: Situation,
) -> Vec<Write> {
    let world = situation.world;
    let is_everything = matches!(intent, Intent::Close(close) if close.everything);
    let mut ledger = world.ledger().clone();
    match intent {
        Intent::Open(open) => {
            for Judged { diagnosis, .. } in judged
                .iter()
                .filter(|one| open.awaits_agent && one.diagnosis.is_chosen)
            {
                if let Some(opening) = diagnosis
                    .opening()
                    .filter(|opening| open.is_met_by(opening))
                {
                    let unsigned = Entry {
                        holder: String::new(),
                        ..opening.entry(situation.now.unix)
                    };
                    ledger.enter(&diagnosis.id).manual = Some(unsigned);
                }
            }
            // Once its time is up an agent removes it.
            ledger.withdraw_manual_openings(|id, _| {
                intent.names(id) && open.has_run_out(situation.now)
            });
        }
        Intent::Pause(pause) => ledger.pause.clone_from(pause),
        Intent::Close(_) => {
            ledger.pause = state.pause.in_force(situation.now).cloned();
            ledger.withdraw_manual_openings(|id, _| is_everything || intent.names(id));
            ledger.outages.retain(|outage| {
                let is_open =
                    |one: &Judged| one.diagnosis.id == outage.webhook && one.diagnosis.is_open();
                judged.iter().any(is_open) || !(is_everything || intent.names(&outage.webhook))
            });
        }
    }
    let owners = world
        .guard()
        .map(Guard::owners)
        .unwrap_or_default()
        .into_keys();
    let released = owners
        .filter(|owner| is_everything || guard::of_owner(owner, judged).any(|one| one.is_chosen));
    let wanted = Wanted {
        webhooks: judged,
        scale_downs,
        ledger,
        released: released.gather(),
        discards_backups: true,
    };
    let mut writes = reconcile(&wanted, state, situation);
    writes.retain(|write| match write.object() {
        Object::Configuration(id) => intent.reaches(&id),
        _ => true,
    });
    if let Intent::Open(open) = intent {
        writes.extend(
            scale_downs
                .iter()
                .filter_map(|status| scale_down::write(status, open, world)),
        );
        let mut restarts = Restarts::default();
        for (pods, chosen) in &open.selection.pods {
            for pod in world
                .pods_of(pods)
                .each()
                .filter(|pod| chosen.contains(&pod.uid))
            {
                restarts.delete(pods, pod, None, state);
            }
        }
        writes.extend(restarts.writes);
    }
    writes
}

/// The opening and the scale-down go out together, since an owner that reverts the one can block the other.
fn will_all_be_open(judged: &[Judged], admitted: &[Write]) -> bool {
    let is_being_opened = |id: &WebhookId| {
        admitted.iter().any(|write| {
            matches!(write, Write::Configuration { moves, .. } if moves.iter().any(|moved| moved.webhook == *id))
        })
    };
    let mut chosen = judged.iter().filter(|one| one.diagnosis.is_chosen);
    chosen.all(|one| matches!(one.next, Next::Hold(_)) || is_being_opened(&one.diagnosis.id))
}

fn reads(
    intent: &Intent,
    judged: &[Judged],
    scale_downs: &[ScaleDownStatus],
    situation: Situation,
) -> BTreeSet<Source> {
    let Situation { policy, world, .. } = situation;
    let mut reads = BTreeSet::from([Source::Guard]);
    let deployments = scale_downs
        .iter()
        .map(|status| &status.scale_down.deployment);
    reads.extend(
        deployments
            .clone()
            .map(|id| Source::Deployments(id.namespace.clone())),
    );
    let may_open = match intent {
        Intent::Pause(_) => return BTreeSet::new(),
        Intent::Open(open) => {
            reads.extend(
                deployments.filter_map(|id| Some(Source::Pods(world.deployment(id)?.pods()))),
            );
            reads.extend(open.selection.pods.keys().cloned().map(Source::Pods));
            true
        }
        Intent::Close(close) => {
            reads.extend(close.restarted.iter().cloned().map(Source::Pods));
            !close.restarted.is_empty() || !close.scale_downs.is_empty()
        }
    };
    for Judged { diagnosis, .. } in judged {
        if may_open && diagnosis.is_chosen || diagnosis.is_open() || diagnosis.scale_down.is_some()
        {
            reads.insert(Source::Cluster);
            reads.extend(sources::basics(diagnosis.placed.webhook, policy, world));
            reads.extend(diagnosis.sources.iter().cloned());
        }
    }
    reads
}
