//! Several agents, restarted agents, and owners.

use serde_json::{Value, json};
use sim::cluster::Extent::{Closed, Deleted, Drop, Exempt};
use sim::objects::{self, VALIDATING};
use sim::{Cluster, pass, throughout, within};

use crate::timers::{becomes, plant, stays};

/// Puts a configuration back within 20 ms of any change, past any guard, until the result is aborted.
pub fn guard(cluster: &std::rc::Rc<Cluster>, original: &Value) -> tokio::task::JoinHandle<()> {
    let (cluster, original) = (cluster.clone(), original.clone());
    tokio::task::spawn_local(async move {
        loop {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            if cluster.extent(&original) != Closed {
                cluster.put(original.clone());
            }
        }
    })
}

#[test]
fn three_agents_open_once_beat_and_take_over_from_a_dead_holder() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        let mut agents: Vec<_> = (0..3).map(|node| cluster.on_node(node).agent("")).collect();
        let total = |agents: &[sim::process::Running], text| {
            agents.iter().map(|agent| agent.count(text)).sum::<usize>()
        };
        backend.lose_pods(&cluster);
        within(15, "the end", || {
            total(&agents, "recovered") > 0 && cluster.is_as_before(&[&original])
        })
        .await;
        assert_eq!(
            (
                total(&agents, "opened validate"),
                total(&agents, "closed validate")
            ),
            (1, 1)
        );
        pass(400).await;

        // Only the third node cannot reach the backend. The others must not close what it holds.
        cluster.nodes[2].is_cut_off.set(true);
        becomes(&cluster, &original, Exempt, 31).await;
        stays(&cluster, &original, Exempt, 305).await;
        assert_eq!(
            (
                &cluster.opening(&original)["holder"],
                &cluster.opening(&original)["beat"]
            ),
            (&json!("cp3"), &json!(10))
        );
        assert_eq!(
            agents[0].count(
                "open: validate.policy.svc-fail: skipped by recovery writes only, held by cp3"
            ),
            1
        );

        within(31, "another beat", || {
            cluster.opening(&original)["beat"] == 11
        })
        .await;
        drop(agents.pop());
        let closed = total(&agents, "closed validate");
        becomes(&cluster, &original, Closed, 120).await;
        pass(1).await;
        assert_eq!(total(&agents, "closed validate"), closed + 1);
        assert!(cluster.is_as_before(&[&original]) && cluster.intrusions.get() == 0);
    });
}

#[test]
fn a_silent_holder_is_replaced_after_two_minutes_and_a_later_format_never() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        backend.crash(&cluster);
        let entry =
            json!({"remedy": "exempt", "holder": "cp2", "beat": 7, "since": cluster.unix()});
        plant(
            &cluster,
            &original,
            Some("x"),
            &crate::timers::record(&entry),
        );
        let agent = cluster.agent("");
        assert!(
            agent
                .says(122, "took over validate.policy.svc-fail from cp2")
                .await
                >= 120.0
        );
        plant(&cluster, &original, Some("false"), &json!({"version": 2}));
        backend.is_crashing.set(false);
        stays(&cluster, &original, Drop, 600).await;
        assert_eq!(agent.count("by a later release"), 1);
    });
}

#[test]
fn two_agents_with_one_name_and_different_flags_settle_and_say_so() {
    for (first, second) in [
        ("", "--recovery-namespace=cilium"),
        ("--uncordon", ""),
        ("", "--remedy=drop"),
        ("--remedy=delete", "--remedy=drop"),
        ("--remedy=drop", "--remedy=none"),
        ("", "--protect=policy"),
    ] {
        for head_start in [0, 20] {
            sim::run(async |cluster| {
                let (backend, original) = cluster.install("policy", &["pods"]).await;
                backend.crash(&cluster);
                cluster.put(objects::namespace("cilium"));
                let one = cluster.agent(first);
                pass(head_start).await;
                let other = cluster.agent(second);
                pass(28).await;
                let writes = || {
                    one.writes("webhookconfigurations").len()
                        + other.writes("webhookconfigurations").len()
                };
                let settled = (
                    writes(),
                    cluster.extent(&original),
                    cluster.exempted(&original),
                );
                assert!(
                    settled.0 <= 8 && settled.1 != Closed,
                    "{first} and {second}: {settled:?}"
                );
                assert_eq!(
                    one.count("another agent named cp1") + other.count("another agent named cp1"),
                    1
                );

                // Only renewals follow.
                let is_same = || {
                    (cluster.extent(&original), cluster.exempted(&original))
                        == (settled.1, settled.2.clone())
                };
                throughout(300, &format!("{first} and {second}"), is_same).await;
                assert!(writes() <= settled.0 + 11);
                backend.is_crashing.set(false);
                within(20, "the end", || cluster.is_as_before(&[&original])).await;
            });
        }
    }
}

