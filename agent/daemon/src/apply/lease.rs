//! The agent's Lease. Nothing in a recovery depends on it.

use unwedge_core::admission::exemption::AGENT_USER;
use unwedge_core::model::Heartbeat;
use unwedge_kube::{Api, ApiError, Request, encode};

use crate::resources::lease;

pub async fn renew(api: &impl Api, heartbeat: &Heartbeat, now: i64) -> Result<(), ApiError> {
    let subject = api.connection().and_then(|connection| connection.subject);
    let is_rescue =
        subject.is_some_and(|(user, groups)| user == AGENT_USER && groups == ["system:masters"]);
    let name = lease::name(&heartbeat.node, is_rescue);
    let object = lease::of(&name, heartbeat, now);
    let path = format!("{}/{}", lease::list_path(), encode(&name));
    match api.call(Request::merge_patch(&path, &object)).await {
        Err(ApiError::NotFound(_)) => api
            .call(Request::create(&lease::list_path(), &object))
            .await
            .map(drop),
        renewed => renewed.map(drop),
    }
}
