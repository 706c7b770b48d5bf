//! When the agent opens, widens, narrows and closes.

use serde_json::{Value, json};
use sim::cluster::Extent::{self, Closed, Deleted, Drop, Exempt};
use sim::objects::{self, OPEN, VALIDATING};
use sim::process::Fault;
use sim::{Cluster, pass, throughout, within};
use unwedge_core::model::Probe;

/// Checks that a configuration comes to have this extent after about this long, and no sooner.
pub async fn becomes(cluster: &Cluster, configuration: &Value, extent: Extent, seconds: u64) {
    let took = within(seconds + 2, &format!("{extent:?}"), || {
        cluster.extent(configuration) == extent
    })
    .await;
    assert!(
        took >= seconds as f64 - 1.0,
        "{extent:?} after {took} s, not {seconds}"
    );
}

pub async fn stays(cluster: &Cluster, configuration: &Value, extent: Extent, seconds: u64) {
    throughout(seconds, &format!("{extent:?}"), || {
        cluster.extent(configuration) == extent
    })
    .await;
}

/// Gives the first webhook our condition, and the configuration our record, where there is one.
pub fn plant(cluster: &Cluster, original: &Value, condition: Option<&str>, record: &Value) {
    let mut object = original.clone();
    if let Some(expression) = condition {
        object["webhooks"][0]["matchConditions"] =
            json!([{"name": OPEN, "expression": expression}]);
    }
    if !record.is_null() {
        object["metadata"]["labels"][OPEN] = json!("true");
        object["metadata"]["annotations"] = json!({"unwedge/record": record.to_string()});
    }
    cluster.put(object);
}

pub fn record(entry: &Value) -> Value {
    json!({"version": 1, "webhooks": {objects::webhook_of("policy"): entry}})
}

#[test]
fn a_deadlock_stays_stuck_alone_and_is_opened_at_the_second_probe() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        backend.lose_pods(&cluster);
        throughout(600, "stuck", || !backend.is_serving()).await;
        let agent = cluster.agent("--hold=1h");
        assert!(within(1, "open", || cluster.extent(&original) == Exempt).await >= 0.5);
        // Only a requeue ends the controller's back-off this soon.
        within(3, "the backend", || backend.is_serving()).await;
        becomes(&cluster, &original, Closed, 5).await;
        agent.says(1, "recovered in").await;
        assert!(cluster.is_as_before(&[&original]));
        assert_eq!(
            (
                agent.writes("webhookconfigurations").len(),
                cluster.intrusions.get()
            ),
            (2, 0)
        );
    });
}

#[test]
fn the_hold_must_be_unbroken_and_each_outage_has_its_own() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        let agent = cluster.agent("");
        cluster.has_traffic.set(false);
        backend.is_deaf.set(true);
        stays(&cluster, &original, Closed, 3600).await;
        cluster.has_traffic.set(true);
        stays(&cluster, &original, Closed, 28).await;
        assert_eq!(
            agent.count("it may be a restart. Next: wait; it is opened after 30s"),
            1
        );
        backend.is_deaf.set(false);
        pass(1).await;
        for (hold, calm) in [(30, 60), (30, 301), (30, 0)] {
            backend.is_deaf.set(true);
            becomes(&cluster, &original, Exempt, hold).await;
            backend.is_deaf.set(false);
            becomes(&cluster, &original, Closed, 5).await;
            stays(&cluster, &original, Closed, calm).await;
        }
    });
}

#[test]
fn a_short_restart_is_only_reported() {
    sim::run(async |cluster| {
        let (backend, _) = cluster.install("policy", &["pods"]).await;
        let agent = cluster.agent("");
        backend.is_deaf.set(true);
        agent.says(8, "it may be a restart").await;
        backend.is_deaf.set(false);
        agent
            .says(15, "answers again, with nothing opened by this agent")
            .await;
        assert_eq!(agent.writes(""), []);
    });
}

