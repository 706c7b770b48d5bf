//! The restore deadlock: Kyverno must approve the EndpointSlice that would make Kyverno reachable.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::cluster::{API, DNS, SHOP};
use crate::disaster::Address;
use crate::engine::Engine;
use crate::objects::{self, Hook, MUTATING, VALIDATING, configuration, without};
use crate::{Lab, wait};

pub const KYVERNO: &str = "kyverno/kyverno-svc";
pub const CONFIGURATION: &str = "kyverno-resource-validating-webhook-cfg";
pub const WEBHOOK: &str = "validate.kyverno.svc-fail";
pub const EVERY_SERVICE: [&str; 4] = [KYVERNO, API, DNS, SHOP];
pub const ENDPOINT_KEYS: [&str; 3] = ["endpointslices", "services/endpoints", "masterleases"];
pub const ALL_RUNTIME_STATE: [&str; 5] = [
    ENDPOINT_KEYS[0],
    ENDPOINT_KEYS[1],
    ENDPOINT_KEYS[2],
    "leases",
    "pods",
];
/// A short one, and one that takes the kubelet's back-off to its full five minutes.
pub const OUTAGES: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(330)];
pub const GUARDED: [&str; 3] = ["pods", "endpointslices", "endpoints"];

pub fn kyverno_configuration(hook: Hook) -> Value {
    let mut configuration = configuration(VALIDATING, CONFIGURATION, &[hook]);
    configuration["metadata"]["labels"] = json!({"webhook.kyverno.io/managed-by": "kyverno"});
    configuration
}

/// The incident's webhook, with the exclusions of Kyverno's chart. Of all that the backend needs, it blocks
/// only the endpoints of the API.
pub fn usual_hook(engine: &Engine) -> Hook {
    Hook::new(WEBHOOK, engine, &GUARDED).except_in(&["kube-system", "kyverno"])
}

/// The webhook under which a restore deadlocks, and the Service that then stays out of date. On the same
/// address the API's endpoints still hold, so it takes one without exclusions.
pub fn deadlocking_hook(address: Address) -> (fn(&Engine) -> Hook, &'static str) {
    match address {
        Address::Same => (|engine| Hook::new(WEBHOOK, engine, &GUARDED), KYVERNO),
        Address::New => (usual_hook, API),
    }
}

impl Lab {
    pub fn deploy_kyverno(&self) -> Engine {
        self.deploy("kyverno", "kyverno-svc", "Deployment")
    }

    /// Installs the engine and its webhook on these resources. Returns the configuration as stored.
    pub fn install_kyverno(&self, resources: &[&str]) -> (Engine, Value) {
        let engine = self.deploy_kyverno();
        let original = self.register(&kyverno_configuration(Hook::new(
            WEBHOOK, &engine, resources,
        )));
        (engine, original)
    }

    /// Products `dead-0` and up, whose webhooks refuse each other's pods. Every second one mutates. No pod of
    /// theirs is ever scheduled. Returns their configurations.
    pub fn install_dead_backends(&self, count: usize, webhooks: usize) -> Vec<Value> {
        let engines: Vec<Engine> = (0..count)
            .map(|number| Engine::new(&format!("dead-{number}"), "webhook"))
            .collect();
        let configure = |(number, engine): (usize, &Engine)| {
            self.admin.ensure(&objects::namespace(&engine.namespace));
            self.admin
                .ensure(&objects::service(&engine.name(), engine.label, 443));
            let hook = |index| {
                Hook::new(
                    &format!("hook-{index}.{}.lab.test", engine.namespace),
                    engine,
                    &["pods"],
                )
            };
            let hooks: Vec<Hook> = (0..webhooks).map(hook).collect();
            let configuration = configuration(
                [MUTATING, VALIDATING][number % 2],
                &engine.namespace,
                &hooks,
            );
            self.admin.ensure(&configuration);
            configuration
        };
        let configurations = engines.iter().enumerate().map(configure).collect();
        [MUTATING, VALIDATING]
            .into_iter()
            .for_each(|kind| self.settle(kind));
        self.note_forecasts();
        for engine in &engines {
            let mut set = objects::workload(
                "ReplicaSet",
                &format!("{}/engine", engine.namespace),
                engine.label,
                1,
            );
            set["spec"]["template"]["spec"]["schedulerName"] = json!("nobody");
            self.admin.ensure(&set);
        }
        configurations
    }

