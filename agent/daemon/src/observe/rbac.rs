//! What RBAC says of ServiceAccounts.

use std::collections::BTreeSet;

use serde::Deserialize;
use unwedge_core::admission::rules::lists;
use unwedge_core::model::Power::{
    ConfiguresNetwork, CreatesWebhooks, ProvisionsVolumes, ProxiesServices, WritesNodes,
};
use unwedge_core::model::{Grants, Listing, Namespace, Power, RoleRule, is_dns_label};
use unwedge_kube::{Api, ApiError, Request, collection};

use super::listing;
use crate::resources::objects::Meta;

const GROUP: &str = "rbac.authorization.k8s.io";
const PAGE: usize = 50;
const MOST_RULES: usize = 200;
const WRITES: [&str; 3] = ["create", "update", "patch"];
const CREATE: [&str; 1] = ["create"];
const ADMISSION: &str = "admissionregistration.k8s.io";
const CALICO: &str = "crd.projectcalico.org";

/// What a ClusterRole must allow in order to give a power: one of the verbs, on all objects of a group's resource.
const PROOFS: [(Power, &[&str], &str, &str); 10] = [
    (
        CreatesWebhooks,
        &CREATE,
        ADMISSION,
        "mutatingwebhookconfigurations",
    ),
    (
        CreatesWebhooks,
        &CREATE,
        ADMISSION,
        "validatingwebhookconfigurations",
    ),
    (ConfiguresNetwork, &WRITES, "", "nodes"),
    (ConfiguresNetwork, &WRITES, "", "nodes/status"),
    (ConfiguresNetwork, &WRITES, "cilium.io", "ciliumnodes"),
    (ConfiguresNetwork, &WRITES, CALICO, "blockaffinities"),
    (ConfiguresNetwork, &WRITES, CALICO, "caliconodestatuses"),
    (
        ConfiguresNetwork,
        &WRITES,
        "crd.antrea.io",
        "antreaagentinfos",
    ),
    (WritesNodes, &WRITES, "", "nodes"),
    (ProvisionsVolumes, &CREATE, "", "persistentvolumes"),
];

/// It allows only reads, so its name is the proof.
const PROXY_ROLE: &str = "system:node-proxier";

