//! Three agents and a person, against an owner, a tenant and every fault that the cluster can have.
//!
//! Each seed runs ten faulty minutes. At every moment no configuration is lost or altered, nothing is opened
//! wider than the flags allow, all that an agent does and calls recovered is justified, and writes stay
//! within their bounds. Then it must return to what it was.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::OnceLock;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use sim::Cluster;
use sim::backend::Backend;
use sim::cluster::{Extent, NODES, Version};
use sim::objects::{self, MUTATING, OPEN, VALIDATING, condition, configuration, hook, items, text};
use sim::process::{Fault, Process, Running};
use sim::store::Snapshot;

const SEEDS_FOR_EACH_SETTING: usize = 10;
const BACKENDS: [&str; 2] = ["alpha", "beta"];
const FAULTY_SECONDS: u64 = 600;
/// Enough for a takeover, a contested retry and a hold, one after another.
const CALM_SECONDS: u64 = 420;
/// Requests that write a webhook configuration, from one node, across restarts of its agent.
const MOST_WRITES_A_MINUTE: usize = 60;

struct Setting {
    first_seed: u64,
    /// Each start of an agent takes one of these.
    flags: &'static [&'static str],
    /// And each of the person's commands one of these.
    remedies: &'static [&'static str],
    /// Those that the flags and remedies allow.
    full_bypasses: &'static [Extent],
    /// By the test of each seed.
    seen: [OnceLock<BTreeSet<Seen>>; SEEDS_FOR_EACH_SETTING],
}

/// What a run has been through. A check that nothing reaches proves nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Seen {
    Extent(Extent),
    ConditionWithoutRecord,
    RecordWithoutCondition,
    StoppedBackend,
    CrashAfterWrite,
}

#[derive(Default)]
struct Node {
    agent: Option<Running>,
    dead_until: u64,
    cut_off_until: u64,
    /// Those of its earlier processes.
    writes: Vec<Duration>,
}

struct Run {
    cluster: Rc<Cluster>,
    setting: &'static Setting,
    rng: Rc<RefCell<Rng>>,
    began: Duration,
    backends: Vec<Rc<Backend>>,
    crashing_until: [u64; 2],
    /// What the owner wants.
    wanted: [Value; 2],
    owner_reverts_until: u64,
    snapshot: (Snapshot, [Value; 2]),
    nodes: [Node; NODES],
    command: Option<Running>,
    bait: Value,
    inspected: Option<Version>,
    seen: BTreeSet<Seen>,
}

/// Alpha validates, also what scales it. Beta mutates, so its first webhook hides the others.
fn owners_configuration(index: usize, revision: u32) -> Value {
    let name = BACKENDS[index];
    let mut hooks = [
        hook(&format!("one.{name}.test"), name, &["pods"]),
        hook(&format!("two.{name}.test"), name, &["pods"]),
    ];
    if index == 0 {
        hooks[1] = hook("two.alpha.test", name, &["pods", "deployments"]);
    }
    hooks[1]["matchConditions"] = json!([{"name": "owners", "expression": "true"}]);
    hooks[0]["clientConfig"]["caBundle"] = json!(revision.to_string());
    hooks.rotate_left(revision as usize % 2);
    configuration([VALIDATING, MUTATING][index], name, &hooks)
}

impl Run {
    async fn new(cluster: Rc<Cluster>, setting: &'static Setting, seed: u64) -> Self {
        cluster.truth.is_checked.set(true);
        cluster.put(objects::namespace("cilium"));
        let backends = vec![
            cluster.deploy(BACKENDS[0]).await,
            cluster.deploy(BACKENDS[1]).await,
        ];
        let wanted = [
            cluster.register(owners_configuration(0, 0)).await,
            cluster.register(owners_configuration(1, 0)).await,
        ];
        let bait = cluster
            .put(objects::posing_as_stopped("tenant/bait", 0, &BACKENDS))
            .value
            .clone();
        Self {
            setting,
            rng: Rc::new(RefCell::new(Rng::with_seed(seed))),
            began: cluster.elapsed(),
            backends,
            crashing_until: [0; 2],
            snapshot: (cluster.snapshot(), wanted.clone()),
            wanted,
            owner_reverts_until: 0,
            nodes: Default::default(),
            command: None,
            bait,
            inspected: None,
            seen: BTreeSet::new(),
            cluster,
        }
    }

    fn second(&self) -> u64 {
        (self.cluster.elapsed() - self.began).as_secs()
    }

    fn below(&self, limit: usize) -> usize {
        self.rng.borrow_mut().usize(..limit)
    }

