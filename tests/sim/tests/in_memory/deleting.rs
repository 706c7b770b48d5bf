//! The `delete` remedy, beside people, neighbours and uninstalls.

use serde_json::json;
use sim::cluster::Extent::{Closed, Deleted, Exempt};
use sim::objects::{self, VALIDATING, annotation, bare, condition, configuration, hook};
use sim::process::Fault;
use sim::{pass, within};

use crate::timers::{becomes, stays};

#[test]
fn a_person_deletes_what_an_agent_holds_and_it_returns_exempted() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        backend.crash(&cluster);
        let _agent = cluster.agent("");
        pass(20).await;
        assert_eq!(cluster.extent(&original), Exempt);
        // A slow link gives the agent time to write between any two of the person's requests.
        let slow = cluster
            .on_laptop()
            .with_faults(|_| Fault::SlowReply(std::time::Duration::from_millis(100)));
        let printed = slow
            .start("open policy --remedy=delete --for=18s --yes")
            .exits(0)
            .await;
        assert!(
            printed.contains("The agent on cp1 will undo this"),
            "{printed}"
        );
        let vault = cluster.find(VALIDATING, "unwedge-backup-policy").unwrap();
        assert_eq!(bare(annotation(&vault.value, "unwedge/backup")), original);

        let until = annotation(&vault.value, "unwedge/record")["webhooks"]
            [objects::webhook_of("policy")]["until"]
            .as_i64()
            .unwrap();
        becomes(&cluster, &original, Exempt, (until - cluster.unix()) as u64).await;
        stays(&cluster, &original, Exempt, 100).await;
        backend.is_crashing.set(false);
        within(20, "the end", || cluster.is_as_before(&[&original])).await;
    });
}

#[test]
fn from_any_remedy_to_any_other_nothing_of_ours_stays() {
    let remedies = ["exempt", "drop", "delete"];
    for (first, second) in remedies
        .into_iter()
        .flat_map(|first| remedies.map(|second| (first, second)))
    {
        sim::run(async |cluster| {
            let (_, original) = cluster.install("policy", &["pods"]).await;
            for remedy in [first, second] {
                cluster
                    .unwedge(&format!("open policy --remedy={remedy} --yes"), 0)
                    .await;
                let report: serde_json::Value =
                    cluster.unwedge("check -o json", 1).await.parse().unwrap();
                assert_eq!(report["webhooks"][0]["opening"]["remedy"], remedy);
            }
            cluster.unwedge("close --all", 0).await;
            assert!(cluster.is_as_before(&[&original]), "{first}, then {second}");
        });
    }
}

#[test]
fn a_healthy_neighbour_returns_when_the_dead_backends_service_goes() {
    sim::run(async |cluster| {
        let dead = cluster.deploy("dead").await;
        cluster.deploy("healthy").await;
        let hooks = [
            hook("dead.test", "dead", &["pods"]),
            hook("healthy.test", "healthy", &["pods"]),
        ];
        let original = cluster
            .register(configuration(VALIDATING, "both", &hooks))
            .await;
        dead.crash(&cluster);
        let agent = cluster.agent("--remedy=delete");
        becomes(&cluster, &original, Deleted, 1).await;
        stays(&cluster, &original, Deleted, 100).await;

        cluster.delete("Service", &dead.service());
        within(17, "the restore", || cluster.extent(&original) == Exempt).await;
        let now = cluster.current(&original).unwrap();
        assert_eq!(
            (&now["webhooks"][1], condition(&now["webhooks"][1])),
            (&hooks[1], None)
        );
        assert!(cluster.find(VALIDATING, "unwedge-backup-both").is_none());
        stays(&cluster, &original, Exempt, 100).await;
        assert!(agent.count("orphaned: dead.test") > 0);
    });
}

#[test]
fn an_uninstalled_product_is_not_resurrected_by_time_or_by_close() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        backend.crash(&cluster);
        let agent = cluster.agent("--remedy=delete --max-drop=60s");
        becomes(&cluster, &original, Deleted, 1).await;
        cluster.delete("Service", &backend.service());
        agent
            .says(
                5,
                "kubectl delete validatingwebhookconfigurations/unwedge-backup-policy",
            )
            .await;
        stays(&cluster, &original, Deleted, 300).await;
        assert!(
            cluster
                .unwedge("close --all", 0)
                .await
                .contains("was not re-created")
        );
        assert!(
            cluster.extent(&original) == Deleted
                && cluster.find(VALIDATING, "unwedge-backup-policy").is_some()
        );
    });
}

#[test]
fn a_protected_neighbour_is_not_taken_along() {
    sim::run(async |cluster| {
        let backend = cluster.deploy("policy").await;
        let hooks = [
            hook("one.test", "policy", &["pods"]),
            hook("vault.test", "policy", &["ingresses"]),
        ];
        let original = cluster
            .register(configuration(VALIDATING, "policy", &hooks))
            .await;
        backend.crash(&cluster);
        let _agent = cluster.agent("--remedy=delete --protect=vault.*");
        becomes(&cluster, &original, Exempt, 1).await;
        stays(&cluster, &original, Exempt, 100).await;
    });
}

#[test]
fn what_cannot_be_backed_up_is_not_deleted() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        cluster.edit(VALIDATING, "policy", |object| {
            object["metadata"]["finalizers"] = json!(["owner"])
        });
        backend.crash(&cluster);
        let agent = cluster.agent("--remedy=delete");
        agent
            .says(
                3,
                "cannot-open: validate.policy.svc-fail: it has finalizers",
            )
            .await;
        stays(&cluster, &original, Closed, 100).await;
    });
}
