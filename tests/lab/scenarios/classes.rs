//! The classes of cycle, but for the restore (C4) and those of a cold start (C3, C8).

use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};

use lab::api::text;
use lab::cluster::API;
use lab::engine::{self, Engine};
use lab::incident::{KYVERNO, WEBHOOK, kyverno_configuration};
use lab::objects::{self, Hook, MUTATING, VALIDATING, configuration, object};
use lab::{Lab, Setup, wait};
use serde_json::json;

use crate::outage::{NO_HOLD_ENDS, agent_heals, lose_pods, tenant_guard};

lab::scenarios! {
    Pooled:
        c1_a_mutating_webhook_blocks_its_own_stateful_set_and_hides_another,
        c2_a_webhook_blocks_a_cni_outside_kube_system,
        c6_an_expired_certificate_blocks_its_own_renewal,
        c7_a_backend_needs_the_reviews_that_it_blocks,
        c10_two_webhooks_block_each_others_pods,
        a_url_webhook_needs_the_lease_that_it_blocks,
        a_backend_that_hangs_blocks_its_replacement,
        a_backend_passes_the_probe_but_needs_the_api_service;
    Alone:
        c5_a_hanging_fail_open_webhook_starves_leader_election,
        c9_a_new_api_server_has_no_route_until_its_node_joins;
}

fn c1_a_mutating_webhook_blocks_its_own_stateful_set_and_hides_another(lab: &mut Lab) {
    let engine = lab.deploy("istio-system", "injector", "StatefulSet");
    let first = lab.register(&configuration(
        MUTATING,
        "injector",
        &[Hook::new("inject.mesh.test", &engine, &["pods"])],
    ));
    let hidden = lab.register(&configuration(
        VALIDATING,
        "mesh",
        &[Hook::new("check.mesh.test", &engine, &["pods"])],
    ));
    lose_pods(lab, &engine);
    lab.assert_stuck(&engine.name());
    assert!(
        lab.failed_calls()
            .iter()
            .all(|line| !line.contains("check.mesh.test"))
    );

    let log = agent_heals(lab, &[NO_HOLD_ENDS], &[&first, &hidden]);
    assert!(
        log.contains("blocks what it needs: create pods in istio-system"),
        "{log}"
    );
}

fn c2_a_webhook_blocks_a_cni_outside_kube_system(lab: &mut Lab) {
    lab.install_cni("calico-system");
    let engine = lab.deploy_kyverno();
    let original = lab.register(&kyverno_configuration(
        Hook::new(WEBHOOK, &engine, &["pods"]).except_in(&["kyverno"]),
    ));
    engine.behaviour().crashed = true;
    wait::until("the engine to stop", || !lab.policy_answers());
    lab.kill_pods("calico-system");
    lose_pods(lab, &engine);
    engine.behaviour().crashed = false;
    lab.assert_stuck(KYVERNO);
    let log = agent_heals(lab, &[NO_HOLD_ENDS], &[&original]);
    assert!(log.contains("create pods in calico-system"), "{log}");
}

fn c5_a_hanging_fail_open_webhook_starves_leader_election() {
    let Some(mut lab) = Lab::start(Setup {
        leader_election: true,
        ..Setup::default()
    }) else {
        return;
    };
    let engine = lab.deploy("gatekeeper-system", "gatekeeper", "Deployment");
    let slow = Hook::new("validation.gatekeeper.test", &engine, &["leases"])
        .only_in(&["kube-system"])
        .with("failurePolicy", json!("Ignore"));
    let original = lab.register(&configuration(
        VALIDATING,
        "gatekeeper",
        &[slow, tenant_guard(&engine)],
    ));

    // The pod's node vanishes while no controller is looking, so its address stays published and swallows calls.
    lab.plane.controllers.clear();
    let address = SocketAddr::new(
        text(&lab.pods("gatekeeper-system")[0], "/status/podIP")
            .parse()
            .unwrap(),
        engine::PORT,
    );
    lab.kill_pods("gatekeeper-system");
    let void = Engine::new("void", "void");
    void.behaviour().hangs = true;
    let _black_hole = void.listen(address);
    lab.admin
        .delete("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases")
        .unwrap();
    lab.plane.start_controllers();
    lab.assert_stuck_while(|| lab.pods("gatekeeper-system").is_empty());

    let log = agent_heals(&lab, &["--hold=2s"], &[&original]);
    let opened =
        "opened validation.gatekeeper.test for recovery writes only; tenants are still sent to it";
    assert!(
        log.contains(opened) && !log.contains("opened tenants"),
        "{log}"
    );
}

