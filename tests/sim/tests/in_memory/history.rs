//! The history: who writes it, what it survives, and its bounds.

use std::cell::Cell;
use std::rc::Rc;

use serde_json::{Value, json};
use sim::cluster::Extent::{Closed, Exempt};
use sim::objects::{VALIDATING, configuration, hook, items, object, text};
use sim::process::Fault;
use sim::{Cluster, pass, within};
use unwedge_kube::text::parse_rfc3339;

const HISTORY: &str = "kube-system/unwedge-history";

async fn openings(cluster: &Rc<Cluster>) -> Vec<Value> {
    let printed: Value = cluster.unwedge("history -o json", 0).await.parse().unwrap();
    items(&printed["openings"]).to_vec()
}

fn stored(cluster: &Cluster) -> Value {
    cluster
        .find("ConfigMap", HISTORY)
        .map(|stored| stored.value["data"].clone())
        .unwrap_or_default()
}

#[test]
fn three_agents_and_a_person_make_one_entry_for_each_opening() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        cluster.nodes[2].clock_error.set(-40);
        let agents: Vec<_> = (0..3).map(|node| cluster.on_node(node).agent("")).collect();
        pass(10).await;
        assert_eq!(stored(&cluster), Value::Null);
        backend.crash(&cluster);
        within(5, "the opening", || cluster.extent(&original) == Exempt).await;
        let holder = cluster.opening(&original)["holder"].clone();
        pass(100).await;
        backend.is_crashing.set(false);
        within(20, "the end", || cluster.is_as_before(&[&original])).await;
        pass(10).await;
        cluster
            .unwedge("open policy --remedy=drop --reason=upgrade --yes", 0)
            .await;
        pass(30).await;
        cluster.unwedge("close policy", 0).await;
        pass(30).await;
        drop(agents);

        let [automatic, manual] = &openings(&cluster).await[..] else {
            panic!("{}", stored(&cluster))
        };
        let length = |opening| {
            let time = |field| parse_rfc3339(text(opening, field)).unwrap();
            time("/end") - time("/start")
        };
        let summary = |opening: &Value| {
            json!(["by", "reason", "remedy", "closedBecause"].map(|field| &opening[field]))
        };
        assert_eq!(
            summary(automatic),
            json!([holder, null, "exempt", "its backend answers"])
        );
        assert_eq!(
            summary(manual),
            json!(["alice", "upgrade", "drop", "as asked"])
        );
        assert!((105..112).contains(&length(automatic)) && (30..33).contains(&length(manual)));
        assert_eq!(
            automatic["namespaces"],
            json!(["kube-node-lease", "kube-public", "kube-system", "policy"])
        );
        assert!(
            automatic["evidence"]
                .to_string()
                .contains("deadlock: policy/policy-svc is down")
        );
    });
}

#[test]
fn an_owners_rewrites_are_one_opening_with_each_gap_in_its_timeline() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        let _agent = cluster.agent("");
        backend.crash(&cluster);
        for _ in 0..2 {
            within(10, "an opening", || cluster.extent(&original) == Exempt).await;
            pass(70).await;
            cluster.put(original.clone());
        }
        pass(5).await;
        backend.is_crashing.set(false);
        pass(30).await;
        let printed = cluster.unwedge("history", 0).await;
        let counts = [
            "opened automatically by cp1",
            "  opened validate",
            "  reverted validate",
            "its backend answers",
        ];
        assert_eq!(
            counts.map(|text| printed.matches(text).count()),
            [1, 3, 2, 1],
            "{printed}"
        );
    });
}

