//! The writes that serve each need.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use super::rules::{Place, Request, split};
use crate::model::{Gather, Namespace};

/// Operations, API group, resource.
pub type Table = [(&'static [&'static str], &'static str, &'static str)];

const CREATE: &[&str] = &["CREATE"];
const UPDATE: &[&str] = &["UPDATE"];
const DELETE: &[&str] = &["DELETE"];
pub const SAVE: &[&str] = &["CREATE", "UPDATE"];

pub const SLICES: &Table = &[(SAVE, "discovery.k8s.io", "endpointslices")];
pub const ENDPOINTS: &Table = &[SLICES[0], (SAVE, "", "endpoints")];
pub const NEW_PODS: &Table = &[(CREATE, "", "pods")];
pub const BINDINGS: &Table = &[(CREATE, "", "pods/binding")];
pub const POD_STATUS: &Table = &[(UPDATE, "", "pods/status")];
pub const TOKENS: &Table = &[(CREATE, "", "serviceaccounts/token")];
pub const POD_DELETION: &Table = &[(DELETE, "", "pods")];
pub const POD_REMOVAL: &Table = &[POD_DELETION[0], POD_STATUS[0]];
pub const EVICTIONS: &Table = &[(CREATE, "", "pods/eviction")];
pub const REPLICA_SETS: &Table = &[(SAVE, "apps", "replicasets")];
pub const DEPLOYMENT_STATUS: &Table = &[(UPDATE, "apps", "deployments/status")];
pub const SCALING: &Table = &[(UPDATE, "apps", "deployments"), REPLICA_SETS[0]];
pub const SCALE: &Table = &[
    (UPDATE, "apps", "deployments/scale"),
    (UPDATE, "apps", "statefulsets/scale"),
];
pub const LEASES: &Table = &[(SAVE, "coordination.k8s.io", "leases")];
pub const SECRETS: &Table = &[(SAVE, "", "secrets")];
pub const LEASES_AND_SECRETS: &Table = &[LEASES[0], SECRETS[0]];
pub const CERTIFICATES: &Table = &[
    SECRETS[0],
    (SAVE, "cert-manager.io", "certificates"),
    (UPDATE, "cert-manager.io", "certificates/status"),
    (SAVE, "cert-manager.io", "certificaterequests"),
    (UPDATE, "cert-manager.io", "certificaterequests/status"),
];
pub const CONFIG_MAPS: &Table = &[(SAVE, "", "configmaps")];
pub const SUPPORT: &Table = &[
    CONFIG_MAPS[0],
    (CREATE, "", "serviceaccounts"),
    (SAVE, "cilium.io", "ciliumendpoints"),
];
pub const NODES: &Table = &[(SAVE, "", "nodes"), (UPDATE, "", "nodes/status")];
pub const JOINING: &Table = &[
    (CREATE, "certificates.k8s.io", "certificatesigningrequests"),
    (
        UPDATE,
        "certificates.k8s.io",
        "certificatesigningrequests/approval",
    ),
    (
        UPDATE,
        "certificates.k8s.io",
        "certificatesigningrequests/status",
    ),
    (SAVE, "storage.k8s.io", "csinodes"),
];
pub const INFRASTRUCTURE: &Table = &[
    (SAVE, "storage.k8s.io", "volumeattachments"),
    (UPDATE, "storage.k8s.io", "volumeattachments/status"),
    (CREATE, "authentication.k8s.io", "tokenreviews"),
    (CREATE, "authorization.k8s.io", "subjectaccessreviews"),
    (SAVE, "apiextensions.k8s.io", "customresourcedefinitions"),
];
pub const NETWORK_KINDS: &Table = &[
    (SAVE, "cilium.io", "ciliumnodes"),
    (UPDATE, "cilium.io", "ciliumnodes/status"),
    (SAVE, "cilium.io", "ciliumidentities"),
    (SAVE, "cilium.io", "ciliumendpointslices"),
    (SAVE, "crd.projectcalico.org", "ipamblocks"),
    (SAVE, "crd.projectcalico.org", "ipamhandles"),
    (SAVE, "crd.projectcalico.org", "blockaffinities"),
];
pub const SERVER_START: &Table = &[
    (SAVE, "rbac.authorization.k8s.io", "clusterroles"),
    (SAVE, "rbac.authorization.k8s.io", "clusterrolebindings"),
    (CREATE, "networking.k8s.io", "ipaddresses"),
    (SAVE, "networking.k8s.io", "servicecidrs"),
    (SAVE, "flowcontrol.apiserver.k8s.io", "flowschemas"),
    (
        SAVE,
        "flowcontrol.apiserver.k8s.io",
        "prioritylevelconfigurations",
    ),
    (CREATE, "scheduling.k8s.io", "priorityclasses"),
];
pub const ROLES: &Table = &[
    (SAVE, "rbac.authorization.k8s.io", "roles"),
    (SAVE, "rbac.authorization.k8s.io", "rolebindings"),
];
pub const SERVICES: &Table = &[(SAVE, "", "services")];
pub const SIGNS_OF_TROUBLE: &Table = &[
    (UPDATE, "apps", "replicasets/status"),
    (UPDATE, "apps", "daemonsets/status"),
    (UPDATE, "apps", "statefulsets/status"),
    (CREATE, "", "events"),
];
const GROUPS_OF_VARYING_VERSION: [&str; 3] = [
    "cilium.io",
    "networking.k8s.io",
    "flowcontrol.apiserver.k8s.io",
];

