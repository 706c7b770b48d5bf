//! The few fields that we read of objects other than webhook configurations.

use std::net::{IpAddr, SocketAddr};

use serde::Deserialize;
use serde::de::IgnoredAny;
use unwedge_core::model::{Labels, PodSet, WorkloadKind};
use unwedge_kube::{Request, collection, encode};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: u64,
    pub creation_timestamp: Option<String>,
    pub labels: Labels,
    pub annotations: Labels,
}

/// Any object, read for its metadata.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Object {
    pub metadata: Meta,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Service {
    pub metadata: Meta,
    #[serde(default)]
    pub spec: ServiceSpec,
    #[serde(default)]
    pub status: ServiceStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceStatus {
    pub load_balancer: LoadBalancer,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct LoadBalancer {
    pub ingress: Vec<Ingress>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Ingress {
    pub ip: String,
    pub hostname: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceSpec {
    #[serde(rename = "clusterIP")]
    pub cluster_ip: String,
    #[serde(rename = "clusterIPs")]
    pub cluster_ips: Vec<String>,
    #[serde(rename = "externalIPs")]
    pub external_ips: Vec<String>,
    pub external_name: String,
    pub ports: Vec<Port>,
    pub selector: Labels,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Port {
    pub port: u16,
    pub protocol: String,
}

impl Service {
    pub fn path(namespace: &str, name: &str) -> String {
        format!(
            "{}/{}",
            collection("", Some(namespace), "services"),
            encode(name)
        )
    }

    /// `None` if it selects none.
    pub fn pods(&self) -> Option<PodSet> {
        let namespace = self.metadata.namespace.parse().ok()?;
        let selector = self.spec.selector.clone();
        (!selector.is_empty()).then_some(PodSet {
            namespace,
            selector,
        })
    }

    /// The controller copies a Service's labels to its slices, and adds two.
    pub fn slice_labels(&self) -> Labels {
        let mut labels = self.metadata.labels.clone();
        labels.insert(
            EndpointSlice::SERVICE_LABEL.into(),
            self.metadata.name.clone(),
        );
        labels.insert(
            "endpointslice.kubernetes.io/managed-by".into(),
            "endpointslice-controller.k8s.io".into(),
        );
        labels
    }

    pub fn address(&self, port: u16) -> Option<SocketAddr> {
        self.spec
            .cluster_ip
            .parse()
            .ok()
            .map(|ip: IpAddr| SocketAddr::new(ip, port))
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EndpointSlice {
    pub metadata: Meta,
    pub address_type: String,
    pub endpoints: Option<Vec<Endpoint>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Endpoint {
    pub node_name: String,
    pub addresses: Vec<String>,
    pub target_ref: Option<IgnoredAny>,
    conditions: EndpointConditions,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct EndpointConditions {
    ready: Option<bool>,
}

impl EndpointSlice {
    pub const PAGE: usize = 50;
    pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";

    pub fn list(namespace: Option<&str>) -> Request {
        Request::get(collection("discovery.k8s.io", namespace, "endpointslices"))
    }

    pub fn ready(&self) -> impl Iterator<Item = &Endpoint> {
        self.endpoints
            .iter()
            .flatten()
            .filter(|endpoint| endpoint.conditions.ready != Some(false))
    }
}

/// A Deployment, ReplicaSet, StatefulSet or DaemonSet.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Workload {
    pub metadata: Meta,
    pub spec: WorkloadSpec,
    pub status: WorkloadStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct WorkloadSpec {
    pub replicas: Option<u32>,
    pub template: Template,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Template {
    pub metadata: Meta,
    pub spec: PodSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub host_network: bool,
    pub service_account_name: Option<String>,
    volumes: Vec<Volume>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    host_path: HostPath,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct HostPath {
    path: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct StatusCondition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadStatus {
    #[serde(alias = "numberReady")]
    pub ready_replicas: u32,
    pub desired_number_scheduled: u32,
    pub observed_generation: u64,
    pub updated_replicas: u32,
    pub conditions: Option<Vec<StatusCondition>>,
}

impl Workload {
    /// Pod templates are large.
    pub const PAGE: usize = 25;

    pub fn resource(kind: WorkloadKind) -> &'static str {
        match kind {
            WorkloadKind::ReplicaSet => "replicasets",
            WorkloadKind::DaemonSet => "daemonsets",
            WorkloadKind::StatefulSet => "statefulsets",
        }
    }

    pub fn list(namespace: Option<&str>, resource: &str) -> Request {
        Request::get(collection("apps", namespace, resource))
    }

    pub fn path(namespace: &str, resource: &str, name: &str) -> String {
        format!(
            "{}/{}",
            collection("apps", Some(namespace), resource),
            encode(name)
        )
    }

    /// As `/etc/cni/net.d` and `/opt/cni/bin` are, wherever a distribution has moved them.
    pub fn mounts_cni_directory(&self) -> bool {
        let mut volumes = self.spec.template.spec.volumes.iter();
        volumes.any(|volume| volume.host_path.path.split('/').any(|part| part == "cni"))
    }

    /// Its controller has not seen the present spec.
    pub fn is_behind(&self) -> bool {
        self.status.observed_generation < self.metadata.generation
    }

    /// A DaemonSet always wants a pod, even if its controller could not yet say so.
    pub fn wanted(&self) -> u32 {
        self.spec
            .replicas
            .unwrap_or(self.status.desired_number_scheduled.max(1))
    }
}

pub fn pod_list(pods: &PodSet) -> Request {
    let terms: Vec<String> = pods
        .selector
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    Request::get(collection("", Some(pods.namespace.as_str()), "pods"))
        .with("labelSelector", &terms.join(","))
}

/// The annotation that requeues a Service. Its name is part of the stored format.
pub const REQUEUE_ANNOTATION: &str = "unwedge/nudge";

/// The path of something whose controller may be backing off. They are requeued in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StuckObject {
    Service(String),
    /// With whether its status has an `observedGeneration`.
    Deployment(String, bool),
    Workload(String, bool),
    /// A Service that kept our annotation through a crash.
    Leftover(String),
}
