//! The pods that this process has deleted, by the server's own replies.

use crate::model::{Now, Pod, PodSet};

/// Older ones belong to outages that are long over, or are crowded out by a large CNI's.
const MOST_KEPT: usize = 256;

#[derive(Debug, Default)]
pub struct Deletions(Vec<Deletion>);

#[derive(Debug)]
struct Deletion {
    pods: PodSet,
    uid: String,
    at: Now,
}

impl Deletions {
    pub fn note(&mut self, pods: &PodSet, pod: &Pod, at: Now) {
        let (pods, uid) = (pods.clone(), pod.uid.clone());
        self.0.insert(0, Deletion { pods, uid, at });
        self.0.truncate(MOST_KEPT);
    }

    /// A listing may still show it.
    pub fn includes(&self, pod: &Pod) -> bool {
        self.0.iter().any(|deletion| deletion.uid == pod.uid)
    }

    /// When pods of this set were deleted.
    pub fn times_in(&self, pods: &PodSet) -> impl Iterator<Item = Now> {
        let own = self.0.iter().filter(move |deletion| deletion.pods == *pods);
        own.map(|deletion| deletion.at)
    }
}
