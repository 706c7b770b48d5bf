//! `open`, `close` and `bounce`, from a laptop.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use lab::engine::{BROKEN, Engine};
use lab::incident::{CONFIGURATION, KYVERNO, WEBHOOK};
use lab::objects::{self, Hook, MUTATING, configuration, path_of, without};
use lab::tools::{self, Ran, run_with_input};
use lab::{Lab, wait};
use serde_json::{Value, json};

use crate::following::follow;
use crate::outage::Outage;
use crate::owners::guard_like_kyverno;

lab::scenarios! {
    Pooled:
        the_emergency_runbook_asks_stops_and_is_undone,
        delete_writes_a_backup_that_kubectl_applies,
        bounce_cures_a_webhook_that_is_up_but_broken,
        a_tenants_mark_is_ignored_and_kubectl_alone_undoes_an_opening,
        a_stopped_backend_is_scaled_back_before_its_webhook_closes,
        what_an_agent_holds_is_deleted_by_hand_and_returns_exempted;
}

const LEDGER: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/unwedge-ledger";

pub fn deployment(lab: &Lab, name: &str) -> Value {
    lab.admin
        .get(&format!(
            "/apis/apps/v1/namespaces/kyverno/deployments/{name}"
        ))
        .unwrap()
}

pub fn scale(lab: &Lab, replicas: usize) {
    lab.kubectl(&[
        "-n",
        "kyverno",
        "scale",
        "deployment/engine",
        &format!("--replicas={replicas}"),
    ])
    .exits(0);
    wait::until("the replicas", || lab.endpoints(KYVERNO) == replicas);
}

/// Like Kyverno, it deletes its configuration when it is scaled to 0, and creates it when it starts.
pub fn own_configuration_like_kyverno(lab: &Lab, engine: &Engine, original: &Value) {
    let (admin, path) = (lab.admin.clone(), path_of(original));
    engine.behaviour().on_stop = Arc::new(move || _ = admin.delete(&path));
    let (admin, fresh) = (
        lab.admin.clone(),
        without(
            original.clone(),
            &["uid", "resourceVersion", "managedFields"],
        ),
    );
    engine.behaviour().starts_if =
        Arc::new(move || !admin.create(&fresh).is_err_and(|refusal| refusal.0 != 409));
}

fn at_a_terminal(lab: &Lab, arguments: &str, typed: &str) -> Ran {
    let command = format!("{} {arguments}", tools::unwedge().display());
    run_with_input(
        lab.laptop("script".as_ref()).args([
            "--quiet",
            "--return",
            "--command",
            &command,
            "/dev/null",
        ]),
        typed.as_bytes(),
    )
}

fn the_emergency_runbook_asks_stops_and_is_undone(lab: &mut Lab) {
    let (engine, original) = lab.install_kyverno(&["pods", "deployments"]);
    let neighbour = lab.register(&configuration(
        MUTATING,
        "not-named",
        &[Hook::new("mutate.kyverno.svc-fail", &engine, &["pods"])],
    ));
    scale(lab, 2);
    let owner = guard_like_kyverno(lab, &original);
    lab.unwedge(&["open", CONFIGURATION, "--yes"])
        .exits(1)
        .says(&format!(
            "has reverted it. Next: unwedge open {CONFIGURATION} --stop-backend"
        ));
    engine.behaviour().on_stop = Arc::new(move || owner.store(false, Relaxed));

    let words = [
        "open",
        "kyverno-*",
        "--remedy",
        "drop",
        "--stop-backend",
        "--for",
        "30m",
    ];
    lab.unwedge(&["open", "kyvern0-*", "--yes"])
        .exits(1)
        .says("no configuration or webhook is named kyvern0-*");
    lab.unwedge(&words)
        .exits(2)
        .says("will enforce nothing for anyone")
        .says(WEBHOOK)
        .says("mutate.kyverno.svc-fail")
        .says("no terminal");
    let typed = words.map(|word| format!("'{word}'")).join(" ");
    at_a_terminal(lab, &typed, "\n")
        .exits(1)
        .says("kyverno/engine (now 2)")
        .says("not confirmed");
    assert!(lab.policy_answers() && !lab.is_open(&neighbour));

    at_a_terminal(lab, &typed, "y\n")
        .exits(0)
        .says("No agent has answered, so nothing will undo this");
    lab.unwedge(&[&words[..], &["--yes"]].concat()).exits(0);
    assert!(lab.pods("kyverno").is_empty());
    lab.tenant().ensure(&objects::pod(
        "tenant/slipped-in",
        &json!({"forbidden": "yes"}),
    ));
    let report = lab.unwedge(&["check", "-o", "json"]).exits(1).json();
    assert_eq!(
        (
            &report["webhooks"][1]["state"],
            &report["stopped"][0]["replicas"]
        ),
        (&json!("open"), &json!(2))
    );

    lab.unwedge(&["close", "kyverno-*"])
        .exits(0)
        .says("back to 2")
        .says("tenant/slipped-in");
    assert!(lab.endpoints(KYVERNO) > 0);
    lab.assert_healed(&[&neighbour]);
    assert_eq!(
        lab.admin.current(&original).unwrap()["webhooks"],
        original["webhooks"]
    );
    assert!(!deployment(lab, "engine").to_string().contains("unwedge/"));
    lab.unwedge(&["close", "--all"])
        .exits(0)
        .says("nothing is open or stopped");
}

