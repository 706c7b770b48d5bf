//! The restore deadlock (class C4), under each source of evidence, remedy and version.

use lab::disaster::Address;
use lab::hard_engine::Habits;
use lab::incident::{ENDPOINT_KEYS, GUARDED, KYVERNO, WEBHOOK, deadlocking_hook};
use lab::objects::condition;
use lab::{Lab, Setup, wait};
use serde_json::Value;

lab::scenarios! {
    Pooled:
        a_snapshot_without_endpoints_heals_and_no_forbidden_pod_gets_in,
        events_alone_are_enough,
        delete_backs_up_heals_and_re_creates,
        none_writes_nothing_and_drop_heals,
        on_a_healthy_cluster_it_writes_nothing_even_across_a_restart,
        it_may_start_before_the_api_server_and_the_log_alone_is_enough;
    Alone:
        an_untouched_snapshot_heals_on_a_new_address,
        an_untouched_snapshot_heals_on_the_same_address,
        it_heals_an_ipv6_cluster,
        it_heals_kubernetes_1_29_from_a_json_log,
        on_kubernetes_1_25_exempt_cannot_open_and_delete_heals;
}

fn an_untouched_snapshot_heals(setup: Setup, address: Address, cause: &str) {
    let Some(mut lab) = Lab::start(setup) else {
        return;
    };
    let (hook, stuck) = deadlocking_hook(address);
    let (_, original) = lab.install_hard_engine(Habits::default(), hook);
    let snapshot = lab.snapshot();
    lab.recover_from(&snapshot, address);
    lab.plane.start();
    lab.assert_stuck(stuck);
    if address == Address::New {
        let has_tried = || {
            lab.plane.hosts[0]
                .log()
                .contains("unable to sync kubernetes service")
        };
        wait::until("the API server to try to publish itself", has_tried);
        lab.agent(&["--remedy=none"])
            .logs("deadlock", &[cause, "refused the write of them"]);
    }

    lab.recover_from(&snapshot, address);
    let (intruder, agent) = (lab.intruder(), lab.agent(&["--hold=1h"]));
    agent.logs("waiting-for-api", &[]);
    lab.plane.start();
    agent.logs("recovered", &["kyverno-svc 1. Nothing is open"]);
    assert!(lab.is_serving(KYVERNO) && lab.policy_answers());
    lab.assert_healed(&[&original]);
    intruder.assert_kept_out();
    agent.logs("deadlock", &["WARN", cause]);
    assert_eq!(agent.errors(), 0);
    print!("{}", agent.log());
}

const API_IS_STALE: &str =
    "default/kubernetes has out-of-date endpoints, and the webhook of kyverno/kyverno-svc";

fn an_untouched_snapshot_heals_on_a_new_address() {
    an_untouched_snapshot_heals(Setup::default(), Address::New, API_IS_STALE);
}

fn an_untouched_snapshot_heals_on_the_same_address() {
    let cause = "kyverno/kyverno-svc has out-of-date endpoints, and its own webhook";
    an_untouched_snapshot_heals(Setup::default(), Address::Same, cause);
}

/// Returns the agent's log.
fn heals(lab: &Lab, original: &Value, flags: &[&str]) -> String {
    let (intruder, agent) = (lab.intruder(), lab.agent(flags));
    lab.assert_healed(&[original]);
    agent.logs(
        "recovered",
        &["API 1 backend, DNS 2, kyverno-svc 1. Nothing is open"],
    );
    intruder.assert_kept_out();
    wait::until("the requeues to leave no trace", || {
        let services = Value::from(lab.admin.list("/api/v1/services").unwrap());
        !services.to_string().contains("unwedge")
    });
    assert_eq!((agent.count("opened"), agent.count("closed")), (1, 1));
    agent.log()
}

fn a_snapshot_without_endpoints_heals_and_no_forbidden_pod_gets_in(lab: &mut Lab) {
    let (_, original) = lab.install_kyverno(&GUARDED);
    lab.deadlock();
    let log = heals(lab, &original, &[]);
    let mut story = vec![
        "INFO  unwedge 0.2.0 on cp1, remedy exempt, credential valid for 365 days; waiting for 127.0.0.1:6443",
        "WARN  failing: validate.kyverno.svc-fail, ",
        "WARN  deadlock: ",
        "WARN  opened validate.kyverno.svc-fail for recovery writes only; tenants are still refused.",
        "INFO  closed validate.kyverno.svc-fail after ",
    ];
    assert!(
        story
            .iter()
            .map(|line| log.find(line).expect(line))
            .is_sorted(),
        "{log}"
    );
    story = vec![
        "INFO  API server v1.34.",
        "; permissions ok; 1 fail-closed webhook",
    ];
    if lab.has_maps {
        story.push("dial 10.109.202.249:443: operation not permitted; the probe agrees");
    }
    story
        .iter()
        .for_each(|line| assert!(log.contains(line), "{line}\n{log}"));
    assert!(
        lab.agent_writes()
            .iter()
            .any(|call| call.resource == "services/status")
    );
}

fn events_alone_are_enough(lab: &mut Lab) {
    let (engine, original) = lab.install_kyverno(&GUARDED);
    lab.lose_endpoints(&engine);
    let log = heals(lab, &original, &["--pod-logs=/nonexistent"]);
    assert_eq!(log.matches("cannot read /nonexistent").count(), 1, "{log}");
}

