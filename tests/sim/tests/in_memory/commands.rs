//! `open`, `close` and `bounce`, alone and beside agents.

use std::time::Duration;

use serde_json::json;
use sim::cluster::Extent::{Closed, Drop, Exempt};
use sim::objects::{MUTATING, configuration, except_in, hook};
use sim::process::{Fault, rules_in};
use sim::{pass, throughout, within};

use crate::agents::guard;
use crate::timers::{becomes, plant, stays};

#[test]
fn a_running_agent_honours_the_end_time() {
    sim::run(async |cluster| {
        let (_, original) = cluster.install("policy", &["pods", "deployments"]).await;
        let agent = cluster.agent("");
        for flags in ["", "--stop-backend"] {
            let printed = cluster
                .unwedge(
                    &format!("open policy --remedy=drop --for=200s --yes {flags}"),
                    0,
                )
                .await;
            assert!(
                printed.contains("The agent on cp1 will undo this"),
                "{printed}"
            );
            let until = cluster.opening(&original)["until"].as_i64().unwrap();
            within(205, "the drop to end", || cluster.extent(&original) != Drop).await;
            assert!((until..until + 2).contains(&cluster.unix()));
            within(15, "the end", || cluster.is_as_before(&[&original])).await;
        }
        assert_eq!(agent.count("scaled policy/engine back to 2"), 1);
    });
}

#[test]
fn the_time_starts_at_the_answer() {
    for command in ["open policy --stop-backend", "open policy --remedy=drop"] {
        sim::run(async |cluster| {
            let (_, original) = cluster.install("policy", &["pods"]).await;
            let asked = cluster.unix();
            cluster
                .on_laptop()
                .answering_after(90)
                .start(&format!("{command} --for=60s"))
                .exits(0)
                .await;
            let opening = cluster.opening(&original);
            assert_eq!(
                (&opening["since"], &opening["until"]),
                (&json!(asked + 90), &json!(asked + 150))
            );
        });
    }
}

#[test]
fn two_webhooks_that_block_each_other_heal_when_a_person_opens_both() {
    for (has_agent, dies_first) in [(false, true), (true, true), (true, false)] {
        sim::run(async |cluster| {
            let backends = [cluster.deploy("alpha").await, cluster.deploy("beta").await];
            for name in ["alpha", "beta"] {
                let blocks_the_other = except_in(
                    hook(&format!("{name}.test"), name, &["pods"]),
                    &[name, "kube-system"],
                );
                cluster
                    .register(configuration(MUTATING, name, &[blocks_the_other]))
                    .await;
            }
            let lose_both = || {
                backends
                    .iter()
                    .for_each(|backend| backend.lose_pods(&cluster))
            };
            if dies_first {
                lose_both();
                throughout(300, "stuck", || {
                    !backends[0].is_serving() && !backends[1].is_serving()
                })
                .await;
            }
            cluster.unwedge("open alpha beta --yes", 0).await;
            let _agent = has_agent.then(|| cluster.agent("--hold=1h"));
            if !dies_first {
                lose_both();
            }
            within(10, "both", || {
                backends.iter().all(|backend| backend.is_serving())
            })
            .await;
            assert_eq!(cluster.intrusions.get(), 0);
        });
    }
}

#[test]
fn beside_agents_it_is_closed_when_the_command_says_so() {
    for lag in [0, 300, 900, 3000] {
        sim::run(async |cluster| {
            let (backend, original) = cluster.install("policy", &["pods"]).await;
            backend.datapath_lag.set(Duration::from_millis(lag));
            let agents = [0, 1, 2].map(|node| cluster.on_node(node).agent("--hold=0s"));
            for round in 0..6 {
                if round % 2 == 0 {
                    cluster.unwedge("bounce policy --yes", 0).await;
                } else {
                    cluster.unwedge("open policy --stop-backend --yes", 0).await;
                    // Long enough for the agents to read the backend only rarely.
                    pass(round * 30).await;
                    cluster.unwedge("close policy", 0).await;
                }
                stays(&cluster, &original, Closed, 8).await;
                assert!(cluster.is_as_before(&[&original]));
            }
            for agent in &agents {
                assert_eq!(agent.count("contested") + agent.count("WARN  opened"), 0);
            }
        });
    }
}

#[test]
fn close_undoes_an_agents_opening_once_and_warns_that_it_will_return() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        backend.lose_pods_for_long(&cluster);
        let _agent = cluster.agent("");
        pass(20).await;
        let printed = cluster.unwedge("close --all", 0).await;
        assert_eq!(printed.matches("closed validate").count(), 1);
        assert!(printed.contains("again within seconds"), "{printed}");
        within(2, "open again", || cluster.extent(&original) == Exempt).await;
    });
}