fn c6_an_expired_certificate_blocks_its_own_renewal(lab: &mut Lab) {
    let (engine, original) = lab.install_kyverno(&["pods", "secrets"]);
    engine.behaviour().tls = engine.certificate(-1).tls(None);
    engine.behaviour().crashed = true;
    wait::until("the old connections to end", || !lab.policy_answers());
    engine.behaviour().crashed = false;

    let (admin, renewed) = (lab.admin.clone(), engine.clone());
    let _cert_manager = wait::every(300, move || {
        if admin
            .create(&object("v1", "Secret", "kyverno/serving", json!({})))
            .is_ok()
        {
            renewed.behaviour().tls = renewed.certificate(90).tls(None);
        }
    });
    lab.assert_stuck_while(|| !lab.policy_answers());
    let log = agent_heals(lab, &[NO_HOLD_ENDS], &[&original]);
    assert!(log.contains("certificate has expired"), "{log}");
}

fn c7_a_backend_needs_the_reviews_that_it_blocks(lab: &mut Lab) {
    let engine = lab.deploy_kyverno();
    lab.admin.ensure(&objects::binding(
        "system:auth-delegator",
        "ServiceAccount",
        "engine",
        Some("kyverno"),
    ));
    let reviews = Hook::new(WEBHOOK, &engine, &["tokenreviews", "subjectaccessreviews"]);
    let original = lab.register(&configuration(
        VALIDATING,
        "reviews",
        &[reviews, tenant_guard(&engine)],
    ));
    let own = lab.admin.as_account("kyverno", "engine");
    engine.behaviour().starts_if = Arc::new(move || {
        let access = json!({"spec": {"user": "someone", "nonResourceAttributes": {"path": "/metrics", "verb": "get"}}});
        own.post(
            "/apis/authentication.k8s.io/v1/tokenreviews",
            &json!({"spec": {"token": "some"}}),
        )
        .is_ok()
            && own
                .post(
                    "/apis/authorization.k8s.io/v1/subjectaccessreviews",
                    &access,
                )
                .is_ok()
    });
    lose_pods(lab, &engine);
    lab.assert_stuck(KYVERNO);
    agent_heals(lab, &["--hold=2s"], &[&original]);
}

fn c9_a_new_api_server_has_no_route_until_its_node_joins() {
    if !lab::sandbox::has_root_for("a datapath for each node") {
        return;
    }
    let Some(lab) = Lab::start(Setup {
        servers: 2,
        ..Setup::default()
    }) else {
        return;
    };
    let engine = lab.deploy_kyverno();
    lab.datapaths[1].set_blind(true);
    let original = lab.register(&kyverno_configuration(Hook::new(
        WEBHOOK,
        &engine,
        &["pods", "nodes"],
    )));
    let _kubelet = lab::kubelet::start(&lab.plane.hosts[1].admin, "cp2", &lab.runtime);
    let joined = || lab.admin.get("/api/v1/nodes/cp2").is_ok();
    lab.assert_stuck_while(|| !joined());
    assert!(
        lab.policy_answers(),
        "the backend is healthy, seen from the first node"
    );

    let (intruder, agent) = (lab.intruder(), lab.agent_on(1, &[NO_HOLD_ENDS]));
    wait::until("the node to join", joined);
    lab.datapaths[1].set_blind(false);
    agent.logs("recovered", &[]);
    lab.assert_healed(&[&original]);
    intruder.assert_kept_out();
}

