//! Deadlocks that show only in what this one backend needs.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lab::api::{items, text};
use lab::cluster::{API, DNS};
use lab::container::LONGEST_BACK_OFF;
use lab::engine::Engine;
use lab::hard_engine::Habits;
use lab::incident::{ENDPOINT_KEYS, GUARDED, KYVERNO, WEBHOOK, usual_hook};
use lab::kubelet::CNI_LABEL;
use lab::objects::{self, Hook, MUTATING, VALIDATING, configuration, object};
use lab::{Lab, wait};
use serde_json::json;

use crate::outage::{NO_HOLD_ENDS, agent_heals, lose_pods, tenant_guard};

lab::scenarios! {
    Pooled:
        only_the_api_is_blocked_and_the_backend_exits_without_it,
        the_cni_and_dns_have_crashed_for_want_of_the_api_too,
        a_backend_that_waits_for_the_api_without_crashing_is_not_replaced,
        a_deployment_that_has_given_up_on_its_replica_set_is_requeued,
        it_stays_open_until_the_dns_that_the_backend_needs_is_published,
        a_pod_whose_replacement_would_break_pod_security_is_kept,
        the_backend_writes_its_own_kinds_as_it_starts,
        a_url_or_an_external_name_leads_to_the_backends_own_service,
        a_deployment_that_was_never_observed_is_requeued,
        an_injector_of_labelled_pods_is_left_alone_unless_its_own_carry_the_label,
        a_refusal_by_an_admission_policy_is_named_and_retried,
        a_deleted_configuration_returns_in_time_for_a_new_ca;
}

fn only_the_api_is_blocked_and_the_backend_exits_without_it(lab: &mut Lab) {
    let (_, original) = lab.install_hard_engine(Habits::default(), usual_hook);
    lab.runtime.settings().first_back_off = LONGEST_BACK_OFF;
    lab.reboot_without(&ENDPOINT_KEYS);
    let crashed = lab.crash_looping_pod("kyverno");
    lab.assert_stuck(API);
    let log = agent_heals(lab, &[NO_HOLD_ENDS], &[&original]);
    assert!(
        log.contains("deadlock: default/kubernetes has no endpoints"),
        "{log}"
    );
    assert!(
        log.contains(&format!("deleted pod kyverno/{crashed}")),
        "{log}"
    );
    assert_eq!(log.matches("deleted pod").count(), 1, "{log}");
}

fn a_backend_that_waits_for_the_api_without_crashing_is_not_replaced(lab: &mut Lab) {
    let habits = Habits {
        waits_for_the_api: true,
        ..Habits::default()
    };
    let (_, original) = lab.install_hard_engine(habits, usual_hook);
    lab.reboot_without(&ENDPOINT_KEYS);
    lab.assert_stuck(API);
    let log = agent_heals(lab, &[NO_HOLD_ENDS], &[&original]);
    assert!(!log.contains("deleted pod"), "{log}");
}

fn the_cni_and_dns_have_crashed_for_want_of_the_api_too(lab: &mut Lab) {
    let in_cluster = lab::api::Api::admin("https://10.96.0.1", &lab.plane.ca.certificate);
    for (namespace, label) in [("cilium", CNI_LABEL), ("kube-system", "dns")] {
        let (program, api) = (Engine::in_pods(namespace, label), in_cluster.clone());
        program.exits_unless(move || api.get("/version").is_ok());
        lab.add_image(program);
    }
    lab.kill_pods("kube-system");
    lab.install_cni("cilium");
    let (_, original) = lab.install_hard_engine(Habits::default(), usual_hook);
    lab.runtime.settings().first_back_off = LONGEST_BACK_OFF;
    lab.reboot_without(&ENDPOINT_KEYS);
    let namespaces = ["cilium", "kube-system", "kyverno"];
    let crashed = namespaces.map(|namespace| {
        format!(
            "deleted pod {namespace}/{}",
            lab.crash_looping_pod(namespace)
        )
    });
    lab.assert_stuck(API);
    let log = agent_heals(lab, &[NO_HOLD_ENDS], &[&original]);
    assert!(
        crashed
            .iter()
            .map(|line| log.find(line).expect(&log))
            .is_sorted(),
        "{log}"
    );
}

