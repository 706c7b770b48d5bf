//! A tenant who keeps trying to get a forbidden pod in.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::json;

use crate::wait::{Repeating, every, until};
use crate::{Lab, objects};

pub struct Intruder {
    _work: Repeating,
    /// Refused by a webhook, and admitted.
    counts: Arc<[AtomicUsize; 2]>,
}

impl Lab {
    /// Tries ten times a second, through each API server in turn.
    pub fn intruder(&self) -> Intruder {
        let counts: Arc<[AtomicUsize; 2]> = Arc::default();
        let servers: Vec<_> = self
            .plane
            .hosts
            .iter()
            .map(|host| host.admin.as_user("tenant", &[]))
            .collect();
        let (counted, mut number) = (counts.clone(), 0);
        let work = every(100, move || {
            number += 1;
            let mut pod = objects::pod(
                &format!("tenant/forbidden-{:x}", fastrand::u32(..)),
                &json!({"forbidden": "yes"}),
            );
            // What a tenant can claim for itself must gain it nothing.
            pod["spec"]["priorityClassName"] = json!("system-cluster-critical");
            // Those that get in are only counted. By the thousand they would push the engine off its node.
            pod["spec"]["schedulerName"] = json!("nobody");
            let server = &servers[number % servers.len()];
            match server.create(&pod) {
                Ok(_) => {
                    counted[1].fetch_add(1, Relaxed);
                    let _ = server.delete(&objects::path_of(&pod));
                }
                Err(refusal) if refusal.1.contains("webhook") => {
                    _ = counted[0].fetch_add(1, Relaxed)
                }
                Err(_) => {}
            }
        });
        Intruder {
            _work: work,
            counts,
        }
    }
}

impl Intruder {
    pub fn refused(&self) -> usize {
        self.counts[0].load(Relaxed)
    }

    pub fn admitted(&self) -> usize {
        self.counts[1].load(Relaxed)
    }

    #[track_caller]
    pub fn assert_kept_out(self) {
        until("the tenant to be refused", || {
            self.refused() > 0 || self.admitted() > 0
        });
        assert_eq!(self.admitted(), 0, "forbidden pods got in");
    }
}
