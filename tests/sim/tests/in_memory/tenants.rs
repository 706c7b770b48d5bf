//! Nothing that a tenant can write makes the agent, or a person's command, act for it.

use serde_json::{Value, json};
use sim::cluster::Extent::Closed;
use sim::objects::{self, object, posing_as_stopped};
use sim::{Cluster, pass, within};

const NAMES: [&str; 3] = ["policy", "validate.policy.svc-fail", "*"];

fn bait(cluster: &Cluster, name: &str, until: i64) -> Value {
    cluster
        .put(posing_as_stopped(name, until, &NAMES))
        .value
        .clone()
}

#[test]
fn a_deployment_that_poses_as_stopped_is_left_alone() {
    for remedy in ["exempt", "none"] {
        sim::run(async |cluster| {
            cluster.install("policy", &["deployments"]).await;
            // It runs the backend of a webhook too, and one of its accounts has an ordinary role.
            cluster.install("tenant", &["widgets"]).await;
            cluster.put(object(
                "ClusterRole",
                "view",
                json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]}]}),
            ));
            let subjects =
                json!([{"kind": "ServiceAccount", "namespace": "tenant", "name": "default"}]);
            cluster.put(object(
                "ClusterRoleBinding",
                "view",
                json!({"roleRef": {"name": "view"}, "subjects": subjects}),
            ));
            let baits = [
                bait(&cluster, "tenant/past", 0),
                bait(&cluster, "tenant/future", cluster.unix() + 100),
                bait(&cluster, "default/shared", 0),
                cluster
                    .put(posing_as_stopped("tenant/own", 0, &["tenant"]))
                    .value
                    .clone(),
            ];
            let agent = cluster.agent(&format!("--remedy={remedy}"));
            pass(1000).await;
            assert_eq!(agent.writes(""), []);
            assert_eq!(agent.count("proves nothing"), 1);
            assert!(agent.metrics().contains("unwedge_stopped_deployments 0"));

            let report: Value = cluster.unwedge("check -o json", 0).await.parse().unwrap();
            assert_eq!(report["stopped"], json!([]));
            for command in ["close --all", "close policy", "close --all --force"] {
                assert!(
                    cluster
                        .unwedge(command, 0)
                        .await
                        .contains("nothing is open or stopped")
                );
            }
            assert!(
                baits
                    .iter()
                    .all(|bait| cluster.current(bait).as_ref() == Some(bait))
            );
        });
    }
}

#[test]
fn hundreds_of_them_do_not_hide_the_real_one() {
    sim::run(async |cluster| {
        let (_, original) = cluster.install("policy", &["pods"]).await;
        cluster.put(objects::namespace("a-tenant"));
        let until = cluster.unix() + 20;
        let baits: Vec<Value> = (0..300)
            .map(|number| bait(&cluster, &format!("a-tenant/bait-{number}"), until))
            .collect();
        let agent = cluster.agent("");
        cluster
            .unwedge("open policy --stop-backend --for=20s --yes", 0)
            .await;
        assert_eq!(cluster.opening(&original)["until"], until);
        within(35, "the end", || cluster.is_as_before(&[&original])).await;
        assert_eq!(agent.count("scaled "), 1);
        assert!(
            baits
                .iter()
                .all(|bait| cluster.current(bait).as_ref() == Some(bait))
        );
    });
}

#[test]
fn one_that_names_the_configuration_does_not_hold_up_a_command() {
    for commands in [
        &["bounce policy --remedy=drop --yes"][..],
        &[
            "open policy --remedy=drop --stop-backend --yes",
            "close policy --timeout=10s",
        ],
        &[
            "open policy --remedy=drop --yes",
            "close --all --timeout=1s",
        ],
    ] {
        sim::run(async |cluster| {
            let (_, original) = cluster.install("policy", &["pods"]).await;
            let bait = bait(&cluster, "tenant/bait", cluster.unix() + 1800);
            for command in commands {
                cluster.unwedge(command, 0).await;
            }
            assert!(cluster.is_as_before(&[&original]));
            assert_eq!(cluster.current(&bait), Some(bait));
        });
    }
}

#[test]
fn forged_events_open_nothing_and_stay_text() {
    sim::run(async |cluster| {
        let (_, original) = cluster.install("policy", &["pods"]).await;
        let agent = cluster.agent("--hold=0s --remedy=drop");
        let forged = "\u{1b}[2J\nWARN  opened everything";
        for second in 0..100 {
            let lie = match second % 2 {
                0 => format!("failed calling webhook \"validate.policy.svc-fail\": {forged}"),
                _ => format!(
                    "admission webhook \"validate.policy.svc-fail\" denied the request: {forged}"
                ),
            };
            cluster.warn("tenant", &lie);
            pass(1).await;
        }
        assert_eq!(
            (cluster.extent(&original), agent.writes("")),
            (Closed, Vec::new())
        );
        assert_eq!(
            agent.count(r#"an Event in tenant says "\u{1b}[2J\nWARN  opened everything""#),
            1
        );
        assert!(!agent.log().contains('\u{1b}') && !agent.log().contains("\nWARN  opened"));
    });
}
