//! An owner that reverts an opening at once, empties its configuration, or deletes it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lab::api::text;
use lab::cluster::API;
use lab::container::LONGEST_BACK_OFF;
use lab::engine::Engine;
use lab::hard_engine::{self, Habits};
use lab::incident::{CONFIGURATION, ENDPOINT_KEYS, GUARDED, KYVERNO, WEBHOOK, usual_hook};
use lab::objects::{self, Hook, condition, path_of};
use lab::pki::Pair;
use lab::{Lab, wait};
use serde_json::{Value, json};

use crate::outage::agent_heals;

lab::scenarios! {
    Pooled:
        an_opening_is_held_against_an_owner_that_reverts_before_it_is_ready,
        the_guard_gives_way_to_an_owner_that_exits_when_refused,
        a_person_is_guarded_too_and_an_uninstall_leaves_no_guard,
        the_guard_lets_a_healthy_owners_new_policy_through,
        an_owner_that_empties_its_configuration_is_reported,
        bounce_keeps_tenants_out_where_stopping_does_not_and_says_so,
        with_the_first_releases_rbac_it_heals_and_says_once_what_it_lacks;
}

const GUARD: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/unwedge-guard";

/// The engine runs, and is not ready until the result is set. Its webhook blocks its own slice.
fn reverting_owner(lab: &mut Lab, habits: Habits) -> (Engine, Value, Arc<AtomicBool>) {
    let (engine, original) =
        lab.install_hard_engine(habits, |engine| Hook::new(WEBHOOK, engine, &GUARDED));
    let may_be_ready = Arc::new(AtomicBool::new(false));
    let is_allowed = may_be_ready.clone();
    engine.behaviour().starts_if = Arc::new(move || is_allowed.load(Relaxed));
    lab.restart_containers();
    wait::until("the engine to stop", || !lab.policy_answers());
    lab.admin
        .delete("/apis/discovery.k8s.io/v1/namespaces/kyverno/endpointslices")
        .unwrap();
    lab.assert_stuck(KYVERNO);
    (engine, original, may_be_ready)
}

fn assert_unguarded(lab: &Lab) {
    wait::until("the guard to go", || {
        let left = lab.kubectl(&[
            "get",
            "validatingadmissionpolicies,validatingadmissionpolicybindings",
            "-o=name",
        ]);
        left.exits(0).stdout.is_empty()
    });
}

/// Waits until the owner's revert is refused, and the webhook stays open.
fn wait_until_held(lab: &Lab, original: &Value) {
    let dry_run = format!("{}?dryRun=All", path_of(original));
    let owner = lab.admin.as_account("kyverno", "engine");
    wait::until("the guard to hold", || {
        let revert = owner.merge(&dry_run, &json!({"webhooks": original["webhooks"]}));
        revert.is_err_and(|refusal| refusal.1.contains("unwedge holds this webhook open"))
    });
}

fn an_opening_is_held_against_an_owner_that_reverts_before_it_is_ready(lab: &mut Lab) {
    let (_, original, may_be_ready) = reverting_owner(lab, Habits::default());
    let (intruder, agent) = (lab.intruder(), lab.agent(&[]));
    agent.logs(
        "guarded",
        &["guarded the openings, which were reverted, against the ServiceAccounts of kyverno"],
    );
    wait_until_held(lab, &original);

    let dry_run = format!("{}?dryRun=All", path_of(&original));
    let revert = json!({"webhooks": original["webhooks"]});
    let owner = lab.admin.as_account("kyverno", "engine");
    let mut rotation = revert.clone();
    rotation["webhooks"][0]["clientConfig"]["caBundle"] = json!(Pair::authority("new", 1).base64());
    lab.bind_account("kube-system", "helm", "cluster-admin");
    let helm = lab.admin.as_account("kube-system", "helm");
    wait::until("another account's upgrade", || {
        helm.merge(&dry_run, &revert).is_ok()
    });
    lab.admin
        .merge(&dry_run, &revert)
        .expect("an administrator's undo");
    owner.merge(&dry_run, &rotation).expect("a new CA");
    let spares_bob =
        json!([{"name": "not-bob", "expression": "request.userInfo.username != 'bob'"}]);
    for (field, value) in [
        ("timeoutSeconds", json!(3)),
        ("matchConditions", spares_bob),
        ("name", json!("renamed.lab.test")),
    ] {
        let mut changed = revert.clone();
        changed["webhooks"][0][field] = value;
        owner.merge(&dry_run, &changed).expect(field);
    }
    let mut without_rules = revert.clone();
    without_rules["webhooks"][0]["rules"] = json!([]);
    owner
        .merge(&dry_run, &without_rules)
        .expect_err("taking its rules away");
    owner
        .merge(&dry_run, &json!({"metadata": {"labels": {"a": "b"}}}))
        .expect("an edit that keeps the opening");
    owner
        .merge(&dry_run, &json!({"webhooks": null}))
        .expect_err("emptying it");
    owner
        .call(
            "DELETE",
            &path_of(&original),
            "application/json",
            &json!({"dryRun": ["All"]}),
        )
        .expect("an uninstall");

    may_be_ready.store(true, Relaxed);
    agent.logs("recovered", &[]);
    lab.assert_healed(&[]);
    assert_unguarded(lab);
    assert_eq!(
        lab.admin.current(&original).unwrap()["webhooks"],
        original["webhooks"]
    );
    assert_eq!(agent.count("contested"), 0);
    intruder.assert_kept_out();
}

