//! Whether and when a webhook is opened, as a table over `step`. Every read is answered at once.

use std::rc::Rc;
use std::time::Duration;

use serde_json::json;
use unwedge_core::model::{
    Backend, Callee, Calls, Cluster, Configuration, ConfigurationId, Endpoint, Failure, Fault,
    Kind, Labels, Listing, NodeState, Nodes, Now, Observation, Observed, Owner, Pod, PodId,
    PodPhase, PodSet, Policy, Probe, Remedy, Situation, Source, Stored, Tick, Timers, Webhook,
    Wiring, Workload, WorkloadKind, World,
};
use unwedge_core::opening::next::Next;
use unwedge_core::outage::budgets::Budgets;
use unwedge_core::outage::state::State;
use unwedge_core::plan::event::SkipReason;
use unwedge_core::plan::write::Write;
use unwedge_core::step::{Plan, step};

const NAME: &str = "validate.policy.test";
const HOLD: Duration = Duration::from_secs(30);

/// To begin with, a deadlock: the backend's one pod is gone, and its webhook sees every pod.
struct Case {
    policy: Policy,
    webhook: serde_json::Value,
    is_annotated: bool,
    has_failed_call: bool,
    has_slow_rbac: bool,
    probe: Probe,
    replicas: u32,
    pods: Listing<Vec<Pod>>,
}

#[derive(Debug, PartialEq)]
enum Outcome {
    /// After this many whole seconds.
    Opened(u64),
    Left(SkipReason),
    Ignored,
}

use Outcome::{Ignored, Left, Opened};

