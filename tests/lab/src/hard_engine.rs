//! The simulated engine with the worst habits of Kyverno and Gatekeeper.
//!
//! It reaches the API through the `kubernetes` Service, and exits without it. It takes seconds to start, and
//! meanwhile already undoes any edit of its configuration. It deletes that when it is scaled to 0.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use time::OffsetDateTime;

use crate::Lab;
use crate::api::{Api, Refusal, text};
use crate::engine::{self, Engine};
use crate::incident::{CONFIGURATION, kyverno_configuration};
use crate::mirror::Mirror;
use crate::objects::{self, Hook, object, path_of, without};

pub const START_UP: Duration = Duration::from_secs(3);
const RENEWAL: Duration = Duration::from_secs(2);
/// It exits after this long without renewing its lease.
const LEADERSHIP: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
const RESYNC: Duration = Duration::from_secs(10);
/// After this many seconds without a renewal, it counts itself unhealthy for [`CONVALESCENCE`].
const STALE: i64 = 100;
const CONVALESCENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default)]
pub struct Habits {
    /// While unhealthy it empties its configuration, as Kyverno does before 1.19. Otherwise it leaves it alone.
    pub empties: bool,
    /// Without the API it keeps trying, as Kyverno does, until a probe has it killed. Otherwise it exits at once, as
    /// Gatekeeper does.
    pub waits_for_the_api: bool,
    /// It exits when it may not write its configuration.
    pub exits_when_refused: bool,
}

#[derive(Clone)]
struct Owner {
    api: Api,
    habits: Habits,
    configurations: Mirror,
    owned: Arc<OnceLock<Value>>,
    /// When the present container first reached the API.
    connected: Arc<Mutex<Option<Instant>>>,
}

struct Run {
    owner: Owner,
    healthy_from: Instant,
    renewed: Option<Instant>,
    next_renewal: Instant,
    retry: Duration,
    /// The mirror's generation at the last look, and when that was.
    looked: Option<(u64, Instant)>,
}

/// Its lease, as renewed at this time.
pub fn lease(renewed: i64) -> Value {
    let metadata = json!({"annotations": {"renewed": renewed.to_string()}});
    object(
        "coordination.k8s.io/v1",
        "Lease",
        "kyverno/health",
        json!({"metadata": metadata}),
    )
}

impl Lab {
    /// Installs it with one webhook. Returns the configuration as stored.
    pub fn install_hard_engine(
        &self,
        habits: Habits,
        hook: impl FnOnce(&Engine) -> Hook,
    ) -> (Engine, Value) {
        let in_cluster = Api::admin("https://10.96.0.1", &self.plane.ca.certificate);
        let owner = Owner {
            api: in_cluster.as_account("kyverno", "engine"),
            habits,
            configurations: Mirror::new(
                &self.admin,
                "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
            ),
            owned: Arc::default(),
            connected: Arc::default(),
        };
        let engine = Engine::new("kyverno", "kyverno-svc");
        let (starting, stopping) = (owner.clone(), owner.clone());
        let connected = owner.connected.clone();
        engine.behaviour().start_up = START_UP;
        if habits.waits_for_the_api {
            engine.behaviour().starts_if = Arc::new(move || {
                connected
                    .lock()
                    .unwrap()
                    .is_some_and(|at| at.elapsed() >= START_UP)
            });
        }
        engine.behaviour().on_stop = Arc::new(move || stopping.stop());
        engine.behaviour().work = Some(Arc::new(move || {
            let mut run = Run::new(starting.clone());
            Box::new(move || run.goes_on())
        }));

        self.admin.ensure(&objects::namespace("kyverno"));
        self.bind_account("kyverno", "engine", "cluster-admin");
        self.wait_for_services(&[crate::cluster::API]);
        let mut workload = objects::workload("Deployment", "kyverno/engine", engine::LABEL, 1);
        let pod = &mut workload["spec"]["template"]["spec"];
        let probe =
            |period: u64| json!({"tcpSocket": {"port": engine::PORT}, "periodSeconds": period});
        pod["serviceAccountName"] = json!("engine");
        pod["containers"][0]["readinessProbe"] = probe(1);
        pod["containers"][0]["livenessProbe"] = probe(30);
        self.run_behind_service(&engine, &workload);

        let original = self.register(&kyverno_configuration(hook(&engine)));
        owner.owned.get_or_init(|| {
            without(
                original.clone(),
                &["uid", "resourceVersion", "managedFields"],
            )
        });
        (engine, original)
    }
}

