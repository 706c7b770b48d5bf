//! Pods to delete, so that their controllers replace them at once.
//!
//! The kubelet waits up to five minutes before it starts a crashed container again. So the agent replaces
//! a pod of the backend, the CNI or DNS if something that it lacked has come back since it last started. It
//! does that only in a deadlock that it has opened, once in that outage, and never to a ready pod. The write
//! itself first tries the replacement in a dry run. `bounce` replaces the pods that a person has confirmed.

use std::collections::BTreeSet;

use super::next::{Judged, Next};
use crate::admission::grade::Grade;
use crate::admission::lacks::NeedState;
use crate::admission::needs::Need;
use crate::admission::{components, sources};
use crate::diagnosis::diagnose::Diagnosis;
use crate::model::{Pod, PodSet, Situation, Source, Tick, WorkloadKind, seconds_between};
use crate::outage::cluster_services::ORDER;
use crate::outage::state::State;
use crate::plan::write::{Replacement, Write};
use crate::timing::{PROBE_INTERVAL, SETTLE};

/// A CNI has a pod on every node.
const MOST_AT_ONCE: usize = 10;

#[derive(Default)]
pub struct Restarts {
    pub writes: Vec<Write>,
    pub sources: BTreeSet<Source>,
}

/// Pods that have the same needs.
#[derive(PartialEq)]
struct Group {
    pods: PodSet,
    /// When their outage began.
    since: Tick,
    cluster_services: &'static [Need],
    /// When a webhook that was seen to refuse their own writes was opened.
    unblocked: Option<i64>,
}

pub fn plan(judged: &[Judged], state: &State, situation: Situation) -> Restarts {
    let Situation { policy, world, .. } = situation;
    let mut restarts = Restarts::default();
    if !policy.restarts || !policy.may_open() {
        return restarts;
    }
    for group in groups(judged, situation) {
        restarts.sources.insert(Source::Pods(group.pods.clone()));
        let all = world.pods_of(&group.pods).each();
        for pod in all.filter(|pod| pod.is_backing_off && !pod.is_ready) {
            restarts
                .sources
                .extend(sources::workloads_in(&pod.id.namespace));
            if let Some(replacement) = replacement(pod, &group, state, situation)
                && restarts.writes.len() < MOST_AT_ONCE
            {
                restarts.delete(&group.pods, pod, Some(replacement), state);
            }
        }
    }
    restarts
}

fn groups(judged: &[Judged], situation: Situation) -> Vec<Group> {
    let Situation {
        policy, world, now, ..
    } = situation;
    let was_deadlocked = |one: &&Judged| {
        let outage = one.diagnosis.outage;
        outage.was_deadlocked && outage.was_opened()
    };
    let outages = judged.iter().filter(was_deadlocked);
    let Some(since) = outages.clone().map(|one| one.diagnosis.outage.since).max() else {
        return Vec::new();
    };
    // One that its owner reverts at once would refuse the replacement after all.
    let held: Vec<&Diagnosis> = outages
        .filter(|one| matches!(one.next, Next::Hold(_)))
        .map(|one| &one.diagnosis)
        .filter(|one| now.has_lasted(one.track.opened, PROBE_INTERVAL) && one.scale_down.is_none())
        .collect();
    let mut groups = Vec::new();

    for component in components::network_under(policy, world) {
        if component.daemon_set.is_under_replicated() {
            let opened = held.iter().map(|one| unblocked(one, Need::Network));
            groups.push(Group {
                pods: component.pods(),
                since,
                cluster_services: &[Need::Api],
                unblocked: opened.max().flatten(),
            });
        }
    }
    let dns = world.cluster().and_then(|cluster| cluster.dns.as_ref());
    groups.extend(dns.and_then(|dns| dns.pods.clone()).map(|pods| Group {
        pods,
        since,
        cluster_services: &[Need::Api, Need::Network],
        unblocked: None,
    }));
    for one in held.iter().filter(|one| one.backend_namespace.is_some()) {
        let pods = one.serving.and_then(|backend| backend.pods.clone());
        groups.extend(pods.map(|pods| Group {
            pods,
            since: one.outage.since,
            cluster_services: &ORDER,
            unblocked: unblocked(one, Need::StartUp),
        }));
    }
    // The webhooks of one backend stand together.
    groups.dedup();
    groups
}

/// When this webhook was opened, if it was seen to refuse what running pods write for this need.
fn unblocked(diagnosis: &Diagnosis, need: Need) -> Option<i64> {
    let was_refused = diagnosis.blocked.iter().any(|one| {
        let blockage = &one.blockage;
        one.grade == Grade::Seen
            && (blockage.need, blockage.state) == (need, NeedState::MayBeMissing)
            && blockage.of.is_none()
    });
    diagnosis.opening()?.since.filter(|_| was_refused)
}

/// `None` if the pod is to be left to the kubelet.
fn replacement(
    pod: &Pod,
    group: &Group,
    state: &State,
    situation: Situation,
) -> Option<Replacement> {
    let Situation { world, now, .. } = situation;
    let controller = world.controller_of(pod).filter(|one| one.wanted > 0)?;
    if controller.kind != WorkloadKind::DaemonSet && world.is_draining() {
        return None;
    }
    // Its replacement would crash too.
    if state
        .cluster_services
        .is_awaited(group.cluster_services, now)
    {
        return None;
    }
    let mut deletions = state.deletions.times_in(&group.pods);
    if deletions.any(|at| at.tick >= group.since && pod.created >= Some(at.unix)) {
        return None;
    }
    Some(Replacement {
        controller: controller.clone(),
        lacked: lacked(pod, group, state)?,
    })
}

/// What was missing during its last run, and has come back in this outage.
fn lacked(pod: &Pod, group: &Group, state: &State) -> Option<Need> {
    let gap = state
        .cluster_services
        .gaps(group.cluster_services)
        .find(|gap| {
            gap.end.tick >= group.since
                && pod.last_exit >= gap.after
                && started_before(pod, gap.end.unix)
        });
    let own_writes = group.unblocked.filter(|at| started_before(pod, *at));
    gap.map(|gap| gap.need)
        .or(own_writes.map(|_| Need::StartUp))
}

/// A run that began a moment later may still have found its node's datapath behind.
fn started_before(pod: &Pod, unix: i64) -> bool {
    let began_before = |began| seconds_between(unix, began) <= SETTLE;
    pod.created.is_some_and(|created| created < unix) && pod.last_start.is_some_and(began_before)
}

impl Restarts {
    pub fn delete(
        &mut self,
        pods: &PodSet,
        pod: &Pod,
        replacement: Option<Replacement>,
        state: &State,
    ) {
        let write = Write::Restart {
            pods: pods.clone(),
            pod: Box::new(pod.clone()),
            replacement,
        };
        let is_planned = self.writes.iter().any(|one| one.object() == write.object());
        if !pod.is_ending && !is_planned && !state.deletions.includes(pod) {
            self.writes.push(write);
        }
    }
}
