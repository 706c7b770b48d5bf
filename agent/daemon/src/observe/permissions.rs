//! Which permissions the credential lacks, found without a write and without admission.

use serde_json::json;
use unwedge_kube::{Api, ApiError, Request, collection};

use crate::permissions::{ALWAYS, Grant, Missing, OPTIONAL, Powers, UNCORDON, is_read};

/// No object has this name, so every test ends after authorization and before admission. An access review
/// would pass through admission, where a dead webhook can refuse it.
pub const SELF_TEST_NAME: &str = "unwedge-permission-test";

pub async fn missing(api: &impl Api, powers: Powers) -> Result<Missing, ApiError> {
    let mut missing = Missing::default();
    let uncordon = if powers.opens && powers.uncordons {
        UNCORDON
    } else {
        &[]
    };
    for grant in ALWAYS.iter().chain(uncordon) {
        for (verb, resource) in missing_of(api, grant).await? {
            if powers.opens || is_read(verb) {
                missing.essential.push(format!("{verb} {resource}"));
            } else {
                missing.is_read_only = true;
            }
        }
    }
    for (ability, grant) in OPTIONAL
        .iter()
        .filter(|(ability, _)| powers.includes(*ability))
    {
        for (verb, resource) in missing_of(api, grant).await? {
            missing
                .optional
                .push((*ability, format!("{verb} {resource}")));
        }
    }
    Ok(missing)
}

async fn missing_of(
    api: &impl Api,
    grant: &Grant,
) -> Result<Vec<(&'static str, &'static str)>, ApiError> {
    let mut missing = Vec::new();
    for resource in grant.resources {
        // To create by name takes an apply, which would reach admission.
        for verb in grant
            .verbs
            .iter()
            .filter(|verb| **verb != "create" || grant.names.is_empty())
        {
            match api.call(test(grant, resource, verb)).await {
                Err(ApiError::Forbidden(_)) => missing.push((*verb, *resource)),
                Ok(_)
                | Err(
                    ApiError::NotFound(_) | ApiError::Refused { .. } | ApiError::Conflict { .. },
                ) => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok(missing)
}

fn test(grant: &Grant, resource: &str, verb: &str) -> Request {
    let (resource, status) = resource
        .strip_suffix("/status")
        .map_or((resource, ""), |main| (main, "/status"));
    let cluster_scoped = grant.group == "admissionregistration.k8s.io"
        || resource.starts_with("clusterrole")
        || matches!(resource, "nodes" | "namespaces" | "apiservices");
    let list = collection(
        grant.group,
        grant
            .namespace
            .or((!cluster_scoped).then_some(SELF_TEST_NAME)),
        resource,
    );
    let object = match grant.names.first() {
        // It may exist, but no webhook sees the guard, and a malformed patch ends before admission.
        Some(name) => format!("{list}/{name}?test={SELF_TEST_NAME}"),
        None => format!("{list}/{SELF_TEST_NAME}{status}"),
    };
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
        _ => Request::merge_patch(&object, &json!({"metadata": 0})).with("dryRun", "All"),
    }
}
