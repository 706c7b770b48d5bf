//! The real core and the real writers against a simulated cluster, on a virtual clock: three agents, an owner,
//! crashes, stale reads, lost and late requests, clock jumps and rollbacks.

mod store;

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use fastrand::Rng;
use futures_util::FutureExt;
use lab::{
    api::{items, text},
    objects::{condition, rule, without},
};
use serde_json::{Value, json};
use store::{Link, Loss, Store};
use unwedge::{
    apply,
    decide::{self, Memory, Policy},
    kube::{Request, configurations::Listing},
    model::*,
};

use crate::deciding::{fill_in_a_healthy_cluster, policy};

const BACKENDS: [&str; 2] = ["alpha", "beta"];
const FAULTY_SECONDS: u64 = 600;
/// Enough for a takeover, a contested retry and a hold, one after another.
const CALM_SECONDS: u64 = 420;
/// For two configurations and one life of an agent. A restart forgets an owner's reverts, and the kubelet
/// limits how often that happens.
const MOST_WRITES_A_MINUTE: usize = 45;

struct Agent {
    policy: Policy,
    memory: Memory,
    world: World,
    wall_clock_error: i64,
    dead_until: u64,
    cut_off_until: u64,
    writes: VecDeque<usize>,
}

impl Agent {
    fn restart(&mut self) {
        (self.memory, self.writes) = Default::default();
    }
}

#[derive(Clone, Default)]
struct Backend {
    serving: bool,
    crashing_until: u64,
}

struct Simulation {
    rng: Rng,
    second: u64,
    store: RefCell<Store>,
    delayed: RefCell<Vec<Request>>,
    /// What the owner wants, by name.
    wanted: BTreeMap<String, Value>,
    snapshot: (Store, BTreeMap<String, Value>),
    owner_reverts_until: u64,
    backends: [Backend; 2],
    agents: Vec<Agent>,
    seen_open: [bool; 3],
}

fn owners_configuration(backend: &str, revision: u32) -> Value {
    let hook = |name: &str| {
        let client = json!({"service": {"namespace": backend, "name": "policy"}, "caBundle": revision.to_string()});
        json!({"name": format!("{name}.{backend}.test"), "clientConfig": client, "rules": [rule(&["CREATE"], &["pods"])]})
    };
    let mut hooks = [hook("one"), hook("two")];
    hooks[1]["matchConditions"] = json!([{"name": "owners", "expression": "true"}]);
    hooks.rotate_left(revision as usize % 2);
    json!({"metadata": {"name": backend, "labels": {"owner": "yes"}, "managedFields": [{"manager": "owner"}]}, "webhooks": hooks})
}

impl Simulation {
    fn new(seed: u64, flags: &[&str]) -> Self {
        let agent = |number| Agent {
            policy: Policy {
                node: format!("cp{number}"),
                ..policy(flags)
            },
            memory: Memory::default(),
            world: World::default(),
            wall_clock_error: 0,
            dead_until: 0,
            cut_off_until: 0,
            writes: VecDeque::new(),
        };
        let wanted: BTreeMap<_, _> = BACKENDS
            .map(|name| (name.to_owned(), owners_configuration(name, 0)))
            .into();
        let mut store = Store::default();
        wanted
            .values()
            .for_each(|object| _ = store.put(object.clone()));
        Self {
            rng: Rng::with_seed(seed),
            second: 0,
            snapshot: (store.clone(), wanted.clone()),
            store: store.into(),
            delayed: RefCell::default(),
            wanted,
            owner_reverts_until: 0,
            backends: Default::default(),
            agents: (1..=3).map(agent).collect(),
            seen_open: [false; 3],
        }
    }

    /// True about once in this many seconds, while faults last.
    fn happens(&mut self, every: usize) -> bool {
        self.second < FAULTY_SECONDS && self.rng.usize(..every) == 0
    }

    fn until(&mut self, longest: u64) -> u64 {
        (self.second + self.rng.u64(..longest)).min(FAULTY_SECONDS)
    }