fn delete_writes_a_backup_that_kubectl_applies(lab: &mut Lab) {
    let (_, original) = lab.install_kyverno(&["pods"]);
    let words = ["open", "kyverno-*", "--remedy=delete", "--yes"];
    lab.unwedge(&[&words[..], &["--backup-dir=/nonexistent"]].concat())
        .exits(1)
        .says("nothing was deleted");
    assert!(lab.policy_answers());

    // From one remedy to another, and back, nothing of ours may end up in the backup.
    lab.unwedge(&["open", "kyverno-*", "--yes"]).exits(0);
    lab.unwedge(&words).exits(0);
    lab.unwedge(&["open", "kyverno-*", "--remedy=drop", "--yes"])
        .exits(0);
    lab.unwedge(&["close", "--all"]).exits(0);
    lab.assert_recreated(&original);

    // The docs' way to restore from the backup in the cluster.
    lab.unwedge(&words).exits(0);
    let script =
        tools::documented("operating.md", "unwedge-backup-NAME").replace("NAME", CONFIGURATION);
    tools::ok(lab.laptop("sh".as_ref()).args(["-ec", &script]));
    lab.unwedge(&["close", "--all"]).exits(0);
    wait::until("the policy to answer", || lab.policy_answers());

    let printed = lab.unwedge(&words).exits(0).stdout;
    lab.unwedge(&words).exits(0);
    let file = printed
        .lines()
        .find_map(|line| line.split_once("kubectl apply -f "))
        .unwrap()
        .1;
    wait::until("the deletion", || lab.try_forbidden_pod().is_ok());
    lab.kubectl(&["apply", "-f", file]).exits(0);
    lab.kubectl(&["apply", "-f", file]).exits(0);
    lab.unwedge(&["close", "--all"]).exits(0);
    assert!(lab.backups().is_empty() && lab.policy_answers());
    assert_eq!(
        lab.admin.current(&original).unwrap()["webhooks"],
        original["webhooks"]
    );
}

fn bounce_cures_a_webhook_that_is_up_but_broken(lab: &mut Lab) {
    let (engine, original) = lab.install_kyverno(&["pods"]);
    engine.behaviour().broken = true;
    let agent = lab.agent(&["--hold=0s"]);
    lab.admin.ensure(&objects::workload(
        "StatefulSet",
        "tenant/postgres",
        "postgres",
        1,
    ));
    agent.logs("denying", &[BROKEN]);
    let has_database = || {
        lab.admin
            .get("/api/v1/namespaces/tenant/pods/postgres-0")
            .is_ok()
    };
    wait::until("more denials", || {
        lab.unwedge(&["check", "-o", "json"]).json()["webhooks"][0]["denials"]["count"].as_u64()
            > Some(5)
    });
    let page = lab
        .unwedge(&["check"])
        .exits(1)
        .says(BROKEN)
        .says(&format!("unwedge bounce {CONFIGURATION}"));
    lab.assert_agent_wrote_nothing();
    assert!(!has_database());

    let intruder = lab.intruder();
    follow(lab, &page.stdout, "bounce")
        .exits(0)
        .says("[1/2]")
        .says("[2/2]")
        .says("bounced");
    wait::until("the database", has_database);
    lab.unwedge(&["check"])
        .exits(0)
        .says("a dry run now meets none");
    lab.assert_healed(&[&original]);
    intruder.assert_kept_out();
}

fn a_tenants_mark_is_ignored_and_kubectl_alone_undoes_an_opening(lab: &mut Lab) {
    let (_, original) = lab.install_kyverno(&["pods"]);
    let bait = objects::posing_as_stopped("bait", 50);
    lab.tenant().ensure(&bait);
    lab.unwedge(&["bounce", WEBHOOK, "--remedy=drop", "--yes"])
        .exits(0);
    lab.unwedge(&["close", "--all"])
        .exits(0)
        .says("tenant/bait proves nothing");
    assert_eq!(lab.admin.current(&bait).unwrap()["spec"]["replicas"], 0);

    // The undo that the docs give for someone who has only kubectl.
    lab.unwedge(&["open", WEBHOOK, "--yes"]).exits(0);
    let docs = tools::read(tools::repository().join("docs/operating.md"));
    let patch = docs
        .split("--patch '")
        .nth(1)
        .unwrap()
        .split('\'')
        .next()
        .unwrap()
        .replace("WEBHOOK", WEBHOOK);
    lab.kubectl(&[
        "patch",
        "validatingwebhookconfiguration",
        CONFIGURATION,
        "--patch",
        &patch,
    ])
    .exits(0);
    lab.assert_restored(&original);
}

fn a_stopped_backend_is_scaled_back_before_its_webhook_closes(lab: &mut Lab) {
    let (_, original) = lab.install_kyverno(&["deployments", "replicasets"]);
    let agent = lab.agent(&[]);
    lab.unwedge(&["open", WEBHOOK, "--stop-backend", "--for=6s", "--yes"])
        .exits(0);
    agent.logs("scaled-back", &["scaled kyverno/engine back to 1"]);
    lab.wait_for_services(&[KYVERNO]);
    lab.assert_restored(&original);
    wait::until("the ledger to go", || lab.admin.get(LEDGER).is_err());
}

fn what_an_agent_holds_is_deleted_by_hand_and_returns_exempted(lab: &mut Lab) {
    let (engine, original) = lab.install_kyverno(&["pods"]);
    let outage = Outage::begin(lab, &engine);
    let agent = lab.agent(&[]);
    lab.wait_until_open(&original);
    lab.unwedge(&["open", WEBHOOK, "--remedy=delete", "--for=4s", "--yes"])
        .exits(0);
    agent.logs("narrowed", &[WEBHOOK]);
    assert!(lab.is_open(&original));
    outage.end();
    lab.assert_recreated(&original);

    let line = agent.logs("re-created", &[CONFIGURATION, "from its backup"]);
    follow(lab, &line, "kubectl delete").exits(0);
    assert!(lab.admin.current(&original).is_err());
}
