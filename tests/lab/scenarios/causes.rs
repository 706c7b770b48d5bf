//! The real cause of an outage that is no deadlock, and the step that each is given.

use std::sync::Arc;

use lab::Lab;
use lab::container::MISSING_IMAGE;
use lab::http::{Listener, listen, respond, serve_tls};
use lab::incident::{CONFIGURATION, KYVERNO, WEBHOOK, kyverno_configuration};
use lab::objects::{self, Hook, MUTATING, VALIDATING, configuration};
use lab::wait::{self, every};
use serde_json::json;
use unwedge_core::model::{Policy, World};
use unwedge_core::plan::event::{Condition, Service};
use unwedge_daemon::log::conditions;

use crate::following::{check_says, follow};
use crate::outage::{cut_the_route, edit_engine, lose_pods, tenant_guard};

lab::scenarios! {
    Pooled:
        what_is_wrong_with_its_pods_is_said_as_kubectl_shows_it,
        a_backend_at_zero_is_scaled_up_past_its_own_webhook,
        several_ready_backends_that_are_unreachable_blame_the_network_once,
        gatekeepers_defaults_block_namespaces_only,
        a_configuration_that_cannot_be_deleted_is_saved_by_hand;
}

/// As a kubelet serves containers' logs. Each holds the path that was asked for.
fn serve_logs(lab: &Lab) -> Listener {
    let tls = lab.plane.ca.server(&["10.5.0.1"], 1).tls(None);
    let status = json!({"addresses": [{"type": "InternalIP", "address": "10.5.0.1"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}}});
    lab.admin
        .merge("/api/v1/nodes/cp1/status", &json!({"status": status}))
        .unwrap();
    listen("10.5.0.1:10250".parse().unwrap(), move |tcp| {
        serve_tls(tcp, tls.clone(), |request, stream| {
            respond(stream, 200, "", request.path.as_bytes())
        })
    })
}