type Row = (&'static str, fn(&mut Case), Outcome);

const TABLE: [Row; 19] = [
    ("a missing pod", |_| {}, Opened(0)),
    (
        "a backend that hangs",
        |case| case.probe = Probe::Hangs,
        Opened(0),
    ),
    (
        "no failed call",
        |case| case.has_failed_call = false,
        Ignored,
    ),
    (
        "a probe that passes",
        |case| {
            case.serve(Probe::Passed {
                certificate_expiry: None,
            })
        },
        Left(SkipReason::Answers),
    ),
    (
        "a probe that cannot tell",
        |case| case.serve(Probe::Inconclusive(String::new())),
        Left(SkipReason::Answers),
    ),
    (
        "a webhook that fails open",
        |case| case.webhook["failurePolicy"] = json!("Ignore"),
        Left(SkipReason::FailsOpen),
    ),
    (
        "one that fails open, and hangs",
        |case| {
            case.webhook["failurePolicy"] = json!("Ignore");
            case.probe = Probe::Hangs;
        },
        Opened(0),
    ),
    (
        "one that fails open, and hangs for less than any caller waits",
        |case| {
            case.webhook["failurePolicy"] = json!("Ignore");
            case.webhook["timeoutSeconds"] = json!(4);
            case.probe = Probe::Hangs;
        },
        Left(SkipReason::FailsOpen),
    ),
    (
        "a webhook on something else",
        |case| case.webhook["rules"][0]["resources"] = json!(["ingresses"]),
        Left(SkipReason::NothingVital),
    ),
    (
        "a pod that exists",
        |case| case.pods = Listing::Complete(vec![starting_pod()]),
        Left(SkipReason::NothingVital),
    ),
    (
        "a listing that is cut short, and so shows no deadlock",
        |case| case.pods = Listing::Partial(Vec::new()),
        Opened(HOLD.as_secs()),
    ),
    (
        "a backend that is scaled to 0",
        |case| case.replicas = 0,
        Left(SkipReason::NothingVital),
    ),
    (
        "no deadlock, but the control plane's pods are blocked",
        |case| {
            case.pods = Listing::Complete(vec![starting_pod()]);
            case.webhook["namespaceSelector"] = json!({});
        },
        Opened(HOLD.as_secs()),
    ),
    (
        "a starting pod whose roles are still being read",
        |case| {
            case.pods = Listing::Complete(vec![starting_pod()]);
            case.webhook["rules"][0]["resources"] = json!(["resourcequotas"]);
            case.has_slow_rbac = true;
        },
        Left(SkipReason::NotYetStuck),
    ),
    (
        "--protect",
        |case| case.policy.protect = vec!["validate.*".parse().unwrap()],
        Left(SkipReason::Protected),
    ),
    (
        "--protect of another",
        |case| case.policy.protect = vec!["vault-*".parse().unwrap()],
        Opened(0),
    ),
    (
        "the annotation",
        |case| case.is_annotated = true,
        Left(SkipReason::Protected),
    ),
    (
        "--remedy none",
        |case| case.policy.remedy = Remedy::None,
        Left(SkipReason::RemedyNone),
    ),
    (
        "no room for a condition",
        |case| {
            case.webhook["matchConditions"] =
                vec![json!({"name": "own", "expression": "true"}); 64].into()
        },
        Left(SkipReason::Full),
    ),
];

#[test]
fn each_variant_is_opened_or_left_as_the_table_says() {
    for (name, change, expected) in TABLE {
        assert_eq!(Case::with(change).run(Duration::MAX), expected, "{name}");
    }
}

#[test]
fn steps_before_the_deadline_change_nothing() {
    for (name, change, expected) in TABLE {
        assert_eq!(
            Case::with(change).run(Duration::from_millis(100)),
            expected,
            "{name}"
        );
    }
}

fn labels() -> Labels {
    [("app".into(), "policy".into())].into()
}

fn starting_pod() -> Pod {
    Pod {
        id: PodId {
            namespace: "policy".parse().unwrap(),
            name: "engine-1".into(),
        },
        uid: "pod".into(),
        resource_version: "1".into(),
        labels: labels(),
        created: None,
        controller: Some("set".into()),
        phase: PodPhase::Running,
        is_ready: false,
        is_ending: false,
        is_unschedulable: false,
        node: Some("cp1".into()),
        addresses: Vec::new(),
        account: "default".into(),
        mounts_secret: false,
        cannot_pull: false,
        cannot_start: false,
        pending_claim: None,
        container: String::new(),
        status: String::new(),
        has_started: true,
        is_backing_off: false,
        exits: 0,
        last_start: None,
        last_exit: None,
    }
}

impl Case {
    fn with(change: fn(&mut Self)) -> Self {
        let spared = json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": ["policy", "tenant"]});
        let mut case = Self {
            policy: Policy {
                remedy: Remedy::Exempt,
                hold: HOLD,
                node: "cp1".into(),
                ..Policy::by_hand(Vec::new())
            },
            webhook: json!({
                "name": NAME,
                "clientConfig": {"service": {"namespace": "policy", "name": "engine"}},
                "rules": [{"operations": ["CREATE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["pods"]}],
                "namespaceSelector": {"matchExpressions": [spared]},
            }),
            is_annotated: false,
            has_failed_call: true,
            has_slow_rbac: false,
            probe: Probe::Failed("connection refused".into()),
            replicas: 1,
            pods: Listing::Complete(Vec::new()),
        };
        change(&mut case);
        case
    }

    /// Its pod is there and ready.
    fn serve(&mut self, probe: Probe) {
        self.probe = probe;
        self.pods = Listing::Complete(vec![Pod {
            is_ready: true,
            ..starting_pod()
        }]);
    }

    /// Steps for a minute: when a plan asks for it, when it wants something new read, and after `longest_pause`.
    fn run(&self, longest_pause: Duration) -> Outcome {
        let (mut world, mut state) = (self.world(), State::new(Budgets::starting_full()));
        let (mut elapsed, mut plan) = (Duration::ZERO, Plan::default());
        while elapsed < 2 * HOLD {
            let now = Now::default().plus(elapsed);
            for source in &plan.reads {
                self.answer(source, &mut world, now.tick);
            }
            if self.has_failed_call {
                let (callee, failure) = failed_call(now.tick);
                world.failures.insert(callee, failure);
            }
            let timers = &Timers::at(now);
            state.outages.collect(&mut world, timers);
            plan = step(
                Situation {
                    policy: &self.policy,
                    world: &world,
                    now: timers,
                },
                &mut state,
            );
            if plan
                .writes
                .iter()
                .any(|write| matches!(write, Write::Configuration { .. }))
            {
                return Opened(elapsed.as_secs());
            }
            let has_all = plan.reads.iter().all(|source| {
                world.has_read(source)
                    || matches!(
                        source,
                        Source::Route(_) | Source::Rules(..) | Source::ApiServices
                    )
            });
            let pause = if has_all {
                plan.wake_at.map_or(HOLD, |at| at.since(now.tick))
            } else {
                Duration::ZERO
            };
            elapsed += pause.clamp(Duration::from_millis(1), longest_pause);
        }
        match plan.findings.first().map(|finding| &finding.next) {
            None => Ignored,
            Some(Next::Leave(why)) => Left(*why),
            Some(other) => panic!("{other:?}, and no write"),
        }
    }

    fn world(&self) -> World {
        let webhook: Webhook = serde_json::from_value(self.webhook.clone()).unwrap();
        let configuration = Configuration {
            id: ConfigurationId {
                kind: Kind::Validating,
                name: "policy".into(),
            },
            uid: "configuration".into(),
            resource_version: "1".into(),
            generation: 1,
            created: None,
            has_labels: false,
            has_annotations: false,
            labelled_open: false,
            forbids_opening: self.is_annotated,
            owner: Owner::Unknown,
            record: Stored::Nothing,
            webhooks: vec![webhook],
        };
        World {
            configurations: vec![Rc::new(configuration)],
            ..World::default()
        }
    }

    fn answer(&self, source: &Source, world: &mut World, at: Tick) {
        fn read<T>(at: Tick, value: T) -> Observed<T> {
            Observed { at, value }
        }
        fn none<T: Default>(at: Tick) -> Observed<Listing<T>> {
            read(at, Listing::Complete(T::default()))
        }
        match source.clone() {
            Source::Cluster => world.cluster = Some(read(at, healthy_cluster())),
            Source::Backend(address) => {
                let backend = Backend {
                    wiring: Wiring::ClusterIp("10.96.1.1:443".parse().unwrap()),
                    pods: Some(PodSet {
                        namespace: address.namespace().unwrap(),
                        selector: labels(),
                    }),
                    ready: Vec::from_iter(self.answers().then(Endpoint::default)),
                    ..Backend::default()
                };
                world.backends.insert(address, read(at, backend));
            }
            Source::Probe(target) => _ = world.probes.insert(target, read(at, self.probe.clone())),
            Source::Namespace(name) => {
                let labels = [("kubernetes.io/metadata.name".into(), name.to_string())];
                world.namespaces.insert(name, read(at, Some(labels.into())));
            }
            Source::Workloads(namespace, kind) => {
                let is_its_own =
                    namespace.to_string() == "policy" && kind == WorkloadKind::ReplicaSet;
                let workloads = Vec::from_iter(is_its_own.then(|| self.replica_set()));
                world
                    .workloads
                    .insert((namespace, kind), read(at, Listing::Complete(workloads)));
            }
            Source::Pods(set) => _ = world.pods.insert(set, read(at, self.pods.clone())),
            Source::Deployments(namespace) => _ = world.deployments.insert(namespace, none(at)),
            Source::Rules(..) if self.has_slow_rbac => {}
            Source::Rules(namespace, account) => {
                _ = world.rules.insert((namespace, account), none(at))
            }
            Source::Grants => world.grants = Some(none(at)),
            Source::Guard => world.guard = Some(none(at)),
            Source::Leaders => world.leaders = Some(none(at)),
            Source::Route(_) | Source::ApiServices => {}
            Source::Node(name) => _ = world.nodes.insert(name, read(at, NodeState::Ready)),
            Source::Host(_) => panic!("no row needs {source:?}"),
        }
    }

    /// The probe gets as far as a pod.
    fn answers(&self) -> bool {
        matches!(self.probe, Probe::Passed { .. } | Probe::Inconclusive(_))
    }

    fn replica_set(&self) -> Workload {
        Workload {
            kind: WorkloadKind::ReplicaSet,
            name: "engine".into(),
            uid: "set".into(),
            pod_labels: labels(),
            account: "default".into(),
            wanted: self.replicas,
            ready: self.answers().into(),
            fits_no_node: false,
            looks_like_cni: false,
            refused_by: None,
            failure: None,
        }
    }
}

fn healthy_cluster() -> Cluster {
    Cluster {
        api_ready: true,
        keeps_conditions: true,
        api: Backend {
            wiring: Wiring::ClusterIp("10.96.0.1:443".parse().unwrap()),
            ready: vec![Endpoint::default()],
            ..Backend::default()
        },
        nodes: Nodes {
            any_schedulable: true,
            any_ready: true,
            ..Nodes::default()
        },
        ..Cluster::default()
    }
}

/// In the API server's log, which does not say what the write was.
fn failed_call(at: Tick) -> (Callee, Failure) {
    let calls = Calls {
        seen: Observation {
            count: 1,
            last: at,
            ..Observation::default()
        },
        fault: Fault::NotListening,
    };
    let callee = Callee {
        webhook: NAME.into(),
        url: None,
        timeout: None,
    };
    (
        callee,
        Failure {
            proved: Some(calls),
            is_logged: true,
            ..Failure::default()
        },
    )
}
