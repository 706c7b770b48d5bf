//! The log, the counters and the Events follow what happened in the cluster, not what was replied.

use serde_json::json;
use sim::objects::{VALIDATING, webhook_of};
use sim::process::{Fault, Running};
use sim::{pass, within};

/// The first word after the level of each line on an opening or a closing.
fn story(agent: &Running) -> Vec<String> {
    let log = agent.log();
    let words = log
        .lines()
        .filter_map(|line| line.split_whitespace().nth(1));
    words
        .filter(|word| word.starts_with("open") || word.starts_with("closed"))
        .map(String::from)
        .collect()
}

#[test]
fn each_manual_opening_and_closing_is_a_line_in_every_agents_log() {
    for pause in [0, 10] {
        sim::run(async |cluster| {
            cluster.install("policy", &["pods"]).await;
            let agents = [0, 1].map(|node| cluster.on_node(node).agent(""));
            pass(10).await;
            for _ in 0..3 {
                cluster.unwedge("open policy --remedy=drop --yes", 0).await;
                pass(pause).await;
                cluster.unwedge("close --all", 0).await;
                pass(pause).await;
            }
            pass(10).await;
            for agent in &agents {
                assert_eq!(story(agent), ["open:", "closed:"].repeat(3));
                assert!(
                    agent
                        .log()
                        .lines()
                        .last()
                        .unwrap()
                        .contains("quiet: nothing is failing or open")
                );
                assert!(agent.metrics().contains("unwedge_openings_total 0"));
            }
            assert_eq!(
                cluster.events(),
                ["WebhookOpened", "WebhookClosed"].repeat(3)
            );
        });
    }
}

#[test]
fn no_status_line_says_open_after_the_closing() {
    // A status line follows every 15 others, so some number of webhooks puts one right at the closing.
    for count in 1..=16 {
        sim::run(async |cluster| {
            let backend = cluster.deploy("policy").await;
            let hooks: Vec<_> = (0..count)
                .map(|n| sim::objects::hook(&format!("h{n}.test"), "policy", &["pods"]))
                .collect();
            cluster
                .register(sim::objects::configuration(VALIDATING, "policy", &hooks))
                .await;
            backend.lose_pods(&cluster);
            let agent = cluster.agent("");
            agent.says(20, "recovered").await;
            pass(10).await;
            let log = agent.log();
            let (_, after) = log.rsplit_once("INFO  closed").unwrap();
            assert!(!after.contains("status: open"), "{count}");
        });
    }
}

#[test]
fn a_change_whose_reply_is_lost_is_logged_counted_and_an_event() {
    for remedy in ["exempt", "drop", "delete"] {
        sim::run(async |cluster| {
            let (backend, original) = cluster.install("policy", &["pods"]).await;
            backend.lose_pods(&cluster);
            let lossy = cluster.on_node(0).with_faults(|call| match call.verb {
                "patch" | "delete" if call.is_write() && call.key.is_webhook_configuration() => {
                    Fault::LoseReply
                }
                _ => Fault::None,
            });
            let agent = lossy.agent(&format!("--remedy={remedy}"));
            agent.says(20, "recovered").await;
            within(20, "the end", || cluster.is_as_before(&[&original])).await;
            assert_eq!(story(&agent), ["opened", "closed"]);
            assert!(agent.lines("INFO  closed")[0].ends_with("its backend answers"));
            let metrics = agent.metrics();
            assert!(
                metrics.contains("unwedge_openings_total 1")
                    && metrics.contains("unwedge_closings_total 1")
            );
            let mut expected = vec!["WebhookOpened", "WebhookClosed"];
            if remedy == "delete" {
                expected.insert(1, "WebhookNarrowed");
            }
            assert_eq!(cluster.events(), expected);
        });
    }
}

#[test]
fn every_closing_has_its_reason() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        let agent = cluster.agent("");
        cluster.unwedge("open policy --for=10s --yes", 0).await;
        agent.says(12, ": its time is up").await;

        backend.lose_pods_for_long(&cluster);
        agent.says(5, "opened").await;
        cluster.edit(VALIDATING, "policy", |object| {
            object["webhooks"][0]["rules"][0]["resources"] = json!(["deployments"])
        });
        agent.says(10, ": it blocks nothing vital").await;

        cluster.put(original);
        within(5, "open again", || agent.count("opened") == 2).await;
        cluster.delete(VALIDATING, "policy");
        agent.says(2, ": it no longer exists").await;
        agent.says(2, "not enforced").await;
    });
}

