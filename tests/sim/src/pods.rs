//! A backend's pods, and the kubelet that starts them, probes them and backs off when they exit.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::cluster::Cluster;
use crate::deadline::Deadline;
use crate::objects::{ENGINE, object};

const START_UP: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);

type Start = Box<dyn Fn(&Cluster) -> bool>;

pub struct Pods {
    /// Of their Deployment and ReplicaSet, as `NAMESPACE/NAME`.
    owner: String,
    /// A container that fails this exits, and is backed off.
    pub starts_if: RefCell<Start>,
    pub cannot_pull: Cell<bool>,
    /// Also that of their controllers.
    pub(crate) deadline: Deadline,
    /// Names and addresses are numbered.
    made: Cell<usize>,
    containers: RefCell<BTreeMap<String, Container>>,
}

#[derive(Default)]
struct Container {
    address: String,
    started: Option<Instant>,
    /// When its latest run began, by the wall clock.
    began: String,
    exits: u32,
    /// When its last run ended by the wall clock, and when the next will begin.
    backing_off: Option<(String, Instant)>,
    has_lacked_the_api: bool,
}

impl Pods {
    pub fn new(owner: String) -> Self {
        Self {
            owner,
            starts_if: RefCell::new(Box::new(|_| true)),
            cannot_pull: Cell::default(),
            deadline: Deadline::default(),
            made: Cell::default(),
            containers: RefCell::default(),
        }
    }

    /// As `NAMESPACE/NAME`.
    pub fn names(&self, cluster: &Cluster) -> Vec<String> {
        let mut containers = self.containers.borrow_mut();
        containers.retain(|name, _| cluster.find("Pod", name).is_some());
        let (namespace, _) = self.owner.split_once('/').unwrap();
        let store = cluster.store.borrow();
        let stored = store.list("pods", namespace);
        stored
            .map(|(key, _)| format!("{namespace}/{}", key.name))
            .collect()
    }

    pub fn scale(&self, cluster: &Cluster, count: usize) {
        let names = self.names(cluster);
        names
            .iter()
            .skip(count)
            .for_each(|name| cluster.delete("Pod", name));
        for _ in names.len()..count {
            let uid = &cluster.find("ReplicaSet", &self.owner).unwrap().value["metadata"]["uid"];
            let metadata = json!({"labels": {ENGINE: "true"}, "ownerReferences": [{"uid": uid, "controller": true}]});
            let name = format!("{}-{}", self.owner, self.next_number());
            let pod = json!({"metadata": metadata, "spec": {"nodeName": "cp1"}});
            cluster.put(object("Pod", &name, pod));
        }
    }

    fn next_number(&self) -> usize {
        self.made.replace(self.made.get() + 1)
    }

    /// Every pod starts again, with a new address.
    pub fn reboot(&self) {
        self.containers.borrow_mut().clear();
        self.deadline.set_by(Instant::now());
    }

    pub fn has_address(&self, address: &str) -> bool {
        let containers = self.containers.borrow();
        containers.values().any(|one| one.address == address)
    }

    pub fn crashed_without_the_api(&self, pod: &str) -> bool {
        let containers = self.containers.borrow();
        let container = containers.get(pod);
        container.is_some_and(|one| one.backing_off.is_some() && one.has_lacked_the_api)
    }

    /// Every container exits, and is started again after its back-off.
    pub fn exit(&self, cluster: &Cluster) {
        let mut containers = self.containers.borrow_mut();
        containers
            .values_mut()
            .for_each(|container| container.exit(cluster));
        self.deadline.set_by(Instant::now());
    }

    /// Returns the addresses of those that are ready. None is unless it `may_be_ready`.
    pub fn sync(&self, cluster: &Cluster, may_be_ready: bool) -> Vec<String> {
        let mut ready = Vec::new();
        for name in self.names(cluster) {
            let mut containers = self.containers.borrow_mut();
            let container = containers.entry(name.clone()).or_insert_with(|| Container {
                address: format!("fd00::{:x}", self.next_number()),
                ..Container::default()
            });
            let is_due = container
                .backing_off
                .as_ref()
                .is_none_or(|(_, until)| self.deadline.has_come(*until));
            if container.started.is_none() && is_due && !self.cannot_pull.get() {
                container.backing_off = None;
                container.started = Some(Instant::now());
                container.began = cluster.timestamp();
                if !self.starts_if.borrow()(cluster) {
                    container.exit(cluster);
                    self.deadline.set_by(Instant::now());
                }
            }
            let is_ready = may_be_ready
                && container
                    .started
                    .is_some_and(|at| self.deadline.has_come(at + START_UP));
            ready.extend(is_ready.then(|| container.address.clone()));
            let status = container.status(is_ready);
            if cluster.find("Pod", &name).unwrap().value["status"] != status {
                cluster.edit("Pod", &name, |pod| pod["status"] = status);
            }
        }
        ready
    }
}

impl Container {
    fn exit(&mut self, cluster: &Cluster) {
        let pause = Duration::from_secs(10 << self.exits.min(5)).min(LONGEST_BACK_OFF);
        self.started = None;
        self.exits += 1;
        self.has_lacked_the_api = !cluster.has_api();
        self.backing_off = Some((cluster.timestamp(), Instant::now() + pause));
    }

    fn status(&self, is_ready: bool) -> Value {
        let container = match &self.backing_off {
            Some((ended, _)) => json!({
                "name": "main",
                "restartCount": self.exits - 1,
                "state": {"waiting": {"reason": "CrashLoopBackOff"}},
                "lastState": {"terminated": {"reason": "Error", "exitCode": 1, "startedAt": self.began, "finishedAt": ended}},
            }),
            None if self.started.is_none() => {
                json!({"state": {"waiting": {"reason": "ImagePullBackOff"}}})
            }
            None => {
                json!({"restartCount": self.exits, "state": {"running": {"startedAt": self.began}}})
            }
        };
        let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }});
        json!({"phase": "Running", "podIPs": [{"ip": self.address}], "conditions": [ready], "containerStatuses": [container]})
    }
}
