//! The morning after: `history`, `report`, and a pause under a webhook that blocks everything.

use std::collections::BTreeSet;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use lab::api::{ADMIN_TOKEN, items, text};
use lab::engine::{Engine, FORBIDDEN};
use lab::incident::{WEBHOOK, kyverno_configuration};
use lab::objects::{self, Hook, MUTATING, configuration, object, path_of, rule};
use lab::tools::{self, Ran, ok, read, run_with_input, tool, write};
use lab::{Lab, Setup, wait};
use serde_json::{Value, json};
use unwedge_kube::file::to_base64;

use crate::outage::Outage;

lab::scenarios! {
    Alone:
        an_opening_is_accounted_for_from_the_history_and_the_audit_log;
}

const PASSWORD: &str = "hunter2-of-the-database";

fn an_opening_is_accounted_for_from_the_history_and_the_audit_log() {
    let Some(lab) = Lab::start(Setup {
        audits_everyone: true,
        ..Setup::default()
    }) else {
        return;
    };
    let engine = Engine::new("kyverno", "kyverno-svc");
    let mut workload = objects::workload("Deployment", "kyverno/engine", engine.label, 1);
    // So that the injector is in its way too.
    workload["spec"]["template"]["metadata"]["labels"]["inject"] = json!("no");
    lab.run_behind_service(&engine, &workload);
    let originals = register(&lab, &engine);
    go_through_an_automatic_opening(&lab, &engine, &originals);
    the_audit_log_names_exactly_what_skipped(&lab);
    without_it_or_with_part_of_it_the_report_says_so(&lab);
    the_fixes_mend_it(&lab);
    a_person_with_a_token_is_named_and_close_ends_with_the_summary(&lab);
    for original in &originals {
        lab.admin.delete(&path_of(original)).unwrap();
    }
    a_pause_works_under_a_dead_webhook_on_everything(&lab, &engine);
}

fn register(lab: &Lab, engine: &Engine) -> [Value; 2] {
    let rules = json!([
        rule(&["CREATE", "UPDATE"], &["pods", "services", "jobs"]),
        rule(&["*"], &["secrets"])
    ]);
    let not_ignored = json!({"matchExpressions": [{"key": "ignored", "operator": "DoesNotExist"}]});
    let not_by_bob =
        json!([{"name": "not-bob", "expression": "request.userInfo.username != 'bob'"}]);
    let validate = Hook::new(WEBHOOK, engine, &[])
        .except_in(&["kube-public"])
        .with("rules", rules)
        .with("objectSelector", not_ignored)
        .with("matchConditions", not_by_bob);
    let rules = json!([
        rule(&["CREATE"], &["pods"]),
        rule(&["CREATE", "UPDATE"], &["services"])
    ]);
    let inject = Hook::new("inject.lab.test", engine, &[])
        .with("rules", rules)
        .with(
            "objectSelector",
            json!({"matchExpressions": [{"key": "inject", "operator": "Exists"}]}),
        );
    for user in ["alice", "bob"] {
        lab.admin
            .ensure(&objects::binding("cluster-admin", "User", user, None));
    }
    [
        kyverno_configuration(validate),
        configuration(MUTATING, "injector", &[inject]),
    ]
    .map(|one| lab.register(&one))
}

fn pod(name: &str, labels: Value) -> Value {
    objects::pod(&format!("kube-system/{name}"), &labels)
}

fn secret(name: &str, labels: Value) -> Value {
    let rest = json!({"metadata": {"labels": labels}, "stringData": {"password": PASSWORD}});
    object("v1", "Secret", &format!("kube-system/{name}"), rest)
}

