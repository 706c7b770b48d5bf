//! Wakes a controller that has backed off, for up to 1000 s, from a write that now would succeed.

use serde_json::{Value, json};
use unwedge_core::model::Tick;
use unwedge_kube::{Api, ApiError, Request};

use crate::resources::objects::{NUDGE_ANNOTATION, Sleeper};

/// Both kinds of nudge go through `/status`, so the permission cannot change a spec.
pub async fn wake(api: &impl Api, sleeper: &Sleeper, now: Tick) -> Result<(), ApiError> {
    let patch = async |path: &str, patch: Value| {
        api.call(Request::merge_patch(&format!("{path}/status"), &patch))
            .await
            .map(drop)
    };
    let annotation = |value: Value| json!({"metadata": {"annotations": {NUDGE_ANNOTATION: value}}});
    // Its controller puts the right number back. A patch that changes nothing would wake nobody.
    let unobserve = async |path: &str, is_observed: bool| {
        let observed = |generation: u8| json!({"status": {"observedGeneration": generation}});
        if !is_observed {
            patch(path, observed(1)).await?;
        }
        patch(path, observed(0)).await
    };
    match sleeper {
        Sleeper::Workload(path, is_observed) => unobserve(path, *is_observed).await,
        // The first release's role lacks this one, which the self-test says.
        Sleeper::Deployment(path, is_observed) => match unobserve(path, *is_observed).await {
            Err(ApiError::Forbidden(_)) => Ok(()),
            other => other,
        },
        Sleeper::Service(path) => {
            patch(path, annotation(now.0.to_string().into())).await?;
            patch(path, annotation(Value::Null)).await
        }
        Sleeper::Leftover(path) => patch(path, annotation(Value::Null)).await,
    }
}
