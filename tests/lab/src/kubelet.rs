//! The simulated kubelet. It makes a real kubelet's writes under a node's identity, and runs containers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::api::{Api, Refusal, text};
use crate::container::{Container, FIRST_BACK_OFF, Image};
use crate::mirror::Mirror;
use crate::objects::now;
use crate::wait::{Repeating, every};

/// Pods with this label are the CNI.
pub const CNI_LABEL: &str = "lab/cni";
const HEARTBEAT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(500);

/// What all kubelets of a cluster share.
#[derive(Clone)]
pub struct Runtime {
    pub pods: Mirror,
    pub ipv6: bool,
    pub settings: Arc<Mutex<Settings>>,
}

#[derive(Clone)]
pub struct Settings {
    pub images: Vec<Arc<dyn Image>>,
    /// Other pods start only where a CNI pod is ready.
    pub needs_cni: bool,
    /// A longer one stands for an outage that has already lasted.
    pub first_back_off: Duration,
    /// Setting this restarts the first node's containers.
    pub is_rebooting: bool,
    /// Setting this makes the first node forget its pods, so that each starts again with a new address.
    pub is_wiping: bool,
    /// Nothing answers at these any more.
    pub lost_addresses: BTreeSet<IpAddr>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            images: Vec::new(),
            needs_cni: false,
            first_back_off: FIRST_BACK_OFF,
            is_rebooting: false,
            is_wiping: false,
            lost_addresses: BTreeSet::new(),
        }
    }
}

impl Runtime {
    pub fn settings(&self) -> MutexGuard<'_, Settings> {
        self.settings.lock().unwrap()
    }
}

struct Kubelet {
    api: Api,
    name: String,
    runtime: Runtime,
    containers: BTreeMap<String, Container>,
    /// All that it has given to pods.
    addresses: BTreeSet<IpAddr>,
    next_heartbeat: Instant,
    /// When each pod whose last write failed is written again.
    retries: BTreeMap<String, Instant>,
}

/// The node lives until the result is dropped.
pub fn start(admin: &Api, name: &str, runtime: &Runtime) -> Repeating {
    let mut kubelet = Kubelet {
        api: admin.as_node(name),
        name: name.into(),
        runtime: runtime.clone(),
        containers: BTreeMap::new(),
        addresses: BTreeSet::new(),
        next_heartbeat: Instant::now(),
        retries: BTreeMap::new(),
    };
    every(40, move || kubelet.sync())
}

impl Kubelet {
    fn sync(&mut self) {
        if Instant::now() >= self.next_heartbeat {
            let pause = if self.heartbeat().is_ok() {
                HEARTBEAT
            } else {
                RETRY
            };
            self.next_heartbeat = Instant::now() + pause;
        }
        let settings = self.runtime.settings().clone();
        if settings.is_rebooting && self.name == "cp1" {
            self.containers.values_mut().for_each(Container::reboot);
            self.runtime.settings().is_rebooting = false;
        }
        if settings.is_wiping && self.name == "cp1" {
            self.containers.clear();
            let mut settings = self.runtime.settings();
            settings.lost_addresses.append(&mut self.addresses);
            settings.is_wiping = false;
        }
        let is_mine = |pod: &&Arc<Value>| text(pod, "/spec/nodeName") == self.name;
        let pods: Vec<Arc<Value>> = self
            .runtime
            .pods
            .contents()
            .objects
            .values()
            .filter(is_mine)
            .cloned()
            .collect();
        self.containers
            .retain(|uid, _| pods.iter().any(|pod| text(pod, "/metadata/uid") == uid));
        let has_cni = pods
            .iter()
            .any(|pod| has_label(pod, CNI_LABEL) && is_running(pod));
        self.retries.retain(|_, at| Instant::now() < *at);
        for pod in &pods {
            let uid = text(pod, "/metadata/uid");
            let has_network = has_cni || !settings.needs_cni || pod["spec"]["hostNetwork"] == true;
            let written = if pod["metadata"]["deletionTimestamp"].is_string() {
                self.end_pod(pod)
            } else if has_network || self.containers.contains_key(uid) {
                self.run_pod(pod, &settings)
            } else {
                Ok(())
            };
            if written.is_err() {
                self.retries.insert(uid.into(), Instant::now() + RETRY);
            }
        }
    }