    fn disturb(&mut self) {
        let (backend, agent) = (self.rng.usize(..2), self.rng.usize(..3));
        if self.happens(50) {
            self.backends[backend] = Backend {
                serving: false,
                crashing_until: self.until(120),
            };
        }
        if self.happens(80) {
            self.agents[agent].dead_until = self.until(200);
            self.agents[agent].restart();
        }
        if self.happens(200) {
            self.agents[agent].cut_off_until = self.until(200);
        }
        if self.happens(100) {
            self.agents[agent].wall_clock_error = self.rng.i64(-100_000..100_000);
        }
        if self.happens(300) {
            self.owner_reverts_until = self.until(150);
        }
        if self.happens(60) {
            self.wanted.insert(
                BACKENDS[backend].into(),
                owners_configuration(BACKENDS[backend], self.rng.u32(..)),
            );
            let keeps_metadata = self.rng.bool();
            self.owner_writes(BACKENDS[backend], keeps_metadata);
        }
        if self.happens(100) {
            self.snapshot = (self.store.borrow().clone(), self.wanted.clone());
        }
        if self.happens(200) {
            (*self.store.get_mut(), self.wanted) = self.snapshot.clone();
            // A restore ends every connection.
            self.delayed.get_mut().clear();
            self.agents.iter_mut().for_each(|agent| {
                (agent.world.configurations, agent.world.backups) = (Vec::new(), Vec::new())
            });
        }
        if self.happens(5) || self.second == FAULTY_SECONDS {
            self.delayed
                .take()
                .iter()
                .for_each(|late| _ = self.store.get_mut().serve(late));
        }
    }

    /// Rancher keeps the metadata; Kyverno replaces that too.
    fn owner_writes(&mut self, name: &str, keeps_metadata: bool) {
        let (mut object, store) = (self.wanted[name].clone(), self.store.get_mut());
        match store.objects.get(name) {
            Some(live) if keeps_metadata => object["metadata"] = live["metadata"].clone(),
            Some(live) => object["metadata"]["uid"] = live["metadata"]["uid"].clone(),
            None => {}
        }
        store.put(object);
    }

    fn blocks_its_pods(&self, backend: &str) -> bool {
        let closed = |webhook: &Value| !webhook.to_string().contains(OPEN);
        self.store
            .borrow()
            .objects
            .get(backend)
            .is_some_and(|object| items(object, "/webhooks").iter().any(closed))
    }

    fn observe(&mut self, number: usize, now: Now) {
        for (name, backend) in BACKENDS.into_iter().zip(self.backends.clone()) {
            let reachable = backend.serving && self.second >= self.agents[number].cut_off_until;
            let failing = !reachable && self.blocks_its_pods(name);
            let world = &mut self.agents[number].world;
            if failing {
                world
                    .failures
                    .entry(format!("one.{name}.test"))
                    .or_default()
                    .calls = Sighting {
                    count: 1,
                    last: now.tick,
                    text: String::new(),
                };
            }
            let probe = Probe {
                at: now.tick,
                answer: if reachable { Answer::Up } else { Answer::Down },
                detail: String::new(),
                certificate_expiry: None,
            };
            let probes = world
                .all_webhooks()
                .map(|(_, webhook)| (webhook.target.ca_bundle.clone(), probe.clone()))
                .collect();
            let (wiring, ready) = (
                Wiring::ClusterIp(([10, 96, 0, 2], 443).into()),
                vec![String::new(); backend.serving.into()],
            );
            let seen = unwedge::model::Backend {
                wiring,
                ready,
                replicas: Some(1),
                probes,
                ..Default::default()
            };
            world.backends.insert(
                Address::Service {
                    namespace: name.into(),
                    name: "policy".into(),
                    port: 443,
                },
                seen,
            );
        }
        fill_in_a_healthy_cluster(&mut self.agents[number].world);
    }

    fn run_agent(&mut self, number: usize) {
        let now = Now {
            tick: Tick(0),
            unix: 1_800_000_000 + self.agents[number].wall_clock_error,
        }
        .plus(Duration::from_secs(self.second));
        let breaks = self.happens(6).then(|| {
            (
                self.rng.usize(..5),
                self.rng
                    .choice([Loss::Request, Loss::Reply, Loss::Delay])
                    .unwrap(),
            )
        });
        let (stale, crashes) = (self.happens(4), self.happens(4) && breaks.is_some());
        if !stale {
            let link = Link {
                store: &self.store,
                delayed: &self.delayed,
                breaks: Cell::default(),
                writes: Cell::default(),
            };
            Listing::read(&link, Kind::Validating)
                .now_or_never()
                .unwrap()
                .unwrap()
                .store(&mut self.agents[number].world);
        }
        self.observe(number, now);

        let link = Link {
            store: &self.store,
            delayed: &self.delayed,
            breaks: breaks.into(),
            writes: Cell::default(),
        };
        let agent = &mut self.agents[number];
        for action in decide::step(&agent.policy, &mut agent.memory, &agent.world, now).actions {
            let outcome = apply::perform(&link, &action).now_or_never().unwrap();
            agent.memory.learn(&action, &outcome, now);
        }
        agent.writes.push_front(link.writes.get());
        agent.writes.truncate(60);
        assert!(
            agent.writes.iter().sum::<usize>() <= MOST_WRITES_A_MINUTE,
            "too many writes"
        );
        if crashes && link.writes.get() > 0 {
            agent.restart();
        }
    }