    /// Restores a snapshot without endpoints, and shows that the cluster cannot write them again.
    #[track_caller]
    pub fn deadlock(&mut self) {
        self.restore_without(&ENDPOINT_KEYS);
        self.plane.start();
        self.assert_stuck(KYVERNO);
    }

    /// Reboots the node into a snapshot without these keys. Its containers start before the API server does.
    pub fn reboot_without(&mut self, lost: &[&str]) {
        self.restore_without(lost);
        self.restart_containers();
        self.plane.start();
    }

    /// Lets an outage last this long from its first failed call, and shows that it does not end by itself.
    #[track_caller]
    pub fn stay_stuck_for(&self, outage: Duration, service: &str) {
        let since = objects::now();
        wait::until("a failed call", || {
            self.failed_calls()
                .iter()
                .any(|line| line[..19] >= since[..19])
        });
        let began = Instant::now();
        while began.elapsed() < outage {
            assert!(
                !self.is_serving(service),
                "the cluster healed without the agent"
            );
            std::thread::sleep(Duration::from_millis(500));
        }
    }

    /// Waits for a pod of a namespace to be in CrashLoopBackOff, and returns its name.
    #[track_caller]
    pub fn crash_looping_pod(&self, namespace: &str) -> String {
        let find = || {
            self.pods(namespace)
                .into_iter()
                .find(crate::kubelet::is_backing_off)
        };
        crate::api::text(&wait::some("a pod to crash again", find), "/metadata/name").into()
    }

    /// The same deadlock without a restart, for scenarios that are not about the restore itself.
    #[track_caller]
    pub fn lose_endpoints(&self, engine: &Engine) {
        // The engine stops answering first, so that it cannot approve its own slice on the way down.
        engine.behaviour().works_if = Arc::new(|| false);
        for namespace in ["kyverno", "kube-system", "tenant"] {
            self.admin
                .delete(&format!(
                    "/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"
                ))
                .unwrap();
        }
        wait::until("the engine's backends to go", || {
            self.backends(KYVERNO) == 0
        });
        // As a restarted API server would, it must dial again.
        engine.behaviour().crashed = true;
        wait::until("a refused connection", || {
            self.try_forbidden_pod()
                .is_err_and(|refusal| refusal.1.contains("dial tcp"))
        });
        engine.behaviour().crashed = false;
        engine.behaviour().works_if = Arc::new(|| true);
        self.assert_stuck(KYVERNO);
    }

    /// Waits until the policy answers, every Service is back, and these configurations are as they were.
    #[track_caller]
    pub fn assert_healed(&self, originals: &[&Value]) {
        wait::until("the policy to answer", || self.policy_answers());
        self.wait_for_services(&[API, DNS, SHOP]);
        originals
            .iter()
            .for_each(|original| self.assert_restored(original));
    }

    #[track_caller]
    pub fn assert_restored(&self, original: &Value) {
        self.assert_same_but_for(original, &["resourceVersion", "generation"]);
    }

    /// As after the `delete` remedy, which makes it a new object.
    #[track_caller]
    pub fn assert_recreated(&self, original: &Value) {
        wait::until("the backup to go", || self.backups().is_empty());
        self.assert_same_but_for(
            original,
            &["resourceVersion", "generation", "uid", "creationTimestamp"],
        );
    }

    #[track_caller]
    fn assert_same_but_for(&self, original: &Value, fields: &[&str]) {
        let closed = |now: &Value| {
            objects::condition(now).is_none()
                && !now["metadata"]["annotations"]
                    .to_string()
                    .contains("unwedge/record")
        };
        let now = wait::some("the webhook to be closed", || {
            self.admin.current(original).ok().filter(closed)
        });
        assert_eq!(without(now, fields), without(original.clone(), fields));
    }

    #[track_caller]
    pub fn wait_until_open(&self, configuration: &Value) -> Value {
        wait::some("the webhook to be open", || {
            self.admin
                .current(configuration)
                .ok()
                .filter(|now| objects::condition(now).is_some())
        })
    }

    pub fn is_open(&self, configuration: &Value) -> bool {
        objects::condition(&self.admin.current(configuration).unwrap()).is_some()
    }

    pub fn backups(&self) -> Vec<Value> {
        let list = |kind| {
            self.admin
                .list(&format!(
                    "/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations"
                ))
                .unwrap()
        };
        let all = ["mutating", "validating"].into_iter().flat_map(list);
        all.filter(|config| {
            crate::api::text(config, "/metadata/name").starts_with("unwedge-backup-")
        })
        .collect()
    }
}
