//! The core's timers, stepped on a virtual clock. They are too long to wait out on a real cluster.

use std::{rc::Rc, time::Duration};

use clap::Parser;
use serde_json::{Value, json};
use unwedge::{
    cli::{Cli, Command},
    decide::{self, Memory, Outcome, Policy, State, Transition},
    kube::configurations::Wire,
    model::*,
};

const NAME: &str = "hook.policy.test";

/// One webhook on pods, whose backend keeps its endpoints, so that no cycle is visible.
struct Bench {
    policy: Policy,
    memory: Memory,
    world: World,
    now: Now,
    /// How each write ends.
    outcome: Outcome,
    /// The states that it has been reported in.
    states: Vec<State>,
}

pub fn policy(flags: &[&str]) -> Policy {
    let Command::Run(options) = Cli::parse_from(["unwedge", "run"].iter().chain(flags)).command
    else {
        panic!()
    };
    Policy {
        node: "cp1".into(),
        ..options.policy
    }
}

/// Everything but the configurations, the evidence and the backends is well.
pub fn fill_in_a_healthy_cluster(world: &mut World) {
    let namespaces = decide::namespaces_to_read(&[], world.backends.keys());
    world.namespaces = namespaces
        .into_iter()
        .map(|name| (name, Some(Labels::new())))
        .collect();
    let (api, nodes) = (
        CoreService {
            address: None,
            ready: 1,
        },
        Nodes {
            any_schedulable: true,
            ..Nodes::default()
        },
    );
    world.cluster = Some(Cluster {
        api_ready: true,
        api,
        dns: None,
        nodes,
    });
}

impl Bench {
    fn new(flags: &[&str]) -> Self {
        let mut bench = Self {
            policy: policy(flags),
            memory: Memory::default(),
            world: World::default(),
            now: Now {
                tick: Tick(0),
                unix: 1000,
            },
            outcome: Outcome::Done,
            states: Vec::new(),
        };
        bench.store(None, &Value::Null);
        let address = bench.world.configurations[0].webhooks[0]
            .target
            .address
            .clone();
        let wiring = Wiring::ClusterIp(([10, 96, 0, 2], 443).into());
        bench.world.backends.insert(
            address,
            Backend {
                wiring,
                ready: vec!["cp1".into()],
                ..Backend::default()
            },
        );
        fill_in_a_healthy_cluster(&mut bench.world);
        bench
    }

    fn store(&mut self, condition: Option<&str>, record: &Value) {
        let conditions: Vec<Value> = condition
            .iter()
            .map(|expression| json!({"name": OPEN, "expression": expression}))
            .collect();
        let client = json!({"service": {"namespace": "policy", "name": "policy"}});
        let webhook = json!({"name": NAME, "clientConfig": client, "rules": [lab::objects::rule(&["*"], &["pods"])], "matchConditions": conditions});
        let marks = json!({"labels": {OPEN: "true"}, "annotations": {RECORD_ANNOTATION: record.to_string()}});
        let object = json!({"metadata": if record.is_null() { json!({}) } else { marks }, "webhooks": [webhook]});
        self.world.configurations = vec![Rc::new(
            serde_json::from_value::<Wire>(object)
                .unwrap()
                .read(Kind::Validating),
        )];
    }

    fn cluster(&mut self) -> &mut Cluster {
        self.world.cluster.as_mut().unwrap()
    }

    fn open_as(&mut self, condition: &str, opening: &Value) {
        self.store(
            Some(condition),
            &json!({"version": 1, "webhooks": {NAME: opening}}),
        );
    }

