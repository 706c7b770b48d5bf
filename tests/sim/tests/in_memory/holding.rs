//! `open` and `close` exit 0 only for what is then true, and stays true.

use serde_json::{Value, json};
use sim::cluster::Extent::{Closed, Deleted, Drop, Exempt};
use sim::objects::{self, MUTATING, VALIDATING};
use sim::process::Fault;
use sim::{pass, within};

use crate::timers::stays;

#[test]
fn an_agent_makes_a_persons_opening_again_until_its_end_and_not_after_close() {
    for (remedy, extent) in [("exempt", Exempt), ("drop", Drop), ("delete", Deleted)] {
        for is_closed_by_hand in [false, true] {
            sim::run(async |cluster| {
                let (_, original) = cluster.install("policy", &["pods"]).await;
                cluster.put(objects::namespace("extra"));
                let first = cluster.agent("");
                pass(10).await;
                let open = format!(
                    "open policy --remedy={remedy} --recovery-namespace=extra --for=5m --yes"
                );
                cluster.unwedge(&open, 0).await;
                let exempted = cluster.exempted(&original);
                drop(first);
                let agents = [0, 1].map(|node| cluster.on_node(node).agent(""));
                pass(20).await;
                cluster.put(original.clone());
                within(4, "the opening again", || {
                    cluster.extent(&original) == extent
                })
                .await;
                assert_eq!(cluster.exempted(&original), exempted);
                stays(&cluster, &original, extent, 100).await;
                if is_closed_by_hand {
                    cluster.unwedge("close policy", 0).await;
                }
                within(200, "the end", || cluster.is_as_before(&[&original])).await;
                stays(&cluster, &original, Closed, 300).await;
                let said: usize = agents
                    .iter()
                    .map(|agent| agent.count("again, as a person asked"))
                    .sum();
                assert_eq!(said, 1);
            });
        }
    }
}

#[test]
fn it_is_not_made_again_in_a_pause_or_by_an_agent_that_may_open_nothing() {
    for (flags, is_paused) in [
        ("", true),
        ("--remedy=none", false),
        ("--protect=policy", false),
    ] {
        sim::run(async |cluster| {
            let (_, original) = cluster.install("policy", &["pods"]).await;
            cluster.unwedge("open policy --yes", 0).await;
            if is_paused {
                cluster.unwedge("pause --for=1h", 0).await;
            }
            cluster.put(original.clone());
            let _agent = cluster.agent(flags);
            stays(&cluster, &original, Closed, 100).await;
        });
    }
}

#[test]
fn an_administrators_tool_that_keeps_reverting_it_is_not_fought() {
    sim::run(async |cluster| {
        let (_, original) = cluster.install("policy", &["pods"]).await;
        let agent = cluster.agent("");
        cluster.unwedge("open policy --yes", 0).await;
        for _ in 0..600 {
            if cluster.extent(&original) != Closed {
                cluster.put(original.clone());
            }
            pass(1).await;
        }
        assert!(
            agent.count("ERROR contested") > 0 && agent.count("WARN  opened") <= 16,
            "{}",
            agent.log()
        );
    });
}

#[test]
fn without_an_agent_open_outlasts_a_late_revert_or_fails() {
    for (is_by_its_owner, code) in [(true, 0), (false, 1)] {
        sim::run(async |cluster| {
            let (_, original) = cluster.install("policy", &["pods"]).await;
            let command = cluster.on_laptop().start("open policy --yes");
            while !command.has_ended() {
                pass(6).await;
                match is_by_its_owner {
                    true => _ = cluster.write_as_owner("policy", &original),
                    false => _ = cluster.put(original.clone()),
                }
            }
            let printed = command.exits(code).await;
            assert_eq!(cluster.extent(&original) == Exempt, is_by_its_owner);
            assert_eq!(
                printed.contains("no agent will open it again"),
                is_by_its_owner
            );
        });
    }
}

