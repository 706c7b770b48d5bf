//! What the first release stored is undone, and what it offered still holds. The agent has that release's
//! RBAC unless a test says otherwise.

use std::rc::Rc;

use clap::Parser;
use serde_json::{Value, json};
use sim::backend::Backend;
use sim::cluster::Extent::{self, Closed, Deleted, Drop, Exempt};
use sim::objects::{VALIDATING, annotation, object, text};
use sim::{Cluster, pass, throughout, within};
use unwedge::cli::Cli;

use crate::releases::{Release, assert_flags_exist, assert_holds};
use crate::timers::{becomes, stays};

const RELEASE: Release = Release("f9d99e9");
/// Just after the last of the fixtures was made. The manual ones end about ten minutes later.
const EPOCH: i64 = 1_798_229_740;
const NAME: &str = "kyverno-resource-validating-webhook-cfg";

/// A cluster whose backend is down, and which holds these objects.
async fn holding(cluster: &Cluster, fixtures: &[&str]) -> (Rc<Backend>, Value) {
    cluster.epoch.set(EPOCH);
    let backend = cluster.deploy("kyverno").await;
    backend.crash(cluster);
    fixtures
        .iter()
        .for_each(|name| _ = cluster.put(RELEASE.fixture(name)));
    (backend, RELEASE.fixture("original"))
}

const OPENINGS: [(&[&str], &str, Extent); 6] = [
    (&["exemption"], "", Exempt),
    (&["drop"], "--remedy=drop", Drop),
    (&["backup"], "--remedy=delete", Deleted),
    (&["manual-drop"], "", Drop),
    (&["backup-with-our-condition"], "", Deleted),
    (&["stopped-configuration", "stopped-deployment"], "", Exempt),
];

#[test]
fn the_agent_honours_each_opening_and_then_undoes_it() {
    for (fixtures, flags, extent) in OPENINGS {
        sim::run(async |cluster| {
            let (backend, original) = holding(&cluster, fixtures).await;
            let agent = RELEASE.agent(&cluster, flags);
            stays(&cluster, &original, extent, 500).await;
            backend.is_crashing.set(false);
            within(130, fixtures[0], || cluster.is_as_before(&[&original])).await;
            assert_eq!(agent.count("permissions ok"), 1);
            assert!(agent.metrics().contains("unwedge_permissions_ok 1"));
        });
    }
}

#[test]
fn close_undoes_each() {
    for (fixtures, ..) in OPENINGS {
        for command in ["close --all", "close kyverno-*"] {
            sim::run(async |cluster| {
                let (backend, original) = holding(&cluster, fixtures).await;
                backend.is_crashing.set(false);
                pass(3).await;
                cluster.unwedge(command, 0).await;
                assert!(cluster.is_as_before(&[&original]), "{fixtures:?}");
            });
        }
    }
}

#[test]
fn a_backup_that_holds_our_condition_returns_exempted() {
    sim::run(async |cluster| {
        let (_, original) = holding(&cluster, &["backup-with-our-condition"]).await;
        cluster.epoch.set(EPOCH + 3600);
        let _agent = RELEASE.agent(&cluster, "");
        becomes(&cluster, &original, Exempt, 2).await;
    });
}

#[test]
fn the_exemption_is_still_written_as_it_was() {
    sim::run(async |cluster| {
        let (_, original) = holding(&cluster, &["original"]).await;
        let _agent = RELEASE.agent(&cluster, "");
        within(4, "open", || cluster.extent(&original) == Exempt).await;
        let (now, then) = (
            cluster.current(&original).unwrap(),
            RELEASE.fixture("exemption"),
        );
        assert_eq!(
            (&now["webhooks"], &now["metadata"]["labels"]),
            (&then["webhooks"], &then["metadata"]["labels"])
        );
        let mut record = annotation(&now, "unwedge/record");
        for entry in record["webhooks"].as_object_mut().unwrap().values_mut() {
            entry.as_object_mut().unwrap().remove("exemption").unwrap();
        }
        assert_eq!(shape(&record), shape(&annotation(&then, "unwedge/record")));
    });
}