#[test]
fn an_unknown_probe_opens_nothing_and_closes_after_two_silent_minutes() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        let _agent = cluster.agent("");
        backend.is_deaf.set(true);
        for probe in [
            Probe::WantsClientCertificate,
            Probe::BadCertificate("only we reject it".into()),
        ] {
            backend.probe.replace(Some(probe));
            stays(&cluster, &original, Closed, 600).await;
        }
        backend.probe.take();
        becomes(&cluster, &original, Exempt, 30).await;
        backend.probe.replace(Some(Probe::WantsClientCertificate));
        stays(&cluster, &original, Exempt, 300).await;
        backend.is_deaf.set(false);
        becomes(&cluster, &original, Closed, 120).await;
    });
}

#[test]
fn drop_after_widens_once_and_max_drop_narrows() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        backend.crash(&cluster);
        let flags = "--drop-after=20s --max-drop=50s";
        let agent = cluster.agent(flags);
        becomes(&cluster, &original, Exempt, 1).await;
        becomes(&cluster, &original, Drop, 20).await;
        assert!(cluster.admits_forbidden_pod(0));
        becomes(&cluster, &original, Exempt, 50).await;
        assert!(!cluster.admits_forbidden_pod(0));
        assert_eq!((agent.count("dropped"), agent.count("narrowed")), (1, 1));

        drop(agent);
        let _restarted = cluster.agent(flags);
        stays(&cluster, &original, Exempt, 300).await;
        backend.is_crashing.set(false);
        within(30, "the end", || cluster.is_as_before(&[&original])).await;

        // The next outage gets its own.
        backend.crash(&cluster);
        within(30, "another drop", || cluster.extent(&original) == Drop).await;
    });
}

#[test]
fn max_drop_ends_a_delete() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        backend.crash(&cluster);
        let agent = cluster.agent("--remedy=delete --max-drop=100s");
        becomes(&cluster, &original, Deleted, 1).await;
        becomes(&cluster, &original, Exempt, 100).await;
        assert!(cluster.exempted(&original).contains(&"policy".into()));
        assert!(cluster.find(VALIDATING, "unwedge-backup-policy").is_none());
        backend.is_crashing.set(false);
        agent.says(10, "recovered").await;
        within(10, "the end", || cluster.is_as_before(&[&original])).await;
    });
}

#[test]
fn nothing_is_dropped_while_the_backend_has_no_node_or_no_replicas() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        let cordon = |on: bool| {
            cluster.edit("Node", "cp1", |node| {
                node["spec"]["unschedulable"] = json!(on)
            })
        };
        let scale = |to: u64| {
            cluster.edit("Deployment", "policy/engine", |object| {
                object["spec"]["replicas"] = json!(to)
            })
        };
        cordon(true);
        backend.crash(&cluster);
        let agent = cluster.agent("--drop-after=10s");
        becomes(&cluster, &original, Exempt, 1).await;
        stays(&cluster, &original, Exempt, 300).await;
        scale(0);
        pass(20).await;
        cordon(false);
        stays(&cluster, &original, Exempt, 300).await;
        assert_eq!(agent.count("policy/policy-svc is scaled to 0"), 1);
        scale(2);
        within(17, "the drop", || cluster.extent(&original) == Drop).await;
    });
}

#[test]
fn time_limits_hold_when_the_wall_clock_jumps_back() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        backend.crash(&cluster);
        let _agent = cluster.agent("--remedy=drop --max-drop=100s");
        becomes(&cluster, &original, Drop, 1).await;
        cluster.nodes[0].clock_error.set(-50);
        becomes(&cluster, &original, Exempt, 100).await;
        backend.is_crashing.set(false);
        within(30, "the end", || cluster.is_as_before(&[&original])).await;

        cluster.nodes[0].clock_error.set(-100_000);
        cluster
            .unwedge(
                "open policy --remedy=drop --stop-backend --for=300s --yes",
                0,
            )
            .await;
        stays(&cluster, &original, Drop, 295).await;
        within(20, "the end", || cluster.is_as_before(&[&original])).await;
    });
}