#[test]
fn a_restarted_agent_applies_its_new_flags_within_seconds() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        backend.crash(&cluster);
        cluster.put(objects::namespace("cilium"));
        for (flags, extent, covers_cilium) in [
            ("", Exempt, false),
            ("--recovery-namespace=cilium", Exempt, true),
            ("", Exempt, false),
            ("--remedy=drop", Drop, false),
            ("--remedy=delete", Deleted, false),
            ("--remedy=drop", Drop, false),
            ("--recovery-namespace=cilium", Exempt, true),
            ("--remedy=delete", Deleted, false),
            ("--remedy=none", Exempt, false),
            ("--protect=policy", Closed, false),
        ] {
            let _agent = cluster.agent(flags);
            let is_applied = || {
                cluster.extent(&original) == extent
                    && cluster.exempted(&original).contains(&"cilium".into()) == covers_cilium
            };
            within(3, flags, is_applied).await;
            throughout(40, flags, is_applied).await;
        }
    });
}

#[test]
fn a_spent_drop_stays_spent_through_restarts_and_rewrites_in_any_order() {
    for flags in ["--remedy=drop", "--remedy=delete", "--drop-after=5s"] {
        for (next_node, rewrite_while_down) in [(0, false), (0, true), (1, true)] {
            sim::run(async |cluster| {
                let (backend, original) = cluster.install("policy", &["pods"]).await;
                backend.lose_pods_for_long(&cluster);
                let flags = format!("{flags} --max-drop=20s");
                let first = cluster.agent(&flags);
                first.says(30, "narrowed").await;
                drop(first);
                if rewrite_while_down {
                    cluster.put(original.clone());
                }
                let _second = cluster.on_node(next_node).agent(&flags);
                pass(5).await;
                cluster.put(original.clone());
                cluster.intrusions.set(0);
                within(10, "open again", || cluster.extent(&original) != Closed).await;
                stays(&cluster, &original, Exempt, 200).await;
                assert_eq!(cluster.intrusions.get(), 0);
                backend.regain_pods(&cluster);
                within(30, "the end", || cluster.is_as_before(&[&original])).await;
            });
        }
    }
}

#[test]
fn an_owners_rewrites_do_not_lengthen_a_drop() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        backend.lose_pods_for_long(&cluster);
        for expected in [Drop, Drop, Drop, Exempt] {
            cluster.put(original.clone());
            let _agent = cluster.agent("--remedy=drop --max-drop=85s");
            pass(5).await;
            assert_eq!(cluster.extent(&original), expected);
            pass(25).await;
        }
    });
}

#[test]
fn someone_else_who_reverts_at_once_is_reported_and_retried_once_a_minute() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        backend.crash(&cluster);
        let owner = guard(&cluster, &original);
        let agent = cluster.agent("");
        agent
            .says(10, "ERROR contested: validate.policy.svc-fail")
            .await;
        assert!(
            agent.lines("ERROR contested")[0]
                .contains("once a minute. Next: unwedge open policy --stop-backend")
        );
        pass(55).await;
        // Two call for the guard, and three more show that it does not apply.
        assert_eq!(agent.count("WARN  opened"), 5);
        assert!(agent.metrics().contains(r#"state="contested"} 1"#));

        owner.abort();
        // A pod that slipped through a brief opening must not be what heals it.
        backend.lose_pods(&cluster);
        backend.is_crashing.set(false);
        within(20, "the end", || cluster.is_as_before(&[&original])).await;
        assert_eq!(
            (agent.count("WARN  opened"), cluster.intrusions.get()),
            (6, 0)
        );
    });
}

#[test]
fn an_owner_may_erase_the_condition_or_the_record() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        backend.crash(&cluster);
        let agent = cluster.agent("");
        becomes(&cluster, &original, Exempt, 1).await;
        let mut rewritten = original.clone();
        rewritten["webhooks"] = json!([
            original["webhooks"][0],
            objects::except_in(
                objects::hook("added.test", "policy", &["ingresses"]),
                &["policy"]
            )
        ]);
        cluster.edit(VALIDATING, "policy", |object| {
            object["webhooks"] = rewritten["webhooks"].clone()
        });
        within(5, "a second opening", || agent.count("WARN  opened") == 2).await;
        cluster.edit(VALIDATING, "policy", |object| {
            object["metadata"] = original["metadata"].clone()
        });
        agent
            .says(
                5,
                "took over validate.policy.svc-fail, which was open with no holder",
            )
            .await;
        backend.is_crashing.set(false);
        within(20, "the end", || cluster.is_as_before(&[&rewritten])).await;
    });
}

#[test]
fn a_snapshot_taken_while_open_is_closed_again_at_once() {
    for remedy in ["exempt", "drop", "delete"] {
        sim::run(async |cluster| {
            let (backend, original) = cluster.install("policy", &["pods"]).await;
            backend.lose_pods(&cluster);
            let agent = cluster.agent(&format!("--remedy={remedy}"));
            agent.says(2, "opened").await;
            let snapshot = cluster.snapshot();
            agent.says(15, "recovered").await;
            cluster.restore(snapshot, 5).await;
            within(20, remedy, || {
                agent.count("closed validate") == 2 && cluster.is_as_before(&[&original])
            })
            .await;
        });
    }
}
