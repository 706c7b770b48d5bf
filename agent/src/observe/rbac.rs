//! The namespaces that only an administrator can write to.

use std::collections::BTreeSet;

use serde::Deserialize;
use unwedge_core::model::{Kind, Namespace};
use unwedge_kube::{Api, ApiError, Request, collection};

use crate::resources::{configurations, objects::Meta};

const GROUP: &str = "rbac.authorization.k8s.io";
const PAGE: usize = 50;

#[derive(Deserialize)]
struct Role {
    metadata: Meta,
    rules: Option<Vec<Rule>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    api_groups: Vec<String>,
    resources: Vec<String>,
    resource_names: Vec<String>,
    verbs: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Binding {
    role_ref: Reference,
    subjects: Option<Vec<Reference>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    kind: String,
    name: String,
    namespace: String,
}

/// Those with a ServiceAccount that is bound, cluster-wide and by name, to create webhook configurations.
/// A credential that may not read RBAC knows of none.
pub async fn privileged_namespaces(api: &impl Api) -> Result<BTreeSet<Namespace>, ApiError> {
    match read(api).await {
        Err(ApiError::Forbidden(_)) => Ok(BTreeSet::new()),
        other => other,
    }
}

async fn read(api: &impl Api) -> Result<BTreeSet<Namespace>, ApiError> {
    let mut roles = BTreeSet::new();
    api.each(
        Request::get(collection(GROUP, None, "clusterroles")),
        PAGE,
        |role: Role| {
            if role.rules.iter().flatten().any(creates_webhooks) {
                roles.insert(role.metadata.name);
            }
        },
    )
    .await?;
    let mut namespaces = BTreeSet::new();
    api.each(
        Request::get(collection(GROUP, None, "clusterrolebindings")),
        PAGE,
        |binding: Binding| {
            if roles.contains(&binding.role_ref.name) {
                let accounts = binding
                    .subjects
                    .iter()
                    .flatten()
                    .filter(|subject| subject.kind == "ServiceAccount");
                namespaces.extend(accounts.filter_map(|account| account.namespace.parse().ok()));
            }
        },
    )
    .await?;
    Ok(namespaces)
}

fn creates_webhooks(rule: &Rule) -> bool {
    let lists = |values: &[String], value: &str| {
        values.iter().any(|listed| listed == "*" || listed == value)
    };
    rule.resource_names.is_empty()
        && lists(&rule.verbs, "create")
        && lists(&rule.api_groups, "admissionregistration.k8s.io")
        && Kind::ALL
            .into_iter()
            .any(|kind| lists(&rule.resources, configurations::resource(kind)))
}
