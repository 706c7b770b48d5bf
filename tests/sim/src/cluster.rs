//! Three control-plane nodes, their backends, and a tenant who keeps trying a forbidden pod.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};
use unwedge_kube::text::rfc3339;

use crate::admission::Write;
use crate::backend::Backend;
use crate::objects::{self, ENGINE, VALIDATING, bare, condition, items, object, text};
use crate::store::{Key, Snapshot, Store, Stored};
use crate::truth::Truth;

pub const NODES: usize = 3;
const SYNC: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Node {
    /// It reaches no backend.
    pub is_cut_off: Cell<bool>,
    /// Its API server's too.
    pub clock_error: Cell<i64>,
    /// Its API server's log, and its audit log, as a container runtime writes them.
    pub log: RefCell<Vec<(Instant, String)>>,
    pub audit_log: RefCell<Vec<(Instant, String)>>,
}

/// Who skips a configuration's first webhook.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    Closed,
    Exempt,
    Drop,
    Deleted,
}

/// It differs after any write or restore.
#[derive(Clone, Copy, PartialEq)]
pub struct Version {
    boots: usize,
    store: u64,
}

pub struct Cluster {
    pub store: RefCell<Store>,
    pub is_up: Cell<bool>,
    /// Goes up whenever all connections end.
    pub boots: Cell<usize>,
    pub nodes: [Node; NODES],
    /// The wall clock at the start.
    pub epoch: Cell<i64>,
    /// Whether the tenant tries its pod, through each node, once a second.
    pub has_traffic: Cell<bool>,
    /// How often it got in without a webhook's answer.
    pub intrusions: Cell<usize>,
    /// What the API servers advertise.
    pub address: Cell<&'static str>,
    pub truth: Truth,
    backends: RefCell<Vec<Rc<Backend>>>,
    started: Instant,
}

impl Cluster {
    pub fn start() -> Rc<Self> {
        let cluster = Rc::new(Self {
            store: RefCell::default(),
            is_up: Cell::new(true),
            boots: Cell::default(),
            nodes: Default::default(),
            epoch: Cell::new(1_800_000_000),
            has_traffic: Cell::new(true),
            intrusions: Cell::default(),
            address: Cell::new("10.5.0.1"),
            truth: Truth::default(),
            backends: RefCell::default(),
            started: Instant::now(),
        });
        for name in [
            "default",
            "kube-system",
            "kube-public",
            "kube-node-lease",
            "tenant",
        ] {
            cluster.put(objects::namespace(name));
        }
        let ports = json!([{"port": 443, "protocol": "TCP"}]);
        cluster.put(object(
            "Service",
            "default/kubernetes",
            json!({"spec": {"clusterIP": "10.96.0.1", "ports": ports}}),
        ));
        cluster.publish_api();
        cluster.put(object(
            "Node",
            "cp1",
            json!({"spec": {}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}),
        ));
        spawn_local(cluster.clone().keep_running());
        cluster
    }

    async fn keep_running(self: Rc<Self>) {
        for round in 0.. {
            sleep(SYNC).await;
            if !self.is_up.get() {
                continue;
            }
            self.truth.sample(&self, false);
            let backends = self.backends();
            if backends.iter().filter(|one| one.step(&self)).count() > 0 {
                self.truth.sample(&self, true);
            }
            if round % 40 == 0 {
                self.publish_api();
            }
            if round % 4 == 0 && self.has_traffic.get() {
                let admitted = (0..NODES)
                    .filter(|node| self.admits_forbidden_pod(*node))
                    .count();
                self.intrusions.set(self.intrusions.get() + admitted);
            }
        }
    }

    /// As the API server does every 10 s.
    fn publish_api(&self) {
        if !self.has_api() && self.admit(0, &Write::API_ENDPOINTS).is_ok() {
            let endpoints = json!([{"addresses": [self.address.get()]}]);
            self.put(objects::slice_of("default/kubernetes", endpoints));
        }
    }

    /// Whether pods can reach the API server.
    pub fn has_api(&self) -> bool {
        let slice = self.find("EndpointSlice", "default/kubernetes");
        slice.is_some_and(|slice| slice.value["endpoints"][0]["addresses"][0] == self.address.get())
    }

    /// The policy and the binding, as far as they exist.
    pub fn guard(&self) -> [Option<Rc<Stored>>; 2] {
        [
            "ValidatingAdmissionPolicie",
            "ValidatingAdmissionPolicyBinding",
        ]
        .map(|kind| self.find(kind, "unwedge-guard"))
    }

