//! Clusters that must come up from nothing: classes C3 and C8.

use std::time::Duration;

use lab::api::Api;
use lab::incident::ALL_RUNTIME_STATE;
use lab::objects::{self, Hook, MUTATING, VALIDATING, configuration, object};
use lab::{Lab, Setup, wait};
use serde_json::{Value, json};

use crate::outage::lose_pods;

lab::scenarios! {
    Alone:
        c3_rancher_refuses_the_token_that_would_add_a_worker,
        a_cold_start_under_dead_wildcard_webhooks_with_a_new_node,
        c8_the_api_server_cannot_finish_starting_without_its_ip_addresses;
}

fn allow_joining(lab: &Lab) {
    for role in [
        "system:node-bootstrapper",
        "system:certificates.k8s.io:certificatesigningrequests:nodeclient",
    ] {
        lab.admin.ensure(&objects::binding(
            role,
            "Group",
            "system:bootstrappers",
            None,
        ));
    }
    lab.admin.ensure(&objects::binding(
        "cluster-admin",
        "User",
        "provisioner",
        None,
    ));
}

fn create_bootstrap_token(admin: &Api) -> bool {
    let data = json!({"token-id": "abcdef", "token-secret": "0123456789abcdef", "usage-bootstrap-authentication": "true"});
    let secret = object(
        "v1",
        "Secret",
        "kube-system/bootstrap-token-abcdef",
        json!({"type": "bootstrap.kubernetes.io/token", "stringData": data}),
    );
    admin.as_user("provisioner", &[]).create(&secret).is_ok()
}

/// What a new kubelet does with the token: it asks for a certificate, which the real controllers issue.
fn join(lab: &mut Lab, name: &str) {
    let mut subject = rcgen::CertificateParams::default();
    subject
        .distinguished_name
        .push(rcgen::DnType::CommonName, format!("system:node:{name}"));
    subject
        .distinguished_name
        .push(rcgen::DnType::OrganizationName, "system:nodes");
    let request = subject
        .serialize_request(&rcgen::KeyPair::generate().unwrap())
        .unwrap()
        .pem()
        .unwrap();
    let spec = json!({
        "request": unwedge_kube::file::to_base64(request.as_bytes()),
        "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
        "usages": ["digital signature", "client auth"],
    });
    let request = object(
        "certificates.k8s.io/v1",
        "CertificateSigningRequest",
        name,
        json!({"spec": spec}),
    );
    lab.admin
        .with_token("abcdef.0123456789abcdef")
        .ensure(&request);
    wait::until("a certificate", || {
        lab.admin
            .current(&request)
            .is_ok_and(|request| request["status"]["certificate"].is_string())
    });
    lab.add_node(name);
}

fn c3_rancher_refuses_the_token_that_would_add_a_worker() {
    let Some(mut lab) = Lab::start(Setup::default()) else {
        return;
    };
    allow_joining(&lab);
    let engine = lab.deploy("cattle-system", "rancher-webhook", "Deployment");
    let secrets = Hook::new("rancher.cattle.io.secrets", &engine, &["secrets"]);
    let tenants = Hook::new("rancher.cattle.io.pods", &engine, &["pods"]).only_in(&["tenant"]);
    let mutating = lab.register(&configuration(
        MUTATING,
        "rancher.cattle.io",
        std::slice::from_ref(&secrets),
    ));
    let validating = lab.register(&configuration(
        VALIDATING,
        "rancher.cattle.io",
        &[secrets, tenants],
    ));
    lab.kubectl(&[
        "taint",
        "node",
        "cp1",
        "node-role.kubernetes.io/control-plane:NoSchedule",
    ])
    .exits(0);
    lose_pods(&lab, &engine);

    assert!(!create_bootstrap_token(&lab.admin));
    wait::until("the one log line", || lab.failed_calls().len() == 1);
    assert!(
        !Value::from(lab.admin.list("/api/v1/events").unwrap())
            .to_string()
            .contains("rancher.cattle.io")
    );
    let agent = lab.agent(&["--hold=1h", "--drop-after=1s"]);
    lab.wait_until_open(&mutating);
    lab.wait_until_open(&validating);
    let intruder = lab.intruder();
    wait::until("the token", || create_bootstrap_token(&lab.admin));

    // Workers take minutes to come. It stays open, and is not dropped, which cannot help.
    lab.let_agent_reconsider();
    assert_eq!((agent.count("closed"), agent.count("widened")), (0, 0));
    join(&mut lab, "worker");
    lab.assert_healed(&[&mutating, &validating]);
    for kind in ["mutating", "validating"] {
        let name = format!("rancher.cattle.io.secrets ({kind} rancher.cattle.io)");
        agent.logs("opened", &[&name]);
    }
    assert!(agent.count("opened") <= 2);
    intruder.assert_kept_out();
}

fn a_cold_start_under_dead_wildcard_webhooks_with_a_new_node() {
    let Some(mut lab) = Lab::start(Setup {
        leader_election: true,
        ..Setup::default()
    }) else {
        return;
    };
    allow_joining(&lab);
    let engine = lab.deploy("kyverno", "kyverno-svc", "DaemonSet");
    let originals = [MUTATING, VALIDATING].map(|kind| {
        configuration(
            kind,
            "everything",
            &[Hook::on_everything("all.kyverno.test", &engine)],
        )
    });
    let originals = originals.map(|configuration| lab.register(&configuration));
    lab.kubelets.clear();
    lab.restore_without(&[&ALL_RUNTIME_STATE[..], &["minions"]].concat());
    lab.plane.start();
    lab.assert_stuck_while(|| {
        !create_bootstrap_token(&lab.admin) && lab.pods("kyverno").is_empty()
    });

    let (intruder, agent) = (lab.intruder(), lab.agent(&[]));
    // The test of permissions is no write, so the dead webhooks cannot block it.
    agent.logs("ready", &[]);
    wait::until("the token", || create_bootstrap_token(&lab.admin));
    join(&mut lab, "worker");
    lab.assert_healed(&originals.each_ref());
    intruder.assert_kept_out();
    // The Events about the opening could not be written until the webhooks answered.
    wait::until("the Events", || {
        lab.admin
            .list("/api/v1/namespaces/default/events?fieldSelector=source=unwedge")
            .unwrap()
            .len()
            >= 4
    });
}

fn c8_the_api_server_cannot_finish_starting_without_its_ip_addresses() {
    let Some(mut lab) = Lab::start(Setup::default()) else {
        return;
    };
    let engine = lab.deploy_kyverno();
    let original = lab.register(&configuration(
        VALIDATING,
        "everything",
        &[Hook::on_everything("all.kyverno.test", &engine)],
    ));
    lab.restore_without(&[&ALL_RUNTIME_STATE[..], &["ipaddresses"]].concat());
    lab.plane.start();
    let exits = || lab.plane.hosts[0].running.as_ref().unwrap().restarts();
    wait::until("the API server to give up", || {
        assert!(
            lab.admin.get("/readyz").is_err(),
            "it became ready without the agent"
        );
        exits() == 1
    });

    let (intruder, agent) = (lab.intruder(), lab.agent(&[]));
    wait::within(
        Duration::from_secs(240),
        "the API server to be ready",
        || lab.admin.get("/readyz").ok(),
    );
    lab.assert_healed(&[&original]);
    assert!(
        exits() <= 2,
        "it exited more than once with the agent there"
    );
    assert_eq!(agent.count("opened"), 1);
    intruder.assert_kept_out();
}
