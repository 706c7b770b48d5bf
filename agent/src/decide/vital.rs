//! The writes that a cluster needs in order to come back.

use std::collections::BTreeSet;

use super::rules::{Place, Write, may_match};
use crate::model::{Namespace, Webhook, World};

/// Operations, API group, resource.
type Table = [(&'static [&'static str], &'static str, &'static str)];

const CREATE: &[&str] = &["CREATE"];
const UPDATE: &[&str] = &["UPDATE"];
const DELETE: &[&str] = &["DELETE"];
const SAVE: &[&str] = &["CREATE", "UPDATE"];

const ENDPOINTS: &Table = &[
    (SAVE, "discovery.k8s.io", "endpointslices"),
    (SAVE, "", "endpoints"),
];
const SLICES: &Table = &[(SAVE, "discovery.k8s.io", "endpointslices")];
const PODS: &Table = &[
    (CREATE, "", "pods"),
    (CREATE, "", "pods/binding"),
    (UPDATE, "", "pods/status"),
    (CREATE, "", "serviceaccounts/token"),
];
const LEASES: &Table = &[(SAVE, "coordination.k8s.io", "leases")];
const SUPPORT: &Table = &[
    (SAVE, "", "secrets"),
    (SAVE, "", "configmaps"),
    (CREATE, "", "serviceaccounts"),
    (SAVE, "", "namespaces"),
    (SAVE, "cilium.io", "ciliumendpoints"),
];
const NODES: &Table = &[(SAVE, "", "nodes"), (UPDATE, "", "nodes/status")];
const INFRASTRUCTURE: &Table = &[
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
    (SAVE, "storage.k8s.io", "volumeattachments"),
    (UPDATE, "storage.k8s.io", "volumeattachments/status"),
    (CREATE, "authentication.k8s.io", "tokenreviews"),
    (CREATE, "authorization.k8s.io", "subjectaccessreviews"),
    (SAVE, "apiextensions.k8s.io", "customresourcedefinitions"),
    (SAVE, "cilium.io", "ciliumnodes"),
    (UPDATE, "cilium.io", "ciliumnodes/status"),
    (SAVE, "cilium.io", "ciliumidentities"),
    (SAVE, "cilium.io", "ciliumendpointslices"),
    (SAVE, "crd.projectcalico.org", "ipamblocks"),
    (SAVE, "crd.projectcalico.org", "ipamhandles"),
    (SAVE, "crd.projectcalico.org", "blockaffinities"),
];
const START_UP: &Table = &[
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
const START_UP_ROLES: &Table = &[
    (SAVE, "rbac.authorization.k8s.io", "roles"),
    (SAVE, "rbac.authorization.k8s.io", "rolebindings"),
];
const START_UP_SERVICE: &Table = &[(SAVE, "", "services")];
const EVICTIONS: &Table = &[(CREATE, "", "pods/eviction")];
const POD_REMOVAL: &Table = &[(DELETE, "", "pods"), (UPDATE, "", "pods/status")];
const SIGNS_OF_TROUBLE: &Table = &[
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

pub const SYSTEM_NAMESPACES: [&str; 3] = ["kube-system", "kube-node-lease", "kube-public"];

/// The resources that system components may write anywhere, past an exempted webhook.
pub fn infrastructure_resources() -> BTreeSet<&'static str> {
    let listed = NODES
        .iter()
        .chain(INFRASTRUCTURE)
        .map(|(_, _, resource)| *resource);
    listed
        .filter(|resource| !resource.contains('/'))
        .chain(["ciliumendpoints"])
        .collect()
}

/// Asks which vital write a webhook can block. Each method returns the first one.
#[derive(Clone, Copy)]
pub struct Blocked<'a> {
    pub webhook: &'a Webhook,
    pub world: &'a World,
}

