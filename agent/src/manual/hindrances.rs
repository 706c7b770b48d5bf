//! What would keep a restarted backend's new pods from starting, by the world and by a dry run.

use std::collections::{BTreeMap, BTreeSet};

use unwedge_core::model::{Callee, Policy, World};
use unwedge_daemon::apply;
use unwedge_daemon::environment::Environment;
use unwedge_daemon::observe::evidence::{Evidence, in_client_error};
use unwedge_kube::{ApiError, Refuser};

use super::intent::bounce::{self, Hindrance};
use super::intent::open::Selection;

pub async fn find<E: Environment>(
    env: &E,
    selection: &Selection,
    policy: &Policy,
    world: &World,
) -> BTreeSet<Hindrance> {
    let mut hindrances = bounce::hindrances(selection, policy, world);
    let mut controllers = BTreeMap::new();
    for pod in selection.pods_in(world) {
        if let Some(workload) = world.controller_of(pod) {
            controllers.insert(&workload.uid, (&pod.id.namespace, workload));
        }
    }
    for (namespace, workload) in controllers.into_values() {
        if let Err(error) = apply::pod::dry_run(env.api(), namespace, workload).await
            && would_recur(&error, selection)
        {
            hindrances.insert(Hindrance::Refused(error.to_string()));
        }
    }
    hindrances
}

/// Whether the real pod would meet the same, once the webhooks are open and the old pod has freed its quota.
fn would_recur(error: &ApiError, selection: &Selection) -> bool {
    match in_client_error(&error.to_string()) {
        Some(
            Evidence::FailedCall {
                callee: Callee { webhook, .. },
                ..
            }
            | Evidence::Denial { webhook, .. },
        ) => !selection.webhooks.iter().any(|id| id.name == webhook),
        _ => matches!(
            error,
            ApiError::Refused {
                by: Refuser::Policy(_) | Refuser::Plugin,
                ..
            }
        ),
    }
}
