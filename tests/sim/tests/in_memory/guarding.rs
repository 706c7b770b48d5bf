//! Holding an opening against the backend's own reverts.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;
use sim::backend::Backend;
use sim::cluster::Extent::{Closed, Exempt};
use sim::objects::VALIDATING;
use sim::process::{Fault, rules_in};
use sim::{Cluster, pass, within};

use crate::timers::stays;

/// A backend that is not ready, and reverts within 20 ms. The count is of its refused writes.
pub async fn reverting_owner(cluster: &Rc<Cluster>) -> (Rc<Backend>, Value, Rc<Cell<usize>>) {
    let (backend, original) = cluster.install("policy", &["pods", "endpointslices"]).await;
    backend.crash(cluster);
    let refusals = Rc::new(Cell::new(0));
    let (cluster, wanted, counted) = (cluster.clone(), original.clone(), refusals.clone());
    tokio::task::spawn_local(async move {
        loop {
            tokio::time::sleep(Duration::from_millis(20)).await;
            if cluster.extent(&wanted) == Exempt && !cluster.write_as_owner("policy", &wanted) {
                counted.set(counted.get() + 1);
            }
        }
    });
    (backend, original, refusals)
}

fn is_unguarded(cluster: &Cluster) -> bool {
    cluster.guard().iter().all(Option::is_none)
}

#[test]
fn it_is_guarded_after_two_reverts_and_the_guard_goes_with_the_opening() {
    sim::run(async |cluster| {
        let (backend, original, refusals) = reverting_owner(&cluster).await;
        let agent = cluster.agent("");
        within(6, "a refusal", || refusals.get() > 0).await;
        assert_eq!(agent.count("WARN  opened"), 3);
        stays(&cluster, &original, Exempt, 50).await;
        backend.is_crashing.set(false);
        within(15, "the end", || cluster.is_as_before(&[&original])).await;
        assert_eq!((agent.count("contested"), cluster.intrusions.get()), (0, 0));
    });
}

#[test]
fn the_guard_is_lifted_after_a_minute_without_progress_and_tried_again() {
    sim::run(async |cluster| {
        let (backend, original, _) = reverting_owner(&cluster).await;
        let agent = cluster.agent("");
        assert!(
            agent
                .says(70, "giving way: policy/policy-svc did not come up")
                .await
                >= 60.0
        );
        within(2, "the owner's write", || {
            cluster.extent(&original) == Closed
        })
        .await;
        backend.is_crashing.set(false);
        within(90, "the end", || cluster.is_as_before(&[&original])).await;
    });
}

#[test]
fn an_owner_that_exits_behind_the_guard_gets_no_other_in_that_outage() {
    sim::run(async |cluster| {
        let (backend, _, refusals) = reverting_owner(&cluster).await;
        let agent = cluster.agent("");
        within(6, "a refusal", || refusals.get() > 0).await;
        pass(10).await;
        backend.pods.exit(&cluster);
        agent.says(16, "giving way: policy/policy-svc exited").await;
        pass(1).await;
        sim::throughout(600, "no guard", || is_unguarded(&cluster)).await;
        assert!(agent.count("contested") > 0);
    });
}

#[test]
fn a_guard_that_a_dead_agent_left_is_removed_by_any_other_or_by_close() {
    for by_hand in [false, true] {
        sim::run(async |cluster| {
            let (_, original, refusals) = reverting_owner(&cluster).await;
            let agent = cluster.agent("");
            within(6, "a refusal", || refusals.get() > 0).await;
            drop(agent);
            cluster.delete(VALIDATING, "policy");
            assert!(!is_unguarded(&cluster) && cluster.current(&original).is_none());
            if by_hand {
                cluster.unwedge("close --all", 0).await;
                assert!(is_unguarded(&cluster));
            } else {
                let _other = cluster.on_node(1).agent("--remedy=none");
                within(12, "the guard to go", || is_unguarded(&cluster)).await;
            }
        });
    }
}

#[test]
fn without_admission_policies_or_the_right_to_them_it_is_contested() {
    for is_old_server in [true, false] {
        sim::run(async |cluster| {
            reverting_owner(&cluster).await;
            let process = if is_old_server {
                cluster.on_node(0).with_faults(|call| {
                    match call.resource().starts_with("validatingadmission") {
                        true => {
                            Fault::Status(404, "the server could not find the requested resource")
                        }
                        false => Fault::None,
                    }
                })
            } else {
                cluster
                    .on_node(0)
                    .with_rules(rules_in(include_str!("../../fixtures/f9d99e9/rbac.yaml")))
            };
            let agent = process.agent("");
            agent.says(10, "ERROR contested").await;
            pass(600).await;
            assert!(is_unguarded(&cluster) && agent.count("WARN  opened") <= 14);
            assert_eq!(
                agent.count("optional permissions missing"),
                usize::from(!is_old_server)
            );
        });
    }
}

#[test]
fn a_configuration_that_is_emptied_or_deleted_in_an_outage_is_not_taken_for_a_recovery() {
    for (is_deleted, word) in [(false, "emptied"), (true, "deleted")] {
        sim::run(async |cluster| {
            let (backend, _) = cluster.install("policy", &["pods"]).await;
            backend.crash(&cluster);
            let agent = cluster.agent("");
            agent.says(2, "opened").await;
            if is_deleted {
                cluster.delete(VALIDATING, "policy");
            } else {
                cluster.edit(VALIDATING, "policy", |object| {
                    object["webhooks"] = Value::Null
                });
            }
            agent
                .says(
                    2,
                    &format!(
                        "not enforced: validatingwebhookconfigurations/policy has been {word}"
                    ),
                )
                .await;
            pass(300).await;
            assert_eq!((agent.count("recovered"), agent.count("quiet")), (0, 0));
        });
    }
}