    /// Steps once a second, for `limit` at most, and returns the first change and the seconds that it took.
    fn run(&mut self, limit: u64, answer: Answer, calls_fail: bool) -> Option<(u64, Transition)> {
        (0..limit).find_map(|second| {
            self.now = self.now.plus(Duration::from_secs(1));
            let probe = Probe {
                at: self.now.tick,
                answer,
                detail: String::new(),
                certificate_expiry: None,
            };
            self.world
                .backends
                .values_mut()
                .for_each(|backend| backend.probes = [("".into(), probe.clone())].into());
            if calls_fail {
                self.world
                    .failures
                    .entry(NAME.into())
                    .or_default()
                    .calls
                    .last = self.now.tick;
            }
            let mut plan = decide::step(&self.policy, &mut self.memory, &self.world, self.now);
            self.states
                .extend(plan.findings.iter().map(|finding| finding.state));
            let action = plan.actions.pop()?;
            self.memory.learn(&action, &self.outcome, self.now);
            if self.outcome == Outcome::Done {
                let decide::Action::Edit { openings, .. } = &action else {
                    panic!("{action:?}")
                };
                let record = if openings.is_empty() {
                    Value::Null
                } else {
                    json!(decide::record_of(openings))
                };
                self.store(
                    openings
                        .get(NAME)
                        .map(|(expression, _)| expression.as_str()),
                    &record,
                );
            }
            Some((second, action.changes().first()?.what.clone()))
        })
    }
}

const OPENED: Transition = Transition::Opened(Remedy::Exempt);

fn is_closing(change: Option<(u64, Transition)>, after: u64) -> bool {
    matches!(change, Some((second, Transition::Closed { .. })) if second == after)
}

#[test]
fn the_hold_must_be_unbroken_but_a_relapse_needs_none() {
    let mut bench = Bench::new(&[]);
    assert_eq!(
        bench.run(3600, Answer::Down, false),
        None,
        "no call has failed"
    );
    assert_eq!(bench.run(1, Answer::Up, true), None);
    assert_eq!(bench.run(29, Answer::Down, true), None);
    assert_eq!(bench.run(1, Answer::Up, true), None);
    assert_eq!(bench.run(99, Answer::Down, true), Some((30, OPENED)));
    assert!(is_closing(bench.run(99, Answer::Up, false), 5));
    assert_eq!(bench.run(60, Answer::Up, false), None);
    assert_eq!(bench.run(99, Answer::Down, true), Some((1, OPENED)));
    assert!(is_closing(bench.run(99, Answer::Up, false), 5));
    assert_eq!(bench.run(300, Answer::Up, false), None);
    assert_eq!(bench.run(99, Answer::Down, true), Some((30, OPENED)));
}

#[test]
fn an_unknown_probe_opens_nothing_and_closes_after_two_silent_minutes() {
    let mut bench = Bench::new(&[]);
    assert_eq!(bench.run(3600, Answer::Unknown, true), None);
    assert_eq!(bench.run(3600, Answer::BadCertificate, true), None);
    assert_eq!(bench.run(99, Answer::Down, true), Some((30, OPENED)));
    assert_eq!(bench.run(600, Answer::Unknown, true), None);
    assert!(is_closing(bench.run(600, Answer::Unknown, false), 119));
}

#[test]
fn a_silent_holder_is_replaced_after_two_minutes_and_a_later_format_never() {
    let mut bench = Bench::new(&[]);
    bench.open_as(
        "x",
        &json!({"remedy": "exempt", "holder": "cp2", "beat": 7, "since": 1000}),
    );
    assert_eq!(
        bench.run(600, Answer::Down, true),
        Some((120, Transition::TookOver { from: "cp2".into() }))
    );
    bench.store(Some("false"), &json!({"version": 2}));
    assert_eq!(bench.run(3600, Answer::Up, false), None);
}

#[test]
fn time_limits_hold_when_the_wall_clock_jumps_back() {
    let mut bench = Bench::new(&["--remedy=drop", "--max-drop=100s", "--hold=0s"]);
    assert_eq!(
        bench.run(9, Answer::Down, true),
        Some((1, Transition::Opened(Remedy::Drop)))
    );
    bench.now.unix -= 50;
    assert_eq!(
        bench.run(600, Answer::Down, true),
        Some((99, Transition::Narrowed))
    );

    let mut bench = Bench::new(&[]);
    bench.open_as(
        "false",
        &json!({"remedy": "drop", "holder": "cp2", "beat": 0, "since": 1000, "until": 1300}),
    );
    bench.now.unix = 0;
    assert!(is_closing(bench.run(9999, Answer::Up, false), 300));
}