fn the_guard_gives_way_to_an_owner_that_exits_when_refused(lab: &mut Lab) {
    let habits = Habits {
        exits_when_refused: true,
        ..Habits::default()
    };
    let (_, original, may_be_ready) = reverting_owner(lab, habits);
    let (intruder, agent) = (lab.intruder(), lab.agent(&[]));
    agent.logs("giving-way", &["kyverno/kyverno-svc exited"]);
    assert_unguarded(lab);
    may_be_ready.store(true, Relaxed);
    wait::until("the owner to run on", || {
        lab.pods("kyverno").iter().any(lab::kubelet::is_running)
    });
    intruder.assert_kept_out();
    assert!(lab.admin.current(&original).is_ok());
}

fn a_person_is_guarded_too_and_an_uninstall_leaves_no_guard(lab: &mut Lab) {
    let (_, original, _) = reverting_owner(lab, Habits::default());
    lab.unwedge(&["open", CONFIGURATION, "--yes"])
        .exits(0)
        .says("guarded");
    wait_until_held(lab, &original);
    lab.unwedge(&["close", "--all", "--force"]).exits(0);
    assert!(lab.admin.get(GUARD).is_err() && !lab.is_open(&original));

    let agent = lab.agent(&[]);
    wait_until_held(lab, &original);
    lab.kubectl(&[
        "-n",
        "kyverno",
        "delete",
        "deployment/engine",
        "--cascade=foreground",
    ])
    .exits(0);
    lab.admin.delete(&path_of(&original)).unwrap();
    assert_unguarded(lab);
    agent.logs("unguarded", &[]);
    assert!(lab.admin.current(&original).is_err());
}

fn the_guard_lets_a_healthy_owners_new_policy_through(lab: &mut Lab) {
    let (engine, original) = lab.install_kyverno(&["pods"]);
    lab.bind_account("kyverno", "engine", "cluster-admin");
    let (owner, agent) = (lab.admin.as_account("kyverno", "engine"), lab.agent(&[]));
    agent.logs("ready", &[]);
    lab.unwedge(&["open", CONFIGURATION, "--yes"])
        .exits(0)
        .says("The agent on cp1");
    let publish =
        |webhooks: &Value| owner.merge(&path_of(&original), &json!({"webhooks": webhooks}));
    // It reverts only after the command has ended.
    for _ in 0..2 {
        wait::until("the revert", || publish(&original["webhooks"]).is_ok());
        lab.wait_until_open(&original);
    }
    agent.logs("opened", &["again, as a person asked until"]);
    wait_until_held(lab, &original);
    for command in ["check", "status"] {
        lab.unwedge(&[command])
            .says("Guarded: the admission policy unwedge-guard")
            .says("Open:");
    }

    let hooks = [
        Hook::new(WEBHOOK, &engine, &["pods", "configmaps"]),
        Hook::new("added.lab.test", &engine, &["secrets"]),
    ];
    publish(&json!(hooks.map(|hook| hook.0))).expect("a new rule and a new webhook");
    lab.wait_until_open(&original);
    lab.settle(objects::VALIDATING);
    for kind in ["ConfigMap", "Secret"] {
        let forbidden = objects::object(
            "v1",
            kind,
            "tenant/forbidden",
            json!({"metadata": {"labels": {"forbidden": "yes"}}}),
        );
        assert!(
            lab.admin
                .create(&forbidden)
                .unwrap_err()
                .1
                .contains("not allowed to hold")
        );
    }
    lab.unwedge(&["close", "--all"]).exits(0);
    assert_unguarded(lab);
    agent.logs("unguarded", &[]);
    assert_eq!(
        (lab.is_open(&original), agent.count("recovered")),
        (false, 0)
    );
}