#[test]
fn events_wait_until_the_cluster_takes_them() {
    sim::run(async |cluster| {
        let (backend, _) = cluster.install("policy", &["pods", "events"]).await;
        backend.crash(&cluster);
        let _agent = cluster.agent("");
        pass(100).await;
        assert_eq!(cluster.events(), [""; 0]);
        backend.is_crashing.set(false);
        within(30, "both Events", || {
            cluster.events() == ["WebhookOpened", "WebhookClosed"]
        })
        .await;
    });
}

#[test]
fn a_failing_api_server_is_named_and_nothing_is_written_on_its_account() {
    for (code, message) in [
        (401, "rejected the credential"),
        (500, "injected (500)"),
        (410, "injected (410)"),
        (409, "injected (409)"),
    ] {
        for failing in [
            "webhookconfigurations",
            "services",
            "endpointslices",
            "namespaces",
            "nodes",
        ] {
            sim::run(async |cluster| {
                let (backend, _) = cluster.install("policy", &["pods"]).await;
                backend.lose_pods(&cluster);
                let faulty = cluster.on_node(0).with_faults(move |call| {
                    let is_hit = call.key.resource.ends_with(failing) || code == 401;
                    if is_hit && !call.is_write() {
                        Fault::Status(code, "injected")
                    } else {
                        Fault::None
                    }
                });
                let agent = faulty.agent("");
                pass(100).await;
                assert!(agent.count(message) > 0, "{failing}");
                assert_eq!(agent.writes(""), [], "{failing}");
            });
        }
    }
}

#[test]
fn events_that_cannot_be_sent_are_named_once_and_hold_up_nothing() {
    for (code, cause) in [(403, "exceeded quota"), (500, "etcd is full")] {
        sim::run(async |cluster| {
            let (backend, original) = cluster.install("policy", &["pods"]).await;
            let process = cluster.on_node(0).with_faults(move |call| {
                if call.is_write() && call.key.resource == "events" {
                    Fault::Status(code, cause)
                } else {
                    Fault::None
                }
            });
            let agent = process.agent("");
            pass(10).await;
            backend.lose_pods(&cluster);
            agent.says(20, "recovered").await;
            pass(120).await;
            assert!(cluster.is_as_before(&[&original]));
            assert_eq!(agent.count(&format!("cannot send an Event: {cause}")), 1);
        });
    }
}

#[test]
fn a_version_that_cannot_be_read_is_named_and_holds_up_nothing() {
    sim::run(async |cluster| {
        let (backend, _) = cluster.install("policy", &["pods"]).await;
        let process = cluster
            .on_node(0)
            .with_faults(|call| match &*call.key.resource {
                "" => Fault::Status(404, "no such page"),
                _ => Fault::None,
            });
        let agent = process.agent("");
        backend.lose_pods(&cluster);
        agent.says(20, "recovered").await;
        assert_eq!(agent.count("skipped: the server's version"), 1);
    });
}

#[test]
fn a_command_names_what_it_goes_on_without() {
    let cases = [
        (
            "check",
            0,
            "namespaces",
            "skipped: dry runs in other namespaces",
        ),
        (
            "pause --for=1m",
            0,
            "leases",
            "skipped: the search for agents that ignore a pause",
        ),
        (
            "check",
            0,
            "",
            "skipped: some dry runs, since the server's resources cannot be listed",
        ),
    ];
    for (command, code, resource, expected) in cases {
        sim::run(async |cluster| {
            let (backend, _) = cluster.install("policy", &["widgets"]).await;
            backend.is_deaf.set(true);
            cluster.warn(
                "tenant",
                &format!(
                    r#"failed calling webhook "{}": connection refused"#,
                    webhook_of("policy")
                ),
            );
            let process = cluster.on_laptop().with_faults(move |call| {
                if call.key.resource == resource && (resource.is_empty() || call.verb == "list") {
                    Fault::Status(503, "try later")
                } else {
                    Fault::None
                }
            });
            let printed = process.start(command).exits(code).await;
            assert!(printed.contains(expected), "{printed}");
        });
    }
}

#[test]
fn a_command_names_requeues_that_failed() {
    sim::run(async |cluster| {
        let (backend, _) = cluster.install("policy", &["pods"]).await;
        backend.lose_pods(&cluster);
        pass(10).await;
        let process = cluster.on_laptop().with_faults(|call| {
            if call.is_write() && call.key.resource == "services" {
                Fault::Status(500, "etcd is full")
            } else {
                Fault::None
            }
        });
        let printed = process.start("open policy --yes").exits(0).await;
        assert!(printed.contains("skipped: some requeues"), "{printed}");
    });
}
