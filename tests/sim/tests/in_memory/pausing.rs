//! `pause`, `resume`, and what the commands say before they act.

use serde_json::Value;
use sim::cluster::Extent::{Closed, Exempt};
use sim::{pass, throughout, within};

#[test]
fn close_warns_of_the_reopening_and_a_pause_prevents_it_until_its_end() {
    for resumes in [false, true] {
        sim::run(async |cluster| {
            let (backend, original) = cluster.install("policy", &["pods"]).await;
            let agent = cluster.agent("");
            backend.crash(&cluster);
            agent
                .says(
                    5,
                    "Exempt: kube-node-lease, kube-public, kube-system, policy",
                )
                .await;
            let printed = cluster.unwedge("close --all", 0).await;
            assert!(
                printed.contains("again within seconds") && printed.contains("unwedge pause"),
                "{printed}"
            );
            within(5, "the reopening", || cluster.extent(&original) == Exempt).await;

            cluster
                .unwedge("pause --for=10m --reason=debugging", 0)
                .await;
            assert!(
                cluster
                    .unwedge("close --all", 0)
                    .await
                    .contains("the agents are paused until")
            );
            agent
                .says(5, "would open it, but the agents are paused")
                .await;
            assert!(
                !agent
                    .metrics()
                    .contains("unwedge_paused_until_timestamp_seconds 0")
            );
            let status: Value = cluster.unwedge("status -o json", 1).await.parse().unwrap();
            assert_eq!(status["paused"]["reason"], "debugging");
            drop(agent);
            let _restarted = cluster.agent("--remedy=drop");
            throughout(580, "closed", || cluster.extent(&original) == Closed).await;
            if resumes {
                assert!(cluster.unwedge("resume", 0).await.starts_with("resumed"));
            }
            within(if resumes { 3 } else { 25 }, "the opening", || {
                cluster.extent(&original) != Closed
            })
            .await;
            backend.is_crashing.set(false);
            within(30, "the end", || cluster.is_as_before(&[&original])).await;
            cluster.unwedge("status", 0).await;
        });
    }
}

#[test]
fn a_pause_ends_on_time_on_a_node_whose_clock_is_behind() {
    sim::run(async |cluster| {
        cluster.nodes[0].clock_error.set(-86_400);
        let _agent = cluster.agent("");
        cluster.unwedge("pause --for=100s", 0).await;
        pass(95).await;
        assert!(!cluster.is_as_before(&[]));
        within(10, "the ledger to go", || cluster.is_as_before(&[])).await;
        assert!(cluster.unwedge("resume", 0).await.contains("not paused"));
    });
}

#[test]
fn a_dry_run_and_a_prompt_name_the_cluster_and_a_dry_run_writes_nothing() {
    sim::run(async |cluster| {
        const PLACE: &str = "cluster lab (context admin@lab, 127.0.0.1:6443)";
        cluster.install("policy", &["pods"]).await;
        let rehearse = async |words: &str, expected: &str| {
            let version = cluster.store.borrow().version();
            let printed = cluster.unwedge(&format!("{words} --dry-run"), 0).await;
            assert!(
                printed.contains(expected) && printed.contains(PLACE),
                "{printed}"
            );
            assert_eq!(cluster.store.borrow().version(), version, "{words}");
        };
        rehearse(
            "open policy --stop-backend",
            "kube-public, kube-system, policy",
        )
        .await;
        rehearse("open policy --remedy=delete", "be deleted").await;
        rehearse("bounce policy", "These pods will be deleted").await;
        rehearse("close --all", "nothing is open").await;
        let asked = cluster
            .on_laptop()
            .answering_after(1)
            .start("open policy --stop-backend");
        assert!(
            asked
                .exits(0)
                .await
                .contains(&format!("Go ahead in {PLACE}? "))
        );
        pass(10).await;
        rehearse("close --all", "would scale policy/engine back to 2").await;
    });
}