#[test]
fn a_history_that_cannot_be_written_delays_nothing_and_is_caught_up_with() {
    let recovery = |is_blocked: bool| {
        let mut took = 0.0;
        sim::run(async |cluster| {
            let (backend, original) = cluster.install("policy", &["pods"]).await;
            let is_blocked = Rc::new(Cell::new(is_blocked));
            let blocks = is_blocked.clone();
            let hangs = move |call: &sim::server::Call| match &*call.key.resource {
                "configmaps" if blocks.get() && call.is_write() => Fault::LoseRequest,
                _ => Fault::None,
            };
            let _agent = cluster.on_node(0).with_faults(hangs).agent("");
            pass(10).await;
            backend.lose_pods(&cluster);
            took = within(15, "the end", || cluster.is_as_before(&[&original])).await;
            pass(300).await;
            assert_eq!(stored(&cluster).is_null(), is_blocked.replace(false));
            pass(80).await;
            assert_eq!(
                openings(&cluster).await[0]["closedBecause"],
                "its backend answers"
            );
        });
        took
    };
    assert_eq!(recovery(true), recovery(false));
}

#[test]
fn an_agent_records_for_a_person_who_cannot_and_ends_what_was_closed_unseen() {
    sim::run(async |cluster| {
        let (_, original) = cluster.install("policy", &["pods"]).await;
        let refuses = |call: &sim::server::Call| match &*call.key.resource {
            "configmaps" => {
                Fault::Status(403, "configmaps is forbidden: User \"alice\" cannot get")
            }
            _ => Fault::None,
        };
        let printed = cluster
            .on_laptop()
            .with_faults(refuses)
            .start("open policy --reason=why --yes")
            .exits(0)
            .await;
        assert!(printed.contains("the history cannot be written") && stored(&cluster).is_null());
        assert_eq!(openings(&cluster).await[0]["reason"], "why");
        let agent = cluster.agent("");
        pass(10).await;
        drop(agent);
        cluster.put(original.clone());
        cluster.delete(sim::objects::VALIDATING, "unwedge-ledger");
        assert_eq!(cluster.extent(&original), Closed);

        let agent = cluster.agent("");
        pass(10).await;
        let ended = openings(&cluster).await;
        pass(100).await;
        assert_eq!(openings(&cluster).await, ended);
        assert_eq!((ended.len(), text(&ended[0], "/by")), (1, "alice"));
        assert!(text(&ended[0], "/closedBecause").contains("found closed"));
        assert!(
            !agent
                .metrics()
                .contains("unwedge_last_opening_timestamp_seconds 0")
        );
    });
}

#[test]
fn it_keeps_the_last_hundred_and_what_a_later_release_wrote() {
    sim::run(async |cluster| {
        cluster.has_traffic.set(false);
        cluster.install("policy", &["pods"]).await;
        let later = r#"{"version":2}"#;
        cluster.put(object(
            "ConfigMap",
            HISTORY,
            json!({"data": {"9999": later}}),
        ));
        for number in 0..103 {
            cluster
                .unwedge(&format!("open policy --reason={number} --yes"), 0)
                .await;
            cluster.unwedge("close policy", 0).await;
        }
        let kept = openings(&cluster).await;
        assert_eq!(
            (
                kept.len(),
                text(&kept[0], "/reason"),
                text(&kept[98], "/reason")
            ),
            (99, "4", "102")
        );
        assert_eq!(stored(&cluster)["9999"], later);
    });
}

#[test]
fn an_entry_runs_from_the_first_failed_call_and_holds_one_outage() {
    sim::run(async |cluster| {
        let backend = cluster.deploy("policy").await;
        let hooks = Vec::from_iter(
            (0..6).map(|n| sim::objects::hook(&format!("h{n}.test"), "policy", &["pods"])),
        );
        let original = cluster
            .register(sim::objects::configuration(
                sim::objects::VALIDATING,
                "policy",
                &hooks,
            ))
            .await;
        let began = cluster.unix();
        backend.lose_pods_for_long(&cluster);
        pass(100).await;
        let agents = [0, 1, 2].map(|node| cluster.on_node(node).agent(""));
        within(10, "the opening", || cluster.extent(&original) == Exempt).await;
        pass(25).await;
        // Its owner closes it as it comes back.
        backend.regain_pods(&cluster);
        within(10, "the backend", || backend.is_serving()).await;
        cluster.put(original.clone());
        pass(90).await;
        assert!(
            agents
                .iter()
                .any(|agent| agent.count("recovered in 2m") == 1)
        );
        backend.lose_pods(&cluster);
        pass(60).await;

        let [first, second] = &openings(&cluster).await[..] else {
            panic!("{}", stored(&cluster))
        };
        let time = |opening, field| parse_rfc3339(text(opening, field)).unwrap() - began;
        assert!(
            (0..=1).contains(&time(first, "/start")) && time(first, "/opened") >= 100,
            "{first}"
        );
        assert!(
            time(second, "/start") > time(first, "/end") + 80,
            "{second}"
        );
        let printed = cluster.unwedge("history", 0).await;
        assert!(
            printed.contains("opened h0.test, h1.test, h2.test, h3.test, h4.test, h5.test for"),
            "{printed}"
        );
    });
}