    fn heartbeat(&self) -> Result<(), Refusal> {
        let name = &self.name;
        if let Err(Refusal(404, _)) = self.api.get(&format!("/api/v1/nodes/{name}")) {
            self.api.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}}}))?;
        }
        let room = json!({"cpu": "64", "memory": "256Gi", "pods": "1000"});
        let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": now()});
        let status =
            json!({"status": {"capacity": room, "allocatable": room, "conditions": [ready]}});
        self.api
            .merge(&format!("/api/v1/nodes/{name}/status"), &status)?;
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
            "metadata": {"name": name, "namespace": "kube-node-lease"},
            "spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": now().replace('Z', ".000000Z")},
        });
        match self.api.merge(&crate::objects::path_of(&lease), &lease) {
            Err(Refusal(404, _)) => self.api.create(&lease).map(drop),
            renewed => renewed.map(drop),
        }
    }

    fn end_pod(&mut self, pod: &Value) -> Result<(), Refusal> {
        let uid = text(pod, "/metadata/uid");
        let has_ended = self
            .containers
            .get_mut(uid)
            .is_none_or(|container| container.stop(pod));
        if has_ended && !self.retries.contains_key(uid) {
            self.api.delete(&path_of(pod))?;
        }
        Ok(())
    }

    fn run_pod(&mut self, pod: &Value, settings: &Settings) -> Result<(), Refusal> {
        let uid = text(pod, "/metadata/uid");
        let container = self.containers.entry(uid.into()).or_insert_with(|| {
            let reported = text(pod, "/status/podIP").parse().ok();
            let ip = reported
                .filter(|ip| !settings.lost_addresses.contains(ip))
                .unwrap_or_else(|| next_ip(self.runtime.ipv6));
            self.addresses.insert(ip);
            let image = settings.images.iter().find(|image| image.is_for(pod));
            Container::new(ip, image.cloned())
        });
        container.sync(pod, &self.api, settings.first_back_off);

        let status = container.status(pod);
        let stored = &pod["status"]["containerStatuses"][0];
        let is_reported = is_running(pod) == container.is_ready()
            && pod["status"]["podIP"] == container.ip.to_string()
            && ["/restartCount", "/state/waiting/reason"]
                .iter()
                .all(|field| stored.pointer(field) == status.pointer(field));
        if is_reported || self.retries.contains_key(uid) {
            return Ok(());
        }
        let ready = json!({"type": "Ready", "status": if container.is_ready() { "True" } else { "False" }, "lastTransitionTime": now()});
        let status = json!({"status": {
            "phase": "Running", "podIP": container.ip, "podIPs": [{"ip": container.ip}],
            "conditions": [ready], "containerStatuses": [status],
        }});
        self.api
            .merge(&format!("{}/status", path_of(pod)), &status)
            .map(drop)
    }
}

/// The items of a list have no kind.
fn path_of(pod: &Value) -> String {
    let [namespace, name] = ["/metadata/namespace", "/metadata/name"].map(|field| text(pod, field));
    format!("/api/v1/namespaces/{namespace}/pods/{name}")
}

pub fn has_label(pod: &Value, label: &str) -> bool {
    pod["metadata"]["labels"].get(label).is_some()
}

pub fn is_backing_off(pod: &Value) -> bool {
    let container = &pod["status"]["containerStatuses"][0];
    container["state"]["waiting"]["reason"] == "CrashLoopBackOff" && container["restartCount"] != 0
}

pub fn is_running(pod: &Value) -> bool {
    crate::api::items(pod, "/status/conditions")
        .iter()
        .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

fn next_ip(ipv6: bool) -> IpAddr {
    static NEXT: AtomicU16 = AtomicU16::new(2);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    let [high, low] = number.to_be_bytes();
    if ipv6 {
        IpAddr::from([0xfd00, 0x244, 0, 0, 0, 0, 0, number])
    } else {
        IpAddr::from([10, 244, high, low])
    }
}