    /// Checks what must hold at every moment, and notes how wide things have been open.
    fn inspect(&mut self) {
        let store = self.store.borrow();
        for name in BACKENDS {
            let Some(live) = store.objects.get(name) else {
                assert!(
                    store
                        .objects
                        .contains_key(&format!("unwedge-backup-{name}")),
                    "{name} is lost"
                );
                self.seen_open[2] = true;
                continue;
            };
            let mut owners_part = live["webhooks"].clone();
            for webhook in owners_part.as_array_mut().unwrap() {
                let conditions: Vec<Value> = items(webhook, "/matchConditions").to_vec();
                for ours in conditions
                    .iter()
                    .filter(|condition| condition["name"] == OPEN)
                {
                    let expression = text(ours, "/expression");
                    let listed = expression
                        .split("request.namespace in [")
                        .nth(1)
                        .map_or("", |rest| rest.split(']').next().unwrap());
                    assert!(
                        listed.split(", ").all(|name| name.starts_with("'kube-")
                            || ["", "'alpha'", "'beta'"].contains(&name)),
                        "{listed}"
                    );
                    self.seen_open[usize::from(expression == "false")] = true;
                }
                webhook["matchConditions"] = conditions
                    .into_iter()
                    .filter(|condition| condition["name"] != OPEN)
                    .collect();
                webhook
                    .as_object_mut()
                    .unwrap()
                    .retain(|_, value| *value != json!([]));
            }
            assert_eq!(
                owners_part, self.wanted[name]["webhooks"],
                "the owner's part of {name} was changed"
            );
        }
    }

    fn run(&mut self) {
        while self.second < FAULTY_SECONDS + CALM_SECONDS {
            self.disturb();
            for number in 0..3 {
                if self.second >= self.agents[number].dead_until {
                    self.run_agent(number);
                }
                self.inspect();
            }
            for (index, name) in BACKENDS.into_iter().enumerate() {
                let touched = self
                    .store
                    .borrow()
                    .objects
                    .get(name)
                    .is_none_or(|live| condition(live).is_some());
                if touched && self.second < self.owner_reverts_until {
                    self.owner_writes(name, false);
                }
                self.backends[index].serving |= self.second >= self.backends[index].crashing_until
                    && !self.blocks_its_pods(name);
            }
            self.second += 1;
        }
        assert!(
            self.backends.iter().all(|backend| backend.serving),
            "a backend is still stuck"
        );
        let bare = |object: &Value| without(object.clone(), &["uid", "resourceVersion"]);
        assert_eq!(
            self.store
                .borrow()
                .objects
                .values()
                .map(bare)
                .collect::<Vec<_>>(),
            self.wanted.values().map(bare).collect::<Vec<_>>()
        );
    }
}

/// Returns whether any run saw an exemption, a drop and a deletion. `SEEDS` asks for a longer search.
fn simulate(flags: &[&str]) -> [bool; 3] {
    let mut seen = [false; 3];
    for seed in 0..std::env::var("SEEDS").map_or(4, |count| count.parse().unwrap()) {
        println!("seed {seed}");
        let mut simulation = Simulation::new(seed, flags);
        simulation.run();
        seen = std::array::from_fn(|kind| seen[kind] || simulation.seen_open[kind]);
    }
    seen
}

#[test]
fn exempt_converges_and_never_opens_wider() {
    assert_eq!(simulate(&[]), [true, false, false]);
}

#[test]
fn drop_after_converges() {
    assert_eq!(
        simulate(&["--drop-after=20s", "--max-drop=40s"]),
        [true, true, false]
    );
}

#[test]
fn drop_converges() {
    assert_eq!(
        simulate(&["--remedy=drop", "--max-drop=40s"]),
        [true, true, false]
    );
}

#[test]
fn delete_converges() {
    assert_eq!(
        simulate(&["--remedy=delete", "--max-drop=40s"]),
        [true, false, true]
    );
}