#[test]
fn an_entry_lasts_through_the_owners_emptying_and_names_that_stretch() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        let agents = [0, 1].map(|node| cluster.on_node(node).agent(""));
        backend.crash(&cluster);
        within(10, "the opening", || cluster.extent(&original) == Exempt).await;
        pass(10).await;
        cluster.edit(sim::objects::VALIDATING, "policy", |object| {
            object["webhooks"] = Value::Null
        });
        pass(100).await;
        drop(agents);
        let agent = cluster.agent("");
        pass(100).await;
        cluster.put(original.clone());
        agent.says(40, "WARN  opened").await;
        backend.is_crashing.set(false);
        agent.says(40, "recovered").await;
        pass(5).await;

        let printed = cluster.unwedge("history", 0).await;
        assert_eq!(openings(&cluster).await.len(), 1, "{printed}");
        for line in [
            "emptied policy",
            "enforced again: policy",
            "for 3m20s from",
            "its backend answers (by cp1)",
        ] {
            assert_eq!(printed.matches(line).count(), 1, "{line}: {printed}");
        }
    });
}

#[test]
fn report_gives_no_all_clear_for_a_window_that_it_does_not_know() {
    sim::run(async |cluster| {
        cluster.install("policy", &["pods"]).await;
        cluster.unwedge("report", 0).await;
        cluster.unwedge("open policy --yes", 0).await;
        assert!(cluster.unwedge("report", 3).await.contains("still open"));
        cluster.unwedge("close policy", 0).await;
        cluster.unwedge("report", 0).await;
        let whole = stored(&cluster).to_string();
        for (known, unknown, words) in [
            (r#",\"isServerTime\":true"#, "", "may be of another hour"),
            ("requested", "unseen", "nobody saw it close"),
            ("requested", "removed", "nobody recorded until when"),
            (r#"\"version\":1"#, r#"\"version\":2"#, "of a later release"),
            (&whole, "{}", "the history has been lost"),
        ] {
            let data: Value = whole.replace(known, unknown).parse().unwrap();
            cluster.put(object("ConfigMap", HISTORY, json!({"data": data})));
            assert!(
                cluster.unwedge("report", 3).await.contains(words),
                "{words}"
            );
        }
    });
}

#[test]
fn an_entry_that_a_killed_agent_left_open_does_not_take_in_the_next_outage() {
    sim::run(async |cluster| {
        let backend = cluster.deploy("policy").await;
        let hooks =
            ["one.policy.test", "two.policy.test"].map(|name| hook(name, "policy", &["pods"]));
        let original = cluster
            .register(configuration(VALIDATING, "policy", &hooks))
            .await;
        for _ in 0..2 {
            pass(300).await;
            backend.crash(&cluster);
            pass(5).await;
            let agent = cluster.agent("");
            pass(20).await;
            assert_eq!(cluster.extent(&original), Exempt);
            backend.is_crashing.set(false);
            agent.says(30, "recovered").await;
        }
        assert_eq!(openings(&cluster).await.len(), 2, "{}", stored(&cluster));
    });
}
