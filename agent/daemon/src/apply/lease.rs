//! The agent's Lease. Nothing in a recovery depends on it.

use unwedge_core::model::Heartbeat;
use unwedge_kube::{Api, ApiError, Request, encode};

use crate::resources::lease;

pub async fn renew(api: &impl Api, heartbeat: &Heartbeat, now: i64) -> Result<(), ApiError> {
    let object = lease::of(heartbeat, now);
    let path = format!(
        "{}/{}",
        lease::list_path(),
        encode(&lease::name(&heartbeat.node))
    );
    match api.call(Request::merge_patch(&path, &object)).await {
        Err(ApiError::NotFound(_)) => api
            .call(Request::create(&lease::list_path(), &object))
            .await
            .map(drop),
        renewed => renewed.map(drop),
    }
}
