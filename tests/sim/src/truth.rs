//! Holds each opening, deletion and "recovered" of an agent against what is really so in the simulation.
//!
//! It shares no code with the agent's diagnosis. An agent acts on what it has read, so whatever was true
//! within [`LAG`] counts.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use crate::admission::{Write, covers};
use crate::cluster::{Cluster, NODES, Version};
use crate::objects::{VALIDATING, annotation, items, text};

/// A request that is lost takes 10 s, and the agent reads at least every 15 s.
const LAG: Duration = Duration::from_secs(30);
/// The time between two samples, and between two probes.
const GRAIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Truth {
    /// It costs time in proportion to webhooks times backends, so a test asks for it.
    pub is_checked: Cell<bool>,
    pub violations: RefCell<Vec<String>>,
    /// How many openings, deletions and recoveries it has checked.
    pub checked: Cell<[usize; 3]>,
    sampled: Cell<Option<Version>>,
    /// By webhook name.
    webhooks: RefCell<BTreeMap<String, Webhook>>,
    /// The start and the end of the last time in which a node could not reach a backend.
    down: RefCell<BTreeMap<(String, usize), (Instant, Instant)>>,
    /// When the ledger last said that a person wants each webhook open.
    asked_for: RefCell<BTreeMap<String, Instant>>,
    /// When each backend last answered each node.
    answered: RefCell<BTreeMap<(String, usize), Instant>>,
}

#[derive(Default)]
struct Webhook {
    /// When it last blocked a write that a backend in trouble was waiting for.
    blocked_a_need: Option<Instant>,
    blocks_a_need: bool,
    covers_the_control_plane: bool,
    backend: String,
}

impl Truth {
    /// `has_stepped` means that a backend may have changed without a write.
    pub fn sample(&self, cluster: &Cluster, has_stepped: bool) {
        if !self.is_checked.get() {
            return;
        }
        let (now, backends) = (Instant::now(), cluster.backends());
        for (backend, node) in backends
            .iter()
            .flat_map(|one| (0..NODES).map(move |node| (one, node)))
        {
            let key = (backend.namespace.clone(), node);
            if cluster.is_reachable(node, &backend.namespace) {
                self.answered.borrow_mut().insert(key, now);
            } else {
                let mut down = self.down.borrow_mut();
                // A probe may miss a short return.
                let goes_on = down.get(&key).filter(|(_, end)| now - *end <= LAG);
                let start = goes_on.map_or(now, |(start, _)| *start);
                down.insert(key, (start, now));
            }
        }
        let version = Some(cluster.version());
        if self.sampled.replace(version) != version || has_stepped {
            self.sample_needs(cluster);
            self.sample_requests(cluster);
        }
        let mut webhooks = self.webhooks.borrow_mut();
        for webhook in webhooks.values_mut().filter(|one| one.blocks_a_need) {
            webhook.blocked_a_need = Some(now);
        }
    }

    fn sample_requests(&self, cluster: &Cluster) {
        let ledger = cluster.find(VALIDATING, "unwedge-ledger");
        let ledger = ledger
            .map(|ledger| annotation(&ledger.value, "unwedge/ledger"))
            .unwrap_or_default();
        for entry in items(&ledger["outages"])
            .iter()
            .filter(|entry| entry["manual"].is_object())
        {
            self.asked_for
                .borrow_mut()
                .insert(text(entry, "/name").into(), Instant::now());
        }
    }

    fn sample_needs(&self, cluster: &Cluster) {
        for webhook in self.webhooks.borrow_mut().values_mut() {
            webhook.blocks_a_need = false;
        }
        let backends = cluster.backends();
        let mut needs: Vec<Write> = backends.iter().flat_map(|one| one.needs(cluster)).collect();
        needs.extend((!cluster.has_api()).then_some(Write::API_ENDPOINTS));
        for configuration in cluster.configurations() {
            for webhook in items(&configuration.value["webhooks"]) {
                self.sample_webhook(webhook, &needs);
            }
        }
    }