fn c10_two_webhooks_block_each_others_pods(lab: &mut Lab) {
    let engines = [
        lab.deploy("alpha", "policy", "Deployment"),
        lab.deploy("beta", "policy", "DaemonSet"),
    ];
    let originals = engines.each_ref().map(|engine| {
        let hook = Hook::new(
            &format!("{}.policy.test", engine.namespace),
            engine,
            &["pods"],
        )
        .except_in(&[&engine.namespace, "kube-system"]);
        lab.register(&configuration(MUTATING, &engine.namespace, &[hook]))
    });
    engines[1].behaviour().works_if = Arc::new(|| false);
    engines.iter().for_each(|engine| lose_pods(lab, engine));
    lab.assert_stuck_while(|| lab.pods("alpha").is_empty() && lab.pods("beta").is_empty());
    agent_heals(lab, &[NO_HOLD_ENDS], &originals.each_ref());
    lab.wait_for_services(&["alpha/policy", "beta/policy"]);
}

fn a_url_webhook_needs_the_lease_that_it_blocks(lab: &mut Lab) {
    lab.wait_for_services(&[lab::cluster::DNS, lab::cluster::SHOP]);
    let engine = Engine::new("outside", "policy");
    let client = json!({"url": "https://10.5.0.200:9443/validate", "caBundle": engine.ca.base64()});
    let hook = Hook::new("outside.policy.test", &engine, &["pods", "leases"])
        .only_in(&["tenant", "kube-system"])
        .with("clientConfig", client);
    let original = lab.register(&configuration(VALIDATING, "outside", &[hook]));
    let (admin, listener) = (lab.admin.clone(), Mutex::new(None));
    let _server = wait::every(300, move || {
        if admin
            .create(&object(
                "coordination.k8s.io/v1",
                "Lease",
                "kube-system/outside-leader",
                json!({}),
            ))
            .is_ok()
        {
            *listener.lock().unwrap() = Some(engine.listen("10.5.0.200:9443".parse().unwrap()));
        }
    });
    lab.assert_stuck_while(|| !lab.policy_answers());
    agent_heals(lab, &["--hold=2s"], &[&original]);
}

fn a_backend_that_hangs_blocks_its_replacement(lab: &mut Lab) {
    let engine = lab.deploy_kyverno();
    let original = lab.register(&kyverno_configuration(
        Hook::new(WEBHOOK, &engine, &["pods"]).with("timeoutSeconds", json!(1)),
    ));
    engine.behaviour().hangs = true;
    wait::until("the engine to hang", || !lab.policy_answers());
    let replaced = engine.clone();
    engine.behaviour().starts_if = Arc::new(move || {
        replaced.behaviour().hangs = false;
        true
    });
    lab.kubectl(&["-n", "kyverno", "rollout", "restart", "deployment/engine"])
        .exits(0);
    lab.assert_stuck_while(|| !lab.policy_answers());
    let log = agent_heals(lab, &[NO_HOLD_ENDS], &[&original]);
    assert!(log.contains("deadline exceeded; the probe agrees"), "{log}");
}

fn a_backend_passes_the_probe_but_needs_the_api_service(lab: &mut Lab) {
    let (engine, original) = lab.install_kyverno(&lab::incident::GUARDED);
    lab.restore_without(&[
        "endpointslices/default",
        "services/endpoints/default",
        "masterleases",
    ]);
    engine.behaviour().works_if = Arc::new(|| TcpStream::connect("10.96.0.1:443").is_ok());
    lab.plane.start();
    lab.wait_for_services(&[KYVERNO]);
    let _traffic = lab.intruder();
    lab.assert_stuck(API);
    let log = agent_heals(lab, &["--hold=3s"], &[&original]);
    assert!(
        log.contains("deadlock: default/kubernetes has no endpoints"),
        "{log}"
    );
    assert_eq!(log.matches("WARN  opened").count(), 1, "{log}");
}
