//! What the second release stored is read whole and undone, and what it offered still holds. The agent has that
//! release's RBAC.

use std::rc::Rc;

use serde_json::{Value, json};
use sim::backend::Backend;
use sim::cluster::Extent::{self, Closed, Deleted, Drop, Exempt};
use sim::objects::{VALIDATING, bare, text};
use sim::{Cluster, pass, throughout, within};
use unwedge_core::model::Exemption;

use crate::releases::{Release, assert_flags_exist, assert_holds};
use crate::timers::{becomes, stays};

const RELEASE: Release = Release("9d0989e");
/// Just after the last of the fixtures was made. The pause and the scale-down end ten minutes later.
const EPOCH: i64 = 1_798_582_695;

/// A cluster whose backend has lost its pods, and which holds these objects.
async fn holding(cluster: &Cluster, fixtures: &[&str]) -> Rc<Backend> {
    cluster.epoch.set(EPOCH);
    let backend = cluster.deploy("kyverno").await;
    backend.lose_pods_for_long(cluster);
    // The ledger names the Deployment by its uid, which the store chooses.
    let deployment = cluster.find("Deployment", "kyverno/engine").unwrap();
    let stopped = RELEASE.fixture("stopped-deployment");
    let [then, now] = [&stopped, &deployment.value].map(|one| text(one, "/metadata/uid"));
    for name in fixtures {
        cluster.put(
            RELEASE
                .file(&format!("{name}.json"))
                .replace(then, now)
                .parse()
                .unwrap(),
        );
    }
    backend
}

/// The stored objects, the original, the flags that made them, and the extent.
const OPENINGS: [(&[&str], &str, &str, Extent); 5] = [
    (&["exemption"], "original", "", Exempt),
    (&["drop", "drop-ledger"], "original", "--remedy=drop", Drop),
    (
        &["backup", "backup-ledger"],
        "original",
        "--remedy=delete",
        Deleted,
    ),
    (
        &[
            "stopped-configuration",
            "stopped-deployment",
            "stopped-ledger",
        ],
        "original",
        "",
        Exempt,
    ),
    (
        &["guarded-configuration", "guard-policy", "guard-binding"],
        "guarded-original",
        "",
        Exempt,
    ),
];

fn is_undone(cluster: &Cluster, original: &Value, fixtures: &[&str]) -> bool {
    let replicas = if fixtures.contains(&"stopped-ledger") {
        1
    } else {
        2
    };
    let deployment = cluster.find("Deployment", "kyverno/engine").unwrap();
    let left = Vec::from_iter(
        cluster
            .configurations()
            .iter()
            .map(|one| bare(one.value.clone())),
    );
    left == [bare(original.clone())]
        && cluster.guard().iter().all(Option::is_none)
        && cluster.replicas("kyverno/engine") == replicas
        && !bare(deployment.value.clone())
            .to_string()
            .contains("unwedge/")
}

#[test]
fn the_agent_honours_each_opening_and_then_undoes_it() {
    for (fixtures, original, flags, extent) in OPENINGS {
        sim::run(async |cluster| {
            let (backend, original) =
                (holding(&cluster, fixtures).await, RELEASE.fixture(original));
            let agent = RELEASE.agent(&cluster, flags);
            stays(&cluster, &original, extent, 500).await;
            backend.regain_pods(&cluster);
            within(130, fixtures[0], || {
                is_undone(&cluster, &original, fixtures)
            })
            .await;
            assert_eq!(agent.count("permissions ok"), 1);
        });
    }
}

#[test]
fn close_undoes_each() {
    for (fixtures, original, ..) in OPENINGS {
        sim::run(async |cluster| {
            holding(&cluster, fixtures).await.regain_pods(&cluster);
            pass(3).await;
            cluster.unwedge("close --all", 0).await;
            assert!(
                is_undone(&cluster, &RELEASE.fixture(original), fixtures),
                "{fixtures:?}"
            );
        });
    }
}

