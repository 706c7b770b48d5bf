//! A webhook's backend: its Deployment's controllers, its pods, its slice and the datapath to it.
//!
//! Each of its writes passes through admission. A controller whose write is refused backs off as the real
//! one does, until its object is written to.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;
use unwedge_core::model::Probe;

use crate::admission::Write;
use crate::cluster::{Cluster, Version};
use crate::deadline::Deadline;
use crate::objects::{self, items, text};
use crate::pods::Pods;
use crate::store::Key;

const SHUT_DOWN: Duration = Duration::from_secs(1);

pub struct Backend {
    pub namespace: String,
    pub pods: Pods,
    /// Its pods never become ready.
    pub is_crashing: Cell<bool>,
    /// Its pods stay ready, but nothing answers.
    pub is_deaf: Cell<bool>,
    /// The probe passes, and each call fails with this.
    pub error: Cell<Option<&'static str>>,
    /// No new pod of it is admitted, even past every webhook.
    pub is_over_quota: Cell<bool>,
    /// What any probe finds, whatever is so.
    pub probe: RefCell<Option<Probe>>,
    /// How far the datapath is behind a slice that has gained endpoints.
    pub datapath_lag: Cell<Duration>,
    /// Like Kyverno, it deletes this configuration when it is scaled to 0, and creates it when it starts.
    pub owns: RefCell<Option<Value>>,
    /// The addresses of its ready pods.
    ready: RefCell<Vec<String>>,
    published_since: Cell<Option<Instant>>,
    /// When its pods were last created, or told to stop.
    pods_changed: Cell<Instant>,
    /// All that its last sync depended on, but for the time.
    synced: Cell<Option<(Version, [bool; 2])>>,
    deployment_controller: Controller,
    replica_set_controller: Controller,
    slice_controller: Controller,
}

struct Controller {
    longest_pause: Duration,
    /// The pause, its end, and the version of the object that it failed on.
    backing_off: RefCell<Option<(Duration, Instant, Value)>>,
    /// Why its last write was refused.
    refusal: RefCell<Option<String>>,
}

impl Controller {
    fn new(longest_pause: u64) -> Self {
        Self {
            longest_pause: Duration::from_secs(longest_pause),
            backing_off: RefCell::default(),
            refusal: RefCell::default(),
        }
    }

    /// Whether its write gets through now.
    fn tries(
        &self,
        cluster: &Cluster,
        deadline: &Deadline,
        watched: &Value,
        write: &Write,
    ) -> bool {
        let version = &watched["metadata"]["resourceVersion"];
        let mut state = self.backing_off.borrow_mut();
        if state
            .as_ref()
            .is_some_and(|(_, end, seen)| seen == version && !deadline.has_come(*end))
        {
            return false;
        }
        let pause = state
            .take()
            .map_or(Duration::from_millis(250), |(pause, ..)| pause * 2)
            .min(self.longest_pause);
        self.refusal.take();
        let Err(error) = cluster.admit(0, write) else {
            return true;
        };
        *state = Some((pause, Instant::now() + pause, version.clone()));
        deadline.set_by(Instant::now() + pause);
        cluster.warn(write.namespace, &error.to_string());
        self.refusal.replace(Some(error.to_string()));
        false
    }
}

impl Backend {
    pub fn new(namespace: &str) -> Self {
        Self {
            namespace: namespace.into(),
            pods: Pods::new(format!("{namespace}/engine")),
            is_crashing: Cell::default(),
            is_deaf: Cell::default(),
            error: Cell::default(),
            is_over_quota: Cell::default(),
            ready: RefCell::default(),
            probe: RefCell::default(),
            datapath_lag: Cell::default(),
            owns: RefCell::default(),
            published_since: Cell::default(),
            pods_changed: Cell::new(Instant::now()),
            synced: Cell::default(),
            deployment_controller: Controller::new(82),
            replica_set_controller: Controller::new(1000),
            slice_controller: Controller::new(1000),
        }
    }

    pub fn service(&self) -> String {
        format!("{0}/{0}-svc", self.namespace)
    }

    pub fn deployment(&self) -> String {
        format!("{}/engine", self.namespace)
    }

    pub fn is_serving(&self) -> bool {
        self.takes_connections() && self.error.get().is_none()
    }

    pub fn takes_connections(&self) -> bool {
        let is_routed = self
            .published_since
            .get()
            .is_some_and(|since| since.elapsed() >= self.datapath_lag.get());
        is_routed && !self.is_deaf.get()
    }

    /// As the loss of its node does.
    pub fn lose_pods(&self, cluster: &Cluster) {
        self.set_pods(cluster, 0);
        cluster.put(objects::slice(&self.service(), 0));
        self.published_since.set(None);
    }

    /// And no new one starts, until `is_crashing` is cleared.
    pub fn crash(&self, cluster: &Cluster) {
        self.is_crashing.set(true);
        self.lose_pods(cluster);
    }

    /// And no new one is admitted, so that they stay missing.
    pub fn lose_pods_for_long(&self, cluster: &Cluster) {
        self.is_over_quota.set(true);
        self.lose_pods(cluster);
    }

    /// Ends that at once, as a controller that is not backing off would.
    pub fn regain_pods(&self, cluster: &Cluster) {
        self.is_over_quota.set(false);
        self.set_pods(cluster, 2);
    }

    fn set_pods(&self, cluster: &Cluster, count: usize) {
        self.pods.scale(cluster, count);
        self.pods_changed.set(Instant::now());
    }