fn the_backend_writes_its_own_kinds_as_it_starts(lab: &mut Lab) {
    let engine = Engine::new("storage", "manager");
    lab.admin.ensure(&objects::namespace("storage"));
    lab.bind_account("storage", "manager", "cluster-admin");
    let mut workload = objects::workload("DaemonSet", "storage/engine", engine.label, 1);
    workload["spec"]["template"]["spec"]["serviceAccountName"] = json!("manager");
    lab.run_behind_service(&engine, &workload);
    lab.admin
        .ensure(&objects::custom_kind("Setting", "Namespaced"));
    lab.admin.ensure(&objects::custom_kind("Disk", "Cluster"));
    let kinds = Hook::new("validator.storage.test", &engine, &["settings", "disks"]);
    let original = lab.register(&configuration(
        VALIDATING,
        "storage",
        &[kinds, tenant_guard(&engine)],
    ));
    let own = lab.admin.as_account("storage", "manager");
    engine.behaviour().starts_if = Arc::new(move || {
        let name = format!("n{:x}", fastrand::u32(..));
        own.create(&object(
            "lab.test/v1",
            "Setting",
            &format!("storage/{name}"),
            json!({}),
        ))
        .is_ok()
            && own
                .create(&object("lab.test/v1", "Disk", &name, json!({})))
                .is_ok()
    });
    lose_pods(lab, &engine);
    lab.assert_stuck(&engine.name());
    let log = agent_heals(lab, &["--hold=2s"], &[&original]);
    assert!(
        log.contains("may be waiting for a write that its webhook blocks: create settings"),
        "{log}"
    );
}

fn a_url_or_an_external_name_leads_to_the_backends_own_service(lab: &mut Lab) {
    let engine = lab.deploy("operator", "hooks", "Deployment");
    let address = lab.address(&engine.name()).unwrap().ip().to_string();
    engine.behaviour().tls = engine
        .ca
        .server(&[&address, "alias.kube-public.svc"], 30)
        .tls(None);
    let alias = json!({"spec": {"type": "ExternalName", "externalName": address, "ports": [{"port": 443}]}});
    lab.admin
        .ensure(&object("v1", "Service", "kube-public/alias", alias));
    for client in [
        json!({"url": format!("https://{address}/validate"), "caBundle": engine.ca.base64()}),
        json!({"service": {"namespace": "kube-public", "name": "alias"}, "caBundle": engine.ca.base64()}),
    ] {
        let hook = Hook::new("operator.lab.test", &engine, &["pods"])
            .except_in(&["kube-system"])
            .with("clientConfig", client);
        let original = lab.register(&configuration(VALIDATING, "operator", &[hook]));
        lab.unwedge(&["check", "--strict"])
            .exits(1)
            .says("Cold start: would stop at: create pods in operator");
        lose_pods(lab, &engine);
        lab.assert_stuck(&engine.name());
        agent_heals(lab, &[NO_HOLD_ENDS], &[&original]);
        lab.admin.delete(&objects::path_of(&original)).unwrap();
    }
}

fn a_deployment_that_has_given_up_on_its_replica_set_is_requeued(lab: &mut Lab) {
    let engine = lab.deploy_kyverno();
    let original = lab.register(&configuration(
        VALIDATING,
        "everything",
        &[Hook::on_everything("all.kyverno.test", &engine)],
    ));
    lab.restore_without(&[
        "replicasets/kyverno",
        "pods/kyverno",
        "endpointslices/kyverno",
    ]);
    lab.plane.start();
    lab.assert_stuck(KYVERNO);
    // Its back-off takes minutes to grow, so the requeue is read from the audit log.
    agent_heals(lab, &[NO_HOLD_ENDS], &[&original]);
    let writes = lab.agent_writes();
    assert!(
        writes.iter().any(
            |call| call.uri.contains("/kyverno/deployments/engine/status") && call.code == 200
        ),
        "{writes:?}"
    );
}