fn go_through_an_automatic_opening(lab: &Lab, engine: &Engine, originals: &[Value; 2]) {
    let [alice, bob] = ["alice", "bob"].map(|user| lab.admin.as_user(user, &[]));
    for earlier in [
        pod("before", json!({})),
        pod("edited", json!({})),
        secret("old", json!({})),
    ] {
        alice.ensure(&earlier);
    }
    let outage = Outage::begin(lab, engine);
    let agent = lab.agent(&[]);
    agent.logs("opened", &["inject.lab.test"]);
    agent.logs("opened", &[WEBHOOK]);
    for kind in originals.iter().map(|original| text(original, "/kind")) {
        lab.settle(kind);
    }

    // The backend's own pod may come just before the opening is confirmed, and then is not listed.
    lab.admin.ensure(&objects::workload(
        "Deployment",
        "kyverno/helper",
        "helper",
        1,
    ));
    wait::until("a controller's write", || lab.pods("kyverno").len() == 2);

    let forbidden = json!({"forbidden": "yes"});
    let mut generated = pod("", forbidden.clone());
    generated["metadata"]["generateName"] = json!("generated-");
    let mut service = objects::service("kube-system/plain", "nothing", 80);
    service["metadata"]["labels"] = json!({"inject": "please"});
    service["spec"]["type"] = json!("NodePort");
    let mut template = json!({"spec": pod("", json!({}))["spec"]});
    template["spec"]["restartPolicy"] = json!("Never");
    let skipping = [
        pod("forbidden", forbidden.clone()),
        pod("for-alice", json!({"forbidden": "for-alice"})),
        pod("unmutated", json!({"inject": "please"})),
        pod("brief", json!({})),
        secret("leaky", forbidden.clone()),
        object(
            "batch/v1",
            "Job",
            "kube-system/job",
            json!({"spec": {"template": template}}),
        ),
        generated,
        service,
    ];
    let never_covered = [
        pod("ignored", json!({"ignored": "yes"})),
        objects::pod("kube-public/excluded", &forbidden),
        object("v1", "ConfigMap", "kube-system/other", json!({})),
    ];
    skipping
        .iter()
        .chain(&never_covered)
        .for_each(|object| alice.ensure(object));
    bob.ensure(&pod("by-bob", json!({})));
    alice
        .merge(
            &path_of(&pod("edited", json!({}))),
            &json!({"metadata": {"labels": forbidden}}),
        )
        .unwrap();
    alice.delete(&path_of(&pod("brief", json!({})))).unwrap();
    alice.delete(&path_of(&secret("old", json!({})))).unwrap();
    alice
        .post(
            "/api/v1/namespaces/kube-system/pods?dryRun=All",
            &pod("dry", json!({})),
        )
        .unwrap();
    alice
        .create(&objects::pod("tenant/refused", &json!({})))
        .unwrap_err();
    lab.unwedge(&["report"])
        .exits(3)
        .says("STILL OPEN")
        .says("a dry run would skip it too");

    outage.end();
    agent.logs("recovered", &[]);
    lab.assert_healed(&[&originals[0], &originals[1]]);
    for kind in originals.iter().map(|original| text(original, "/kind")) {
        lab.settle(kind);
    }
    alice.ensure(&pod("after", json!({"inject": "please"})));
    wait::until("the history", || {
        lab.admin
            .get(&unwedge_daemon::resources::history::path())
            .is_ok_and(|history| history.to_string().contains("recovered"))
    });
    drop(agent);
    let _restarted = lab.agent(&[]);
    for namespace in ["default", "kube-system", "kyverno", "tenant"] {
        lab.admin
            .delete(&format!("/api/v1/namespaces/{namespace}/events"))
            .unwrap();
    }
    lab.unwedge(&["history"])
        .exits(0)
        .says("opened automatically by cp1")
        .says("deadlock: ")
        .says("its backend answers");
    // Its right to create a ConfigMap is for that one name.
    let other = object("v1", "ConfigMap", "kube-system/not-the-history", json!({}));
    let as_agent = lab.admin.as_user("unwedge", &[]);
    let applied = as_agent.call(
        "PATCH",
        &format!("{}?fieldManager=x", path_of(&other)),
        "application/apply-patch+yaml",
        &other,
    );
    assert_eq!(
        (
            as_agent.create(&other).unwrap_err().0,
            applied.unwrap_err().0
        ),
        (403, 403)
    );
}

fn audit_log(lab: &Lab) -> String {
    let log = read(lab.plane.hosts[0].directory.join("audit.log"));
    log[..=log.rfind('\n').unwrap()].to_owned()
}