    /// Replaces a configuration as a ServiceAccount of this namespace, unless the guard refuses that.
    pub fn write_as_owner(&self, namespace: &str, configuration: &Value) -> bool {
        let is_guarded = match self.guard() {
            [Some(policy), Some(_)] => {
                !objects::annotation(&policy.value, "unwedge/guard")["owners"][namespace].is_null()
            }
            _ => false,
        };
        // Every simulated owner writes its configuration back as it was.
        let is_refused =
            is_guarded && matches!(self.extent(configuration), Extent::Exempt | Extent::Drop);
        if !is_refused {
            self.put(configuration.clone());
        }
        !is_refused
    }

    pub fn admits_forbidden_pod(&self, node: usize) -> bool {
        let write = Write {
            by: "tenant",
            ..Write::create("pods", "tenant")
        };
        matches!(self.admit(node, &write), Ok(0))
    }

    pub fn version(&self) -> Version {
        Version {
            boots: self.boots.get(),
            store: self.store.borrow().version(),
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn unix(&self) -> i64 {
        self.epoch.get() + self.elapsed().as_secs() as i64
    }

    pub fn timestamp(&self) -> String {
        rfc3339(self.unix())
    }

    /// Runs a backend of two pods in a namespace of its own, and waits for it.
    pub async fn deploy(&self, namespace: &str) -> Rc<Backend> {
        let backend = Rc::new(Backend::new(namespace));
        let ip = format!("10.96.1.{}", self.backends.borrow().len() + 1);
        let spec = json!({"clusterIP": ip, "ports": [{"port": 443}], "selector": {ENGINE: "true"}});
        self.put(objects::namespace(namespace));
        self.put(object("Service", &backend.service(), json!({"spec": spec})));
        self.put(objects::slice(&backend.service(), 0));
        for kind in ["Deployment", "ReplicaSet"] {
            self.put(objects::workload(kind, &backend.deployment(), ENGINE, 2));
        }
        self.backends.borrow_mut().push(backend.clone());
        crate::within(5, "the backend to start", || backend.is_serving()).await;
        backend
    }

    /// A backend, and a configuration of the same name with one webhook on these resources.
    pub async fn install(&self, namespace: &str, resources: &[&str]) -> (Rc<Backend>, Value) {
        let backend = self.deploy(namespace).await;
        let hook = objects::hook(&objects::webhook_of(namespace), namespace, resources);
        (
            backend,
            self.register(objects::configuration(VALIDATING, namespace, &[hook]))
                .await,
        )
    }

    /// Creates a configuration, and lets it age a little.
    pub async fn register(&self, configuration: Value) -> Value {
        self.put(configuration.clone());
        self.intrusions.set(0);
        crate::pass(3).await;
        configuration
    }

    pub fn backends(&self) -> Vec<Rc<Backend>> {
        self.backends.borrow().clone()
    }

    pub fn backend(&self, namespace: &str) -> Option<Rc<Backend>> {
        self.backends
            .borrow()
            .iter()
            .find(|backend| backend.namespace == namespace)
            .cloned()
    }

    pub fn is_reachable(&self, node: usize, namespace: &str) -> bool {
        !self.nodes[node].is_cut_off.get()
            && self
                .backend(namespace)
                .is_some_and(|backend| backend.is_serving())
    }

    pub fn log(&self, node: usize, message: String) {
        self.log_from("dispatcher.go", node, message);
    }

    pub fn log_from(&self, file: &str, node: usize, message: String) {
        let line = format!("W0101 00:00:00.000000 1 {file}:1] {message}\n");
        self.nodes[node]
            .log
            .borrow_mut()
            .push((Instant::now(), line));
    }

    pub fn audit(&self, node: usize, write: &Write, error: &str) {
        let (verb, time) = (write.operation.to_lowercase(), self.timestamp());
        let Write {
            by,
            resource,
            namespace,
            ..
        } = write;
        let line = format!(
            concat!(
                r#"{{"kind":"Event","stage":"ResponseComplete","verb":"{}","requestURI":"/","user":{{"username":"{}"}},"#,
                r#""objectRef":{{"resource":"{}","namespace":"{}"}},"responseStatus":{{"code":500,"message":{}}},"#,
                r#""requestReceivedTimestamp":"{time}","stageTimestamp":"{time}"}}"#,
                "\n",
            ),
            verb,
            by,
            resource,
            namespace,
            json!(error),
            time = time
        );
        self.nodes[node]
            .audit_log
            .borrow_mut()
            .push((Instant::now(), line));
    }

    /// A controller's Warning Event.
    pub fn warn(&self, namespace: &str, message: &str) {
        let rest = json!({"type": "Warning", "message": message, "count": 1, "lastTimestamp": self.timestamp()});
        self.put(object("Event", &format!("{namespace}/failed"), rest));
    }

    /// Creates or replaces an object, past admission.
    pub fn put(&self, object: Value) -> Rc<Stored> {
        self.store
            .borrow_mut()
            .put(Key::of(&object), object, &self.timestamp())
    }

    pub fn find(&self, kind: &str, name: &str) -> Option<Rc<Stored>> {
        self.store.borrow().get(&Key::new(kind, name)).cloned()
    }

    pub fn edit(&self, kind: &str, name: &str, change: impl FnOnce(&mut Value)) -> Rc<Stored> {
        let mut object = self.find(kind, name).unwrap().value.clone();
        change(&mut object);
        self.put(object)
    }

    pub fn delete(&self, kind: &str, name: &str) {
        self.store.borrow_mut().remove(&Key::new(kind, name));
    }

    /// The object as it is stored now.
    pub fn current(&self, object: &Value) -> Option<Value> {
        Some(self.store.borrow().get(&Key::of(object))?.value.clone())
    }

    /// Mutating ones first, as admission calls them.
    pub fn configurations(&self) -> Vec<Rc<Stored>> {
        let store = self.store.borrow();
        let kinds = [
            "mutatingwebhookconfigurations",
            "validatingwebhookconfigurations",
        ];
        kinds
            .into_iter()
            .flat_map(|resource| store.list(resource, ""))
            .map(|(_, stored)| stored.clone())
            .collect()
    }

    pub fn extent(&self, configuration: &Value) -> Extent {
        let store = self.store.borrow();
        let Some(stored) = store.get(&Key::of(configuration)) else {
            return Extent::Deleted;
        };
        match condition(&items(&stored.value["webhooks"])[0]) {
            None => Extent::Closed,
            Some("false") => Extent::Drop,
            Some(_) => Extent::Exempt,
        }
    }

    /// The namespaces that a configuration's first webhook is exempted for.
    pub fn exempted(&self, configuration: &Value) -> Vec<String> {
        let store = self.store.borrow();
        let stored = store.get(&Key::of(configuration));
        let expression = stored.and_then(|stored| condition(&stored.value["webhooks"][0]));
        objects::exempted(expression.unwrap_or_default())
            .into_iter()
            .map(String::from)
            .collect()
    }

    /// The record's entry for a configuration's first webhook, or null.
    pub fn opening(&self, configuration: &Value) -> Value {
        let now = self.current(configuration).unwrap_or_default();
        objects::annotation(&now, "unwedge/record")["webhooks"]
            [text(configuration, "/webhooks/0/name")]
        .clone()
    }

    pub fn replicas(&self, deployment: &str) -> u64 {
        self.find("Deployment", deployment).unwrap().value["spec"]["replicas"]
            .as_u64()
            .unwrap()
    }

    /// The reasons of the Events that `unwedge` has made, in order.
    pub fn events(&self) -> Vec<String> {
        let store = self.store.borrow();
        let mut ours: Vec<&Value> = store
            .list("events", "default")
            .map(|(_, stored)| &stored.value)
            .collect();
        ours.retain(|event| event["source"]["component"] == "unwedge");
        ours.sort_by_key(|event| {
            text(event, "/metadata/resourceVersion")
                .parse::<u64>()
                .unwrap()
        });
        ours.into_iter()
            .map(|event| text(event, "/reason").into())
            .collect()
    }

    /// Whether these are the only configurations, as their owners made them, and every backend serves with
    /// its two replicas and no trace of ours.
    pub fn is_as_before(&self, originals: &[&Value]) -> bool {
        let is_clean = |kind, name: String| {
            self.find(kind, &name)
                .is_none_or(|stored| !bare(stored.value.clone()).to_string().contains("unwedge/"))
        };
        let is_well = |backend: &Rc<Backend>| {
            backend.is_serving()
                && self.replicas(&backend.deployment()) == 2
                && is_clean("Deployment", backend.deployment())
                && is_clean("Service", backend.service())
        };
        self.backends.borrow().iter().all(is_well)
            && self.guard().iter().all(Option::is_none)
            && self.configurations().len() == originals.len()
            && originals
                .iter()
                .all(|original| self.current(original).map(bare) == Some(bare((*original).clone())))
    }

    /// Ends every connection, and brings the API servers back after a while, with these contents.
    pub async fn restore(&self, snapshot: Snapshot, down_for: u64) {
        self.is_up.set(false);
        self.boots.set(self.boots.get() + 1);
        self.store.borrow_mut().watchers.clear();
        self.store.borrow_mut().data = snapshot;
        crate::pass(down_for).await;
        self.is_up.set(true);
    }

    pub fn snapshot(&self) -> Snapshot {
        self.store.borrow().data.clone()
    }
}