fn a_deployment_that_was_never_observed_is_requeued(lab: &mut Lab) {
    let engine = Engine::new("kyverno", "kyverno-svc");
    lab.add_image(engine.clone());
    lab.admin.ensure(&objects::namespace("kyverno"));
    lab.admin
        .ensure(&objects::service(KYVERNO, engine.label, 443));
    let hook = Hook::new(
        WEBHOOK,
        &engine,
        &["pods", "replicasets", "deployments/status"],
    );
    let original = lab.register(&configuration(VALIDATING, "early", &[hook]));
    let deployment = objects::workload("Deployment", "kyverno/engine", engine.label, 1);
    lab.admin.ensure(&deployment);
    lab.assert_stuck(KYVERNO);

    // Its controller takes minutes to give up. After that, only a change to the Deployment requeues it.
    lab.plane.controllers.clear();
    let before = lab.admin.current(&deployment).unwrap();
    assert!(before["status"]["observedGeneration"].is_null());
    let _agent = lab.agent(&[NO_HOLD_ENDS]);
    wait::until("a change that leaves it as it was", || {
        let now = lab.admin.current(&deployment).unwrap();
        now["metadata"]["resourceVersion"] != before["metadata"]["resourceVersion"]
            && now["status"] == before["status"]
    });
    lab.plane.start_controllers();
    lab.assert_healed(&[&original]);
}

fn a_pod_whose_replacement_would_break_pod_security_is_kept(lab: &mut Lab) {
    lab.install_hard_engine(Habits::default(), usual_hook);
    let enforce = |lab: &Lab, level: &str| {
        let labels = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}});
        lab.admin
            .merge("/api/v1/namespaces/kyverno", &labels)
            .unwrap();
    };
    enforce(lab, "restricted");
    lab.runtime.settings().first_back_off = LONGEST_BACK_OFF;
    lab.reboot_without(&ENDPOINT_KEYS);
    let crashed = lab.crash_looping_pod("kyverno");
    lab.assert_stuck(API);
    lab.agent(&[])
        .logs("pod-kept", &[&crashed, "violates PodSecurity"]);
    assert_eq!(lab.crash_looping_pod("kyverno"), crashed);
    enforce(lab, "privileged");
}