/// Each write that is not routine, as `USER VERB RESOURCE/NAME VERDICT`.
fn notable(report: &Ran) -> BTreeSet<String> {
    let printed = report.json();
    let writes = items(&printed, "/writes")
        .iter()
        .filter(|write| write["routine"] == false);
    let row = |write| {
        let [user, verb, resource, name, verdict] =
            ["/user", "/verb", "/resource", "/name", "/verdict"].map(|field| text(write, field));
        let name = if name.starts_with("generated-") {
            "generated"
        } else {
            name
        };
        format!("{user} {verb} {resource}/{name} {verdict}")
            .trim()
            .to_owned()
    };
    writes.map(row).collect()
}

const SURVIVORS: [&str; 7] = [
    "create pods/forbidden denied",
    "create pods/generated denied",
    "create secrets/leaky denied",
    "create pods/unmutated mutated",
    "create services/plain mutated",
    "create jobs/job allowed",
    "create pods/for-alice denied",
];

fn the_audit_log_names_exactly_what_skipped(lab: &Lab) {
    // Rotated in the middle of the opening, with an overlap.
    let log = audit_log(lab);
    let line_before = |text: &str| log[..log.find(text).unwrap()].rfind('\n').unwrap() + 1;
    let mut rotated = GzEncoder::new(Vec::new(), Compression::fast());
    rotated
        .write_all(&log.as_bytes()[..line_before("\"leaky\"")])
        .unwrap();
    write(
        lab.directory.join("rotated/older.log.gz"),
        rotated.finish().unwrap(),
    );
    let words = ["report", "--audit-log=rotated", "--audit-log=-", "-o=json"];
    let newer = log[line_before("\"unmutated\"")..].replace('\n', "\r\n");
    let before = audit_log(lab).len();
    let report =
        run_with_input(lab.laptop(tools::unwedge()).args(words), newer.as_bytes()).exits(1);

    let others = [
        "create pods/brief gone",
        "delete secrets/old gone",
        "patch pods/edited denied",
    ];
    let expected = SURVIVORS
        .iter()
        .chain(&others)
        .map(|row| format!("alice {row}"));
    assert_eq!(notable(&report), expected.collect());
    let printed = report.json();
    let is_the_backend =
        |write: &&Value| write["namespace"] == "kyverno" && write["verb"] == "create";
    let backend = items(&printed, "/writes")
        .iter()
        .find(is_the_backend)
        .unwrap();
    assert!(
        text(backend, "/user").ends_with("replicaset-controller")
            && backend["verdict"] == "allowed",
        "{backend}"
    );
    assert!(
        items(&printed, "/warnings").iter().all(|warning| [
            "within a second",
            "left nothing to try"
        ]
        .iter()
        .any(|words| text(warning, "").contains(words))),
        "{printed}"
    );
    assert!(report.stdout.contains("not allowed to hold") && report.stdout.contains(FORBIDDEN));
    for leak in [PASSWORD, &to_base64(PASSWORD.as_bytes())[..12]] {
        assert!(!report.stdout.contains(leak), "{}", report.stdout);
    }
    for line in audit_log(lab)[before..]
        .lines()
        .map(|line| line.parse::<Value>().unwrap())
    {
        let is_ours = text(&line, "/userAgent").starts_with("unwedge/")
            && line["user"]["username"] == "admin";
        let is_harmless = matches!(text(&line, "/verb"), "get" | "list")
            || ["dryRun=All", "/proxy/inject"]
                .iter()
                .any(|part| text(&line, "/requestURI").contains(part));
        assert!(!is_ours || is_harmless, "{line}");
    }
    let file = write(lab.directory.join("whole.log"), log);
    let table = lab
        .unwedge(&["report", "--audit-log", file.to_str().unwrap()])
        .exits(1);
    println!(
        "{}",
        table
            .says("by admin as alice")
            .says("it missed metadata.labels.injected=yes")
            .stdout
    );
}