/// Kinds that are judged by their real labels, or that nothing waits for.
const NOT_START_UP: [&str; 7] = [
    "pods",
    "endpointslices",
    "deployments",
    "replicasets",
    "daemonsets",
    "statefulsets",
    "events",
];

pub fn requests<'a>(table: &'static Table, place: Place<'a>) -> impl Iterator<Item = Request<'a>> {
    table
        .iter()
        .flat_map(move |&(operations, group, resource)| {
            let version = (!GROUPS_OF_VARYING_VERSION.contains(&group)).then_some("v1");
            operations.iter().map(move |operation| Request {
                operation,
                group,
                version,
                resource,
                place,
            })
        })
}

const KINDS: [&str; 12] = [
    "Pod",
    "Node",
    "Lease",
    "Secret",
    "ConfigMap",
    "EndpointSlice",
    "ReplicaSet",
    "Namespace",
    "Service",
    "ServiceAccount",
    "CSINode",
    "CertificateSigningRequest",
];

/// The kind that admission sees, for the resources that a recovery writes most.
pub fn kind_of(resource: &str) -> Option<&'static str> {
    match split(resource) {
        ("endpoints", "") => Some("Endpoints"),
        ("pods", "binding") => Some("Binding"),
        ("pods", "eviction") => Some("Eviction"),
        (main, "" | "status") => KINDS.into_iter().find(|kind| {
            main.strip_suffix('s')
                .is_some_and(|one| one.eq_ignore_ascii_case(kind))
        }),
        _ => None,
    }
}

/// Admission sees a Binding or a TokenRequest there, not the pod or the account.
pub fn has_no_labels(resource: &str) -> bool {
    matches!(resource, "pods/binding" | "serviceaccounts/token")
}

/// Whether a rule's resource may be something that a backend writes in its own namespace as it starts.
pub fn may_be_start_up(pattern: &str) -> bool {
    let (resource, _) = split(pattern);
    !NOT_START_UP.contains(&resource)
        && !resource.starts_with("selfsubject")
        && !is_among(
            &[NODES, JOINING, INFRASTRUCTURE, NETWORK_KINDS, SERVER_START],
            resource,
        )
}

/// Whether the needs account for this resource. Any other may be a custom one.
pub fn is_known(pattern: &str) -> bool {
    let (resource, _) = split(pattern);
    !may_be_start_up(resource) || is_namespaced(resource) || resource == "namespaces"
}

/// Whether this resource is known to have namespaces. A custom one may or may not.
pub fn is_namespaced(pattern: &str) -> bool {
    let tables = [ENDPOINTS, LEASES_AND_SECRETS, SUPPORT, ROLES, SERVICES];
    is_among(&tables, split(pattern).0)
}

pub fn publishes_endpoints(resource: &str) -> bool {
    is_among(&[ENDPOINTS], resource)
}

fn is_among(tables: &[&Table], resource: &str) -> bool {
    tables
        .iter()
        .copied()
        .flatten()
        .any(|(_, _, known)| *known == resource)
}

/// The resources that system components may write anywhere, past an exempted webhook.
pub static INFRASTRUCTURE_RESOURCES: LazyLock<BTreeSet<&str>> = LazyLock::new(|| {
    [NODES, JOINING, INFRASTRUCTURE, NETWORK_KINDS]
        .into_iter()
        .flatten()
        .map(|(_, _, resource)| *resource)
        .filter(|resource| !resource.contains('/'))
        .chain(["ciliumendpoints"])
        .gather()
});

/// A write that a webhook can block.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct VitalWrite {
    pub operation: String,
    pub resource: String,
    pub scope: Scope,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Cluster,
    In(Namespace),
    AnyNamespace,
}

impl Scope {
    pub fn named(namespace: &str) -> Option<Self> {
        namespace.parse().ok().map(Self::In)
    }
}
