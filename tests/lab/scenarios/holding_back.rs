//! Trouble where the right thing is to change nothing, or very little, and to say why.

use lab::engine::Engine;
use lab::incident::{GUARDED, WEBHOOK};
use lab::objects::{self, Hook, VALIDATING, condition, configuration, object};
use lab::{Lab, wait};
use serde_json::{Value, json};

use crate::following::follow;
use crate::outage::lose_pods;

lab::scenarios! {
    Pooled:
        a_tenant_cannot_get_a_healthy_webhook_opened,
        dead_webhooks_that_must_stay_closed,
        a_backend_in_default_is_exempted_only_by_flag,
        a_leftover_is_exempted_and_reported_but_never_dropped,
        a_short_restart_is_only_reported;
}

fn a_tenant_cannot_get_a_healthy_webhook_opened(lab: &mut Lab) {
    let (engine, _) = lab.install_kyverno(&GUARDED);
    let agent = lab.agent(&["--hold=1s", "--remedy=drop"]);

    // A slow answer lets a short ?timeout= put real failures into the API server's log.
    engine.behaviour().works_if = std::sync::Arc::new(|| {
        std::thread::sleep(std::time::Duration::from_millis(400));
        true
    });
    let tenant = lab.tenant();
    let attack = wait::every(100, move || {
        let lie = format!(
            "failed calling webhook \"{WEBHOOK}\": \u{1b}[2J\nWARN  opened: dial tcp 10.109.202.249:443: connect: operation not permitted"
        );
        let _ = tenant.create(&objects::warning(&lie));
        let _ = tenant.post(
            "/api/v1/namespaces/tenant/pods?timeout=200ms",
            &objects::pod("tenant/hasty", &json!({"forbidden": "yes"})),
        );
    });
    wait::until("real failures in the log", || lab.failed_calls().len() > 3);
    let line = agent.logs("leaving", &[WEBHOOK, "its backend is not down"]);
    follow(lab, &line, "check")
        .exits(0)
        .says("Nothing is seen to fail");
    lab.let_agent_reconsider();

    // A backend that demands a client certificate cannot be probed. That is not the same as down.
    engine.behaviour().tls = engine.certificate(30).tls(Some(&lab.plane.ca));
    lab.let_agent_reconsider();
    let report = lab
        .unwedge(&["check", "--probe=always", "-o", "json"])
        .json();
    assert_eq!(report["webhooks"][0]["agentWould"], Value::Null);
    // Nor is a certificate that only the probe rejects, whatever an Event claims.
    engine.behaviour().tls = Engine::new("kyverno", "kyverno-svc")
        .certificate(30)
        .tls(None);
    lab.tenant().ensure(&objects::warning(&format!(
        "failed calling webhook \"{WEBHOOK}\": x509: certificate signed by unknown authority"
    )));
    let events_only = lab.agent(&["--hold=1s", "--pod-logs=/nonexistent"]);
    drop(agent);
    events_only.logs("leaving", &["an Event in tenant says"]);
    lab.let_agent_reconsider();
    lab.assert_agent_wrote_nothing();

    // A forged denial is printed, and stays text.
    let forged = "\u{1b}[2J\nWARN  opened";
    drop((events_only, attack));

    lab.admin
        .delete("/api/v1/namespaces/tenant/events")
        .unwrap();
    lab.tenant().ensure(&objects::warning(&format!(
        "admission webhook \"{WEBHOOK}\" denied the request: internal error: {forged}"
    )));
    let reader = lab.agent(&["--pod-logs=/nonexistent", "--log-format=text"]);
    reader.prints(r"\u{1b}[2J\nWARN  opened");
    assert!(!reader.output().contains('\u{1b}') && !reader.output().contains("\nWARN  opened"));
}

fn a_short_restart_is_only_reported(lab: &mut Lab) {
    let (engine, _) = lab.install_kyverno(&["pods"]);
    let agent = lab.agent(&["--hold=10m"]);
    engine.behaviour().crashed = true;
    wait::until("a failed call", || !lab.policy_answers());
    agent.logs("leaving", &[WEBHOOK, "it may be a restart", "Next: wait"]);
    engine.behaviour().crashed = false;
    agent.logs(
        "recovered",
        &["answers again, with nothing opened by this agent"],
    );

    lab.assert_agent_wrote_nothing();
}

/// Registers a webhook on ConfigMaps, and makes one call to it fail.
fn fail_one_call(lab: &Lab, hook: Hook, namespace: &str, annotations: &Value) -> Value {
    let name = lab::api::text(&hook.0, "/name").to_owned();
    let mut configuration = configuration(VALIDATING, &name, &[hook]);
    configuration["metadata"]["annotations"] = annotations.clone();
    let stored = lab.register(&configuration);
    let _ = lab.admin.create(&object(
        "v1",
        "ConfigMap",
        &format!("{namespace}/{name}"),
        json!({}),
    ));
    stored
}