/// Its owner has taken the opening off, so only the ledger knows when the drop began.
#[test]
fn the_ledger_still_ends_a_drop_on_time() {
    sim::run(async |cluster| {
        holding(&cluster, &["original", "drop-ledger"]).await;
        cluster.epoch.set(EPOCH + 3600);
        let _agent = RELEASE.agent(&cluster, "--remedy=drop");
        let original = RELEASE.fixture("original");
        within(5, "an opening", || cluster.extent(&original) != Closed).await;
        stays(&cluster, &original, Exempt, 60).await;
    });
}

#[test]
fn a_pause_holds_until_its_end_and_is_then_removed() {
    sim::run(async |cluster| {
        holding(&cluster, &["original", "pause-ledger"]).await;
        let (_agent, original) = (RELEASE.agent(&cluster, ""), RELEASE.fixture("original"));
        throughout(590, "closed", || cluster.extent(&original) == Closed).await;
        within(15, "the opening", || cluster.extent(&original) == Exempt).await;
        within(5, "the ledger to go", || {
            cluster.find(VALIDATING, "unwedge-ledger").is_none()
        })
        .await;
    });
}

#[test]
fn its_heartbeat_and_its_history_are_printed_as_it_printed_them() {
    sim::run(async |cluster| {
        holding(&cluster, &["heartbeat", "history"]).await;
        for (command, printed) in [("status", "status"), ("history", "history-printed")] {
            let now = cluster.unwedge(&format!("{command} -o json"), 0).await;
            assert_holds(&now.parse().unwrap(), &RELEASE.fixture(printed), "");
        }
    });
}

#[test]
fn a_new_opening_leaves_its_history_as_it_was() {
    sim::run(async |cluster| {
        holding(&cluster, &["original", "history"]).await;
        // Or it would be part of the last entry.
        cluster.epoch.set(EPOCH + 3600);
        let (_agent, then) = (RELEASE.agent(&cluster, ""), RELEASE.fixture("history"));
        becomes(&cluster, &RELEASE.fixture("original"), Exempt, 1).await;
        let entries = |history: &Value| history["data"].as_object().unwrap().len();
        let now = || cluster.current(&then).unwrap();
        within(5, "the new entry", || entries(&now()) > entries(&then)).await;
        assert_holds(&now()["data"], &then["data"], "");
    });
}

#[test]
fn its_widest_exemption_is_read_whole() {
    let read = Exemption::of_released_text(RELEASE.file("widest-exemption.cel").trim());
    let expected = json!({
        "namespaces": ["kube-system", "kyverno"], "network": ["calico-system"], "operators": ["kyverno"],
        "drain": true, "uncordon": true,
    });
    assert_eq!(json!(read), expected);
}

#[test]
fn its_commands_and_flags_all_exist() {
    assert_flags_exist(&RELEASE.file("flags.txt"));
}

/// A later release may word it otherwise. Only the record says what it lets through.
#[test]
fn an_exemption_is_recognised_by_its_record_whatever_its_text() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        backend.lose_pods_for_long(&cluster);
        cluster.put(sim::objects::namespace("extra"));
        cluster
            .unwedge("open policy --recovery-namespace=tenant --yes", 0)
            .await;
        cluster.edit(VALIDATING, "policy", |object| {
            let expression = &mut object["webhooks"][0]["matchConditions"][0]["expression"];
            *expression = json!(format!("true && ({})", expression.as_str().unwrap()));
        });

        let agent = cluster.agent("--recovery-namespace=extra");
        let exempts = |name: &str| cluster.exempted(&original).contains(&name.into());
        within(10, "the agent to add its own", || exempts("extra")).await;
        assert!(exempts("tenant") && agent.count("and a drain") > 0);
        backend.regain_pods(&cluster);
        cluster.unwedge("close --all", 0).await;
        assert!(cluster.is_as_before(&[&original]));
    });
}
