//! The guard. It exists only while it lists an owner.

use serde_json::json;
use unwedge_core::model::{Guard, Owners};
use unwedge_core::plan::write::WriteError;
use unwedge_kube::{Api, ApiError, Request};

use super::request::{call, classify};
use crate::resources::guard::{self, BINDINGS, POLICIES};

/// The policy is written first, since only it names the version that the decision was made on.
pub async fn store(api: &impl Api, stored: &Guard, owners: &Owners) -> Result<(), WriteError> {
    if owners.is_empty() {
        return remove(api, stored).await;
    }
    let mut policy = guard::policy(owners);
    match &stored.policy {
        None => create(api, POLICIES, &policy).await?,
        Some(_) if stored.owners() == *owners => {}
        Some(present) => {
            policy["metadata"]["resourceVersion"] = json!(present.resource_version);
            call(api, Request::merge_patch(&guard::path(POLICIES), &policy)).await?;
        }
    }
    if !stored.is_bound {
        create(api, BINDINGS, &guard::binding()).await?;
    }
    Ok(())
}

async fn create(
    api: &impl Api,
    resource: &str,
    object: &serde_json::Value,
) -> Result<(), WriteError> {
    match api
        .call(Request::create(&guard::list_path(resource), object))
        .await
    {
        Err(ApiError::NotFound(_)) => Err(WriteError::NoAdmissionPolicies),
        other => other.map(drop).map_err(classify),
    }
}

async fn remove(api: &impl Api, stored: &Guard) -> Result<(), WriteError> {
    if let Some(policy) = &stored.policy {
        let options = json!({"preconditions": {"uid": policy.uid, "resourceVersion": policy.resource_version}});
        call(api, Request::delete(&guard::path(POLICIES), &options)).await?;
    }
    if stored.is_bound {
        call(api, Request::delete(&guard::path(BINDINGS), &json!({}))).await?;
    }
    Ok(())
}
