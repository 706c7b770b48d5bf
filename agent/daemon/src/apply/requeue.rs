//! Requeues stuck objects. Their controllers have backed off, for up to 1000 s, from writes that would now succeed.

use serde_json::{Value, json};
use std::cell::RefCell;
use std::time::Duration;
use tokio::time::sleep;
use unwedge_core::model::{Address, Gather};
use unwedge_core::plan::write::Requeue;
use unwedge_kube::{Api, ApiError, Request};

use crate::environment::Environment;
use crate::log::problems;
use crate::observe::stuck::{self, StuckObjects};
use crate::resources::objects::{REQUEUE_ANNOTATION, StuckObject};

/// The controller manager's own default is 20 requests a second.
const RESYNC_GAP: Duration = Duration::from_millis(50);

/// The error is the last one met. `resynced` lets a resync go on where its last try failed.
pub async fn perform(
    env: &impl Environment,
    of: &Requeue,
    is_blind: bool,
    skips: &[Address],
    resynced: &RefCell<StuckObjects>,
) -> Result<(), ApiError> {
    let api = env.api();
    match of {
        Requeue::Service(address) => each(env, &stuck::service_of(address), Duration::ZERO).await,
        Requeue::Namespace(namespace) => {
            let found = stuck::in_namespace(api, namespace, is_blind).await;
            if let Err(error) = &found
                && !error.is_disconnection()
            {
                api.skipped().note(&problems::unsearched(namespace, error));
            }
            let skipped = skips.iter().filter_map(stuck::service_of).gather();
            each(env, found?.difference(&skipped), Duration::ZERO).await
        }
        Requeue::Resync => resync(env, is_blind, resynced).await,
        Requeue::Cleanup => each(env, &stuck::leftovers(api).await?, RESYNC_GAP).await,
    }
}

/// Services that are down come first, then workloads, then what only may be stuck. What an earlier try has
/// reached comes last, so that one object that keeps failing cannot hold up the rest.
async fn resync(
    env: &impl Environment,
    is_blind: bool,
    resynced: &RefCell<StuckObjects>,
) -> Result<(), ApiError> {
    let api = env.api();
    let earlier = resynced.borrow().clone();
    let (mut again, mut result) = (StuckObjects::new(), Ok(()));
    for is_certain in [true, false] {
        let found = match (is_certain, is_blind) {
            (true, _) => stuck::stuck(api).await?,
            (false, true) => stuck::everything(api).await?,
            (false, false) => stuck::stale_services(api).await?,
        };
        again.extend(found.intersection(&earlier).cloned());
        let new = found
            .iter()
            .filter(|one| resynced.borrow_mut().insert((*one).clone()));
        result = each(env, new, RESYNC_GAP).await.and(result);
    }
    if result.is_ok() {
        resynced.take();
    }
    each(env, &again, RESYNC_GAP).await.and(result)
}

async fn each(
    env: &impl Environment,
    objects: impl IntoIterator<Item = &StuckObject>,
    gap: Duration,
) -> Result<(), ApiError> {
    let mut result = Ok(());
    for object in objects {
        let pause = sleep(gap);
        match one(env, object).await {
            // Gone, or denied by a policy: neither will change.
            Ok(()) | Err(ApiError::NotFound(_) | ApiError::Refused { .. }) => {}
            // The others may still go through.
            Err(error @ (ApiError::Forbidden(_) | ApiError::Status { code: 500, .. })) => {
                result = Err(error)
            }
            Err(error) => return Err(error),
        }
        pause.await;
    }
    result
}

/// Only `/status` is patched, so the permission cannot change a spec.
pub async fn one(env: &impl Environment, object: &StuckObject) -> Result<(), ApiError> {
    let patch = async |path: &str, patch: Value| {
        env.api()
            .call(Request::merge_patch(&format!("{path}/status"), &patch))
            .await
            .map(drop)
    };
    let annotation =
        |value: Value| json!({"metadata": {"annotations": {REQUEUE_ANNOTATION: value}}});
    // Its controller puts the right number back. A patch that changes nothing would requeue nothing.
    let unobserve = async |path: &str, is_observed: bool| {
        let observed = |generation: u8| json!({"status": {"observedGeneration": generation}});
        if !is_observed {
            patch(path, observed(1)).await?;
        }
        patch(path, observed(0)).await
    };
    match object {
        StuckObject::Workload(path, is_observed) => unobserve(path, *is_observed).await,
        // Commit f9d99e9's role lacks this permission, which the self-test reports.
        StuckObject::Deployment(path, is_observed) => match unobserve(path, *is_observed).await {
            Err(ApiError::Forbidden(_)) => Ok(()),
            other => other,
        },
        StuckObject::Service(path) => {
            patch(path, annotation(env.now().tick.0.to_string().into())).await?;
            patch(path, annotation(Value::Null)).await
        }
        StuckObject::Leftover(path) => patch(path, annotation(Value::Null)).await,
    }
}