    fn sample_webhook(&self, webhook: &Value, needs: &[Write]) {
        let mut all = self.webhooks.borrow_mut();
        let known = all.entry(text(webhook, "/name").into()).or_default();
        known.blocks_a_need |= needs.iter().any(|write| covers(webhook, write));
        known.covers_the_control_plane = ["pods", "endpointslices", "leases", "secrets"]
            .into_iter()
            .any(|resource| covers(webhook, &Write::create(resource, "kube-system")));
        known.backend = text(webhook, "/clientConfig/service/namespace").into();
    }

    /// Takes a line of the log of the agent on this node, and the log before it.
    pub fn hear(&self, cluster: &Cluster, line: &str, before: &str, node: usize, hold: Duration) {
        let with_cause = || {
            let last: Vec<&str> = before.lines().rev().take(8).collect();
            format!("{line} after {last:#?}")
        };
        if let Some(rest) = line.strip_prefix("WARN  opened ") {
            // An agent may act on a request before the next sample.
            self.sample_requests(cluster);
            let for_a_person = rest
                .split_once(" again, as a person asked")
                .map(|(names, _)| names);
            let was_asked_for = |name| {
                self.asked_for
                    .borrow()
                    .get(name)
                    .is_some_and(|at| at.elapsed() <= LAG)
            };
            let names = for_a_person
                .unwrap_or(rest)
                .split(" for ")
                .next()
                .unwrap()
                .split(" by ")
                .next();
            let mut names = names.unwrap().split(", ");
            let may_open = |name| match for_a_person {
                Some(_) => was_asked_for(name),
                None => self.may_open(name, node, hold),
            };
            // Deleting a configuration takes all its webhooks along.
            let is_justified = match rest.contains(" by deleting ") {
                true => names.any(may_open),
                false => names.all(may_open),
            };
            self.check(0, is_justified, with_cause);
        }
        if let Some(rest) = line.strip_prefix("INFO  recovered in ") {
            let is_named = |backend: &str| rest.contains(&format!("{backend}-svc"));
            let answered = self.answered.borrow();
            let is_true = answered.iter().any(|((backend, from), at)| {
                is_named(backend) && *from == node && at.elapsed() <= LAG
            });
            self.check(1, is_true, with_cause);
        }
    }

    fn may_open(&self, name: &str, node: usize, hold: Duration) -> bool {
        let webhooks = self.webhooks.borrow();
        let Some(webhook) = webhooks.get(name) else {
            return false;
        };
        let down = self
            .down
            .borrow()
            .get(&(webhook.backend.clone(), node))
            .copied();
        down.is_some_and(|(start, end)| {
            let is_deadlock = webhook.blocked_a_need.is_some_and(|at| at.elapsed() <= LAG);
            let has_lasted = webhook.covers_the_control_plane && end - start + GRAIN >= hold;
            end.elapsed() <= LAG && (is_deadlock || has_lasted)
        })
    }

    /// An agent has deleted the pod of this name, as `NAMESPACE/NAME`.
    pub fn note_deletion(&self, pod: &str, cluster: &Cluster) {
        let (namespace, _) = pod.split_once('/').unwrap();
        let backend = cluster.backend(namespace).unwrap();
        let is_admitted = cluster.would_admit(&Write::create("pods", namespace));
        let is_mended = backend.pods.crashed_without_the_api(pod) && cluster.has_api();
        self.check(2, is_mended && is_admitted, || format!("deleting {pod}"));
    }

    fn check(&self, kind: usize, is_justified: bool, what: impl Fn() -> String) {
        if !self.is_checked.get() {
            return;
        }
        let mut checked = self.checked.get();
        checked[kind] += 1;
        self.checked.set(checked);
        if !is_justified {
            self.violations.borrow_mut().push(what());
        }
    }
}
