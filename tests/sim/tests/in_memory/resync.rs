//! A resync reaches everything, and whatever the agent cannot read, it says.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use serde_json::json;
use sim::objects::{self, object};
use sim::process::{Fault, Running};
use sim::{Cluster, within};

fn add_stuck_services(cluster: &Cluster, count: usize) {
    cluster.put(objects::namespace("shops"));
    for number in 0..count {
        let spec = json!({"selector": {"app": "shop"}, "ports": [{"port": 80}]});
        cluster.put(object(
            "Service",
            &format!("shops/shop-{number}"),
            json!({"spec": spec}),
        ));
    }
}

fn requeued(agent: &Running) -> usize {
    let names = agent.writes("services").into_iter().map(|(_, name)| name);
    names
        .filter(|name| name.contains("shop-"))
        .collect::<BTreeSet<_>>()
        .len()
}

#[test]
fn it_goes_on_where_a_flapping_backend_cut_it_short() {
    sim::run(async |cluster| {
        let (backend, _) = cluster.install("policy", &["pods"]).await;
        add_stuck_services(&cluster, 800);
        let agent = cluster.agent("");
        for _ in 0..6 {
            backend.lose_pods(&cluster);
            sim::pass(20).await;
        }
        assert_eq!(requeued(&agent), 800);
    });
}

#[test]
fn an_object_that_cannot_be_read_is_named_and_hides_no_other() {
    sim::run(async |cluster| {
        let (backend, _) = cluster.install("policy", &["pods"]).await;
        add_stuck_services(&cluster, 3);
        cluster.put(object(
            "Service",
            "shops/odd",
            json!({"spec": {"ports": [{"port": -1}]}}),
        ));
        backend.lose_pods(&cluster);
        let agent = cluster.agent("");
        within(30, "the resync", || requeued(&agent) == 3).await;
        sim::pass(60).await;
        assert_eq!(agent.count("skipped: shops/odd among the services"), 1);
    });
}

#[test]
fn an_agent_whose_reads_fail_never_calls_it_quiet() {
    sim::run(async |cluster| {
        let (backend, _) = cluster.install("policy", &["pods"]).await;
        backend.lose_pods(&cluster);
        let starved = cluster
            .on_node(0)
            .with_faults(|call| match &*call.key.resource {
                "services" => Fault::Status(429, "too many requests"),
                _ => Fault::None,
            });
        let agent = starved.agent("");
        agent.says(700, "it cannot see the whole cluster").await;
        assert_eq!(agent.count("quiet"), 0);
    });
}

/// The first `count` requeues of the shops meet this fault.
fn failing_shops(cluster: &Rc<Cluster>, mut count: usize, fault: fn() -> Fault) -> Running {
    let process = cluster.on_node(0).with_faults(move |call| {
        if !call.is_write() || call.key.namespace != "shops" || count == 0 {
            return Fault::None;
        }
        count -= 1;
        fault()
    });
    process.agent("")
}

const TIMEOUT_AND_429: [fn() -> Fault; 2] = [
    || Fault::LoseRequest,
    || Fault::Busy(Duration::from_secs(1)),
];

#[test]
fn it_goes_on_after_five_timeouts_or_429s() {
    for fault in TIMEOUT_AND_429 {
        sim::run(async |cluster| {
            let (backend, _) = cluster.install("policy", &["pods"]).await;
            add_stuck_services(&cluster, 20);
            let version = |number| {
                cluster
                    .find("Service", &format!("shops/shop-{number}"))
                    .unwrap()
                    .json
                    .clone()
            };
            let before = Vec::from_iter((0..20).map(version));
            backend.lose_pods(&cluster);
            let agent = failing_shops(&cluster, 5, fault);
            within(180, "every requeue", || {
                (0..20).all(|number| version(number) != before[number])
            })
            .await;
            assert_eq!(agent.count("gave up"), 0);
        });
    }
}

#[test]
fn it_says_so_when_it_gives_up() {
    for fault in TIMEOUT_AND_429 {
        sim::run(async |cluster| {
            let (backend, _) = cluster.install("policy", &["pods"]).await;
            add_stuck_services(&cluster, 20);
            backend.lose_pods(&cluster);
            let agent = failing_shops(&cluster, usize::MAX, fault);
            agent
                .says(600, "WARN  gave up requeueing what is stuck")
                .await;
            sim::pass(600).await;
            let tries = agent.writes("services").len();
            sim::pass(600).await;
            assert_eq!(agent.writes("services").len(), tries);
        });
    }
}
