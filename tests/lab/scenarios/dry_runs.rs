//! What `check` makes of its own dry runs: one that is slow, skipped or not allowed proves only what it proves.

use std::sync::Arc;
use std::time::Duration;

use lab::api::{items, text};
use lab::engine::{BROKEN, Engine};
use lab::objects::{self, Hook, VALIDATING, configuration, object};
use lab::tools::repository;
use lab::{Lab, wait};
use serde_json::{Value, json};

use crate::following::{check_says, follow};

lab::scenarios! {
    Pooled:
        a_hanging_webhook_fails_twenty_checks_of_twenty_and_its_neighbour_none,
        a_slow_webhook_is_no_failure_of_its_own_or_of_another,
        a_dead_webhook_that_dry_runs_skip_is_found,
        a_viewer_who_may_not_try_goes_by_the_servers_count_and_an_event,
        a_tenants_word_is_no_internal_error_and_probe_never_sends_nothing;
}

/// A backend of this name, with a webhook on tenants' pods. The server counts failed calls by a webhook's name for
/// as long as it runs, so each scenario has its own.
fn install(lab: &Lab, name: &str, change: impl FnOnce(Hook) -> Hook) -> Engine {
    let engine = lab.deploy(name, "policy", "Deployment");
    let hook = Hook::new(&format!("{name}.lab.test"), &engine, &["pods"]).only_in(&["tenant"]);
    lab.register(&configuration(VALIDATING, name, &[change(hook)]));
    engine
}

fn report_a_failure(lab: &Lab, name: &str) {
    lab.tenant().ensure(&objects::warning(&format!(
        r#"failed calling webhook "{name}.lab.test": EOF"#
    )));
}

fn row<'a>(report: &'a Value, name: &str) -> &'a Value {
    items(report, "/webhooks")
        .iter()
        .find(|row| row["configuration"] == name)
        .unwrap()
}

fn a_hanging_webhook_fails_twenty_checks_of_twenty_and_its_neighbour_none(lab: &mut Lab) {
    let engine = install(lab, "hanging", |hook| hook);
    install(lab, "bystander", |hook| hook);
    report_a_failure(lab, "bystander");
    engine.behaviour().hangs = true;
    let pod = objects::pod("tenant/any", &json!({}));
    wait::until("a call to hang", || {
        lab.admin
            .post("/api/v1/namespaces/tenant/pods?dryRun=All&timeout=2s", &pod)
            .is_err_and(|refusal| matches!(refusal.0, 0 | 504) || refusal.1.contains("deadline"))
    });
    let lab = &*lab;
    std::thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| {
                let report = lab.unwedge(&["check", "-o", "json"]).exits(1).json();
                let (hanging, bystander) = (row(&report, "hanging"), row(&report, "bystander"));
                assert!(
                    hanging["state"] == "failing" && text(hanging, "/cause").contains("hang"),
                    "{hanging}"
                );
                assert!(
                    bystander["state"] != "failing" && bystander["error"].is_null(),
                    "{bystander}"
                );
            });
        }
    });
}

fn a_slow_webhook_is_no_failure_of_its_own_or_of_another(lab: &mut Lab) {
    let slow = install(lab, "slow", |hook| hook.with("timeoutSeconds", json!(20)));
    install(lab, "quick", |hook| hook.with("timeoutSeconds", json!(3)));
    install(lab, "lenient", |hook| {
        hook.with("timeoutSeconds", json!(3))
            .with("failurePolicy", json!("Ignore"))
    });
    slow.behaviour().works_if = Arc::new(|| {
        std::thread::sleep(Duration::from_secs(6));
        true
    });
    report_a_failure(lab, "quick");
    let report = lab.unwedge(&["check", "-o", "json"]).exits(0).json();
    assert!(
        items(&report, "/webhooks")
            .iter()
            .all(|row| row["state"] == "healthy"),
        "{report}"
    );
}