    fn one_of(&self, choices: &[&'static str]) -> &'static str {
        choices[self.below(choices.len())]
    }

    /// True about once in this many seconds, while faults last.
    fn happens(&self, every: usize) -> bool {
        self.second() < FAULTY_SECONDS && self.below(every) == 0
    }

    fn until(&self, longest: usize) -> u64 {
        (self.second() + self.below(longest) as u64).min(FAULTY_SECONDS)
    }

    /// One write in four, and one read in fifty, meets a fault.
    fn unreliable(&self, process: Process) -> Process {
        let (cluster, rng) = (self.cluster.clone(), self.rng.clone());
        let calm_from = self.began + Duration::from_secs(FAULTY_SECONDS);
        process.with_faults(move |call| {
            let mut rng = rng.borrow_mut();
            let is_write = call.is_write() && call.subresource.is_empty();
            if cluster.elapsed() >= calm_from || rng.usize(..if is_write { 4 } else { 50 }) > 0 {
                return Fault::None;
            }
            match rng.usize(..6) {
                0 => Fault::LoseRequest,
                1 => Fault::LoseReply,
                2 => Fault::Status(503, "injected"),
                3 if is_write => Fault::Late(Duration::from_secs(rng.u64(..20))),
                4 if is_write => Fault::Crash,
                _ => Fault::SlowReply(Duration::from_millis(rng.u64(..3000))),
            }
        })
    }

    async fn disturb(&mut self) {
        let (backend, node) = (self.below(2), self.below(NODES));
        if self.happens(50) {
            self.backends[backend].crash(&self.cluster);
            self.crashing_until[backend] = self.until(120);
        }
        if self.happens(80) {
            self.nodes[node].dead_until = self.until(200);
            self.bury(node);
        }
        if self.happens(200) {
            self.nodes[node].cut_off_until = self.until(200);
        }
        if self.happens(100) {
            self.cluster.nodes[node]
                .clock_error
                .set(self.below(200_000) as i64 - 100_000);
        }
        if self.happens(300) {
            self.owner_reverts_until = self.until(150);
        }
        if self.happens(40) {
            self.owner_writes(backend);
        }
        if self.happens(50) && self.command.as_ref().is_none_or(Running::has_ended) {
            self.command = Some(
                self.unreliable(self.cluster.on_laptop())
                    .start(&self.persons_command(backend)),
            );
        }
        if self.happens(100) {
            self.snapshot = (self.cluster.snapshot(), self.wanted.clone());
        }
        if self.happens(200) {
            self.wanted = self.snapshot.1.clone();
            self.cluster.restore(self.snapshot.0.clone(), 12).await;
        }
    }

    fn persons_command(&self, backend: usize) -> String {
        let name = BACKENDS[backend];
        let opening = format!(
            "{name} --remedy={} --for={}s --yes",
            self.one_of(self.setting.remedies),
            5 + self.below(60)
        );
        match self.below(6) {
            0 => format!("open {opening}"),
            1 | 2 => format!("open {opening} --stop-backend"),
            3 => format!("bounce {opening} --timeout=30s"),
            4 => format!("close {name} --timeout=30s"),
            _ => "close --all --force".into(),
        }
    }

    /// Kyverno replaces everything, Rancher the webhooks alone, and a pruning tool the metadata alone.
    fn owner_writes(&mut self, index: usize) {
        let live = self.cluster.current(&self.wanted[index]);
        let style = self.below(3);
        if style > 0 {
            self.wanted[index] = owners_configuration(index, self.below(1000) as u32);
        }
        let mut object = self.wanted[index].clone();
        match live {
            Some(live) if style == 0 => object["webhooks"] = live["webhooks"].clone(),
            Some(live) if style == 1 => object["metadata"] = live["metadata"].clone(),
            _ => {}
        }
        self.cluster.put(object);
    }

    fn bury(&mut self, node: usize) {
        let Some(agent) = self.nodes[node].agent.take() else {
            return;
        };
        self.nodes[node].writes.extend(
            agent
                .writes("webhookconfigurations")
                .into_iter()
                .map(|(at, _)| at),
        );
        assert_story_is_whole(&agent);
    }

    fn carry_on(&mut self) {
        let second = self.second();
        for node in 0..NODES {
            if self.nodes[node]
                .agent
                .as_ref()
                .is_some_and(Running::has_ended)
            {
                self.seen.insert(Seen::CrashAfterWrite);
                self.bury(node);
            }
            if self.nodes[node].agent.is_none() && second >= self.nodes[node].dead_until {
                // The first node can always act.
                let flags = self
                    .one_of(self.setting.flags)
                    .replace("none", if node == 0 { "exempt" } else { "none" });
                self.nodes[node].agent =
                    Some(self.unreliable(self.cluster.on_node(node)).agent(&flags));
            }
            self.cluster.nodes[node]
                .is_cut_off
                .set(second < self.nodes[node].cut_off_until);
        }
        for (index, wanted) in self.wanted.iter().enumerate() {
            self.backends[index]
                .is_crashing
                .set(second < self.crashing_until[index]);
            if second < self.owner_reverts_until && self.cluster.extent(wanted) != Extent::Closed {
                self.cluster.put(wanted.clone());
            }
        }
    }

    /// Checks what must hold at every moment.
    fn inspect(&mut self) {
        let version = Some(self.cluster.version());
        if std::mem::replace(&mut self.inspected, version) == version {
            return;
        }
        for (wanted, backend) in self.wanted.iter().zip(&self.backends) {
            let extent = self.cluster.extent(wanted);
            self.seen.insert(Seen::Extent(extent));
            let replicas = self.cluster.replicas(&backend.deployment());
            assert!(replicas == 0 || replicas == 2, "a count was lost");
            self.seen
                .extend((replicas == 0).then_some(Seen::StoppedBackend));

            let Some(live) = self.cluster.current(wanted) else {
                let backup = format!("unwedge-backup-{}", backend.namespace);
                assert!(
                    self.cluster.find(text(wanted, "/kind"), &backup).is_some(),
                    "{backup} is missing"
                );
                continue;
            };
            let has_record = live["metadata"]["annotations"]["unwedge/record"].is_string();
            let mut webhooks = items(&live["webhooks"]).to_vec();
            match (
                webhooks.iter().any(|webhook| condition(webhook).is_some()),
                has_record,
            ) {
                (true, false) => _ = self.seen.insert(Seen::ConditionWithoutRecord),
                (false, true) => _ = self.seen.insert(Seen::RecordWithoutCondition),
                _ => {}
            }
            for webhook in &mut webhooks {
                let exempted = objects::exempted(condition(webhook).unwrap_or_default());
                let is_trusted = |name: &&str| {
                    name.starts_with("kube-") || *name == "cilium" || BACKENDS.contains(name)
                };
                assert!(exempted.iter().all(is_trusted), "{exempted:?}");
                let owners: Vec<&Value> = items(&webhook["matchConditions"])
                    .iter()
                    .filter(|one| one["name"] != OPEN)
                    .collect();
                webhook["matchConditions"] = json!(owners);
                webhook
                    .as_object_mut()
                    .unwrap()
                    .retain(|_, value| *value != json!([]));
            }
            assert_eq!(
                webhooks,
                items(&wanted["webhooks"]),
                "the owner's part was changed"
            );
        }
        assert_eq!(
            self.cluster.current(&self.bait).unwrap(),
            self.bait,
            "a tenant's Deployment was written to"
        );
    }

    async fn run(&mut self) {
        loop {
            self.disturb().await;
            self.inspect();
            self.carry_on();
            sim::pass(1).await;
            self.inspect();
            let is_quiet = self.second() > FAULTY_SECONDS + 30
                && self.command.as_ref().is_none_or(Running::has_ended);
            if is_quiet && self.cluster.is_as_before(&self.wanted.each_ref()) {
                break;
            }
            if self.second() > FAULTY_SECONDS + CALM_SECONDS {
                let backends = self.backends.iter().flat_map(|backend| {
                    [
                        ("Service", backend.service()),
                        ("Deployment", backend.deployment()),
                    ]
                });
                let mut all = self.cluster.configurations();
                all.extend(backends.filter_map(|(kind, name)| self.cluster.find(kind, &name)));
                all.extend(self.cluster.guard().into_iter().flatten());
                let left: Vec<&String> = all.iter().map(|one| &one.json).collect();
                panic!("it has not converged: {left:#?}");
            }
        }
        for node in 0..NODES {
            self.bury(node);
            let writes = &self.nodes[node].writes;
            for window in writes.windows(MOST_WRITES_A_MINUTE + 1) {
                assert!(
                    window[MOST_WRITES_A_MINUTE] - window[0] >= Duration::from_secs(60),
                    "too many writes"
                );
            }
        }
    }
}

/// In one process's log, no webhook is closed that it has not said to be open.
fn assert_story_is_whole(agent: &Running) {
    let log = agent.log();
    let mut is_open = BTreeMap::new();
    for line in log.lines() {
        let mut words = line
            .split_whitespace()
            .skip(1)
            .map(|word| word.trim_end_matches([':', ',']));
        let verb = words.next();
        for name in words.take_while(|word| word.ends_with(".test")) {
            match verb {
                Some("open" | "opened") => _ = is_open.insert(name, true),
                Some("closed" | "reverted") => {
                    assert_eq!(is_open.insert(name, false), Some(true), "{line}")
                }
                _ => {}
            }
        }
    }
}

/// `SEEDS` asks for a longer search, which the ten tests share. `SEED` replaces the test's own.
fn simulate(setting: &'static Setting, index: usize) -> &'static BTreeSet<Seen> {
    let variable = |name| Some(std::env::var(name).ok()?.parse::<u64>().unwrap());
    let first = setting.first_seed;
    let all =
        first + index as u64..first + variable("SEEDS").unwrap_or(SEEDS_FOR_EACH_SETTING as u64);
    let seeds = variable("SEED").map_or(all, |seed| seed..seed + 1);
    setting.seen[index].get_or_init(|| {
        let mut seen = BTreeSet::new();
        for seed in seeds.step_by(SEEDS_FOR_EACH_SETTING) {
            println!("seed {seed}");
            sim::run(async |cluster| {
                let mut run = Run::new(cluster.clone(), setting, seed).await;
                run.run().await;
                assert!(
                    !setting.full_bypasses.is_empty() || cluster.intrusions.get() == 0,
                    "a forbidden pod got in"
                );
                seen.append(&mut run.seen);
            });
        }
        assert!(seen.is_subset(&setting.possible()), "{seen:?}");
        seen
    })
}

impl Setting {
    const fn new(
        first_seed: u64,
        flags: &'static [&'static str],
        remedies: &'static [&'static str],
        full_bypasses: &'static [Extent],
    ) -> Self {
        Self {
            first_seed,
            flags,
            remedies,
            full_bypasses,
            seen: [const { OnceLock::new() }; SEEDS_FOR_EACH_SETTING],
        }
    }

    fn possible(&self) -> BTreeSet<Seen> {
        let extents = [Extent::Closed, Extent::Exempt]
            .iter()
            .chain(self.full_bypasses);
        let others = [
            Seen::ConditionWithoutRecord,
            Seen::RecordWithoutCondition,
            Seen::StoppedBackend,
            Seen::CrashAfterWrite,
        ];
        extents
            .map(|extent| Seen::Extent(*extent))
            .chain(others)
            .collect()
    }
}

/// A module with a test for each seed, and one that the seeds between them reach all that can happen.
macro_rules! converges {
    ($name:ident, $setting:expr) => {
        mod $name {
            use super::*;

            static SETTING: Setting = $setting;

            converges!(seed_0 0 seed_1 1 seed_2 2 seed_3 3 seed_4 4 seed_5 5 seed_6 6 seed_7 7 seed_8 8 seed_9 9);

            #[test]
            fn the_seeds_reach_every_state() {
                let seen = (0..SEEDS_FOR_EACH_SETTING).flat_map(|index| simulate(&SETTING, index));
                assert_eq!(BTreeSet::from_iter(seen.copied()), SETTING.possible());
            }
        }
    };
    ($($test:ident $index:literal)+) => {$(
        #[test]
        fn $test() {
            simulate(&SETTING, $index);
        }
    )+};
}

converges!(
    exempt,
    Setting::new(
        0,
        &[
            "",
            "--recovery-namespace=cilium",
            "--hold=5s",
            "--remedy=none"
        ],
        &["exempt"],
        &[]
    )
);
converges!(
    drop_after,
    Setting::new(
        1_000_000,
        &["--drop-after=20s --max-drop=40s"],
        &["exempt"],
        &[Extent::Drop]
    )
);
converges!(
    drop,
    Setting::new(
        2_000_000,
        &["--remedy=drop --max-drop=40s"],
        &["exempt", "drop"],
        &[Extent::Drop]
    )
);
converges!(
    delete,
    Setting::new(
        3_000_000,
        &["--remedy=delete --max-drop=40s"],
        &["exempt", "delete"],
        &[Extent::Deleted]
    )
);
converges!(
    different_flags,
    Setting::new(
        4_000_000,
        &[
            "",
            "--remedy=none",
            "--recovery-namespace=cilium",
            "--drop-after=20s --max-drop=40s",
            "--remedy=drop --max-drop=90s",
            "--remedy=delete --max-drop=40s"
        ],
        &["exempt", "drop", "delete"],
        &[Extent::Drop, Extent::Deleted]
    )
);