#[test]
fn a_persons_time_counts_from_their_command_even_on_an_old_opening() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        backend.crash(&cluster);
        let _agent = cluster.agent("");
        pass(1000).await;
        cluster.nodes[0].clock_error.set(-100_000);
        cluster
            .unwedge("open policy --remedy=drop --for=60s --yes", 0)
            .await;
        becomes(&cluster, &original, Exempt, 60).await;
    });
}

#[test]
fn stale_traces_are_cleaned_up_under_any_remedy() {
    for remedy in ["exempt", "drop", "delete", "none"] {
        sim::run(async |cluster| {
            let (_, original) = cluster.install("policy", &["pods"]).await;
            let _agent = cluster.agent(&format!("--remedy={remedy}"));
            for (condition, record) in [
                (Some("false"), Value::Null),
                (None, json!({"version": 1, "webhooks": {}})),
                (Some("x"), json!("damaged")),
            ] {
                plant(&cluster, &original, condition, &record);
                assert!(!cluster.is_as_before(&[&original]));
                within(20, remedy, || cluster.is_as_before(&[&original])).await;
            }
        });
    }
}

#[test]
fn protecting_an_open_webhook_closes_it() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        backend.crash(&cluster);
        let agent = cluster.agent("");
        becomes(&cluster, &original, Exempt, 1).await;
        cluster.edit(VALIDATING, "policy", |object| {
            object["metadata"]["annotations"]["unwedge/remedy"] = json!("none")
        });
        agent.says(3, "s: it is protected").await;
        stays(&cluster, &original, Closed, 600).await;
    });
}

#[test]
fn what_may_pass_is_retried_sooner_than_a_refusal_and_all_stay_reported() {
    let doubling = [0, 0, 1, 2, 4, 8, 15, 15];
    for (remedy, code, message, pauses) in [
        (
            "exempt",
            403,
            "forbidden: User \"unwedge\" cannot",
            doubling,
        ),
        ("delete", 504, "timeout", doubling),
        ("exempt", 400, "a policy says no", [120; 8]),
    ] {
        sim::run(async |cluster| {
            let (backend, _) = cluster.install("policy", &["pods"]).await;
            let refusing =
                cluster
                    .on_node(0)
                    .with_faults(move |call| match call.key.name.as_str() {
                        "policy"
                            if call.is_write() && (remedy == "exempt" || call.verb == "delete") =>
                        {
                            Fault::Status(code, message)
                        }
                        _ => Fault::None,
                    });
            let agent = refusing.agent(&format!("--remedy={remedy}"));
            pass(60).await;
            backend.lose_pods(&cluster);
            agent
                .says(10, "cannot-open: validate.policy.svc-fail")
                .await;
            pass(2).await;
            for _ in 0..1000 {
                assert!(agent.metrics().contains(r#"state="cannot-open"} 1"#));
                pass(1).await;
            }
            let mut tries = agent.writes("webhookconfigurations");
            tries.retain(|(_, name)| name == "policy");
            // Cleaning up after a failed deletion writes to it too.
            if remedy == "exempt" {
                let gaps: Vec<u64> = tries
                    .windows(2)
                    .map(|pair| (pair[1].0 - pair[0].0).as_secs())
                    .collect();
                assert_eq!(gaps[..8], pauses);
            } else {
                assert!((50..=3 * 75).contains(&tries.len()), "{}", tries.len());
            }
            assert_eq!(agent.count("cannot-open: "), 1);
        });
    }
}

#[test]
fn a_server_that_is_still_loading_rbac_is_asked_again_at_once_after_a_long_outage() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        backend.lose_pods(&cluster);
        cluster.is_up.set(false);
        let (server, mut has_rbac) = (cluster.clone(), false);
        let starting = cluster.on_node(0).with_faults(move |_| {
            if server.is_up.get() && !std::mem::replace(&mut has_rbac, true) {
                Fault::Status(403, "no RBAC yet")
            } else {
                Fault::None
            }
        });
        let _agent = starting.agent("");
        pass(60).await;
        cluster.is_up.set(true);
        within(3, "open", || cluster.extent(&original) == Exempt).await;
    });
}