impl Owner {
    fn stop(&self) {
        let deployment = self
            .api
            .get("/apis/apps/v1/namespaces/kyverno/deployments/engine");
        if let Some(owned) = self.owned.get()
            && deployment.is_ok_and(|deployment| deployment["spec"]["replicas"] == 0)
        {
            let _ = self.api.delete(&path_of(owned));
        }
    }

    fn renew(&self) -> Result<Value, Refusal> {
        let lease = lease(OffsetDateTime::now_utc().unix_timestamp());
        match self.api.merge(&path_of(&lease), &lease) {
            Err(Refusal(404, _)) => self.api.create(&lease),
            renewed => renewed,
        }
    }

    fn is_lease_stale(&self) -> bool {
        let stored = self.api.current(&lease(0)).unwrap_or_default();
        let renewed = text(&stored, "/metadata/annotations/renewed").parse::<i64>();
        renewed.is_ok_and(|renewed| OffsetDateTime::now_utc().unix_timestamp() - renewed > STALE)
    }

    fn publish(&self, wanted: &Value) -> Result<(), Refusal> {
        let is_ours = |stored: &&Value| stored["metadata"]["name"] == CONFIGURATION;
        let stored = self
            .configurations
            .contents()
            .objects
            .values()
            .map(Arc::as_ref)
            .find(is_ours)
            .cloned();
        let Some(stored) = stored else {
            return self.api.create(wanted).map(drop);
        };
        let fields = ["/webhooks", "/metadata/labels", "/metadata/annotations"];
        if fields
            .iter()
            .all(|field| stored.pointer(field) == wanted.pointer(field))
        {
            return Ok(());
        }
        let mut replacement = wanted.clone();
        replacement["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"].clone();
        self.api.replace(&replacement).map(drop)
    }
}

impl Run {
    fn new(owner: Owner) -> Self {
        *owner.connected.lock().unwrap() = None;
        let unhealthy_for = if owner.is_lease_stale() {
            CONVALESCENCE
        } else {
            Duration::ZERO
        };
        Self {
            owner,
            healthy_from: Instant::now() + unhealthy_for,
            renewed: None,
            next_renewal: Instant::now(),
            retry: Duration::from_secs(1),
            looked: None,
        }
    }

    fn goes_on(&mut self) -> bool {
        if Instant::now() >= self.next_renewal {
            self.next_renewal = Instant::now() + RENEWAL;
            if self.owner.renew().is_ok() {
                self.renewed = Some(Instant::now());
                self.owner
                    .connected
                    .lock()
                    .unwrap()
                    .get_or_insert_with(Instant::now);
            } else if self.renewed.is_none() {
                self.next_renewal = Instant::now() + self.retry;
                self.retry = (self.retry * 2).min(LONGEST_RETRY);
            }
        }
        let Some(renewed) = self.renewed else {
            return self.owner.habits.waits_for_the_api;
        };
        if renewed.elapsed() > LEADERSHIP {
            return false;
        }
        let is_refused = matches!(self.reconcile(), Err(Refusal(403, _)));
        !(is_refused && self.owner.habits.exits_when_refused)
    }

    fn reconcile(&mut self) -> Result<(), Refusal> {
        let Some(owned) = self.owner.owned.get() else {
            return Ok(());
        };
        let generation = self.owner.configurations.contents().generation;
        let is_healthy = Instant::now() >= self.healthy_from;
        let is_current = self.looked.is_some_and(|(seen, at)| {
            seen == generation && at.elapsed() < RESYNC && is_healthy == (at >= self.healthy_from)
        });
        if is_current || !is_healthy && !self.owner.habits.empties {
            return Ok(());
        }
        self.looked = Some((generation, Instant::now()));
        let mut wanted = owned.clone();
        if !is_healthy {
            wanted.as_object_mut().unwrap().remove("webhooks");
        }
        self.owner.publish(&wanted)
    }
}
