//! The simulated kubelet. It makes a real kubelet's writes under a node's identity, and runs engines.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU16, Ordering},
    },
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    api::{Api, Refusal, text},
    engine::{self, Engine},
    http::Listener,
    mirror::Mirror,
    objects::now,
    wait::{Repeating, every},
};

/// Pods with this label are the CNI.
pub const CNI_LABEL: &str = "lab/cni";
const HEARTBEAT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(500);

/// What all kubelets of a cluster share.
#[derive(Clone)]
pub struct Runtime {
    pub pods: Mirror,
    pub engines: Arc<Mutex<Vec<Engine>>>,
    pub ipv6: bool,
    /// Other pods start only where a CNI pod runs.
    pub needs_cni: bool,
}

struct Kubelet {
    api: Api,
    name: String,
    runtime: Runtime,
    containers: BTreeMap<String, Container>,
    next_heartbeat: Instant,
    /// When each pod whose last write failed is tried again.
    retries: BTreeMap<String, Instant>,
}

struct Container {
    ip: IpAddr,
    engine: Option<Engine>,
    /// And whether it was hanging when it began to listen.
    listener: Option<(Listener, bool)>,
}

/// The node lives until the result is dropped.
pub fn start(admin: &Api, name: &str, runtime: &Runtime) -> Repeating {
    let (api, runtime, now) = (admin.as_node(name), runtime.clone(), Instant::now());
    let mut kubelet = Kubelet {
        api,
        name: name.into(),
        runtime,
        containers: BTreeMap::new(),
        next_heartbeat: now,
        retries: BTreeMap::new(),
    };
    every(40, move || kubelet.sync())
}

impl Kubelet {
    fn sync(&mut self) {
        if Instant::now() >= self.next_heartbeat {
            self.next_heartbeat = Instant::now()
                + if self.heartbeat().is_ok() {
                    HEARTBEAT
                } else {
                    RETRY
                };
        }
        let is_mine = |pod: &&Value| text(pod, "/spec/nodeName") == self.name;
        let pods: Vec<Value> = self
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
            let has_network = has_cni || !self.runtime.needs_cni || has_label(pod, CNI_LABEL);
            if has_network && !self.retries.contains_key(uid) && self.sync_pod(pod).is_err() {
                self.retries.insert(uid.into(), Instant::now() + RETRY);
            }
        }
        self.containers
            .values_mut()
            .for_each(Container::follow_engine);
    }

    fn heartbeat(&self) -> Result<(), Refusal> {
        let name = &self.name;
        if let Err(Refusal(404, _)) = self.api.get(&format!("/api/v1/nodes/{name}")) {
            self.api.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}}}))?;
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

    fn sync_pod(&mut self, pod: &Value) -> Result<(), Refusal> {
        let (uid, namespace) = (text(pod, "/metadata/uid"), text(pod, "/metadata/namespace"));
        let path = format!(
            "/api/v1/namespaces/{namespace}/pods/{}",
            text(pod, "/metadata/name")
        );
        if pod["metadata"]["deletionTimestamp"].is_string() {
            if let Some(engine) = self
                .containers
                .remove(uid)
                .and_then(|container| container.engine)
            {
                let on_stop = engine.behaviour().on_stop.clone();
                on_stop();
            }
            return self.api.delete(&path).map(drop);
        }
        if !self.containers.contains_key(uid) {
            let engines = self.runtime.engines.lock().unwrap().clone();
            let engine = engines
                .into_iter()
                .find(|engine| engine.namespace == namespace && has_label(pod, engine::LABEL));
            if let Some(engine) = engine.as_ref().filter(|_| !is_running(pod)) {
                let starts_if = engine.behaviour().starts_if.clone();
                if !starts_if() {
                    return Err(Refusal(0, "the container exited".into()));
                }
                engine.behaviour().broken = false;
            }
            let ip = text(pod, "/status/podIP")
                .parse()
                .unwrap_or_else(|_| next_ip(self.runtime.ipv6));
            self.containers.insert(
                uid.into(),
                Container {
                    ip,
                    engine,
                    listener: None,
                },
            );
        }
        let container = self.containers.get_mut(uid).unwrap();
        container.follow_engine();
        if !is_running(pod) {
            let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": now()});
            let status = json!({"phase": "Running", "podIP": container.ip, "podIPs": [{"ip": container.ip}], "conditions": [ready]});
            self.api
                .merge(&format!("{path}/status"), &json!({"status": status}))?;
        }
        Ok(())
    }
}

impl Container {
    fn follow_engine(&mut self) {
        let Some(engine) = &self.engine else { return };
        let wanted = Some(engine.behaviour())
            .filter(|behaviour| !behaviour.crashed)
            .map(|behaviour| behaviour.hangs);
        if wanted != self.listener.as_ref().map(|(_, hangs)| *hangs) {
            self.listener = None;
            self.listener =
                wanted.map(|hangs| (engine.listen(SocketAddr::new(self.ip, engine::PORT)), hangs));
        }
    }
}

fn has_label(pod: &Value, label: &str) -> bool {
    pod["metadata"]["labels"].get(label).is_some()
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