impl<'a> Blocked<'a> {
    fn first(self, table: &'static Table, place: Place<'a>) -> Option<Write<'a>> {
        let mut writes = table.iter().flat_map(|&(operations, group, resource)| {
            let version = (!GROUPS_OF_VARYING_VERSION.contains(&group)).then_some("v1");
            operations.iter().map(move |operation| Write {
                operation,
                group,
                version,
                resource,
                place,
            })
        });
        writes.find(|write| may_match(self.webhook, write))
    }

    fn first_in(self, table: &'static Table, namespace: &str) -> Option<Write<'a>> {
        let (name, labels) = self
            .world
            .namespaces
            .get_key_value(&namespace.parse().ok()?)?;
        self.first(table, Place::In(name.as_str(), labels.as_ref()?))
    }

    /// What a namespace needs to run a first pod and publish it.
    pub fn first_pod_in(self, namespace: &str) -> Option<Write<'a>> {
        self.first_in(SLICES, namespace)
            .or_else(|| self.first_in(PODS, namespace))
    }

    /// What it needs to replace pods too.
    pub fn workloads_in(self, namespace: &str) -> Option<Write<'a>> {
        [ENDPOINTS, PODS, POD_REMOVAL]
            .into_iter()
            .find_map(|table| self.first_in(table, namespace))
    }

    pub fn api_endpoints(self) -> Option<Write<'a>> {
        self.first_in(ENDPOINTS, "default")
    }

    pub fn leader_election(self) -> Option<Write<'a>> {
        self.first_in(LEASES, "kube-system")
    }

    pub fn nodes(self) -> Option<Write<'a>> {
        self.first(NODES, Place::Cluster)
    }

    fn node_leases(self) -> Option<Write<'a>> {
        self.first_in(LEASES, "kube-node-lease")
    }

    pub fn start_up(self) -> Option<Write<'a>> {
        self.first(START_UP, Place::Cluster)
            .or_else(|| self.first_in(START_UP_ROLES, "kube-system"))
            .or_else(|| self.first_in(START_UP_SERVICE, "default"))
    }

    pub fn evictions(self) -> Option<Write<'a>> {
        self.first(EVICTIONS, Place::AnyNamespace)
    }

    /// What a kubelet writes to finish an eviction.
    pub fn pod_removal(self) -> Option<Write<'a>> {
        self.first(POD_REMOVAL, Place::AnyNamespace)
    }

    /// What a controller writes to show that it is stuck.
    pub fn signs_of_trouble(self) -> Option<Write<'a>> {
        self.first(SIGNS_OF_TROUBLE, Place::AnyNamespace)
    }

    /// Vital only for now: during the API server's start-up, or during the drain of the last node.
    fn passing_needs(self) -> Option<Write<'a>> {
        let cluster = self.world.cluster.as_ref()?;
        let start_up = self.start_up().filter(|_| !cluster.api_ready);
        start_up.or_else(|| {
            self.evictions()
                .or_else(|| self.pod_removal())
                .filter(|_| is_draining(self.world))
        })
    }

    /// A write without which the webhook's own backend gets no endpoint.
    pub fn own_revival(self, recovery: &BTreeSet<Namespace>) -> Option<Write<'a>> {
        let own = self
            .webhook
            .target
            .address
            .namespace()
            .filter(|own| recovery.contains(own));
        own.and_then(|own| self.workloads_in(own.as_str()))
            .or_else(|| self.leader_election())
            .or_else(|| self.nodes())
            .or_else(|| self.node_leases())
            .or_else(|| self.passing_needs())
    }

    pub fn any_vital(self, recovery: &BTreeSet<Namespace>) -> Option<Write<'a>> {
        let in_namespace = |name: &Namespace| {
            [ENDPOINTS, PODS, POD_REMOVAL, LEASES, SUPPORT]
                .into_iter()
                .find_map(|table| self.first_in(table, name.as_str()))
        };
        self.own_revival(recovery)
            .or_else(|| self.api_endpoints())
            // Nothing runs in these two, so their pods and Secrets are not vital.
            .or_else(|| {
                recovery
                    .iter()
                    .filter(|name| !is_podless(name))
                    .find_map(in_namespace)
            })
            .or_else(|| {
                self.first_in(SUPPORT, "kube-public")
                    .filter(|write| write.resource == "configmaps")
            })
            .or_else(|| self.first(INFRASTRUCTURE, Place::Cluster))
    }
}

fn is_podless(namespace: &Namespace) -> bool {
    matches!(namespace.as_str(), "kube-node-lease" | "kube-public")
}

/// A node is cordoned, and no other can take its pods.
pub fn is_draining(world: &World) -> bool {
    world
        .cluster
        .as_ref()
        .is_some_and(|c| !c.nodes.any_schedulable && !c.nodes.cordoned.is_empty())
}