fn a_dead_webhook_that_dry_runs_skip_is_found(lab: &mut Lab) {
    let real_only = json!([{"name": "real", "expression": "!request.dryRun"}]);
    let engine = install(lab, "skipped", |hook| {
        hook.with("matchConditions", real_only)
    });
    let forbidden = objects::pod("tenant/real", &json!({"forbidden": "yes"}));
    let is_refused_with = |words: &str| {
        lab.tenant()
            .create(&forbidden)
            .is_err_and(|refusal| refusal.1.contains(words))
    };
    engine.behaviour().crashed = true;
    wait::until("a failed call", || is_refused_with("connection refused"));
    check_says(lab, &[], &["skipped/policy: failing", "connection refused"]);

    engine.behaviour().crashed = false;
    wait::until("a denial", || is_refused_with("denied the request"));
    let page = lab
        .unwedge(&["check"])
        .exits(0)
        .says("UNKNOWN")
        .says("no dry run is known to reach it");
    assert!(!page.stdout.contains("Nothing is seen to fail"));
}

fn a_viewer_who_may_not_try_goes_by_the_servers_count_and_an_event(lab: &mut Lab) {
    lab.apply_file(&repository().join("manifests/rbac-view.yaml"));
    lab.admin
        .ensure(&objects::binding("unwedge-view", "User", "viewer", None));
    let viewer = format!(
        "--kubeconfig={}",
        lab.kubeconfig("viewer", None, &lab.admin.server).display()
    );
    let engine = install(lab, "viewed", |hook| hook.except_in(&["viewed"]));
    report_a_failure(lab, "viewed");
    let page = lab
        .unwedge(&["check", &viewer])
        .exits(0)
        .says("UNKNOWN")
        .says("you may not make a dry run");
    assert!(!page.stdout.contains("cannot read"), "{page:?}");

    engine.behaviour().crashed = true;
    wait::until("the engine to stop", || !lab.policy_answers());
    lab.tenant()
        .ensure(&objects::workload("Deployment", "tenant/new", "new", 1));
    check_says(
        lab,
        &[&viewer],
        &[
            "viewed/policy: failing",
            "by reports",
            "you may not make a dry run",
        ],
    );
}

fn a_tenants_word_is_no_internal_error_and_probe_never_sends_nothing(lab: &mut Lab) {
    let engine = lab.deploy_kyverno();
    lab.register(&configuration(
        VALIDATING,
        "quoting",
        &[Hook::new(
            "quoting.lab.test",
            &engine,
            &["pods", "configmaps"],
        )],
    ));
    let agent = lab.agent(&[]);
    let contents = json!({"metadata": {"labels": {"forbidden": "yes"}}, "data": {"mode": "panic: connection refused"}});
    let refusal = lab
        .tenant()
        .create(&object("v1", "ConfigMap", "tenant/any", contents))
        .unwrap_err();
    assert!(refusal.1.contains("panic"), "{refusal:?}");
    let on_node = format!("--pod-logs={}", lab.plane.hosts[0].pod_logs().display());
    wait::until("the denial to be logged", || {
        lab.plane.hosts[0].log().contains("panic")
    });
    for probe in ["--probe=never", "--probe=auto"] {
        assert!(
            !lab.unwedge(&["check", &on_node, probe])
                .exits(0)
                .stdout
                .contains("internal error")
        );
    }

    engine.behaviour().broken = true;
    assert!(lab.try_forbidden_pod().unwrap_err().1.contains(BROKEN));
    let line = agent.logs("denying", &[]);
    assert!(line.contains(BROKEN), "{line}");
    let calls = engine.behaviour().calls.len();
    lab.unwedge(&["check", &on_node, "--probe=never"])
        .exits(1)
        .says(BROKEN);
    assert_eq!(engine.behaviour().calls.len(), calls);
    follow(lab, &line, "check")
        .exits(1)
        .says("unwedge bounce quoting");
}
