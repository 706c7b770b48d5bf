//! What `check` reads beyond the agent's own sources.

use serde_json::Value;
use unwedge_daemon::observe::events::refused_by_controller;
use unwedge_daemon::observe::evidence::{Evidence, in_client_error};
use unwedge_daemon::observe::observations::Origin;
use unwedge_daemon::resources::objects::{Object, Workload};
use unwedge_kube::{Api, ApiError, Request, collection};

use super::kyverno::{self, Policy};
use crate::discovery::{self, Creatable, list_of};
use crate::install::rbac;

/// Whether the agent's main role is absent.
pub async fn lacks_rbac(api: &impl Api) -> Result<bool, ApiError> {
    let list = Request::get(collection(rbac::GROUP, None, "clusterroles")).with(
        "fieldSelector",
        &format!("metadata.name={}", rbac::MAIN_ROLE),
    );
    let mut is_absent = true;
    api.each(list.metadata_only(), 1, |Object { .. }| is_absent = false)
        .await?;
    Ok(is_absent)
}

/// Unlike an Event, a Deployment's condition lasts until its controller has succeeded.
pub async fn standing_failures(
    api: &impl Api,
    mut visit: impl FnMut(Evidence, Origin),
) -> Result<(), ApiError> {
    api.each(
        Workload::list(None, "deployments"),
        Workload::PAGE,
        |Workload {
             metadata, status, ..
         }| {
            for condition in status.conditions.iter().flatten() {
                let refused = refused_by_controller(
                    &condition.reason,
                    "Deployment",
                    &metadata.namespace,
                    &metadata.name,
                );
                if let Some(evidence) = in_client_error(&condition.message) {
                    visit(
                        evidence,
                        Origin::Event {
                            namespace: metadata.namespace.clone(),
                            count: 1,
                            refused,
                        },
                    );
                }
            }
        },
    )
    .await
}

#[derive(Default)]
pub struct Kyverno {
    pub policies: usize,
    pub not_ready: usize,
    /// The first few.
    pub not_ready_names: Vec<String>,
    /// Those that make webhooks.
    pub admitting: Vec<Policy>,
}

/// `None` where Kyverno's CRDs do not exist.
pub async fn kyverno(api: &impl Api) -> Result<Option<Kyverno>, ApiError> {
    let mut totals: Option<Kyverno> = None;
    for kind in policy_kinds(api).await? {
        // No controller reports on these.
        let has_no_readiness = kind.resource.ends_with("deletingpolicies");
        let totals = totals.get_or_insert_default();
        api.each(Request::get(list_of(&kind, None)), 100, |policy: Value| {
            totals
                .admitting
                .extend(Policy::read(&kind.kind, &policy).ok().flatten());
            let status = &policy["status"];
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            let by_condition = conditions
                .find(|condition| condition["type"] == "Ready")
                .map(|ready| ready["status"] == "True");
            let ready = by_condition.unwrap_or(
                has_no_readiness
                    || status["ready"] == true
                    || status["conditionStatus"]["ready"] == true,
            );
            totals.policies += 1;
            totals.not_ready += usize::from(!ready);
            if !ready && totals.not_ready_names.len() < 10 {
                totals
                    .not_ready_names
                    .push(kyverno::qualified_name(&policy));
            }
        })
        .await?;
    }
    Ok(totals)
}

/// The classic kinds and the CEL kinds, as far as they are served. Cleanup policies admit nothing.
async fn policy_kinds(api: &impl Api) -> Result<Vec<Creatable>, ApiError> {
    let mut kinds = Vec::new();
    for group in discovery::groups(api).await? {
        if matches!(group.name.as_str(), "kyverno.io" | "policies.kyverno.io") {
            kinds.extend(discovery::resources(api, &group).await?);
        }
    }
    kinds.retain(|kind| {
        kind.resource.ends_with("policies") && !kind.resource.ends_with("cleanuppolicies")
    });
    Ok(kinds)
}
