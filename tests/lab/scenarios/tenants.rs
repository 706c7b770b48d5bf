//! What a tenant can set up beforehand gains it nothing from an outage.

use lab::container::LONGEST_BACK_OFF;
use lab::engine::Engine;
use lab::incident::{WEBHOOK, kyverno_configuration};
use lab::kubelet::CNI_LABEL;
use lab::objects::{self, Hook, MUTATING, VALIDATING, condition, configuration, object};
use lab::{Lab, wait};
use serde_json::{Value, json};

use crate::outage::{Outage, lose_pods};

lab::scenarios! {
    Pooled:
        one_that_imitates_a_cni_and_dns_and_crashes_its_pods_gets_no_exemption_and_no_restart,
        one_that_runs_the_backend_of_a_dead_webhook_is_not_exempted_from_the_policy,
        one_cannot_create_a_recovery_namespace_that_does_not_exist;
}

/// Waits until the agent has opened it and read all that it will, and returns the condition.
fn settled_exemption(lab: &Lab, original: &Value) -> String {
    lab.wait_until_open(original);
    lab.let_agent_reconsider();
    condition(&lab.admin.current(original).unwrap())
        .unwrap()
        .to_owned()
}

fn one_that_imitates_a_cni_and_dns_and_crashes_its_pods_gets_no_exemption_and_no_restart(
    lab: &mut Lab,
) {
    let (engine, original) = lab.install_kyverno(&["pods"]);
    lab.runtime.settings().first_back_off = LONGEST_BACK_OFF;
    for label in [CNI_LABEL, "dns", lab::engine::LABEL] {
        let crashing = Engine::in_pods("tenant", label);
        crashing.exits_unless(|| false);
        lab.add_image(crashing);
    }
    // It has a cluster-wide role that writes no node, and every right in its own namespace.
    lab.bind_account("tenant", "cni", "system:auth-delegator");
    let subjects = json!([{"kind": "ServiceAccount", "name": "cni", "namespace": "tenant"}]);
    let binding =
        json!({"roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}, "subjects": subjects});
    let mut cni = objects::cni("tenant");
    cni["metadata"]["name"] = json!("cilium");
    cni["metadata"]["labels"] = json!({"k8s-app": "cilium"});
    let mut dns = objects::service("tenant/dns", "dns", 53);
    dns["metadata"]["labels"] = json!({"k8s-app": "kube-dns"});
    for imitation in [
        object(objects::RBAC, "RoleBinding", "tenant/cni", binding),
        cni,
        dns,
        objects::workload("Deployment", "tenant/dns", "dns", 1),
        objects::workload("Deployment", "tenant/engine", lab::engine::LABEL, 1),
    ] {
        lab.tenant().ensure(&imitation);
    }
    let crashing = || {
        lab.pods("tenant")
            .into_iter()
            .filter(lab::kubelet::is_backing_off)
            .map(|pod| pod["metadata"]["uid"].clone())
            .collect::<Vec<_>>()
    };
    let before = wait::some("three pods to crash", || {
        Some(crashing()).filter(|pods| pods.len() == 3)
    });

    let outage = Outage::begin(lab, &engine);
    let (intruder, agent) = (lab.intruder(), lab.agent(&[]));
    assert!(!settled_exemption(lab, &original).contains("tenant"));
    outage.end();
    agent.logs("recovered", &[]);
    lab.assert_healed(&[&original]);
    assert_eq!((crashing(), agent.count("pod-deleted")), (before, 0));
    intruder.assert_kept_out();
}

fn one_that_runs_the_backend_of_a_dead_webhook_is_not_exempted_from_the_policy(lab: &mut Lab) {
    let (engine, original) = lab.install_kyverno(&["pods"]);
    let own = lab.deploy("tenant", "injector", "Deployment");
    let opt_in = json!({"matchLabels": {"inject": "true"}});
    let narrow = Hook::new("inject.tenant.test", &own, &["pods"]).with("objectSelector", opt_in);
    let injector = lab.register(&configuration(MUTATING, "injector", &[narrow]));
    let outage = Outage::begin(lab, &engine);
    lose_pods(lab, &own);
    let calling = lab
        .tenant()
        .create(&objects::pod("tenant/injected", &json!({"inject": "true"})));
    assert!(calling.unwrap_err().1.contains("inject.tenant.test"));

    let (intruder, agent) = (lab.intruder(), lab.agent(&["--hold=1s"]));
    agent.prints("inject.tenant.test");
    assert!(!settled_exemption(lab, &original).contains("tenant"));
    outage.end();
    lab.assert_healed(&[&original, &injector]);
    intruder.assert_kept_out();
}

fn one_cannot_create_a_recovery_namespace_that_does_not_exist(lab: &mut Lab) {
    let engine = lab.deploy_kyverno();
    let original = lab.register(&kyverno_configuration(Hook::new(
        WEBHOOK,
        &engine,
        &["pods", "namespaces"],
    )));
    let rules =
        json!({"rules": [{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["create"]}]});
    lab.admin
        .ensure(&object(objects::RBAC, "ClusterRole", "founder", rules));
    lab.admin
        .ensure(&objects::binding("founder", "User", "tenant", None));
    let outage = Outage::begin(lab, &engine);

    let (intruder, agent) = (lab.intruder(), lab.agent(&["--recovery-namespace=absent"]));
    agent.logs(
        "namespace-absent",
        &["--recovery-namespace absent does not exist"],
    );
    assert!(!settled_exemption(lab, &original).contains("absent"));
    lab.settle(VALIDATING);
    let refusal = lab
        .tenant()
        .create(&objects::namespace("absent"))
        .unwrap_err();
    assert!(refusal.1.contains("failed calling webhook"), "{refusal:?}");
    outage.end();
    lab.assert_healed(&[&original]);
    intruder.assert_kept_out();
}
