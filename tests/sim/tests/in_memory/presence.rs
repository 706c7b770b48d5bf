//! The agent's Lease, and what `status` makes of it.

use std::cell::Cell;
use std::rc::Rc;

use serde_json::Value;
use sim::process::{Fault, rules_in};
use sim::{Cluster, pass, within};

async fn state(cluster: &Rc<Cluster>, code: u8) -> Value {
    let report: Value = cluster
        .unwedge("status -o json", code)
        .await
        .parse()
        .unwrap();
    report["agents"][0]["state"].clone()
}

#[test]
fn it_is_renewed_once_a_minute_and_falls_silent_without_the_server_or_a_credential() {
    for fault in [|| Fault::LoseRequest, || Fault::Status(401, "Unauthorized")] {
        sim::run(async |cluster| {
            assert_eq!(state(&cluster, 1).await, Value::Null);
            let is_cut_off = Rc::new(Cell::new(false));
            let cut = is_cut_off.clone();
            let agent = cluster
                .on_node(0)
                .with_faults(move |_| if cut.get() { fault() } else { Fault::None })
                .agent("");
            pass(10).await;
            let before = agent.writes("leases").len();
            for _ in 0..60 {
                assert_eq!(state(&cluster, 0).await, "armed");
                pass(10).await;
            }
            assert_eq!(agent.writes("leases").len() - before, 10);
            is_cut_off.set(true);
            pass(150).await;
            assert_eq!(state(&cluster, 1).await, "silent");
            is_cut_off.set(false);
            pass(75).await;
            assert_eq!(state(&cluster, 0).await, "armed");
        });
    }
}

#[test]
fn a_lease_from_the_future_proves_nothing() {
    sim::run(async |cluster| {
        cluster.nodes[0].clock_error.set(86_400);
        let _agent = cluster.agent("");
        pass(10).await;
        assert_eq!(state(&cluster, 1).await, "silent");
    });
}

#[test]
fn a_webhook_that_refuses_the_lease_holds_up_no_recovery() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods", "leases"]).await;
        backend.lose_pods(&cluster);
        let _agent = cluster.agent("");
        within(10, "the end", || {
            backend.is_serving() && cluster.is_as_before(&[&original])
        })
        .await;
        assert_eq!(state(&cluster, 0).await, "armed");
    });
}

#[test]
fn a_trial_with_its_own_role_sees_a_deadlock_and_complains_of_nothing() {
    sim::run(async |cluster| {
        let (backend, _) = cluster.install("policy", &["pods"]).await;
        let rules = rules_in(include_str!("../../../../manifests/rbac-trial.yaml"));
        let agent = cluster.on_node(0).with_rules(rules).agent("--remedy=none");
        backend.lose_pods(&cluster);
        agent.says(5, "would open it").await;
        pass(600).await;
        assert_eq!(
            (
                agent.count("permissions missing"),
                agent.count("cannot "),
                agent.writes("")
            ),
            (0, 0, Vec::new())
        );
        assert_eq!(state(&cluster, 1).await, "shadow");
    });
}

#[test]
fn a_credential_that_does_not_come_is_an_error_after_the_start() {
    use unwedge_daemon::log::{line::Level, problems::unreadable};
    use unwedge_kube::{Api, Client, Request, kubeconfig::Overrides};
    sim::run(async |_| {
        let client = Client::new(Overrides {
            kubeconfig: Some("/nonexistent".into()),
            ..Overrides::default()
        });
        let error = client.call(Request::get("/version")).await.unwrap_err();
        assert_eq!(
            [true, false].map(|is_starting| unreadable(&error, is_starting).1.level),
            [Level::Info, Level::Error]
        );
    });
}
