//! What the agent and `check` say of trouble that no opening would end.

use std::time::Duration;

use serde_json::json;
use sim::objects::{self, object};
use sim::process::Fault;
use sim::{Cluster, pass};

fn failed_call(webhook: &str) -> String {
    format!(
        r#"failed calling webhook "{webhook}": failed to call webhook: Post "https://10.0.0.1/?timeout=10s": connection refused"#
    )
}

fn log_a_failed_call(cluster: &Cluster, webhook: &str) {
    cluster.log(
        0,
        format!(
            "Failed calling webhook, failing closed {webhook}: {}",
            failed_call(webhook)
        ),
    );
}

#[test]
fn a_webhook_from_a_file_is_named_and_one_that_was_deleted_is_not() {
    sim::run(async |cluster| {
        cluster.install("policy", &["ingresses"]).await;
        let deleted = objects::webhook_of("policy");
        let agent = cluster.agent("");
        pass(30).await;
        log_a_failed_call(&cluster, &deleted);
        cluster.delete(objects::VALIDATING, "policy");
        pass(3).await;
        log_a_failed_call(&cluster, &deleted);
        pass(30).await;
        assert_eq!(agent.count("cannot-open"), 0);

        log_a_failed_call(&cluster, "check.example.com");
        agent
            .says(10, "ERROR cannot-open: check.example.com: calls to it fail")
            .await;
        assert_eq!((agent.count("from a file"), agent.writes("")), (1, vec![]));
    });
}

#[test]
fn check_names_what_its_dry_run_meets() {
    let from_a_file: &str = format!(
        "Internal error occurred: {}",
        failed_call("check.example.com")
    )
    .leak();
    let faults: [(&dyn Fn() -> Fault, &str, u8); 4] = [
        (
            &|| Fault::Status(500, from_a_file),
            "FAILING: Webhook check.example.com.",
            1,
        ),
        (&|| Fault::LoseRequest, "FAILING: Request timeout.", 1),
        (&|| Fault::LoseReply, "OK", 0),
        (
            &|| Fault::Status(403, "pods is forbidden: exceeded quota"),
            "OK",
            0,
        ),
    ];
    for (fault, verdict, code) in faults {
        sim::run(async |cluster| {
            cluster.install("policy", &["pods"]).await;
            let mut fault = Some(fault());
            let laptop = cluster.on_laptop().with_faults(move |call| {
                let is_the_system_pod =
                    call.verb == "create" && call.key.namespace == "kube-system";
                fault.take_if(|_| is_the_system_pod).unwrap_or(Fault::None)
            });
            let page = laptop.start("check --ignore policy").exits(code).await;
            assert!(page.starts_with(verdict), "{page}");
        });
    }
}

#[test]
fn a_controller_manager_that_stays_down_is_named_and_a_restart_is_not() {
    sim::run(async |cluster| {
        let renew = || {
            let spec = json!({"renewTime": cluster.timestamp(), "leaseDurationSeconds": 15});
            cluster.put(object(
                "Lease",
                "kube-system/kube-controller-manager",
                json!({"spec": spec}),
            ));
        };
        renew();
        pass(100).await;
        let agent = cluster.agent("");
        pass(40).await;
        for _ in 0..60 {
            renew();
            pass(5).await;
        }
        assert_eq!(agent.count("controller manager"), 0);
        agent
            .says(
                200,
                "WARN  the controller manager is down: it has let its Lease run out",
            )
            .await;
        pass(700).await;
        assert_eq!((agent.count("quiet"), agent.writes("")), (0, vec![]));
    });
}

#[test]
fn backends_that_come_back_together_do_not_blame_the_network() {
    sim::run(async |cluster| {
        let mut backends = Vec::new();
        for name in ["alpha", "beta"] {
            backends.push(cluster.install(name, &["ingresses"]).await.0);
        }
        let agent = cluster.agent("");
        let fail = async |seconds| {
            for _ in 0..seconds {
                log_a_failed_call(&cluster, &objects::webhook_of("alpha"));
                log_a_failed_call(&cluster, &objects::webhook_of("beta"));
                pass(1).await;
            }
        };
        backends.iter().for_each(|one| one.crash(&cluster));
        fail(30).await;
        for backend in &backends {
            backend.datapath_lag.set(Duration::from_secs(4));
            backend.is_crashing.set(false);
        }
        pass(30).await;
        assert_eq!(
            (agent.count("recovered in"), agent.count("unreachable")),
            (2, 0)
        );

        cluster.nodes[0].is_cut_off.set(true);
        fail(10).await;
        assert_eq!(agent.count("unreachable: 2 backends"), 1);
    });
}