#[derive(Deserialize)]
struct Role {
    metadata: Meta,
    rules: Option<Vec<RoleRule>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Binding {
    pub role_ref: Reference,
    pub subjects: Option<Vec<Reference>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub kind: String,
    pub name: String,
    pub namespace: String,
}

/// Without a namespace, of the resource's cluster-wide kind.
fn list(namespace: Option<&Namespace>, resource: &str) -> Request {
    Request::get(match namespace {
        Some(namespace) => collection(GROUP, Some(namespace.as_str()), resource),
        None => collection(GROUP, None, &format!("cluster{resource}")),
    })
}

async fn roles(
    api: &impl Api,
    namespace: Option<&Namespace>,
    visit: &mut dyn FnMut(String, Vec<RoleRule>),
) -> Result<bool, ApiError> {
    let list = list(namespace, "roles");
    let keep = |Role { metadata, rules }| {
        visit(metadata.name, rules.unwrap_or_default());
        true
    };
    listing::visit(api, list, PAGE, keep).await
}

/// Visits each subject, with the role that it is bound to.
async fn bindings(
    api: &impl Api,
    namespace: Option<&Namespace>,
    visit: &mut dyn FnMut(&Reference, Reference),
) -> Result<bool, ApiError> {
    let list = list(namespace, "rolebindings");
    let keep = |Binding { role_ref, subjects }| {
        for mut subject in subjects.into_iter().flatten() {
            if let Some(namespace) = namespace.filter(|_| subject.namespace.is_empty()) {
                subject.namespace = namespace.to_string();
            }
            visit(&role_ref, subject);
        }
        true
    };
    listing::visit(api, list, PAGE, keep).await
}

/// What a ClusterRole gives.
pub fn powers(role: &str, rules: &[RoleRule]) -> Vec<Power> {
    let mut powers = Vec::from_iter((role == PROXY_ROLE).then_some(ProxiesServices));
    for (power, verbs, group, resource) in PROOFS {
        if rules
            .iter()
            .any(|rule| allows_for_all(rule, verbs, group, resource))
        {
            powers.push(power);
        }
    }
    powers
}

pub async fn grants(api: &impl Api) -> Result<Listing<Grants>, ApiError> {
    let mut proofs = vec![(PROXY_ROLE.to_owned(), ProxiesServices)];
    let mut is_complete = roles(api, None, &mut |name, rules| {
        proofs.extend(
            powers(&name, &rules)
                .into_iter()
                .map(|power| (name.clone(), power)),
        );
    })
    .await?;
    let mut grants = Grants::new();
    is_complete &= bindings(api, None, &mut |role, subject| {
        if let Some((namespace, name)) = account(&subject) {
            let given = proofs.iter().filter(|(own, _)| *own == role.name);
            grants.extend(given.map(|(_, power)| (*power, namespace.clone(), name.clone())));
        }
    })
    .await?;
    Ok(Listing::of(grants, is_complete))
}

/// The rules by which a ServiceAccount may write, in its own namespace or everywhere.
pub async fn rules(
    api: &impl Api,
    namespace: &Namespace,
    name: &str,
) -> Result<Listing<Vec<RoleRule>>, ApiError> {
    let own = Some((namespace.clone(), name.to_owned()));
    let groups = groups_in(namespace);
    let (mut cluster_roles, mut own_roles) = (BTreeSet::new(), BTreeSet::new());
    let mut is_complete = true;
    for place in [Some(namespace), None] {
        is_complete &= bindings(api, place, &mut |role, subject| {
            let is_its_group = subject.kind == "Group" && groups.contains(&subject.name);
            if is_its_group || account(&subject) == own {
                let bound = match role.kind.as_str() {
                    "Role" => &mut own_roles,
                    _ => &mut cluster_roles,
                };
                bound.insert(role.name.clone());
            }
        })
        .await?;
    }
    let mut all = Vec::new();
    for (place, bound) in [(Some(namespace), own_roles), (None, cluster_roles)] {
        is_complete &= roles(api, place, &mut |name, mut rules| {
            rules.retain(|rule| bound.contains(&name) && has_any(rule, &WRITES));
            all.append(&mut rules);
            all.truncate(MOST_RULES);
        })
        .await?;
    }
    let is_complete = is_complete && all.len() < MOST_RULES;
    Ok(Listing::of(all, is_complete))
}

/// The groups of a ServiceAccount there.
pub fn groups_in(namespace: &Namespace) -> [String; 3] {
    [
        "system:authenticated".into(),
        "system:serviceaccounts".into(),
        format!("system:serviceaccounts:{namespace}"),
    ]
}

/// A binding to a group names no account.
pub fn account(subject: &Reference) -> Option<(Namespace, String)> {
    let (namespace, name) = match subject.kind.as_str() {
        "ServiceAccount" => (subject.namespace.as_str(), subject.name.as_str()),
        "User" => subject
            .name
            .strip_prefix("system:serviceaccount:")?
            .split_once(':')?,
        _ => return None,
    };
    // The name of a user can be any text, and goes into a match condition.
    let is_valid = name.split('.').all(is_dns_label);
    Some((
        namespace.parse().ok().filter(|_| is_valid)?,
        name.to_owned(),
    ))
}

fn has_any(rule: &RoleRule, verbs: &[&str]) -> bool {
    verbs.iter().any(|verb| lists(&rule.verbs, verb))
}

fn allows_for_all(rule: &RoleRule, verbs: &[&str], group: &str, resource: &str) -> bool {
    rule.resource_names.is_empty()
        && has_any(rule, verbs)
        && lists(&rule.api_groups, group)
        && lists(&rule.resources, resource)
}
