//! The writes that a cluster needs in order to come back.

use std::collections::BTreeSet;

use super::rules::{Place, Request, may_match};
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
const POD_OWNERS: &Table = &[
    (UPDATE, "apps", "deployments"),
    (SAVE, "apps", "replicasets"),
];
const LEASES: &Table = &[(SAVE, "coordination.k8s.io", "leases")];
const SUPPORT: &Table = &[
    (SAVE, "", "secrets"),
    (SAVE, "", "configmaps"),
    (CREATE, "", "serviceaccounts"),
    (SAVE, "", "namespaces"),
    (SAVE, "cilium.io", "ciliumendpoints"),
];
const CLUSTER_INFO: &Table = &[(SAVE, "", "configmaps")];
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

/// A write that a webhook can block.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct VitalWrite {
    pub operation: &'static str,
    pub resource: &'static str,
    pub scope: Scope,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Cluster,
    In(Namespace),
    AnyNamespace,
}

impl VitalWrite {
    pub fn publishes_endpoints(&self) -> bool {
        ENDPOINTS
            .iter()
            .any(|(_, _, resource)| *resource == self.resource)
    }
}

/// Asks which vital write a webhook can block. Each method returns the first one.
#[derive(Clone, Copy)]
pub struct Blocked<'a> {
    pub webhook: &'a Webhook,
    pub world: &'a World,
}

impl Blocked<'_> {
    fn first(self, table: &Table, scope: Scope) -> Option<VitalWrite> {
        let place = match &scope {
            Scope::Cluster => Place::Cluster,
            Scope::AnyNamespace => Place::AnyNamespace,
            Scope::In(namespace) => Place::In(self.world.labels_of(namespace)?),
        };
        for &(operations, group, resource) in table {
            let version = (!GROUPS_OF_VARYING_VERSION.contains(&group)).then_some("v1");
            for operation in operations {
                let request = Request {
                    operation,
                    group,
                    version,
                    resource,
                    place,
                };
                if may_match(self.webhook, &request) {
                    return Some(VitalWrite {
                        operation,
                        resource,
                        scope,
                    });
                }
            }
        }
        None
    }

    fn first_in(self, tables: &[&Table], namespace: &str) -> Option<VitalWrite> {
        let namespace: Namespace = namespace.parse().ok()?;
        tables
            .iter()
            .find_map(|table| self.first(table, Scope::In(namespace.clone())))
    }

    /// What a namespace needs to run a first pod and publish it.
    pub fn first_pod_in(self, namespace: &str) -> Option<VitalWrite> {
        self.first_in(&[SLICES, PODS], namespace)
    }

    /// What it needs to replace pods too.
    pub fn workloads_in(self, namespace: &str) -> Option<VitalWrite> {
        self.first_in(&[ENDPOINTS, PODS, POD_REMOVAL], namespace)
    }

    /// What scaling the webhook's own stopped backend back takes, before any pod is created.
    pub fn own_scaling(self, recovery: &BTreeSet<Namespace>) -> Option<VitalWrite> {
        self.first_in(&[POD_OWNERS], self.own_namespace(recovery)?.as_str())
    }

    pub fn api_endpoints(self) -> Option<VitalWrite> {
        self.first_in(&[ENDPOINTS], "default")
    }

    pub fn leader_election(self) -> Option<VitalWrite> {
        self.first_in(&[LEASES], "kube-system")
    }

    pub fn nodes(self) -> Option<VitalWrite> {
        self.first(NODES, Scope::Cluster)
    }

    fn start_up(self) -> Option<VitalWrite> {
        self.first(START_UP, Scope::Cluster)
            .or_else(|| self.first_in(&[START_UP_ROLES], "kube-system"))
            .or_else(|| self.first_in(&[START_UP_SERVICE], "default"))
    }

    pub fn evictions(self) -> Option<VitalWrite> {
        self.first(EVICTIONS, Scope::AnyNamespace)
    }

    /// What a kubelet writes to finish an eviction.
    pub fn pod_removal(self) -> Option<VitalWrite> {
        self.first(POD_REMOVAL, Scope::AnyNamespace)
    }

    /// What a controller writes to show that it is stuck.
    pub fn signs_of_trouble(self) -> Option<VitalWrite> {
        self.first(SIGNS_OF_TROUBLE, Scope::AnyNamespace)
    }

    /// Vital only for now: during the API server's start-up, or during the drain of the last node.
    fn passing_needs(self) -> Option<VitalWrite> {
        let cluster = self.world.cluster()?;
        if !cluster.api_ready
            && let Some(write) = self.start_up()
        {
            return Some(write);
        }
        if cluster.nodes.is_draining() {
            return self.evictions().or_else(|| self.pod_removal());
        }
        None
    }

    /// The backend's namespace, if an exemption would cover it.
    fn own_namespace(self, recovery: &BTreeSet<Namespace>) -> Option<&Namespace> {
        recovery.get(&self.webhook.target.address.namespace()?)
    }

    /// A write without which the webhook's own backend gets no endpoint.
    pub fn own_revival(self, recovery: &BTreeSet<Namespace>) -> Option<VitalWrite> {
        self.own_namespace(recovery)
            .and_then(|own| self.workloads_in(own.as_str()))
            .or_else(|| self.leader_election())
            .or_else(|| self.nodes())
            .or_else(|| self.first_in(&[LEASES], "kube-node-lease"))
            .or_else(|| self.passing_needs())
    }

    pub fn any_vital(self, recovery: &BTreeSet<Namespace>) -> Option<VitalWrite> {
        let in_namespace = |name: &Namespace| match name.as_str() {
            // Nothing runs in these two, so their pods and Secrets are not vital.
            "kube-node-lease" => None,
            "kube-public" => self.first_in(&[CLUSTER_INFO], "kube-public"),
            name => self.first_in(&[ENDPOINTS, PODS, POD_REMOVAL, LEASES, SUPPORT], name),
        };
        self.own_revival(recovery)
            .or_else(|| self.api_endpoints())
            .or_else(|| recovery.iter().find_map(in_namespace))
            .or_else(|| self.first(INFRASTRUCTURE, Scope::Cluster))
    }
}
