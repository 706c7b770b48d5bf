//! Events on a configuration, for those who read `kubectl describe`.

use serde_json::Value;
use unwedge_kube::{Api, ApiError, Request};

/// An Event has its name from the start, so it can be sent twice.
pub async fn send(api: &impl Api, event: &Value) -> Result<(), ApiError> {
    match api
        .call(Request::create("/api/v1/namespaces/default/events", event))
        .await
    {
        Ok(_) | Err(ApiError::Conflict { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}
