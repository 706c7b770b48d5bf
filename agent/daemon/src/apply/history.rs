//! Storing changes to the history.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use unwedge_kube::{Api, ApiError, Request};

use crate::resources::history;

/// `version` is the one that the changes were worked out on, or `None` if there was no history.
pub async fn store(
    api: &impl Api,
    version: Option<String>,
    changes: &BTreeMap<String, Option<String>>,
) -> Result<(), ApiError> {
    let version = match version {
        Some(version) => version,
        None => create(api).await?,
    };
    let patch = json!({"metadata": {"resourceVersion": version}, "data": changes});
    api.call(Request::merge_patch(&history::path(), &patch))
        .await
        .map(drop)
}

/// It is made empty, since an apply cannot be told to fail where someone else was first.
async fn create(api: &impl Api) -> Result<String, ApiError> {
    let empty =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": history::NAME}});
    let created: Value = api.send(Request::apply(&history::path(), &empty)).await?;
    match created["metadata"]["resourceVersion"].as_str() {
        Some(version) if created["data"].is_null() => Ok(version.to_owned()),
        _ => Err(ApiError::Conflict {
            code: 409,
            message: "the history has just been made".into(),
        }),
    }
}