#[test]
fn a_manual_exemption_is_still_read_and_so_can_be_extended() {
    let configuration = RELEASE.fixture("stopped-configuration");
    let expression = sim::objects::condition(&configuration["webhooks"][0]).unwrap();
    assert!(
        unwedge_core::model::Exemption::of_released_text(expression)
            .unwrap()
            .drain
    );
}

/// An old agent must be able to scale back what a new command has stopped.
#[test]
fn a_scale_down_is_still_marked_as_it_was() {
    sim::run(async |cluster| {
        holding(&cluster, &["original"]).await;
        cluster
            .unwedge("open kyverno-* --stop-backend --yes", 0)
            .await;
        let (now, then) = (
            cluster.find("Deployment", "kyverno/engine").unwrap(),
            RELEASE.fixture("stopped-deployment"),
        );
        assert_eq!(now.value["metadata"]["labels"], then["metadata"]["labels"]);
        let [now, then] =
            [&now.value, &then].map(|deployment| annotation(deployment, "unwedge/stopped"));
        assert_eq!(
            (shape(&now), &now["names"], &now["replicas"]),
            (shape(&then), &then["names"], &then["replicas"])
        );
    });
}

#[test]
fn a_scale_down_that_is_long_overdue_is_scaled_back() {
    sim::run(async |cluster| {
        let (backend, original) =
            holding(&cluster, &["stopped-configuration", "stopped-deployment"]).await;
        backend.is_crashing.set(false);
        cluster.epoch.set(EPOCH + 86_400);
        let _agent = RELEASE.agent(&cluster, "");
        within(20, "the end", || cluster.is_as_before(&[&original])).await;
    });
}

#[test]
fn a_scale_down_is_taken_into_the_ledger_and_then_outlives_its_opening() {
    sim::run(async |cluster| {
        let (backend, original) =
            holding(&cluster, &["stopped-configuration", "stopped-deployment"]).await;
        backend.is_crashing.set(false);
        let first = RELEASE.agent(&cluster, "");
        within(3, "the ledger", || {
            cluster.find(VALIDATING, "unwedge-ledger").is_some()
        })
        .await;
        drop(first);
        cluster.put(original.clone());
        let _second = RELEASE.agent(&cluster, "");
        throughout(500, "stopped", || cluster.replicas("kyverno/engine") == 0).await;
        within(130, "the end", || cluster.is_as_before(&[&original])).await;
    });
}

/// Kyverno deletes its configurations as it stops, and with them the opening that vouches for the stop.
#[test]
fn a_scale_down_whose_configuration_is_gone_is_known_by_its_namespace_or_on_a_persons_word() {
    for (may_write_webhooks, undo) in [
        (true, "the agent"),
        (true, "close --all"),
        (false, "close kyverno-*"),
    ] {
        sim::run(async |cluster| {
            let (backend, original) = holding(&cluster, &["stopped-deployment"]).await;
            pass(3).await;
            backend.is_crashing.set(false);
            backend
                .owns
                .replace(Some(sim::objects::bare(original.clone())));
            cluster.epoch.set(EPOCH + 3600);
            if may_write_webhooks {
                let rule = json!({"apiGroups": ["admissionregistration.k8s.io"], "resources": ["validatingwebhookconfigurations"], "verbs": ["create", "delete"]});
                let subject =
                    json!({"kind": "ServiceAccount", "namespace": "kyverno", "name": "kyverno"});
                cluster.put(object("ClusterRole", "kyverno", json!({"rules": [rule]})));
                cluster.put(object(
                    "ClusterRoleBinding",
                    "kyverno",
                    json!({"roleRef": {"name": "kyverno"}, "subjects": [subject]}),
                ));
                // Listed first, and claiming the same name.
                for number in 0..250 {
                    cluster.put(sim::objects::posing_as_stopped(
                        &format!("default/bait-{number}"),
                        0,
                        &[NAME],
                    ));
                }
            }
            let with_old_rbac = RELEASE.agent(&cluster, "");
            with_old_rbac.says(10, "proves nothing").await;
            assert_eq!(cluster.replicas("kyverno/engine"), 0);
            drop(with_old_rbac);

            let _upgraded = (undo == "the agent").then(|| cluster.agent(""));
            if undo != "the agent" {
                cluster.unwedge(undo, 0).await;
            }
            within(10, undo, || cluster.is_as_before(&[&original])).await;
            assert!(!may_write_webhooks || cluster.replicas("default/bait-0") == 0);
        });
    }
}