fn it_heals_an_ipv6_cluster() {
    let Some(mut lab) = Lab::start(Setup {
        ipv6: true,
        ..Setup::default()
    }) else {
        return;
    };
    let (_, original) = lab.install_kyverno(&GUARDED);
    lab.deadlock();
    if lab.has_maps {
        lab.agent(&["--remedy=none"]).logs(
            "unrouted",
            &["bpf: no backends for [fd00:96::1]:443 (API), [fd00:96::a]:53 (DNS), [fd00:96::"],
        );
    }
    let (intruder, agent) = (lab.intruder(), lab.agent(&[]));
    agent.logs("recovered", &["API 1 backend, DNS 2, kyverno-svc 1"]);
    lab.assert_healed(&[&original]);
    intruder.assert_kept_out();
}

fn it_heals_kubernetes_1_29_from_a_json_log() {
    let setup = Setup {
        version: "1.29",
        api_flags: &["--logging-format=json"],
        ..Setup::default()
    };
    an_untouched_snapshot_heals(setup, Address::New, API_IS_STALE);
}

fn it_may_start_before_the_api_server_and_the_log_alone_is_enough(lab: &mut Lab) {
    let (_, original) = lab.install_kyverno(&["pods", "endpointslices", "endpoints", "events"]);
    // With Events blocked too, none can name the webhook.
    lab.restore_without(&ENDPOINT_KEYS);
    // The evidence must come from the next boot's pod directory.
    std::fs::remove_dir_all(lab.plane.hosts[0].pod_logs()).unwrap();
    let (intruder, agent) = (lab.intruder(), lab.agent(&[]));
    agent.logs("waiting-for-api", &["127.0.0.1:6443"]);
    lab.plane.start();
    lab.assert_healed(&[&original]);
    agent.logs("recovered", &[]);
    assert_eq!(agent.count("waiting-for-api"), 1);
    assert!(!lab.failed_calls().is_empty());
    intruder.assert_kept_out();
}

fn none_writes_nothing_and_drop_heals(lab: &mut Lab) {
    let (_, original) = lab.install_kyverno(&GUARDED);
    lab.deadlock();
    let watcher = lab.agent(&["--remedy=none"]);
    watcher.logs("leaving", &[WEBHOOK, "would open it", "Next: unwedge open"]);
    if lab.has_maps {
        watcher.logs("unrouted", &["bpf: no backends for 10.96.0.1:443 (API), 10.96.0.10:53 (DNS), 10.109.202.249:443 (kyverno/kyverno-svc)"]);
    }
    lab.let_agent_reconsider();
    lab.assert_agent_wrote_nothing();
    assert!(!lab.is_serving(KYVERNO));
    drop(watcher);

    let agent = lab.agent(&["--remedy=drop"]);
    assert_eq!(condition(&lab.wait_until_open(&original)), Some("false"));
    lab.assert_healed(&[&original]);
    agent.logs("opened", &["for everyone"]);
}

fn on_kubernetes_1_25_exempt_cannot_open_and_delete_heals() {
    let Some(mut lab) = Lab::start(Setup {
        version: "1.25",
        ..Setup::default()
    }) else {
        return;
    };
    let (_, original) = lab.install_kyverno(&GUARDED);
    lab.deadlock();
    let exempting = lab.agent(&[]);
    exempting.logs(
        "cannot-open",
        &[
            "ERROR",
            WEBHOOK,
            "drops match conditions",
            "--remedy delete",
        ],
    );
    lab.assert_restored(&original);
    assert!(!lab.is_serving(KYVERNO));
    drop(exempting);
    delete_heals(&lab, &original);

    let name = original["metadata"]["name"].as_str().unwrap();
    let refused = lab.unwedge(&["open", name, "--yes"]).exits(1);
    crate::following::follow(&lab, &refused.stderr, "--remedy delete").exits(0);
    assert!(lab.admin.current(&original).is_err());
}

fn delete_backs_up_heals_and_re_creates(lab: &mut Lab) {
    let (engine, original) = lab.install_kyverno(&GUARDED);
    lab.lose_endpoints(&engine);
    delete_heals(lab, &original);
}

fn delete_heals(lab: &Lab, original: &Value) {
    let agent = lab.agent(&["--remedy=delete"]);
    wait::until("the deletion", || lab.admin.current(original).is_err());
    let backup = lab.backups().remove(0);
    assert!(
        backup["webhooks"].is_null() && backup["metadata"]["labels"].is_null(),
        "{backup}"
    );
    let saved = backup["metadata"]["annotations"]["unwedge/backup"]
        .as_str()
        .unwrap();
    assert_eq!(
        serde_json::from_str::<Value>(saved).unwrap()["webhooks"],
        original["webhooks"]
    );
    agent.logs("recovered", &[]);
    lab.assert_healed(&[]);
    lab.assert_recreated(original);
}

fn on_a_healthy_cluster_it_writes_nothing_even_across_a_restart(lab: &mut Lab) {
    let (_, original) = lab.install_kyverno(&["pods"]);
    let mut agent = lab.agent(&["--hold=0s"]);
    agent.logs(
        "ready",
        &["permissions ok; 1 fail-closed webhook, none open"],
    );
    // A watch that keeps failing would turn into polling.
    let watches = || {
        lab.agent_calls()
            .into_iter()
            .filter(|call| call.verb == "watch" && !call.is_self_test())
    };
    wait::until("four watches", || watches().count() >= 4);
    assert!(
        watches().all(|watch| !watch.ended),
        "{:?}",
        watches().collect::<Vec<_>>()
    );

    lab.plane.hosts[0].boot();
    wait::until("the agent to reconnect", || agent.count("ready") == 2);
    wait::until("the policy to answer", || lab.policy_answers());
    assert_eq!(agent.terminate(), Some(0));
    lab.assert_agent_wrote_nothing();
    assert_eq!(lab.admin.current(&original).unwrap(), original);
    assert_eq!(agent.errors(), 0);
}