fn it_stays_open_until_the_dns_that_the_backend_needs_is_published(lab: &mut Lab) {
    let (engine, original) = lab.install_kyverno(&GUARDED);
    let (dns, may_start) = (
        Engine::in_pods("kube-system", "dns"),
        Arc::new(AtomicBool::new(false)),
    );
    let is_allowed = may_start.clone();
    dns.behaviour().starts_if = Arc::new(move || is_allowed.load(Relaxed));
    lab.add_image(dns);
    let admin = lab.admin.clone();
    lab.restore_without(&[&ENDPOINT_KEYS[..], &["pods/kube-system"]].concat());
    engine.behaviour().works_if = Arc::new(move || {
        let slices = admin.get("/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices");
        slices.is_ok_and(|slices| slices.to_string().contains(r#""ready":true"#))
    });
    lab.plane.start();
    lab.assert_stuck(KYVERNO);

    let (intruder, agent) = (lab.intruder(), lab.agent(&[]));
    lab.wait_for_services(&[KYVERNO, API]);
    // Twice the probes that would be enough to close on.
    let probes = engine.behaviour().probes;
    drop(intruder);
    wait::until("the probe to pass for a while", || {
        engine.behaviour().probes > probes + 22
    });
    assert!(lab.is_open(&original) && !lab.is_serving(DNS));
    let intruder = lab.intruder();
    may_start.store(true, Relaxed);
    agent.logs("recovered", &[]);
    lab.assert_healed(&[&original]);
    assert_eq!(agent.count("opened"), 1);
    intruder.assert_kept_out();
}

fn an_injector_of_labelled_pods_is_left_alone_unless_its_own_carry_the_label(lab: &mut Lab) {
    let engine = lab.deploy("mesh", "injector", "Deployment");
    let injector = |label: &str| {
        let hook = Hook::new("inject.mesh.test", &engine, &["pods"])
            .with("objectSelector", json!({"matchLabels": {label: "true"}}));
        configuration(MUTATING, "injector", &[hook])
    };
    let opt_in = lab.register(&injector("inject"));
    let is_over = Arc::new(AtomicBool::new(false));
    let may_start = is_over.clone();
    engine.behaviour().starts_if = Arc::new(move || may_start.load(Relaxed));
    lose_pods(lab, &engine);
    lab.tenant().ensure(&objects::workload(
        "Deployment",
        "tenant/meshed",
        "inject",
        1,
    ));
    let agent = lab.agent(&["--hold=1s"]);
    agent.logs("leaving", &["inject.mesh.test", "blocks nothing vital"]);
    lab.let_agent_reconsider();
    is_over.store(true, Relaxed);
    agent.logs(
        "recovered",
        &["answers again, with nothing opened by this agent"],
    );
    lab.assert_agent_wrote_nothing();
    assert_eq!(agent.mentions("deadlock"), 0);
    drop(agent);

    lab.admin.delete(&objects::path_of(&opt_in)).unwrap();
    let guard = lab.register(&configuration(
        VALIDATING,
        "tenants",
        &[tenant_guard(&engine)],
    ));
    let original = lab.register(&injector(lab::engine::LABEL));
    lose_pods(lab, &engine);
    lab.assert_stuck(&engine.name());
    agent_heals(lab, &[NO_HOLD_ENDS], &[&original, &guard]);
}

fn a_refusal_by_an_admission_policy_is_named_and_retried(lab: &mut Lab) {
    let (engine, original) = lab.install_kyverno(&GUARDED);
    lab.lose_endpoints(&engine);
    // As just after a start, when the server has not yet found the kind of a policy's parameters.
    let version = "admissionregistration.k8s.io/v1";
    let rules = json!({"resourceRules": [objects::rule(&["UPDATE"], &["validatingwebhookconfigurations"])]});
    let spec = json!({"matchConstraints": rules, "paramKind": {"apiVersion": "lab.test/v1", "kind": "Absent"}, "validations": [{"expression": "true"}]});
    let policy = object(
        version,
        "ValidatingAdmissionPolicy",
        "generated",
        json!({"spec": spec}),
    );
    let spec = json!({"policyName": "generated", "validationActions": ["Deny"], "paramRef": {"name": "one", "parameterNotFoundAction": "Allow"}});
    lab.admin.ensure(&policy);
    lab.admin.ensure(&object(
        version,
        "ValidatingAdmissionPolicyBinding",
        "generated",
        json!({"spec": spec}),
    ));
    let dry_run = format!("{}?dryRun=All", objects::path_of(&original));
    wait::until("the policy to refuse", || {
        lab.admin
            .merge(&dry_run, &json!({"metadata": {"labels": {"a": "b"}}}))
            .is_err_and(|refusal| refusal.0 == 422)
    });

    let (intruder, agent) = (lab.intruder(), lab.agent(&[]));
    let line = agent.logs("cannot-open", &["the admission policy generated refuses"]);
    assert!(!line.contains("--remedy delete"), "{line}");
    // At the pace of a lasting refusal, these would outlast the wait.
    wait::until("more tries", || {
        lab.agent_writes()
            .iter()
            .filter(|call| call.code == 422)
            .count()
            >= 6
    });
    crate::following::follow(lab, &line, "kubectl")
        .exits(0)
        .says("generated generated");
    lab.kubectl(&["delete", "validatingadmissionpolicybinding", "generated"])
        .exits(0);
    agent.logs("recovered", &[]);
    lab.assert_healed(&[&original]);
    intruder.assert_kept_out();
}

fn a_deleted_configuration_returns_in_time_for_a_new_ca(lab: &mut Lab) {
    let (engine, original) = lab.install_kyverno(&["pods"]);
    lose_pods(lab, &engine);
    lab.assert_stuck(KYVERNO);
    let ca = lab::pki::Pair::authority("new", 3650);
    engine.behaviour().tls = ca.server(&["kyverno-svc.kyverno.svc"], 90).tls(None);
    let agent = lab.agent(&["--remedy=delete", "--max-drop=1h"]);
    agent.logs("opened", &["by deleting"]);
    agent.logs("narrowed", &[WEBHOOK]);
    lab.settle(VALIDATING);
    let intruder = lab.intruder();
    assert!(lab.is_open(&original) && lab.is_serving(KYVERNO) && !lab.policy_answers());

    let rotation = json!([{"op": "replace", "path": "/webhooks/0/clientConfig/caBundle", "value": ca.base64()}]);
    lab.admin
        .call(
            "PATCH",
            &objects::path_of(&original),
            "application/json-patch+json",
            &rotation,
        )
        .unwrap();
    agent.logs("recovered", &[]);
    lab.assert_healed(&[]);
    let now = lab.admin.current(&original).unwrap();
    assert_eq!(
        text(&items(&now, "/webhooks")[0], "/clientConfig/caBundle"),
        ca.base64()
    );
    intruder.assert_kept_out();
}