#[test]
fn a_persons_word_is_not_enough_where_two_namespaces_claim_the_name() {
    sim::run(async |cluster| {
        let (_, original) = holding(&cluster, &["stopped-deployment"]).await;
        cluster.put(sim::objects::posing_as_stopped("tenant/bait", 0, &[NAME]));
        cluster.unwedge("close kyverno-*", 1).await;
        assert_eq!(
            (
                cluster.replicas("kyverno/engine"),
                cluster.replicas("tenant/bait")
            ),
            (0, 0)
        );

        // With the configuration there, only its backend's namespace counts.
        cluster.put(original.clone());
        cluster.unwedge("close kyverno-* --force", 0).await;
        assert_eq!(
            (
                cluster.replicas("kyverno/engine"),
                cluster.replicas("tenant/bait")
            ),
            (2, 0)
        );
        assert_eq!(cluster.extent(&original), Closed);
    });
}

#[test]
fn its_pod_arguments_run_an_agent_that_heals() {
    for arguments in RELEASE.file("pod-arguments.txt").lines() {
        sim::run(async |cluster| {
            let (backend, original) = holding(&cluster, &["original"]).await;
            backend.is_crashing.set(false);
            let _agent = RELEASE.agent(&cluster, arguments.strip_prefix("run").unwrap());
            within(5, "open", || cluster.extent(&original) == Exempt).await;
            within(15, arguments, || cluster.is_as_before(&[&original])).await;
        });
    }
}

#[test]
fn its_commands_and_flags_all_exist() {
    assert_flags_exist(&RELEASE.file("flags.txt"));
    assert!(Cli::try_parse_from(["unwedge", "run", "--hold=1s", "--hold=2s"]).is_ok());
}

/// With each number and text replaced by its type.
fn shape(value: &Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .iter()
            .map(|(name, value)| (name.clone(), shape(value)))
            .collect(),
        Value::Array(items) => items.iter().map(shape).collect(),
        Value::Number(_) => json!("a number"),
        Value::String(_) => json!("a text"),
        other => other.clone(),
    }
}

#[test]
fn check_prints_the_same_json() {
    sim::run(async |cluster| {
        holding(&cluster, &["stopped-configuration", "stopped-deployment"]).await;
        let report: Value = cluster.unwedge("check -o json", 1).await.parse().unwrap();
        assert_eq!(text(&report, "/webhooks/0/configuration"), NAME);
        assert_holds(&report, &RELEASE.fixture("check"), "");
    });
}

#[test]
fn its_metrics_keep_their_names_types_and_labels() {
    sim::run(async |cluster| {
        holding(&cluster, &["exemption"]).await;
        let agent = RELEASE.agent(&cluster, "");
        pass(5).await;
        let page = agent.metrics();
        for line in RELEASE
            .file("metrics.txt")
            .lines()
            .filter(|line| !line.starts_with("# HELP") && !line.contains("build_info{"))
        {
            let series = if line.starts_with('#') {
                line
            } else {
                line.rsplit_once(' ').unwrap().0
            };
            assert!(
                page.lines().any(|line| line.starts_with(series)),
                "{series} is not in\n{page}"
            );
        }
        assert!(page.contains("unwedge_build_info{version=\""));
    });
}
