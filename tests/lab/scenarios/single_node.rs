//! Draining and upgrading a cluster's only node.

use lab::engine::Engine;
use lab::incident::{KYVERNO, WEBHOOK, kyverno_configuration};
use lab::objects::{self, Hook, rule};
use lab::tools::{Ran, repository};
use lab::{Lab, wait};
use serde_json::{Value, json};

use crate::runbooks::{deployment, own_configuration_like_kyverno, scale};

lab::scenarios! {
    Pooled:
        an_administrator_outside_system_masters_is_warned_of_the_drain,
        a_prepared_upgrade_survives_a_backend_that_deletes_its_configuration,
        an_unprepared_drain_finishes_and_the_cordon_is_reported,
        uncordon_waits_for_a_reboot_and_leaves_a_working_cluster_alone;
}

fn install(lab: &Lab) -> (Engine, Value) {
    let engine = lab.deploy_kyverno();
    let rules = json!([rule(&["CREATE", "DELETE"], &["pods", "pods/eviction"])]);
    let original = lab.register(&kyverno_configuration(
        Hook::new(WEBHOOK, &engine, &[])
            .with("rules", rules)
            .except_in(&["kyverno", "kube-system"]),
    ));
    (engine, original)
}

pub fn drain(lab: &Lab) -> Ran {
    lab.kubectl(&["drain", "cp1", "--ignore-daemonsets", "--timeout=20s"])
}

/// A drain that happens to reach the engine first.
pub fn evict_the_engine(lab: &Lab) {
    lab.kubectl(&[
        "drain",
        "cp1",
        "--timeout=2m",
        "--pod-selector",
        lab::engine::LABEL,
    ])
    .exits(0);
    wait::until("the engine to be gone", || lab.backends(KYVERNO) == 0);
}

/// The machine cannot be rebooted, so the cordon is dated before its boot instead.
pub fn pretend_to_have_rebooted(lab: &Lab) {
    wait::until("the cordon to be backdated", || {
        let mut node = lab.admin.get("/api/v1/nodes/cp1").unwrap();
        for entry in node["metadata"]["managedFields"].as_array_mut().unwrap() {
            entry["time"] = json!("2001-01-01T00:00:00Z");
        }
        // The server ignores a change of these times alone.
        node["metadata"]["labels"]["lab/rebooted"] = json!("true");
        lab.admin.replace(&node).is_ok()
    });
}

fn is_cordoned(lab: &Lab) -> bool {
    lab.admin.get("/api/v1/nodes/cp1").unwrap()["spec"]["unschedulable"] == true
}

fn a_prepared_upgrade_survives_a_backend_that_deletes_its_configuration(lab: &mut Lab) {
    let (engine, original) = install(lab);
    scale(lab, 2);
    lab.admin.ensure(&objects::workload(
        "Deployment",
        "kyverno/reports",
        "reports",
        3,
    ));
    own_configuration_like_kyverno(lab, &engine, &original);

    for _retry in 0..2 {
        lab.unwedge(&[
            "open",
            "kyverno-*",
            "--stop-backend",
            "--whole-namespace",
            "--for=2h",
            "--yes",
        ])
        .exits(0);
        assert!(lab.pods("kyverno").is_empty() && lab.admin.current(&original).is_err());
    }
    drain(lab).exits(0);
    lab.kubectl(&["uncordon", "cp1"]).exits(0);
    lab.unwedge(&["close", "kyverno-*"]).exits(0);
    assert_eq!(
        ["engine", "reports"].map(|name| deployment(lab, name)["spec"]["replicas"].clone()),
        [2, 3]
    );
    lab.assert_healed(&[]);
}