fn an_owner_that_empties_its_configuration_is_reported(lab: &mut Lab) {
    let (_, original) = lab.install_hard_engine(
        Habits {
            empties: true,
            ..Habits::default()
        },
        usual_hook,
    );
    lab.runtime.settings().first_back_off = LONGEST_BACK_OFF;
    lab.reboot_without(&ENDPOINT_KEYS);
    lab.crash_looping_pod("kyverno");
    let stale = hard_engine::lease(0);
    lab.admin.merge(&path_of(&stale), &stale).unwrap();
    lab.assert_stuck(API);
    let agent = lab.agent(&[]);
    agent.logs("not-enforced", &[CONFIGURATION, "has been emptied"]);
    assert!(
        agent
            .logs("recovered", &[])
            .ends_with("kyverno-svc 1. Nothing is open")
    );
    assert!(lab.policy_answers());
    lab.assert_healed(&[]);
    assert!(condition(&lab.admin.current(&original).unwrap()).is_none());
}

fn bounce_keeps_tenants_out_where_stopping_does_not_and_says_so(lab: &mut Lab) {
    let (_, original) = lab.install_hard_engine(Habits::default(), |engine| {
        Hook::new(WEBHOOK, engine, &GUARDED)
    });
    let pod = || text(&lab.pods("kyverno")[0], "/metadata/name").to_owned();
    let before = pod();
    lab.kubectl(&["cordon", "cp1"]).exits(0);
    lab.unwedge(&["bounce", CONFIGURATION, "--yes"])
        .exits(1)
        .says("a new pod could not start: no node is ready and schedulable");
    assert!(pod() == before && lab.policy_answers());
    lab.kubectl(&["uncordon", "cp1"]).exits(0);

    let intruder = lab.intruder();
    lab.unwedge(&["bounce", CONFIGURATION, "--yes"])
        .exits(0)
        .says(&format!("deleted pod kyverno/{before}"));
    lab.assert_healed(&[]);
    assert_unguarded(lab);
    assert_eq!(
        lab.admin.current(&original).unwrap()["metadata"]["uid"],
        original["metadata"]["uid"]
    );
    intruder.assert_kept_out();

    let stopped = lab
        .unwedge(&["open", CONFIGURATION, "--stop-backend", "--yes"])
        .exits(0);
    let stopped = stopped
        .says("may delete its own as it stops")
        .says("not enforced");
    assert!(
        !stopped.stdout.contains("tenants are still refused"),
        "{stopped:?}"
    );
    wait::until("a forbidden pod to be admitted", || {
        lab.try_forbidden_pod().is_ok()
    });
    lab.unwedge(&["close", "--all"]).exits(0);
    lab.assert_healed(&[]);
}

fn with_the_first_releases_rbac_it_heals_and_says_once_what_it_lacks(lab: &mut Lab) {
    let role = |file: &str| {
        let manifest = lab::tools::read(lab::tools::repository().join(file));
        let role = lab::talos::documents(&manifest).remove(0);
        lab.admin
            .merge(&objects::path_of(&role), &json!({"rules": role["rules"]}))
            .unwrap();
    };
    role("tests/sim/fixtures/f9d99e9/rbac.yaml");
    let (engine, original) = lab.install_kyverno(&GUARDED);
    lab.lose_endpoints(&engine);
    let log = agent_heals(lab, &[], &[&original]);
    assert_eq!(
        log.matches("optional permissions missing").count(),
        1,
        "{log}"
    );
    assert!(
        !log.contains("ERROR") && !log.contains("cannot read"),
        "{log}"
    );
    role("manifests/rbac.yaml");
}
