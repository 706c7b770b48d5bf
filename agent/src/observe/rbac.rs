//! What cluster-wide RBAC proves of a namespace.

use std::collections::BTreeSet;

use serde::Deserialize;
use unwedge_core::{
    blocking::rules::lists,
    model::{Grants, Kind, Namespace},
};
use unwedge_kube::{Api, ApiError, Request, collection};

use crate::resources::{configurations, objects::Meta};

const GROUP: &str = "rbac.authorization.k8s.io";
const PAGE: usize = 50;
/// Nodes, and what CNIs keep for each.
const NODE_KINDS: [(&str, &str); 6] = [
    ("", "nodes"),
    ("", "nodes/status"),
    ("cilium.io", "ciliumnodes"),
    ("crd.projectcalico.org", "blockaffinities"),
    ("crd.projectcalico.org", "caliconodestatuses"),
    ("crd.antrea.io", "antreaagentinfos"),
];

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

/// A credential that may not read RBAC knows of none.
pub async fn grants(api: &impl Api) -> Result<Grants, ApiError> {
    match read(api).await {
        Err(ApiError::Forbidden(_)) => Ok(Grants::default()),
        other => other,
    }
}

async fn read(api: &impl Api) -> Result<Grants, ApiError> {
    let (mut for_webhooks, mut for_nodes) = (BTreeSet::new(), BTreeSet::new());
    let roles = Request::get(collection(GROUP, None, "clusterroles"));
    api.each(roles, PAGE, |Role { metadata, rules }| {
        if rules.iter().flatten().any(Rule::creates_webhooks) {
            for_webhooks.insert(metadata.name.clone());
        }
        if rules.iter().flatten().any(Rule::writes_nodes) {
            for_nodes.insert(metadata.name);
        }
    })
    .await?;
    let mut grants = Grants::default();
    let bindings = Request::get(collection(GROUP, None, "clusterrolebindings"));
    api.each(bindings, PAGE, |Binding { role_ref, subjects }| {
        for (namespace, name) in subjects.into_iter().flatten().filter_map(account) {
            if for_webhooks.contains(&role_ref.name) {
                grants.privileged.insert(namespace.clone());
            }
            if for_nodes.contains(&role_ref.name) {
                grants.node_writers.insert((namespace, name));
            }
        }
    })
    .await?;
    Ok(grants)
}

/// A binding to a group names no account.
fn account(subject: Reference) -> Option<(Namespace, String)> {
    let (namespace, name) = match subject.kind.as_str() {
        "ServiceAccount" => (subject.namespace.as_str(), subject.name.as_str()),
        "User" => subject
            .name
            .strip_prefix("system:serviceaccount:")?
            .split_once(':')?,
        _ => return None,
    };
    Some((namespace.parse().ok()?, name.to_owned()))
}

impl Rule {
    fn allows(&self, verbs: &[&str], group: &str, resource: &str) -> bool {
        self.resource_names.is_empty()
            && verbs.iter().any(|verb| lists(&self.verbs, verb))
            && lists(&self.api_groups, group)
            && lists(&self.resources, resource)
    }

    fn creates_webhooks(&self) -> bool {
        let mut resources = Kind::ALL.into_iter().map(configurations::resource);
        resources.any(|resource| self.allows(&["create"], "admissionregistration.k8s.io", resource))
    }

    fn writes_nodes(&self) -> bool {
        let mut kinds = NODE_KINDS.iter();
        kinds.any(|(group, resource)| self.allows(&["create", "update", "patch"], group, resource))
    }
}
