//! What `check` and the log say during an outage, and whether following their advice ends it.

use std::sync::Arc;

use lab::api::text;
use lab::engine::{BROKEN, Engine, FORBIDDEN};
use lab::incident::{CONFIGURATION, GUARDED, KYVERNO, WEBHOOK, kyverno_configuration};
use lab::objects::{self, Hook, VALIDATING, configuration};
use lab::{Lab, Setup, wait};
use serde_json::{Value, json};

use crate::following::follow;
use crate::runbooks::scale;

lab::scenarios! {
    Pooled:
        each_fault_is_named_and_its_advice_mends_it,
        a_missing_path_is_quoted_with_the_refused_write,
        a_policy_that_does_its_job_is_not_mentioned,
        no_restart_is_advised_while_a_new_pod_could_not_start;
    Alone:
        the_audit_log_names_a_denied_write_and_a_restore_fits_one_screen;
}

/// As people paste it: without the breaks that fit it to the screen.
fn first_lines(page: &str, count: usize) -> String {
    let lines: Vec<&str> = page.lines().take(count).map(str::trim).collect();
    lines.join(" ")
}

/// The API server keeps its connections, and checks a certificate only when it dials.
fn present(lab: &Lab, engine: &Engine, tls: Arc<rustls::ServerConfig>) {
    engine.behaviour().crashed = true;
    let is_refused = || {
        lab.try_forbidden_pod()
            .is_err_and(|refusal| refusal.1.contains("dial tcp"))
    };
    wait::until("a refused connection", is_refused);
    engine.behaviour().tls = tls;
    engine.behaviour().crashed = false;
    wait::until("a connection", || !is_refused());
}

/// Shows that pods are refused with this error, and that `check` quotes it and gives this cause and step.
#[track_caller]
fn assert_named(lab: &Lab, error: &str, cause: &str, next: &str) {
    wait::until(error, || {
        lab.try_forbidden_pod()
            .is_err_and(|refusal| refusal.1.contains(error))
    });
    let row = wait::some(error, || {
        let row = lab.unwedge(&["check", "-o", "json"]).exits(1).json()["webhooks"][0].clone();
        // Without endpoints, a laptop makes no call of its own.
        (text(&row, "/error").contains(error)
            || row["readyReplicas"] != 1 && row["error"].is_null())
        .then_some(row)
    });
    assert!(
        text(&row, "/cause").contains(cause) && text(&row, "/next").contains(next),
        "{row}"
    );
    assert!(!row.to_string().contains("bounce"), "{row}");
}

/// The reports of failed calls are still there.
#[track_caller]
fn assert_mended(lab: &Lab) {
    wait::until("the policy to answer", || lab.policy_answers());
    lab.unwedge(&["check"])
        .exits(0)
        .says("Nothing is seen to fail");
}

