//! `--stop-backend`: a stopped backend always comes back.

use serde_json::json;
use sim::cluster::Extent::{Closed, Deleted};
use sim::objects::{self, VALIDATING};
use sim::{pass, throughout, within};

#[test]
fn at_the_end_time_it_is_scaled_back_and_only_then_closed() {
    for resources in [
        &["deployments"][..],
        &["deployments", "replicasets"],
        &["replicasets", "pods", "endpointslices"],
    ] {
        for remedy in ["exempt", "drop", "delete"] {
            for agents_remedy in ["exempt", "none"] {
                sim::run(async |cluster| {
                    let (_, original) = cluster.install("policy", resources).await;
                    let agent = cluster.agent(&format!("--remedy={agents_remedy}"));
                    cluster
                        .unwedge(
                            &format!("open policy --remedy={remedy} --stop-backend --for=6s --yes"),
                            0,
                        )
                        .await;
                    assert_eq!(cluster.replicas("policy/engine"), 0);
                    let case = format!("{resources:?}, {remedy}, an agent under {agents_remedy}");
                    within(20, &case, || cluster.is_as_before(&[&original])).await;
                    let log = agent.log();
                    assert!(
                        log.find("scaled policy/engine back to 2").unwrap()
                            < log.find("closed validate").unwrap(),
                        "{case}"
                    );
                    assert_eq!(
                        agent.count("closed validate") + agent.count("ERROR"),
                        1,
                        "{case}"
                    );
                });
            }
        }
    }
}

#[test]
fn a_backend_in_default_is_scaled_back_through_the_drop() {
    sim::run(async |cluster| {
        let (_, original) = cluster
            .install("default", &["deployments", "replicasets", "pods"])
            .await;
        let _agent = cluster.agent("");
        cluster
            .unwedge(
                "open default --remedy=drop --stop-backend --for=6s --yes",
                0,
            )
            .await;
        within(20, "the end", || cluster.is_as_before(&[&original])).await;
    });
}

#[test]
fn a_webhook_that_was_closed_on_its_stopped_backend_is_opened_for_the_scaling() {
    for by_agent in [true, false] {
        sim::run(async |cluster| {
            let (_, original) = cluster
                .install("policy", &["deployments", "replicasets"])
                .await;
            cluster
                .unwedge("open policy --stop-backend --for=30s --yes", 0)
                .await;
            cluster.put(original.clone());
            throughout(60, "stuck", || {
                cluster.replicas("policy/engine") == 0 && cluster.extent(&original) == Closed
            })
            .await;
            let _agent = by_agent.then(|| cluster.agent(""));
            if !by_agent {
                cluster.unwedge("close policy", 0).await;
            }
            within(20, "the end", || cluster.is_as_before(&[&original])).await;
        });
    }
}

#[test]
fn a_backend_that_deletes_its_configuration_is_still_scaled_back() {
    for ending in ["the agent", "close policy", "close --all"] {
        sim::run(async |cluster| {
            let (backend, original) = cluster.install("policy", &["pods"]).await;
            backend.owns.replace(Some(original.clone()));
            for _retry in 0..2 {
                cluster
                    .unwedge("open policy --stop-backend --for=100s --yes", 0)
                    .await;
                assert_eq!(cluster.extent(&original), Deleted);
            }
            let _agent = (ending == "the agent").then(|| cluster.agent(""));
            if ending == "the agent" {
                pass(95).await;
            } else {
                cluster.unwedge(ending, 0).await;
            }
            within(10, ending, || cluster.is_as_before(&[&original])).await;
        });
    }
}

#[test]
fn a_count_set_meanwhile_stays_and_a_forged_one_does_not_count() {
    sim::run(async |cluster| {
        cluster.install("policy", &["pods"]).await;
        cluster.unwedge("open policy --stop-backend --yes", 0).await;
        cluster.edit("Deployment", "policy/engine", |object| {
            let mut mark = objects::annotation(object, "unwedge/stopped");
            mark["replicas"] = json!(50);
            object["metadata"]["annotations"]["unwedge/stopped"] = json!(mark.to_string());
        });
        assert!(
            cluster
                .unwedge("close policy", 0)
                .await
                .contains("scaled policy/engine back to 2")
        );

        cluster.unwedge("open policy --stop-backend --yes", 0).await;
        cluster.edit("Deployment", "policy/engine", |object| {
            object["spec"]["replicas"] = json!(3)
        });
        assert!(
            cluster
                .unwedge("close policy", 0)
                .await
                .contains("keeps that count")
        );
        assert_eq!(cluster.replicas("policy/engine"), 3);
        assert!(cluster.find(VALIDATING, "unwedge-ledger").is_none());
    });
}

#[test]
fn a_backend_that_is_stopped_again_is_first_entered_in_the_ledger_anew() {
    sim::run(async |cluster| {
        cluster.install("policy", &["pods"]).await;
        let command = cluster
            .on_laptop()
            .start("open policy --stop-backend --yes");
        let start_in_ledger = || {
            let ledger = cluster
                .find(sim::objects::VALIDATING, "unwedge-ledger")
                .unwrap();
            sim::objects::annotation(&ledger.value, "unwedge/ledger")["stops"][0]["since"]
                .as_i64()
                .unwrap()
        };
        command.says(5, "stopped deployment").await;
        let first = start_in_ledger();
        // As an agent does whose clock is ahead.
        cluster.edit("Deployment", "policy/engine", |deployment| {
            deployment["spec"]["replicas"] = 2.into();
            deployment["metadata"]["labels"].take();
            deployment["metadata"]["annotations"].take();
        });
        sim::within(5, "the second stop", || {
            cluster.replicas("policy/engine") == 0
        })
        .await;
        assert_ne!(start_in_ledger(), first);
        command.exits(0).await;
    });
}
