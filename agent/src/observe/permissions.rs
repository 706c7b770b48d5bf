//! Which permissions the credential lacks, found without a write and without admission.

use serde_json::json;
use unwedge_kube::{Api, ApiError, Request, collection};

use crate::permissions::{ALWAYS, UNCORDON};

/// No object has this name, so every test ends after authorization and before admission. An access review
/// would pass through admission, where a dead webhook can refuse it.
pub const SELF_TEST_NAME: &str = "unwedge-permission-test";

/// The permissions that the credential lacks, as `verb resource`.
pub async fn missing(api: &impl Api, uncordon: bool) -> Result<Vec<String>, ApiError> {
    let mut missing = Vec::new();
    let optional = if uncordon { UNCORDON } else { &[] };
    for grant in ALWAYS.iter().chain(optional) {
        for resource in grant.resources {
            for verb in grant.verbs {
                match api.call(test(grant.group, resource, verb)).await {
                    Err(ApiError::Forbidden(_)) => missing.push(format!("{verb} {resource}")),
                    Ok(_)
                    | Err(
                        ApiError::NotFound(_)
                        | ApiError::Refused { .. }
                        | ApiError::Conflict { .. },
                    ) => {}
                    Err(error) => return Err(error),
                }
            }
        }
    }
    Ok(missing)
}

fn test(group: &str, resource: &str, verb: &str) -> Request {
    let (resource, status) = resource
        .strip_suffix("/status")
        .map_or((resource, ""), |main| (main, "/status"));
    let cluster_scoped =
        resource.ends_with("configurations") || matches!(resource, "nodes" | "namespaces");
    let list = collection(group, (!cluster_scoped).then_some(SELF_TEST_NAME), resource);
    let object = format!("{list}/{SELF_TEST_NAME}{status}");
    let named = format!("metadata.name={SELF_TEST_NAME}");
    match verb {
        "get" => Request::get(object),
        "list" => Request::get(list).with("fieldSelector", &named),
        // A malformed selector ends the watch at once.
        "watch" => Request::get(list)
            .with("watch", "true")
            .with("labelSelector", &format!("{SELF_TEST_NAME}=(")),
        "create" => Request::create(
            &format!("{list}?dryRun=All&test={SELF_TEST_NAME}"),
            &json!({"metadata": 0}),
        ),
        "delete" => Request::delete(&object, &json!({"dryRun": ["All"]})).with("dryRun", "All"),
        _ => Request::merge_patch(&object, &json!({})).with("dryRun", "All"),
    }
}