fn an_unprepared_drain_finishes_and_the_cordon_is_reported(lab: &mut Lab) {
    let (_, original) = install(lab);
    evict_the_engine(lab);
    drain(lab).exits(1).says("failed calling webhook");

    let (intruder, agent) = (lab.intruder(), lab.agent(&[]));
    lab.wait_until_open(&original);
    lab.settle(objects::VALIDATING);
    let eviction = objects::object(
        "policy/v1",
        "Eviction",
        lab::api::text(&lab.pods("tenant")[0], "/metadata/name"),
        json!({}),
    );
    let path = format!(
        "/api/v1/namespaces/tenant/pods/{}/eviction",
        lab::api::text(&eviction, "/metadata/name")
    );
    assert!(
        lab.tenant()
            .post(&path, &eviction)
            .unwrap_err()
            .1
            .contains("failed calling webhook")
    );
    // Talos drains a node under that node's own name.
    lab.admin.as_node("cp1").post(&path, &eviction).unwrap();
    drain(lab).exits(0);
    agent.logs(
        "waiting",
        &["INFO", "once the drain or the upgrade is over"],
    );
    assert_eq!(agent.errors(), 0);
    pretend_to_have_rebooted(lab);
    let line = agent.logs(
        "needs-you",
        &[
            "ERROR",
            "cp1, the only node, is cordoned, so kyverno/kyverno-svc cannot start",
            "Next: kubectl uncordon cp1",
        ],
    );
    lab.let_agent_reconsider();
    assert!(is_cordoned(lab), "uncordoning is off by default");

    crate::following::follow(lab, &line, "uncordon").exits(0);
    lab.assert_healed(&[&original]);
    intruder.assert_kept_out();
}

fn uncordon_waits_for_a_reboot_and_leaves_a_working_cluster_alone(lab: &mut Lab) {
    lab.apply_file(&repository().join("manifests/rbac-uncordon.yaml"));
    let engine = lab.deploy_kyverno();
    // It covers nodes, so it would refuse the uncordon too.
    let original = lab.register(&kyverno_configuration(Hook::new(
        WEBHOOK,
        &engine,
        &["pods", "nodes"],
    )));
    lab.kubectl(&["cordon", "cp1"]).exits(0);
    crate::outage::lose_pods(lab, &engine);
    lab.assert_stuck(KYVERNO);

    let agent = lab.agent(&["--uncordon"]);
    agent.logs("waiting", &["kubectl uncordon cp1"]);
    wait::until("a pending pod", || {
        lab.pods("kyverno")
            .iter()
            .any(|pod| pod["status"]["phase"] == "Pending")
    });
    lab.let_agent_reconsider();
    assert!(is_cordoned(lab), "a drain in progress was disturbed");
    drop(agent);

    // Another node takes pods, though not the engine's.
    lab.admin.ensure(&objects::object(
        "v1",
        "Node",
        "other",
        json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}),
    ));
    lab.add_node("other");
    pretend_to_have_rebooted(lab);
    let agent = lab.agent(&["--uncordon"]);
    lab.let_agent_reconsider();
    assert!(is_cordoned(lab), "a cordon in a working cluster was lifted");

    lab.kubelets.remove("other");
    lab.admin.delete("/api/v1/nodes/other").unwrap();
    agent.logs(
        "uncordoned",
        &["uncordoned cp1", "Undo: kubectl cordon cp1"],
    );
    lab.assert_healed(&[&original]);
}

fn an_administrator_outside_system_masters_is_warned_of_the_drain(lab: &mut Lab) {
    install(lab);
    lab.admin
        .ensure(&objects::binding("cluster-admin", "User", "alice", None));
    let alice = format!(
        "--kubeconfig={}",
        lab.kubeconfig("alice", None, &lab.admin.server).display()
    );
    let open = |flags: &[&str]| {
        lab.unwedge(&[&["open", "kyverno-*", "--stop-backend", "--yes"], flags].concat())
            .exits(0)
            .stdout
    };
    let drain_as_alice = || {
        lab.kubectl(&[
            &alice,
            "drain",
            "cp1",
            "--ignore-daemonsets",
            "--timeout=20s",
        ])
    };
    assert!(!open(&["--dry-run"]).contains("under your name"));
    assert!(
        open(&[&alice])
            .contains("a drain under your name will be refused. For that, pass --remedy drop")
    );
    drain_as_alice().exits(1);
    assert!(!open(&[&alice, "--remedy=drop"]).contains("under your name"));
    lab.settle(objects::VALIDATING);
    drain_as_alice().exits(0);
}
