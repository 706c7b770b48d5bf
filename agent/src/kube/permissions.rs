//! What the agent may do. The shipped RBAC and the self-test both come from this table.

use serde_json::json;

use super::{Api, ApiError, Request, collection};

pub struct Grant {
    pub group: &'static str,
    pub resources: &'static [&'static str],
    pub verbs: &'static [&'static str],
}

const fn grant(
    group: &'static str,
    resources: &'static [&'static str],
    verbs: &'static [&'static str],
) -> Grant {
    Grant {
        group,
        resources,
        verbs,
    }
}

/// Any agent may have to restore a backup or a replica count, whatever its own remedy.
pub const ALWAYS: &[Grant] = &[
    grant(
        "admissionregistration.k8s.io",
        &[
            "mutatingwebhookconfigurations",
            "validatingwebhookconfigurations",
        ],
        &["get", "list", "watch", "patch", "create", "delete"],
    ),
    grant("", &["events"], &["list", "watch", "create"]),
    grant("", &["namespaces"], &["get"]),
    grant("", &["nodes"], &["list"]),
    grant("", &["services"], &["get", "list"]),
    grant("", &["services/status"], &["patch"]),
    grant("discovery.k8s.io", &["endpointslices"], &["list"]),
    grant(
        "apps",
        &["replicasets", "daemonsets", "statefulsets"],
        &["list"],
    ),
    grant(
        "apps",
        &[
            "replicasets/status",
            "daemonsets/status",
            "statefulsets/status",
        ],
        &["patch"],
    ),
    grant("apps", &["deployments"], &["list", "watch", "patch"]),
];
pub const UNCORDON: &[Grant] = &[
    grant("", &["nodes"], &["patch"]),
    grant("", &["pods"], &["list"]),
];

/// No object has this name, so every test ends after authorization and before admission. An access review
/// would pass through admission, where a dead webhook can refuse it.
pub const SELF_TEST_NAME: &str = "unwedge-permission-test";

/// The permissions that the credential lacks, as `verb resource`.
pub async fn missing(api: &impl Api, uncordon: bool) -> Result<Vec<String>, ApiError> {
    let mut missing = Vec::new();
    for grant in ALWAYS.iter().chain(UNCORDON.iter().filter(|_| uncordon)) {
        for (resource, verb) in grant
            .resources
            .iter()
            .flat_map(|r| grant.verbs.iter().map(move |verb| (r, verb)))
        {
            match api.call(test(grant.group, resource, verb)).await {
                Err(error) if error.code() == Some(403) => {
                    missing.push(format!("{verb} {resource}"))
                }
                Err(error) if !matches!(error.code(), Some(400 | 404 | 422)) => return Err(error),
                _ => {}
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
