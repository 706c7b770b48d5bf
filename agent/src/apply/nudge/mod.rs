//! Wakes controllers that have backed off, for up to 1000 s, from a write that now would succeed.

mod targets;

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};
use targets::{Target, service_of, services, workloads};

use crate::{
    decide::Nudge,
    kube::{Api, ApiError, Request},
    model::Address,
    run::clock,
};

const ANNOTATION: &str = "unwedge/nudge";
/// The controller manager's own default is 20 requests a second.
const SWEEP_GAP: Duration = Duration::from_millis(50);

/// Carries out a nudge until it is done or `superseded`. The error is the last one met.
pub async fn perform(
    api: &impl Api,
    nudge: &Nudge,
    superseded: impl Fn() -> bool,
) -> Result<(), ApiError> {
    let (backends, namespaces, blind) = match nudge {
        Nudge::Recovery {
            backends,
            namespaces,
            blind,
        } => (backends, namespaces, *blind),
        Nudge::Everywhere { blind } => return sweep(api, *blind, &superseded).await,
    };
    let own: Vec<Target> = backends.iter().filter_map(service_of).collect();
    let mut result = wake_all(api, &own, Duration::ZERO, &|| false).await;
    let first: BTreeSet<_> = backends.iter().filter_map(Address::namespace).collect();
    for namespace in namespaces
        .intersection(&first)
        .chain(namespaces.difference(&first))
    {
        let mut targets = workloads(api, Some(namespace.as_str()), blind).await?;
        targets.extend(
            services(api, Some(namespace.as_str()), |_| true)
                .await?
                .into_iter()
                .filter(|t| !own.contains(t)),
        );
        result = wake_all(api, &targets, Duration::ZERO, &superseded)
            .await
            .and(result);
        if superseded() {
            break;
        }
    }
    result
}

async fn sweep(
    api: &impl Api,
    blind: bool,
    superseded: &impl Fn() -> bool,
) -> Result<(), ApiError> {
    let stuck = targets::stuck(api).await?;
    let result = wake_all(api, &stuck, SWEEP_GAP, superseded).await;
    let mut suspect = if blind {
        targets::everything(api).await?
    } else {
        targets::stale_services(api).await?
    };
    stuck.iter().for_each(|woken| _ = suspect.remove(woken));
    wake_all(api, &suspect, SWEEP_GAP, superseded)
        .await
        .and(result)
}

pub async fn remove_leftovers(api: &impl Api) -> Result<(), ApiError> {
    wake_all(api, &targets::leftovers(api).await?, SWEEP_GAP, &|| false).await
}

async fn wake_all(
    api: &impl Api,
    targets: impl IntoIterator<Item = &Target>,
    gap: Duration,
    superseded: &impl Fn() -> bool,
) -> Result<(), ApiError> {
    let mut result = Ok(());
    for target in targets.into_iter().take_while(|_| !superseded()) {
        match wake(api, target).await {
            Ok(()) => {}
            Err(error) if error.lacks_permission() || error.code() == Some(500) => {
                result = Err(error)
            }
            // Gone, or denied by a policy: neither will change.
            Err(error) if matches!(error.code(), Some(400 | 403 | 404)) => {}
            Err(error) => return Err(error),
        }
        tokio::time::sleep(gap).await;
    }
    result
}

/// Both kinds of nudge go through `/status`, so the permission cannot change a spec.
async fn wake(api: &impl Api, target: &Target) -> Result<(), ApiError> {
    let patch = async |path: &str, patch: Value| {
        api.call(Request::merge_patch(&format!("{path}/status"), &patch))
            .await
            .map(drop)
    };
    let annotation = |value: Value| json!({"metadata": {"annotations": {ANNOTATION: value}}});
    match target {
        // Its controller puts the right number back.
        Target::Workload(path) => patch(path, json!({"status": {"observedGeneration": 0}})).await,
        Target::Service(path) => {
            patch(path, annotation(clock::now().tick.0.to_string().into())).await?;
            patch(path, annotation(Value::Null)).await
        }
        Target::Leftover(path) => patch(path, annotation(Value::Null)).await,
    }
}