fn without_it_or_with_part_of_it_the_report_says_so(lab: &Lab) {
    let report = lab
        .unwedge(&["report", "-o=json"])
        .exits(1)
        .says("no deletion");
    let found = notable(&report);
    // Only the log knows whom to ask as, and whom the owner's condition spares.
    assert!(
        SURVIVORS[..6].iter().all(|row| found.contains(*row))
            && found.contains("update pods/edited denied"),
        "{found:?}"
    );
    assert!(
        ["before", "ignored", "excluded", "other"]
            .iter()
            .all(|name| !found.iter().any(|row| row.contains(name))),
        "{found:?}"
    );

    let log = audit_log(lab);
    let kept: Vec<&str> = log
        .lines()
        .filter(|line| !line.contains("\"secrets\""))
        .collect();
    write(
        lab.directory.join("partial.log"),
        kept.join("\n") + "\n{\"kind\":\"Eve",
    );
    lab.unwedge(&["report", "--audit-log=partial.log"])
        .exits(1)
        .says("kube-system/leaky")
        .says("the audit logs lack 1 write")
        .says(&format!(
            "1 cut or malformed line that could not be read, the first at line {}",
            kept.len() + 1
        ));
    write(lab.directory.join("empty.log"), "");
    lab.unwedge(&["report", "--audit-log=empty.log"])
        .says("lack the write that opened it");
    lab.unwedge(&["report", "--audit-log=etcd.log"])
        .exits(3)
        .says("no line of it is a Kubernetes audit event");
    lab.unwedge(&["report", "yesterday"])
        .exits(2)
        .says("no opening has the ID yesterday");
}

fn the_fixes_mend_it(lab: &Lab) {
    let words = ["report", "--audit-log=whole.log", "-o=json"];
    let report = lab.unwedge(&words).json();
    for fix in items(&report, "/writes")
        .iter()
        .filter_map(|write| write["fix"].as_str())
    {
        let script = fix.replace("kubectl", tool("kubectl").to_str().unwrap());
        ok(lab
            .laptop("sh".as_ref())
            .env("KUBE_EDITOR", "sed -i /forbidden:/d")
            .args(["-ec", &script]));
    }
    // What is gone by now cannot be tried, so that is no all-clear.
    let again = lab.unwedge(&words).exits(3);
    assert!(
        ["\"mutated\"", "\"denied\""]
            .iter()
            .all(|verdict| !again.stdout.contains(verdict)),
        "{}",
        again.stdout
    );
    let mended = lab.admin.current(&pod("unmutated", json!({}))).unwrap();
    assert_eq!(mended["metadata"]["labels"]["injected"], "yes");
}

fn a_person_with_a_token_is_named_and_close_ends_with_the_summary(lab: &Lab) {
    let token = write(lab.directory.join("token"), ADMIN_TOKEN);
    let reason = "--reason=an upgrade\u{1b}[2J";
    lab.unwedge(&[
        "open",
        WEBHOOK,
        "--remedy=drop",
        reason,
        "--yes",
        "--token-file",
        token.to_str().unwrap(),
    ])
    .exits(0);
    lab.tenant().ensure(&objects::pod(
        "tenant/slipped-in",
        &json!({"forbidden": "yes"}),
    ));
    lab.tenant()
        .ensure(&object("v1", "ConfigMap", "tenant/uncovered", json!({})));
    let closed = lab
        .unwedge(&["close", "--all"])
        .exits(0)
        .says("denied   pods tenant/slipped-in");
    assert!(!closed.stdout.contains("uncovered"), "{}", closed.stdout);
    lab.unwedge(&["history"])
        .says("opened manually by admin (an upgrade\\u{1b}[2J), remedy drop");
}

fn a_pause_works_under_a_dead_webhook_on_everything(lab: &Lab, engine: &Engine) {
    engine.behaviour().crashed = true;
    let everything = kyverno_configuration(Hook::on_everything(WEBHOOK, engine));
    lab.register(&everything);
    lab.assert_stuck_while(|| true);
    lab.unwedge(&["pause", "--for=1h"]).exits(0);
    let agent = lab.agent(&["--hold=0s"]);
    agent.logs("leaving", &["would open it, but the agents are paused"]);
    assert!(!lab.is_open(&everything));
    lab.unwedge(&["status"])
        .exits(1)
        .says("paused until")
        .says("by admin");
    lab.unwedge(&["resume"]).exits(0);
    lab.wait_until_open(&everything);
}