#[test]
fn stale_traces_are_cleaned_up_under_any_remedy() {
    for remedy in ["exempt", "drop", "delete", "none"] {
        let mut bench = Bench::new(&["--remedy", remedy]);
        for (condition, record) in [
            (Some("false"), Value::Null),
            (None, json!({"version": 1, "webhooks": {}})),
            (Some("x"), json!("damaged")),
        ] {
            bench.store(condition, &record);
            while bench.run(20, Answer::Up, false).is_some() {}
            assert!(
                !bench.world.configurations[0].is_marked(),
                "{remedy} {condition:?} {record}"
            );
        }
    }
}

#[test]
fn protecting_an_open_webhook_closes_it() {
    let mut bench = Bench::new(&["--protect=hook.*"]);
    bench.open_as(
        "x",
        &json!({"remedy": "exempt", "holder": "cp1", "beat": 0, "since": 1000}),
    );
    assert!(is_closing(bench.run(9, Answer::Down, true), 0));
    assert_eq!(bench.run(600, Answer::Down, true), None);
}

#[test]
fn what_may_pass_is_retried_sooner_than_a_refusal_and_all_stay_reported() {
    for (remedy, outcome, pauses) in [
        (
            Remedy::Exempt,
            Outcome::Forbidden("RBAC".into()),
            [1, 2, 4, 8, 15, 15],
        ),
        (
            Remedy::Delete,
            Outcome::Failed("timeout".into()),
            [1, 2, 4, 8, 15, 15],
        ),
        (Remedy::Exempt, Outcome::Refused("invalid".into()), [120; 6]),
    ] {
        let mut bench = Bench {
            outcome,
            ..Bench::new(&["--hold=0s", "--remedy", remedy.word()])
        };
        assert_eq!(
            bench.run(9, Answer::Down, true),
            Some((1, Transition::Opened(remedy)))
        );
        bench.states.clear();
        for pause in pauses {
            assert_eq!(
                bench.run(999, Answer::Down, true),
                Some((pause - 1, Transition::Opened(remedy)))
            );
        }
        assert!(
            bench.states.iter().all(|state| *state == State::CannotOpen),
            "{:?}",
            bench.states
        );
    }
}

#[test]
fn a_holder_shows_every_thirty_seconds_that_it_lives() {
    let mut bench = Bench::new(&["--hold=0s"]);
    assert_eq!(bench.run(9, Answer::Down, true), Some((1, OPENED)));
    assert_eq!(bench.run(100, Answer::Down, true), None);
    let config = &bench.world.configurations[0];
    assert_eq!(config.opening(&config.webhooks[0]).unwrap().beat, 3);
}

#[test]
fn it_stays_open_until_the_api_service_has_endpoints() {
    let mut bench = Bench::new(&["--hold=0s"]);
    assert_eq!(bench.run(9, Answer::Down, true), Some((1, OPENED)));
    bench.cluster().api.ready = 0;
    assert_eq!(bench.run(600, Answer::Up, false), None);
    bench.cluster().api.ready = 1;
    assert!(is_closing(bench.run(9, Answer::Up, false), 0));
}

#[test]
fn nothing_is_dropped_while_no_node_could_run_the_backend() {
    let mut bench = Bench::new(&["--hold=0s", "--drop-after=10s"]);
    bench.cluster().nodes.any_schedulable = false;
    assert_eq!(bench.run(9, Answer::Down, true), Some((1, OPENED)));
    assert_eq!(bench.run(600, Answer::Down, true), None);
    bench.cluster().nodes.any_schedulable = true;
    assert_eq!(
        bench.run(9, Answer::Down, true),
        Some((0, Transition::Widened))
    );
}