fn each_fault_is_named_and_its_advice_mends_it(lab: &mut Lab) {
    let engine = lab.deploy_kyverno();
    let sound = Hook::new(WEBHOOK, &engine, &["pods"])
        .only_in(&["tenant"])
        .with("timeoutSeconds", json!(2));
    let stored = lab.register(&kyverno_configuration(sound.clone()));
    let configure = |changes: Value| {
        let mut webhook = sound.0.clone();
        for (pointer, value) in changes.as_object().unwrap() {
            let (parent, key) = pointer.rsplit_once('/').unwrap();
            webhook.pointer_mut(parent).unwrap()[key] = value.clone();
        }
        lab.admin
            .merge(&objects::path_of(&stored), &json!({"webhooks": [webhook]}))
            .unwrap();
    };

    let garbage = unwedge_kube::file::to_base64(b"not a certificate");
    for (pointer, value, error, cause, next) in [
        (
            "/clientConfig/service/path",
            json!("/status/404"),
            "could not find the requested resource",
            "does not serve the webhook's path",
            "correct the path",
        ),
        (
            "/clientConfig/service/path",
            json!("/status/500"),
            "an error on the server",
            "HTTP status 500",
            "kubectl -n kyverno logs service/kyverno-svc",
        ),
        (
            "/clientConfig/service/path",
            json!("/status/418"),
            "status code 418",
            "HTTP status 418",
            "logs",
        ),
        (
            "/clientConfig/service/path",
            json!("/status/200"),
            "json parse error",
            "no admission review",
            "logs",
        ),
        (
            "/clientConfig/service/port",
            json!(8443),
            "8443",
            "port that the webhook names",
            "correct the webhook's clientConfig",
        ),
        (
            "/clientConfig/service/name",
            json!("gone"),
            "not found",
            "Service does not exist",
            "kubectl",
        ),
        (
            "/clientConfig/caBundle",
            json!(garbage),
            "unable to load root certificates",
            "holds no certificate",
            "into the caBundle",
        ),
        (
            "/clientConfig",
            json!({"url": "https://policy.invalid/"}),
            "lookup policy.invalid",
            "cannot resolve",
            "use a name",
        ),
    ] {
        configure(json!({pointer: value}));
        assert_named(lab, error, cause, next);
        configure(json!({}));
        assert_mended(lab);
    }

    let good = || engine.certificate(30).tls(None);
    for (tls, error, cause, next) in [
        (
            engine.certificate(-1).tls(None),
            "certificate has expired",
            "has expired",
            "renew its certificate",
        ),
        (
            engine.ca.server(&["other.test"], 30).tls(None),
            "valid for other.test",
            "for another name",
            "for kyverno-svc.kyverno.svc",
        ),
        (
            engine.certificate(30).tls(Some(&lab.plane.ca)),
            "certificate required",
            "demands a client certificate",
            "turn that off",
        ),
    ] {
        present(lab, &engine, tls);
        assert_named(lab, error, cause, next);
        present(lab, &engine, good());
        assert_mended(lab);
    }

    engine.behaviour().hangs = true;
    assert_named(lab, "deadline exceeded", "hang", "firewall");
    engine.behaviour().hangs = false;
    assert_mended(lab);
    engine.behaviour().crashed = true;
    assert_named(
        lab,
        "connection refused",
        "nothing takes the connection",
        "targetPort",
    );
    engine.behaviour().crashed = false;
    assert_mended(lab);
    scale(lab, 0);
    assert_named(
        lab,
        "failed calling webhook",
        "no ready endpoints",
        "scale deployment/engine --replicas=1",
    );
    scale(lab, 1);
    assert_mended(lab);

    let reinstalled = Engine::new("kyverno", "kyverno-svc");
    present(lab, &engine, reinstalled.certificate(30).tls(None));
    assert_named(
        lab,
        "unknown authority",
        "does not vouch",
        "put the CA of its certificate into the caBundle",
    );
    configure(json!({"/clientConfig/caBundle": reinstalled.ca.base64()}));
    assert_mended(lab);
}

fn a_missing_path_is_quoted_with_the_refused_write(lab: &mut Lab) {
    let engine = lab.deploy_kyverno();
    let mut hook = Hook::new(WEBHOOK, &engine, &["pods"]);
    hook.0["clientConfig"]["service"]["path"] = json!("/status/404");
    lab.register(&kyverno_configuration(hook));
    let agent = lab.agent(&["--hold=1s"]);
    lab.tenant().ensure(&objects::workload(
        "StatefulSet",
        "tenant/postgres",
        "postgres",
        1,
    ));
    agent.logs(
        "leaving",
        &[
            "WARN",
            "does not serve the webhook's path",
            "could not find the requested resource",
            "a restart will not help",
        ],
    );
    wait::until("an Event", || {
        lab.admin
            .get("/api/v1/namespaces/tenant/events")
            .unwrap()
            .to_string()
            .contains("FailedCreate")
    });
    lab.unwedge(&["check"])
        .exits(1)
        .says("create pods in tenant, by the controller of StatefulSet postgres");
    assert!(!agent.log().contains("bounce") && !agent.log().contains("tenant can cause"));
    lab.assert_agent_wrote_nothing();
}

fn a_policy_that_does_its_job_is_not_mentioned(lab: &mut Lab) {
    lab.install_kyverno(&["pods"]);
    let agent = lab.agent(&["--hold=1s"]);
    let mut forbidden = objects::workload("Deployment", "tenant/forbidden", "forbidden", 1);
    forbidden["spec"]["template"]["metadata"]["labels"]["forbidden"] = json!("true");
    lab.tenant().ensure(&forbidden);
    wait::until("many denials", || {
        let report = lab.unwedge(&["check", "-o", "json"]).exits(0).json();
        report["webhooks"][0]["denials"]["count"].as_u64() > Some(10)
    });
    assert!(!lab.unwedge(&["check"]).exits(0).stdout.contains("bounce"));
    // The same message is reported once it keeps a part of the cluster from running.
    assert_eq!(agent.mentions(WEBHOOK), 0);
    forbidden["metadata"]["namespace"] = json!("kube-system");
    lab.admin.ensure(&forbidden);
    agent.logs(
        "denying",
        &[
            "create pods in kube-system",
            FORBIDDEN,
            "make its policy allow that write",
        ],
    );
    assert!(!agent.log().contains("bounce"));
}