    /// Does nothing, and returns false, unless something has changed or a deadline has come.
    pub fn step(&self, cluster: &Cluster) -> bool {
        let inputs = Some((
            cluster.version(),
            [self.is_crashing.get(), self.pods.cannot_pull.get()],
        ));
        let is_due = self.synced.replace(inputs) != inputs || self.pods.deadline.is_due();
        if is_due {
            self.pods.deadline.clear();
            self.sync(cluster);
        }
        is_due
    }

    fn sync(&self, cluster: &Cluster) {
        let (namespace, deadline) = (&self.namespace, &self.pods.deadline);
        let Some(deployment) = cluster.find("Deployment", &self.deployment()) else {
            return;
        };
        let mut set = cluster.find("ReplicaSet", &self.deployment()).unwrap();
        let wanted = &deployment.value["spec"]["replicas"];
        if set.value["spec"]["replicas"] != *wanted
            && self.deployment_controller.tries(
                cluster,
                deadline,
                &deployment.value,
                &Write::update("replicasets", namespace),
            )
        {
            set = cluster.edit("ReplicaSet", &self.deployment(), |set| {
                set["spec"]["replicas"] = wanted.clone()
            });
            self.pods_changed.set(Instant::now());
        }

        let wanted = set.value["spec"]["replicas"].as_u64().unwrap() as usize;
        let pods = self.pods.names(cluster).len();
        if pods < wanted
            && self.replica_set_controller.tries(
                cluster,
                deadline,
                &set.value,
                &Write::create("pods", namespace),
            )
        {
            self.set_pods(cluster, wanted);
        } else if pods > wanted && deadline.has_come(self.pods_changed.get() + SHUT_DOWN) {
            self.set_pods(cluster, wanted);
            if wanted == 0
                && let Some(owned) = &*self.owns.borrow()
            {
                cluster.store.borrow_mut().remove(&Key::of(owned));
            }
        }
        let mut addresses = self.pods.sync(cluster, !self.is_crashing.get());
        addresses.truncate(wanted);
        let ready = addresses.len();
        self.ready.replace(addresses);
        if ready > 0
            && let Some(owned) = &*self.owns.borrow()
            && cluster.current(owned).is_none()
        {
            cluster.put(owned.clone());
        }
        for (kind, stored) in [("Deployment", deployment), ("ReplicaSet", set)] {
            let (status, generation) = (
                &stored.value["status"],
                &stored.value["metadata"]["generation"],
            );
            // A Deployment's controller reports only once it has got its ReplicaSet written.
            let is_held_up = kind == "Deployment" && stored.value["spec"]["replicas"] != wanted;
            let mut wanted_status = json!({"readyReplicas": ready, "updatedReplicas": ready, "observedGeneration": generation});
            if let Some(message) = &*self.replica_set_controller.refusal.borrow()
                && kind == "ReplicaSet"
                && pods < wanted
            {
                wanted_status["conditions"] =
                    json!([{"type": "ReplicaFailure", "status": "True", "message": message}]);
            }
            if !is_held_up && *status != wanted_status {
                cluster.edit(kind, &self.deployment(), |object| {
                    object["status"] = wanted_status
                });
            }
        }
        self.publish(cluster);
    }

    fn published(&self, cluster: &Cluster) -> Vec<String> {
        let slice = cluster.find("EndpointSlice", &self.service()).unwrap();
        let endpoints = items(&slice.value["endpoints"]).iter();
        endpoints
            .map(|one| text(one, "/addresses/0").into())
            .collect()
    }

    fn publish(&self, cluster: &Cluster) {
        let Some(service) = cluster.find("Service", &self.service()) else {
            return self.published_since.set(None);
        };
        let (ready, write) = (
            self.ready.borrow(),
            Write::update("endpointslices", &self.namespace),
        );
        if self.published(cluster) != *ready
            && self
                .slice_controller
                .tries(cluster, &self.pods.deadline, &service.value, &write)
        {
            let endpoint =
                |address| json!({"nodeName": "cp1", "addresses": [address], "targetRef": {}});
            cluster.put(objects::slice_of(
                &self.service(),
                ready.iter().map(endpoint).collect(),
            ));
        }
        let leads_to_a_pod = self
            .published(cluster)
            .iter()
            .any(|one| ready.contains(one));
        let since = self.published_since.get().unwrap_or_else(Instant::now);
        self.published_since.set(leads_to_a_pod.then_some(since));
    }

    /// The writes that it is waiting for.
    pub fn needs(&self, cluster: &Cluster) -> Vec<Write<'_>> {
        let namespace = &self.namespace;
        let [deployment, set] = ["Deployment", "ReplicaSet"]
            .map(|kind| cluster.find(kind, &self.deployment()).unwrap());
        let [wanted, scaled] =
            [&deployment, &set].map(|one| one.value["spec"]["replicas"].as_u64().unwrap());
        let (published, ready) = (self.published(cluster), self.ready.borrow());
        let is_stale = ready.iter().any(|one| !published.contains(one))
            || published.iter().any(|one| !self.pods.has_address(one));
        let is_stopped = deployment.value["metadata"]["labels"]["unwedge/stopped"].is_string();
        let lacks_a_pod = (self.pods.names(cluster).len() as u64) < scaled;
        let writes = [
            (is_stopped, Write::update("deployments", namespace)),
            (scaled < wanted, Write::update("replicasets", namespace)),
            (lacks_a_pod, Write::create("pods", namespace)),
            (
                is_stale && wanted > 0,
                Write::update("endpointslices", namespace),
            ),
        ];
        let needed = writes.into_iter().filter(|(is_needed, _)| *is_needed);
        needed.map(|(_, write)| write).collect()
    }
}