fn what_is_wrong_with_its_pods_is_said_as_kubectl_shows_it(lab: &mut Lab) {
    let engine = lab.deploy_kyverno();
    lab.register(&kyverno_configuration(tenant_guard(&engine)));
    let (_logs, intruder, agent) = (serve_logs(lab), lab.intruder(), lab.agent(&["--hold=1s"]));
    let is_shown = |said: &str, command: &str, shown: &str| {
        let line = agent.logs("leaving", &[said]);
        let page = check_says(lab, &[], &[said]);
        assert_eq!(
            sim::advice::command(&page, command),
            sim::advice::command(&line, command)
        );
        follow(lab, &line, command).exits(0).says(shown);
    };
    let container = |image: &str| json!([{"name": "main", "image": image}]);

    engine.behaviour().crashed = true;
    is_shown("targetPort", "logs", "/containerLogs/kyverno/engine-");
    engine.behaviour().crashed = false;

    engine.exits_unless(|| false);
    lab.kill_pods("kyverno");
    is_shown(
        "CrashLoopBackOff, container main last ended with Error, exit code 1",
        "logs",
        "/main?previous=true",
    );
    engine.exits_unless(|| true);

    edit_engine(
        lab,
        &engine,
        &json!({"containers": container(MISSING_IMAGE)}),
    );
    is_shown(
        &format!(r#"ImagePullBackOff, image "{MISSING_IMAGE}""#),
        "describe pod",
        "ImagePullBackOff",
    );

    edit_engine(
        lab,
        &engine,
        &json!({"containers": container("example.invalid/simulated"), "nodeSelector": {"lab/none": "true"}}),
    );
    is_shown(
        "didn't match Pod's node affinity/selector",
        "describe pod",
        "FailedScheduling",
    );

    edit_engine(
        lab,
        &engine,
        &json!({"nodeSelector": null, "serviceAccountName": "absent"}),
    );
    is_shown(
        "serviceaccount 'absent' not found",
        "describe replicasets",
        "FailedCreate",
    );

    edit_engine(
        lab,
        &engine,
        &json!({"serviceAccountName": "default", "serviceAccount": null}),
    );
    agent.logs("recovered", &[]);
    lab.assert_agent_wrote_nothing();
    intruder.assert_kept_out();
    print!("{}", agent.log());

    let lacking = Condition::NotRecovered(Service::Dns);
    let line = conditions::line(
        &lacking,
        &[],
        &Policy::by_hand(Vec::new()),
        &World::default(),
    )
    .unwrap();
    follow(lab, &line.text, "kubectl")
        .exits(0)
        .says("kube-dns-");
}

fn a_backend_at_zero_is_scaled_up_past_its_own_webhook(lab: &mut Lab) {
    let engine = lab.deploy_kyverno();
    let own =
        Hook::new(WEBHOOK, &engine, &["pods", "deployments/scale"]).only_in(&["kyverno", "tenant"]);
    let original = lab.register(&kyverno_configuration(own));
    crate::runbooks::scale(lab, 0);
    let intruder = lab.intruder();
    lab.assert_stuck(KYVERNO);

    let line = lab
        .agent(&["--hold=1s"])
        .logs("leaving", &["it is scaled to 0"]);
    let page = check_says(lab, &[], &["it is scaled to 0"]);
    assert_eq!(
        sim::advice::command(&page, "scale"),
        "kubectl -n kyverno scale deployment/engine --replicas=1"
    );
    lab.assert_agent_wrote_nothing();
    follow(lab, &line, "scale")
        .exits(1)
        .says("failed calling webhook");
    follow(lab, &line, "open").exits(0);
    follow(lab, &line, "scale").exits(0);
    lab.unwedge(&["close", "--all"]).exits(0);
    lab.assert_healed(&[&original]);
    intruder.assert_kept_out();
}

fn several_ready_backends_that_are_unreachable_blame_the_network_once(lab: &mut Lab) {
    let engines = ["alpha", "beta"].map(|name| lab.deploy(name, "policy", "Deployment"));
    for (engine, own) in engines.iter().zip(["secrets", "configmaps"]) {
        let hook = Hook::new(
            &format!("{}.lab.test", engine.namespace),
            engine,
            &["pods", own],
        )
        .only_in(&["tenant"]);
        lab.register(&configuration(VALIDATING, &engine.namespace, &[hook]));
    }
    engines[0].behaviour().crashed = true;
    assert!(!check_says(lab, &[], &["alpha/policy: failing"]).contains("the network"));

    cut_the_route(lab, &engines.each_ref());
    let intruder = lab.intruder();
    lab.assert_failing_while(|| !lab.policy_answers());
    let agent = lab.agent(&["--hold=1s"]);
    let blame = "2 backends have ready endpoints and cannot be reached";
    let line = agent.logs("unreachable", &[blame, "alpha/policy, beta/policy"]);
    let page = check_says(lab, &[], &[blame]);
    assert_eq!(page.matches("Next:").count(), 1, "{page}");
    for (name, own) in [("alpha", "secrets"), ("beta", "configmaps")] {
        let path =
            format!("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/{name}");
        let mut narrowed = lab.admin.get(&path).unwrap();
        let resources = narrowed["webhooks"][0]["rules"][0]["resources"]
            .as_array_mut()
            .unwrap();
        resources.retain(|resource| resource != own);
        lab.admin.merge(&path, &narrowed).unwrap();
    }
    check_says(
        lab,
        &[],
        &[
            "FAILING: 1 of 2",
            "its dry run failed at another webhook first",
        ],
    );
    follow(lab, &line, "kubectl").exits(0).says("node/cp1");
    assert_eq!((agent.count("unreachable"), agent.count("leaving")), (1, 0));

    lab.datapaths[0].set_blind(false);
    wait::until("both to recover", || agent.count("recovered") == 2);
    lab.assert_agent_wrote_nothing();
    intruder.assert_kept_out();
}

fn gatekeepers_defaults_block_namespaces_only(lab: &mut Lab) {
    let engine = lab.deploy("gatekeeper-system", "gatekeeper", "Deployment");
    let hook = |name: &str, resources: &[&str], policy: &str, seconds: u8| {
        let hook = Hook::new(name, &engine, resources).except_in(&["gatekeeper-system"]);
        hook.with("failurePolicy", json!(policy))
            .with("timeoutSeconds", json!(seconds))
    };
    let validating = [
        hook("validation.gatekeeper.sh", &["*"], "Ignore", 3),
        hook(
            "check-ignore-label.gatekeeper.sh",
            &["namespaces"],
            "Fail",
            3,
        ),
    ];
    lab.register(&configuration(VALIDATING, "gatekeeper", &validating));
    lab.register(&configuration(
        MUTATING,
        "gatekeeper",
        &[hook("mutation.gatekeeper.sh", &["*"], "Ignore", 1)],
    ));
    engine.behaviour().starts_if = Arc::new(|| false);
    lose_pods(lab, &engine);
    let admin = lab.admin.clone();
    let _work = every(500, move || _ = admin.create(&objects::namespace("new")));
    lab.assert_failing_while(|| !lab.is_serving(&engine.name()));
    let lease = objects::object(
        "coordination.k8s.io/v1",
        "Lease",
        "kube-system/any",
        json!({}),
    );
    lab.admin.create(&lease).unwrap();

    let agent = lab.agent(&["--hold=1s"]);
    agent.logs("leaving", &["check-ignore-label", "writes to namespaces"]);
    agent.logs("leaving", &["it blocks nothing and checks nothing"]);
    let page = check_says(
        lab,
        &[],
        &[
            "Blocks: the writes to namespaces that it checks",
            "its pod is not ready",
        ],
    );
    assert!(!(agent.log() + &page).contains("leases"));
    follow(lab, &page, "describe pod")
        .exits(0)
        .says("Ready False");
    lab.assert_agent_wrote_nothing();
}

fn a_configuration_that_cannot_be_deleted_is_saved_by_hand(lab: &mut Lab) {
    let engine = lab.deploy_kyverno();
    let mut held = kyverno_configuration(Hook::new(WEBHOOK, &engine, &["pods"]));
    held["metadata"]["finalizers"] = json!(["lab.test/keep"]);
    lab.register(&held);
    lose_pods(lab, &engine);
    lab.assert_stuck(KYVERNO);
    let line = lab
        .agent(&["--remedy=delete"])
        .logs("cannot-open", &["finalizers"]);
    follow(lab, &line, "kubectl")
        .exits(0)
        .says(&format!("name: {CONFIGURATION}"))
        .says("caBundle");
}
