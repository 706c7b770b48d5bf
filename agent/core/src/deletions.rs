//! The pods that this process has asked to have deleted.

use std::collections::BTreeMap;

use crate::{
    event::Event,
    model::{Now, Pod, PodId, PodSet, Tick, World},
    timing::RECENT,
};

#[derive(Debug, Default)]
pub struct Deletions {
    /// By `uid`, until the pod is seen to go.
    unseen: BTreeMap<String, (PodSet, PodId, Tick)>,
    /// When each set had its first in this outage. Pods created since are replacements.
    first: BTreeMap<PodSet, i64>,
}

impl Deletions {
    pub fn begin(&mut self, pods: &PodSet, pod: &Pod, now: Now) {
        let entry = (pods.clone(), pod.id.clone(), now.tick);
        self.unseen.insert(pod.uid.clone(), entry);
        self.first.entry(pods.clone()).or_insert(now.unix);
    }

    pub fn is_underway(&self, pod: &Pod) -> bool {
        self.unseen.contains_key(&pod.uid)
    }

    pub fn first_in(&self, pods: &PodSet) -> Option<i64> {
        self.first.get(pods).copied()
    }

    pub fn end_outage(&mut self) {
        self.first.clear();
    }

    pub fn awaited(&self) -> impl Iterator<Item = &PodSet> {
        self.unseen.values().map(|(pods, ..)| pods)
    }

    pub fn observe(&mut self, is_by_hand: bool, world: &World, now: Now, events: &mut Vec<Event>) {
        self.unseen.retain(|uid, (pods, id, at)| {
            let lives = |pod: &Pod| pod.uid == *uid && !pod.is_ending;
            let has_gone = world
                .pods_of(pods)
                .is_some_and(|all| !all.iter().any(lives));
            if has_gone {
                let pod = id.clone();
                events.push(Event::Restarted { pod, is_by_hand });
            }
            !has_gone && now.since(*at) < RECENT
        });
    }
}
