//! Pods to delete, so that their controllers replace them at once.
//!
//! The kubelet waits up to five minutes before it starts a crashed container again. So the agent replaces
//! a pod of the backend, the CNI or DNS that has been in CrashLoopBackOff since before its last need was
//! met. It does that once in an outage, never to a ready pod, and only if the replacement will be admitted.
//! `bounce` replaces the pods that a person has confirmed.

use std::collections::BTreeSet;

use crate::{
    blocking::{
        blockage,
        needs::{Need, Requirement, State},
        network,
        writes::{self, Scope},
    },
    causes,
    diagnose::Diagnosis,
    foundations::ORDER,
    intent::Intent,
    lifecycle::{Judged, Next},
    memory::Memory,
    model::{Namespace, Placed, Pod, PodSet, Source, Workload, WorkloadKind, seconds_between},
    phase::Opening,
    situation::Situation,
    streak::Health,
    timing::{PROBE_INTERVAL, SETTLE},
    write::{Object, Purpose, Write},
};

/// A CNI has a pod on every node.
const MOST_AT_ONCE: usize = 10;

#[derive(Default)]
pub(crate) struct Restarts {
    pub writes: Vec<Write>,
    pub sources: BTreeSet<Source>,
}

/// Pods that have the same needs.
#[derive(PartialEq)]
struct Group {
    pods: PodSet,
    foundations: &'static [Need],
    /// When a webhook that blocked one of its needs was opened.
    unblocked: Option<i64>,
}

pub(crate) fn plan(
    judged: &[Judged],
    is_recovering: bool,
    memory: &Memory,
    situation: Situation,
) -> Restarts {
    let Situation {
        policy,
        intent,
        world,
        ..
    } = situation;
    let mut restarts = Restarts::default();
    let awaited = memory.deletions.awaited().cloned();
    restarts.sources.extend(awaited.map(Source::Pods));
    match intent {
        Intent::Open(open) => {
            for (pods, chosen) in &open.selection.pods {
                restarts.sources.insert(Source::Pods(pods.clone()));
                let all = world.pods_of(pods).into_iter().flatten();
                for pod in all.filter(|pod| chosen.contains(&pod.uid)) {
                    restarts.delete(pods, pod, memory, situation);
                }
            }
        }
        Intent::Heal if is_recovering && policy.restarts && policy.may_open() => {
            for group in groups(judged, situation) {
                restarts.replace_crashed(&group, judged, memory, situation);
            }
        }
        Intent::Heal | Intent::Close(_) | Intent::Pause(_) => {}
    }
    restarts
}

fn groups(judged: &[Judged], situation: Situation) -> Vec<Group> {
    let Situation {
        policy, world, now, ..
    } = situation;
    // One that its owner reverts at once would refuse the replacement.
    let held: Vec<&Diagnosis> = judged
        .iter()
        .filter(|one| matches!(one.next, Next::Hold(_)))
        .map(|one| &one.diagnosis)
        .filter(|one| now.since(one.track.opened) >= PROBE_INTERVAL && one.stop.is_none())
        .collect();
    let opened = |one: &Diagnosis| one.opening()?.since;
    let unblocked = |need| {
        let blocking = held.iter().filter(|one| one.needs.contains(&need));
        blocking.filter_map(|one| opened(one)).max()
    };
    let mut groups = Vec::new();

    for cni in network::under(policy, world) {
        if State::of_workload(cni.daemon_set) != State::Met {
            groups.push(Group {
                pods: PodSet {
                    namespace: cni.namespace,
                    selector: cni.daemon_set.pod_labels.clone(),
                },
                foundations: &[Need::Api],
                unblocked: unblocked(Need::Network),
            });
        }
    }
    let dns = world.cluster().and_then(|cluster| cluster.dns.as_ref());
    groups.extend(dns.and_then(|dns| dns.pods.clone()).map(|pods| Group {
        pods,
        foundations: &[Need::Api, Need::Network],
        unblocked: unblocked(Need::Dns),
    }));
    for one in held.iter().filter(|one| one.home.is_some()) {
        let pods = one.serving.and_then(|backend| backend.pods.clone());
        let blocks_it = one.needs.iter().any(|need| *need != Need::System);
        groups.extend(pods.map(|pods| Group {
            pods,
            foundations: &ORDER,
            unblocked: opened(one).filter(|_| blocks_it),
        }));
    }
    // The webhooks of one backend stand together.
    groups.dedup();
    groups
}