fn no_restart_is_advised_while_a_new_pod_could_not_start(lab: &mut Lab) {
    let (engine, _) = lab.install_kyverno(&["pods"]);
    engine.behaviour().broken = true;
    assert!(lab.try_forbidden_pod().unwrap_err().1.contains(BROKEN));
    lab.unwedge(&["check"])
        .exits(1)
        .says(BROKEN)
        .says("unwedge bounce");
    lab.kubectl(&["cordon", "cp1"]).exits(0);
    let page = lab.unwedge(&["check"]).exits(1).says("Do not restart it");
    assert!(!page.stdout.contains("unwedge bounce"));
}

fn the_audit_log_names_a_denied_write_and_a_restore_fits_one_screen() {
    let Some(mut lab) = Lab::start(Setup {
        audits_everyone: true,
        ..Setup::default()
    }) else {
        return;
    };
    let (engine, _) = lab.install_kyverno(&[&GUARDED[..], &["namespaces"]].concat());
    an_operator_is_denied_the_namespace_of_the_cni(&lab);

    for product in 0..33 {
        let name = format!("addon-{product}");
        let backend = Engine::new("kube-system", &name);
        lab.admin
            .ensure(&objects::service(&backend.name(), "dns", 443));
        let hook = |number: usize| {
            Hook::new(
                &format!("hook-{number}.{name}.lab.test"),
                &backend,
                &["widgets"],
            )
        };
        lab.admin
            .ensure(&configuration(VALIDATING, &name, &[0, 1, 2].map(hook)));
    }
    lab.deadlock();
    let page = lab.unwedge(&["check"]).exits(1).stdout;
    let top = first_lines(&page, 10);
    let next = format!("unwedge open {CONFIGURATION}");
    for piece in [
        "FAILING: 100 of 100",
        &format!("{KYVERNO}: deadlock"),
        "its own webhook blocks writing them",
        &next,
    ] {
        assert!(top.contains(piece), "{piece} is not at the top of:\n{page}");
    }
    assert!(
        page.lines().count() <= 24 && page.lines().all(|line| line.chars().count() <= 100),
        "{page}"
    );

    follow(&lab, &page, "open").exits(0);
    lab.wait_for_services(&[&engine.name()]);
    follow(&lab, &page, "close").exits(0);
    wait::until("the policy to answer", || lab.policy_answers());
}

/// It leaves no Event, and the API server's own log names no write.
fn an_operator_is_denied_the_namespace_of_the_cni(lab: &Lab) {
    lab.admin.ensure(&objects::namespace("operator"));
    lab.bind_account("operator", "tigera", "cluster-admin");
    let audit_log = lab.audit_flag();
    let agent = lab.agent(&[&audit_log]);
    let mut namespace = objects::namespace("calico-system");
    namespace["metadata"]["labels"] = json!({"forbidden": "yes"});
    lab.admin
        .as_account("operator", "tigera")
        .create(&namespace)
        .unwrap_err();

    let write = "create namespaces calico-system, by system:serviceaccount:operator:tigera";
    agent.logs(
        "denying",
        &[write, "not allowed to hold", "a restart will not help"],
    );
    lab.unwedge(&["check"]).exits(0);
    let page = lab.unwedge(&["check", &audit_log]).exits(1).says(write);
    assert!(!page.stdout.contains("bounce") && !agent.log().contains("bounce"));

    // Without the audit log, denials count once no node is ready.
    let blind = lab.agent(&[]);
    lab.kubectl(&["cordon", "cp1"]).exits(0);
    let worker = objects::object("v1", "Node", "worker", json!({}));
    lab.admin.ensure(&worker);
    for _ in 0..10 {
        lab.admin
            .as_account("operator", "tigera")
            .create(&namespace)
            .unwrap_err();
    }
    let line = blind.logs("denying", &["no node is ready"]);
    std::fs::copy(
        lab.plane.hosts[0].directory.join("audit.log"),
        lab.directory.join("audit.log"),
    )
    .unwrap();
    follow(lab, &line, "--audit-log").exits(1).says(write);
    lab.admin.delete(&objects::path_of(&worker)).unwrap();
    lab.kubectl(&["uncordon", "cp1"]).exits(0);
}
