//! Advice, run as it is printed.

use std::rc::Rc;

use serde_json::json;
use sim::admission::Write;
use sim::process::{Fault, Running};
use sim::{Cluster, pass, within};

/// Runs the advised command that holds these words, which must succeed.
async fn paste(cluster: &Rc<Cluster>, printed: &str, words: &str) {
    let arguments = sim::advice::command(printed, words)
        .strip_prefix("unwedge ")
        .unwrap();
    cluster
        .on_laptop()
        .answering_after(0)
        .start(arguments)
        .exits(0)
        .await;
}

/// The same, for a line that the agent is about to print.
async fn follow(cluster: &Rc<Cluster>, agent: &Running, line: &str, words: &str) {
    agent.says(200, line).await;
    paste(cluster, &agent.lines(line)[0], words).await;
}

#[test]
fn an_agent_that_may_not_open_names_the_command_that_does() {
    for (flags, is_paused, words) in [("--remedy=none", false, "open"), ("", true, "resume")] {
        sim::run(async |cluster| {
            let (backend, _) = cluster.install("policy", &["pods"]).await;
            let agent = cluster.agent(flags);
            if is_paused {
                cluster.unwedge("pause --for=1h", 0).await;
            }
            backend.lose_pods(&cluster);
            sim::throughout(60, "the outage", || !backend.is_serving()).await;
            follow(&cluster, &agent, "would open it", words).await;
            within(20, "its return", || backend.is_serving()).await;
        });
    }
}

#[test]
fn a_webhook_that_takes_no_condition_is_deleted() {
    for is_full in [true, false] {
        sim::run(async |cluster| {
            let (backend, mut original) = cluster.install("policy", &["pods"]).await;
            let conditions = (0..64 * u8::from(is_full))
                .map(|number| json!({"name": format!("c{number}"), "expression": "true"}));
            original["webhooks"][0]["matchConditions"] = conditions.collect();
            cluster.put(original);
            let agent = cluster.on_node(0).with_faults(|call| match call.verb {
                "patch" if call.is_write() && call.key.name == "policy" => {
                    Fault::Status(400, "invalid")
                }
                _ => Fault::None,
            });
            let agent = agent.agent("");
            backend.lose_pods(&cluster);
            sim::throughout(60, "the outage", || !backend.is_serving()).await;
            follow(&cluster, &agent, "cannot-open", "--remedy delete").await;
            within(20, "its return", || backend.is_serving()).await;
        });
    }
}

#[test]
fn an_owner_that_no_guard_holds_is_stopped() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        backend.crash(&cluster);
        let (owner, wanted) = (cluster.clone(), original.clone());
        tokio::task::spawn_local(async move {
            while owner.replicas("policy/engine") > 0 {
                owner.put(wanted.clone());
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            }
        });
        let agent = cluster.agent("");
        follow(&cluster, &agent, "ERROR contested", "--stop-backend").await;
        backend.is_crashing.set(false);
        cluster.unwedge("close --all", 0).await;
        within(30, "the end", || cluster.is_as_before(&[&original])).await;
    });
}

#[test]
fn an_exemption_that_has_not_helped_is_widened() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        *backend.pods.starts_if.borrow_mut() =
            Box::new(|cluster| cluster.would_admit(&Write::create("pods", "elsewhere")));
        backend.lose_pods(&cluster);
        let agent = cluster.agent("");
        follow(&cluster, &agent, "needs you", "--remedy drop").await;
        within(320, "its return", || backend.is_serving()).await;
        within(620, "the end", || cluster.is_as_before(&[&original])).await;
    });
}

#[test]
fn a_late_return_is_not_called_a_failure() {
    sim::run(async |cluster| {
        let (backend, _) = cluster.install("policy", &["pods"]).await;
        backend.crash(&cluster);
        let agent = cluster.agent("");
        agent.says(200, "needs you").await;
        backend.datapath_lag.set(std::time::Duration::from_secs(14));
        pass(1).await;
        backend.is_crashing.set(false);
        agent.says(60, "recovered").await;
        assert_eq!(agent.count("ERROR"), 1);
    });
}

#[test]
fn a_need_that_stays_unmet_is_named() {
    sim::run(async |cluster| {
        let (backend, _) = cluster.install("policy", &["pods", "endpointslices"]).await;
        backend.error.set(Some("an error on the server"));
        let unpublished = cluster.clone();
        tokio::task::spawn_local(async move {
            loop {
                unpublished.put(sim::objects::slice("default/kubernetes", 0));
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            }
        });
        let agent = cluster.agent("");
        agent
            .says(200, "Next: kubectl -n default get pods,endpointslices")
            .await;
        let page = cluster.unwedge("check", 1).await;
        assert!(
            page.contains("Waiting:    default/kubernetes does not list"),
            "{page}"
        );
    });
}

#[test]
fn a_close_that_gives_up_names_the_command_that_does_not_wait() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        backend.crash(&cluster);
        cluster.unwedge("open policy --yes", 0).await;
        let printed = cluster.unwedge("close policy --timeout=10s", 1).await;
        paste(&cluster, &printed, "--force").await;
        assert_eq!(cluster.extent(&original), sim::cluster::Extent::Closed);
    });
}