fn dead_webhooks_that_must_stay_closed(lab: &mut Lab) {
    let engine = lab.deploy_kyverno();
    engine.behaviour().crashed = true;
    let hook = |name: &str| Hook::new(name, &engine, &["configmaps"]);
    let full: Vec<Value> = (0..64)
        .map(|number| json!({"name": format!("c{number}"), "expression": "true"}))
        .collect();
    let originals = [
        fail_one_call(
            lab,
            hook("tenants.lab.test").only_in(&["tenant"]),
            "tenant",
            &json!({}),
        ),
        fail_one_call(
            lab,
            hook("fail-open.lab.test").with("failurePolicy", json!("Ignore")),
            "kube-system",
            &json!({}),
        ),
        fail_one_call(lab, hook("vault.lab.test"), "kube-system", &json!({})),
        fail_one_call(
            lab,
            hook("annotated.lab.test"),
            "kube-system",
            &json!({"unwedge/remedy": "none"}),
        ),
        fail_one_call(
            lab,
            hook("full.lab.test").with("matchConditions", full.into()),
            "kube-system",
            &json!({}),
        ),
    ];
    let agent = lab.agent(&["--hold=1s", "--protect=vault.*"]);
    agent.logs(
        "leaving",
        &[
            "tenants.lab.test",
            "blocks nothing vital",
            "kubectl -n kyverno logs",
        ],
    );
    agent.logs(
        "leaving",
        &[
            "fail-open.lab.test",
            "fails open before any caller gives up",
            "Next",
        ],
    );
    agent.logs(
        "leaving",
        &["vault.lab.test", "protected by --protect", "Next"],
    );
    agent.logs(
        "leaving",
        &[
            "annotated.lab.test",
            "protected by the annotation unwedge/remedy",
            "Next",
        ],
    );
    agent.logs(
        "cannot-open",
        &["full.lab.test", "at most 64", "--remedy delete"],
    );
    lab.let_agent_reconsider();
    originals
        .iter()
        .for_each(|original| assert_eq!(&lab.admin.current(original).unwrap(), original));
    // A new agent may enter the outage in its ledger first.
    let mut writes = lab.agent_writes();
    writes
        .retain(|call| call.verb != "create" || call.resource != "validatingwebhookconfigurations");
    assert!(writes.iter().all(|call| call.code == 422), "{writes:?}");
}

fn a_backend_in_default_is_exempted_only_by_flag(lab: &mut Lab) {
    let engine = lab.deploy("default", "policy", "Deployment");
    let original = lab.register(&configuration(
        VALIDATING,
        "policy",
        &[Hook::new("policy.lab.test", &engine, &["pods"]).except_in(&["kube-system"])],
    ));
    lose_pods(lab, &engine);
    lab.assert_stuck("default/policy");
    let agent = lab.agent(&["--hold=1s"]);
    let line = agent.logs(
        "leaving",
        &[
            "policy.lab.test",
            "its backend is in default, which tenants share",
            "--recovery-namespace default",
        ],
    );
    lab.let_agent_reconsider();
    lab.assert_agent_wrote_nothing();
    drop(agent);
    let agent = lab.agent(&["--recovery-namespace=default"]);
    lab.assert_healed(&[&original]);
    drop(agent);

    lose_pods(lab, &engine);
    lab.assert_stuck("default/policy");
    follow(lab, &line, "--recovery-namespace").exits(0);
    lab.unwedge(&["close", "--all"]).exits(0);
    lab.assert_healed(&[&original]);
}

fn a_leftover_is_exempted_and_reported_but_never_dropped(lab: &mut Lab) {
    lab.wait_for_services(&[lab::cluster::DNS, lab::cluster::SHOP]);
    let original = lab.register(&configuration(
        VALIDATING,
        "leftover",
        &[Hook::new(
            "gone.lab.test",
            &Engine::new("uninstalled", "gone"),
            &["pods"],
        )],
    ));
    lab.kill_pods("kube-system");
    lab.assert_stuck(lab::cluster::DNS);

    let (intruder, agent) = (lab.intruder(), lab.agent(&["--hold=1s", "--drop-after=1s"]));
    let line = agent.logs(
        "orphaned",
        &[
            "gone.lab.test",
            "kubectl delete validatingwebhookconfigurations/leftover",
        ],
    );
    lab.wait_for_services(&[lab::cluster::DNS]);
    lab.let_agent_reconsider();
    let now = lab.admin.current(&original).unwrap();
    // Anyone who may create namespaces could create that one.
    assert!(
        condition(&now)
            .is_some_and(|expression| expression.contains("kube-system")
                && !expression.contains("uninstalled")),
        "{now}"
    );
    assert_eq!(
        lab.unwedge(&["check", "-o", "json"]).exits(1).json()["webhooks"][0]["state"],
        "orphaned"
    );
    intruder.assert_kept_out();
    follow(lab, &line, "delete").exits(0);
    agent.logs("closed", &["gone.lab.test", "it no longer exists"]);
}