#[test]
fn someone_who_may_not_write_the_ledger_still_opens_and_is_told_that_it_may_not_last() {
    sim::run(async |cluster| {
        cluster.install("policy", &["pods"]).await;
        let _agent = cluster.agent("");
        let laptop = cluster.on_laptop().with_faults(|call| {
            match call.verb == "create" && call.key.is_webhook_configuration() {
                true => Fault::Status(403, "forbidden: User \"alice\" cannot create"),
                false => Fault::None,
            }
        });
        let printed = laptop.start("open policy --yes").exits(0).await;
        assert!(printed.contains("no agent will open it again"), "{printed}");
    });
}

#[test]
fn close_waits_until_every_configuration_is_back_with_its_rules() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        *backend.owns.borrow_mut() = Some(original);
        let hook = objects::hook("mutate.policy.svc", "policy", &["pods"]);
        let second = cluster
            .register(objects::configuration(MUTATING, "second", &[hook]))
            .await;
        cluster.unwedge("open policy --stop-backend --yes", 0).await;
        cluster.delete(MUTATING, "second");
        let command = cluster.on_laptop().start("close policy");
        pass(30).await;
        let mut empty = second.clone();
        empty["webhooks"] = Value::Null;
        cluster.put(empty);
        pass(30).await;
        assert!(!command.has_ended() && command.count("second to be back") > 0);
        cluster.put(second);
        command.exits(0).await;
    });
}

#[test]
fn a_configuration_that_is_gone_is_shown_until_it_is_back_uninstalled_or_dismissed() {
    for ending in ["back", "uninstalled", "dismissed"] {
        sim::run(async |cluster| {
            let (backend, original) = cluster.install("policy", &["pods"]).await;
            let agent = cluster.agent("");
            pass(10).await;
            backend.crash(&cluster);
            agent.says(5, "opened").await;
            assert!(
                cluster
                    .unwedge("status", 0)
                    .await
                    .contains("Open: validate.policy.svc-fail")
            );
            cluster.delete(VALIDATING, "policy");
            pass(3600).await;
            let status: Value = cluster.unwedge("status -o json", 0).await.parse().unwrap();
            assert_eq!(
                json!([status["unenforced"][0]["configuration"], status["open"]]),
                json!(["policy", []])
            );
            let page = cluster.unwedge("check", 1).await;
            assert!(page.starts_with("NOT ENFORCED: policy."), "{page}");
            cluster.unwedge("close --all --timeout=10s", 1).await;
            match ending {
                "back" => {
                    backend.is_crashing.set(false);
                    pass(30).await;
                    cluster.put(original);
                }
                "uninstalled" => cluster.delete("Service", &backend.service()),
                _ => {
                    let line = cluster.unwedge("status", 0).await;
                    let advised = sim::advice::command(&line, "--force");
                    cluster
                        .unwedge(advised.trim_start_matches("unwedge "), 0)
                        .await;
                }
            }
            pass(5).await;
            assert!(!cluster.unwedge("status", 0).await.contains("Not enforced"));
            cluster.unwedge("close --all", 0).await;
            let history = cluster.unwedge("history", 0).await;
            assert_eq!(
                history.contains("STILL NOT ENFORCED"),
                ending != "back",
                "{history}"
            );
        });
    }
}

#[test]
fn a_tool_that_creates_a_deleted_configuration_again_calls_for_no_guard() {
    sim::run(async |cluster| {
        let (backend, original) = cluster.install("policy", &["pods"]).await;
        backend.crash(&cluster);
        let agent = cluster.agent("--remedy=delete");
        for _ in 0..2 {
            within(10, "the deletion", || cluster.extent(&original) == Deleted).await;
            cluster.put(original.clone());
        }
        within(10, "the deletion", || cluster.extent(&original) == Deleted).await;
        backend.is_crashing.set(false);
        agent.says(30, "recovered").await;
        let line = "re-created validatingwebhookconfigurations/policy from its backup";
        assert_eq!((agent.count("guarded"), agent.count(line)), (0, 1));
    });
}