impl Restarts {
    fn replace_crashed(
        &mut self,
        group: &Group,
        judged: &[Judged],
        memory: &Memory,
        situation: Situation,
    ) {
        let Situation { world, now, .. } = situation;
        self.sources.insert(Source::Pods(group.pods.clone()));
        let all = world.pods_of(&group.pods).into_iter().flatten();
        let crashed: Vec<&Pod> = all
            .filter(|pod| pod.is_backing_off && !pod.is_ready)
            .collect();
        let restored = memory.foundations.last_restored(group.foundations);
        let met = restored.map(|at| at.unix).max(group.unblocked);
        let replaced = memory.deletions.first_in(&group.pods);
        for pod in crashed {
            self.sources.extend(causes::workloads_in(&pod.id.namespace));
            let Some(controller) = world.controller_of(pod).filter(|one| one.wanted > 0) else {
                continue;
            };
            let has_a_node = controller.kind == WorkloadKind::DaemonSet || !world.is_draining();
            if self.would_admit(&pod.id.namespace, controller, judged, situation)
                && has_a_node
                && !memory.foundations.is_awaited(group.foundations, now)
                && met.is_some_and(|met| has_only_failed_before(pod, met))
                && replaced.is_none_or(|first| pod.created < Some(first))
                && self.writes.len() < MOST_AT_ONCE
            {
                self.delete(&group.pods, pod, memory, situation);
            }
        }
    }

    /// Whether each webhook that would see a new pod is known to answer, or is open for it.
    fn would_admit(
        &mut self,
        namespace: &Namespace,
        controller: &Workload,
        judged: &[Judged],
        situation: Situation,
    ) -> bool {
        let Situation {
            policy, world, now, ..
        } = situation;
        let scope = Scope::In(namespace.clone());
        let new_pod = Requirement {
            objects: Some(vec![&controller.pod_labels]),
            ..Requirement::new(Need::Pods, State::Missing, writes::PODS, scope)
        };
        let mut admits = world.labels_of(namespace).is_some();
        // They are in the order of the world's webhooks.
        let mut diagnoses = judged.iter().map(|one| &one.diagnosis).peekable();
        for Placed { webhook, .. } in world.webhooks() {
            let diagnosis = diagnoses.next_if(|one| std::ptr::eq(one.placed.webhook, webhook));
            if blockage::find(webhook, &new_pod, world).is_none() {
                continue;
            }
            // One that is open is watched anyway.
            if webhook.fails_closed() && !diagnosis.is_some_and(|one| one.is_open()) {
                self.sources.extend(causes::basics(webhook, policy, world));
            }
            admits &= match diagnosis {
                Some(one) if is_open_for(namespace, one) || !one.obstructs(now) => true,
                Some(one) => one.streak.is_some() && !one.is(Health::Down),
                None => !webhook.fails_closed(),
            };
        }
        admits
    }

    fn delete(&mut self, pods: &PodSet, pod: &Pod, memory: &Memory, situation: Situation) {
        let object = Object::Pod(pod.id.clone());
        let has_failed = memory.attempts.setback(&object, Purpose::Upkeep).is_some();
        let is_planned = self.writes.iter().any(|write| write.object() == object);
        if pod.is_ending || is_planned || memory.deletions.is_underway(pod) && !has_failed {
            return;
        }
        self.writes.push(Write::Restart {
            pods: pods.clone(),
            pod: pod.clone(),
            is_by_hand: situation.intent.is_by_hand(),
        });
    }
}

/// A run that began a moment later may still have found its node's datapath behind.
fn has_only_failed_before(pod: &Pod, met: i64) -> bool {
    let began_before = pod
        .last_try
        .is_none_or(|began| seconds_between(met, began) <= SETTLE);
    pod.created.is_some_and(|created| created < met) && began_before
}

fn is_open_for(namespace: &Namespace, diagnosis: &Diagnosis) -> bool {
    let present = diagnosis.present.as_ref();
    diagnosis.opening().is_some_and(Opening::is_wide)
        || present.is_some_and(|present| present.exemption.reaches(namespace))
}