#[test]
fn a_later_releases_record_is_left_alone_and_the_rest_is_closed() {
    sim::run(async |cluster| {
        let (_, later) = cluster.install("later", &["pods"]).await;
        let (_, ours) = cluster.install("policy", &["pods"]).await;
        for condition in [Some("false"), None] {
            plant(
                &cluster,
                &later,
                condition,
                &json!({"version": 2, "anything": []}),
            );
            let planted = cluster.current(&later);
            cluster.unwedge("open policy --yes", 0).await;
            for command in [
                "open later --yes",
                "bounce later --yes",
                "close later",
                "close later --force",
                "close --all",
            ] {
                assert!(
                    cluster.unwedge(command, 1).await.contains("later release"),
                    "{command}"
                );
                assert_eq!(cluster.current(&later), planted, "{command}");
            }
            assert_eq!(cluster.extent(&ours), Closed);
        }
    });
}

#[test]
fn open_fails_against_an_owner_unless_it_stops_it() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods", "deployments"]).await;
        let owner = guard(&cluster, &original);
        assert!(
            cluster
                .unwedge("open policy --yes", 1)
                .await
                .contains("has reverted it. Next: unwedge open policy --stop-backend")
        );
        let command = cluster
            .on_laptop()
            .start("open policy --remedy=drop --stop-backend --yes");
        within(10, "its pods to end", || {
            backend.pods.names(&cluster).is_empty()
        })
        .await;
        owner.abort();
        command.exits(0).await;
        assert_eq!(cluster.extent(&original), Drop);
    });
}

#[test]
fn bounce_says_what_is_left_open_and_close_finishes_it() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        backend.crash(&cluster);
        let printed = cluster
            .unwedge("bounce policy --yes --timeout=30s", 1)
            .await;
        assert!(
            printed.contains("waiting for")
                && printed.contains("Left open: validate.policy.svc-fail"),
            "{printed}"
        );
        assert!(
            cluster
                .unwedge("close --all --timeout=1s", 1)
                .await
                .contains("--force")
        );
        assert_eq!(cluster.extent(&original), Exempt);
        backend.is_crashing.set(false);
        cluster.unwedge("close --all", 0).await;
        assert!(cluster.is_as_before(&[&original]));
        assert!(
            cluster
                .unwedge("close --all", 0)
                .await
                .contains("nothing is open or stopped")
        );
    });
}

#[test]
fn force_scales_back_and_closes_without_waiting() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods", "deployments"]).await;
        cluster.unwedge("open policy --stop-backend --yes", 0).await;
        backend.is_crashing.set(true);
        let printed = cluster.unwedge("close --all --force", 0).await;
        assert!(printed.contains("To keep it closed"), "{printed}");
        assert_eq!(
            (
                cluster.extent(&original),
                cluster.replicas("policy/engine"),
                cluster.configurations().len()
            ),
            (Closed, 2, 1)
        );
    });
}

#[test]
fn an_interrupted_command_is_repeated_or_undone() {
    for remedy in ["exempt", "drop", "delete"] {
        for (fatal, is_repeated) in (1..=4).flat_map(|fatal| [(fatal, false), (fatal, true)]) {
            sim::run(async |cluster| {
                let (_, original) = cluster.install("policy", &["pods", "deployments"]).await;
                let open = format!("open policy --remedy={remedy} --stop-backend --yes");
                for command in [open.as_str(), "close --all"] {
                    let mut sent = 0;
                    let doomed = cluster.on_laptop().with_faults(move |call| {
                        sent += usize::from(call.is_write());
                        if call.is_write() && sent == fatal {
                            Fault::Crash
                        } else {
                            Fault::None
                        }
                    });
                    let running = doomed.start(command);
                    within(60, command, || running.has_ended()).await;
                    if is_repeated {
                        cluster.unwedge(command, 0).await;
                    }
                }
                cluster.unwedge("close --all", 0).await;
                within(3, &format!("{remedy}, write {fatal}"), || {
                    cluster.is_as_before(&[&original])
                })
                .await;
            });
        }
    }
}

#[test]
fn someone_who_may_only_edit_webhooks_can_open_them() {
    sim::run(async |cluster| {
        let (_, original) = cluster.install("policy", &["pods"]).await;
        let role = "rules:
- {resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations], verbs: [list, patch]}
- {resources: [namespaces], verbs: [get]}";
        let run = |words| cluster.on_laptop().with_rules(rules_in(role)).start(words);
        assert!(
            run("open policy --stop-backend --yes")
                .exits(1)
                .await
                .contains("cannot list")
        );
        assert_eq!(cluster.extent(&original), Closed);
        run("open policy --yes").exits(0).await;
        becomes(&cluster, &original, Exempt, 0).await;
        run("close policy --force").exits(0).await;
        assert!(cluster.is_as_before(&[&original]));
    });
}
