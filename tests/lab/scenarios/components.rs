//! Deadlocks that go through another part of the cluster: the Service proxy, an autoscaler, storage, GitOps.

use lab::engine::Engine;
use lab::incident::{KYVERNO, WEBHOOK, kyverno_configuration};
use lab::kubelet::is_running;
use lab::objects::{self, Hook, RBAC, VALIDATING, condition, configuration, object, path_of};
use lab::wait::{self, every};
use lab::{Lab, Setup};
use serde_json::{Value, json};

use crate::following::{check_says, follow};
use crate::outage::{NO_HOLD_ENDS, Outage, cut_the_route, edit_engine, lose_pods, tenant_guard};

lab::scenarios! {
    Pooled:
        a_webhook_blocks_the_service_proxy_and_an_imitation_gains_nothing,
        a_webhook_blocks_the_removal_of_a_start_up_taint,
        node_writers_stay_refused_while_the_backend_has_a_node,
        a_backend_that_looks_ready_hangs_on_a_write_of_its_own;
    Alone:
        a_pending_claim_is_named_with_the_namespace_of_its_provisioner,
        an_object_that_gitops_is_refused_takes_a_drop;
}

/// A ServiceAccount that may do anything to one resource, everywhere.
fn add_component(lab: &Lab, namespace: &str, resource: &str) {
    let rules = json!({"rules": [{"apiGroups": ["*"], "resources": [resource], "verbs": ["*"]}]});
    lab.admin
        .ensure(&object(RBAC, "ClusterRole", resource, rules));
    lab.admin.ensure(&objects::namespace(namespace));
    lab.bind_account(namespace, "main", resource);
}

/// All that a tenant can do to pass for a component: bind its role in the tenant's own namespace.
fn imitate(lab: &Lab, role: &str) {
    let subjects = json!([{"kind": "ServiceAccount", "name": "main", "namespace": "tenant"}]);
    let binding = json!({"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": subjects});
    lab.tenant()
        .ensure(&object("v1", "ServiceAccount", "tenant/main", json!({})));
    lab.tenant()
        .ensure(&object(RBAC, "RoleBinding", "tenant/main", binding));
}

fn proxy(namespace: &str) -> Value {
    let mut set = objects::workload("DaemonSet", &format!("{namespace}/kube-proxy"), "proxy", 1);
    let pod = &mut set["spec"]["template"]["spec"];
    (pod["hostNetwork"], pod["serviceAccountName"]) = (json!(true), json!("main"));
    set
}

fn a_webhook_blocks_the_service_proxy_and_an_imitation_gains_nothing(lab: &mut Lab) {
    lab.admin.ensure(&objects::namespace("kube-proxy"));
    lab.bind_account("kube-proxy", "main", "system:node-proxier");
    lab.admin.ensure(&proxy("kube-proxy"));
    imitate(lab, "system:node-proxier");
    lab.tenant().ensure(&proxy("tenant"));
    let has_proxy = || lab.pods("kube-proxy").iter().any(is_running);
    wait::until("the proxy", has_proxy);
    let engine = lab.deploy_kyverno();
    let hook = Hook::new(WEBHOOK, &engine, &["pods"]).except_in(&["kyverno", "kube-system"]);
    let original = lab.register(&kyverno_configuration(hook));
    lab.unwedge(&["check", "--strict"])
        .exits(1)
        .says("would stop at: create pods in kube-proxy");

    cut_the_route(lab, &[&engine]);
    lab.kill_pods("kube-proxy");
    lab.kill_pods("tenant");
    lab.assert_stuck_while(|| !has_proxy());
    check_says(
        lab,
        &[],
        &["deadlock", "Service proxy", "create pods in kube-proxy"],
    );

    let (intruder, agent) = (lab.intruder(), lab.agent(&[NO_HOLD_ENDS]));
    agent.logs("deadlock", &["Service proxy", "create pods in kube-proxy"]);
    wait::until("the proxy", has_proxy);
    assert!(
        !condition(&lab.wait_until_open(&original))
            .unwrap()
            .contains("tenant")
    );
    lab.datapaths[0].set_blind(false);
    agent.logs("recovered", &[]);
    lab.assert_healed(&[&original]);
    intruder.assert_kept_out();
}

const NODE: &str = "/api/v1/nodes/cp1";

fn a_webhook_blocks_the_removal_of_a_start_up_taint(lab: &mut Lab) {
    add_component(lab, "autoscaler", "nodes");
    add_component(lab, "default", "nodes");
    imitate(lab, "nodes");
    let engine = lab.deploy_kyverno();
    let hooks = [
        Hook::new(WEBHOOK, &engine, &["nodes"]),
        tenant_guard(&engine),
    ];
    let original = lab.register(&configuration(VALIDATING, "nodes", &hooks));
    let taints = json!({"spec": {"taints": [{"key": "lab/starting", "effect": "NoSchedule"}]}});
    lab.admin.merge(NODE, &taints).unwrap();
    lose_pods(lab, &engine);
    let autoscaler = lab.admin.as_account("autoscaler", "main");
    let _work = every(500, move || {
        _ = autoscaler.merge(NODE, &json!({"spec": {"taints": null}}))
    });
    lab.assert_stuck(KYVERNO);
    check_says(
        lab,
        &[],
        &["fits no node", "the scheduler says", "untolerated taint"],
    );

    let (intruder, agent) = (lab.intruder(), lab.agent(&["--hold=2s"]));
    agent.logs("recovered", &[]);
    agent.prints("and Node writes by system:serviceaccount:autoscaler:main");
    assert_eq!(
        agent.mentions("serviceaccount:tenant") + agent.mentions("serviceaccount:default"),
        0
    );
    lab.assert_healed(&[&original]);
    intruder.assert_kept_out();
}

fn node_writers_stay_refused_while_the_backend_has_a_node(lab: &mut Lab) {
    add_component(lab, "autoscaler", "nodes");
    let (engine, original) = lab.install_kyverno(&["pods", "nodes"]);
    let outage = Outage::begin(lab, &engine);
    let _agent = lab.agent(&[]);
    lab.wait_until_open(&original);
    lab.let_agent_reconsider();
    let label = json!({"metadata": {"labels": {"lab/touched": "yes"}}});
    let refusal = lab
        .admin
        .as_account("autoscaler", "main")
        .merge(NODE, &label)
        .unwrap_err();
    assert!(refusal.1.contains("failed calling webhook"), "{refusal:?}");
    outage.end();
    lab.assert_healed(&[&original]);
}

fn a_backend_that_looks_ready_hangs_on_a_write_of_its_own(lab: &mut Lab) {
    let engine = lab.deploy_kyverno();
    let own = Hook::new(WEBHOOK, &engine, &["leases"])
        .only_in(&["kyverno"])
        .with("timeoutSeconds", json!(1));
    let original = lab.register(&configuration(
        VALIDATING,
        "own",
        &[own, tenant_guard(&engine)],
    ));
    engine.behaviour().hangs = true;
    wait::until("the engine to hang", || !lab.policy_answers());
    let (admin, waiting) = (lab.admin.clone(), engine.clone());
    let _election = every(300, move || {
        let lease = object(
            "coordination.k8s.io/v1",
            "Lease",
            "kyverno/leader",
            json!({}),
        );
        if admin.create(&lease).is_ok() {
            waiting.behaviour().hangs = false;
        }
    });
    lab.assert_stuck_while(|| !lab.policy_answers());

    let (intruder, agent) = (lab.intruder(), lab.agent(&["--hold=1s"]));
    let line = agent.logs(
        "leaving",
        &["writes to leases", "a write that its own webhook refuses"],
    );
    let page = check_says(
        lab,
        &[],
        &["calls to it hang", "a write that its own webhook refuses"],
    );
    assert_eq!(sim::advice::command(&page, "open"), "unwedge open own");
    lab.assert_agent_wrote_nothing();
    follow(lab, &line, "open").exits(0);
    wait::until("the policy to answer", || lab.policy_answers());
    lab.unwedge(&["close", "--all"]).exits(0);
    lab.assert_healed(&[&original]);
    intruder.assert_kept_out();
}

fn audited_lab() -> Option<Lab> {
    Lab::start(Setup {
        audits_everyone: true,
        ..Setup::default()
    })
}

/// What a provisioner and the volume controller do once the helper pod has run.
fn bind_the_claim(lab: &Lab, claim: &Value) {
    let stored = lab.admin.current(claim).unwrap();
    let reference =
        json!({"namespace": "kyverno", "name": "data", "uid": stored["metadata"]["uid"]});
    let spec = json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"}, "claimRef": reference});
    lab.admin.ensure(&object(
        "v1",
        "PersistentVolume",
        "data",
        json!({"spec": spec}),
    ));
    let bound = json!({"metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}, "spec": {"volumeName": "data"}});
    lab.admin.merge(&path_of(claim), &bound).unwrap();
    lab.admin
        .merge(
            &format!("{}/status", path_of(claim)),
            &json!({"status": {"phase": "Bound"}}),
        )
        .unwrap();
}

/// Gives the engine's pods a volume that nothing has provisioned. Returns its claim.
pub fn mount_a_pending_claim(lab: &Lab, engine: &Engine) -> Value {
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim = object(
        "v1",
        "PersistentVolumeClaim",
        &format!("{}/data", engine.namespace),
        json!({"spec": spec}),
    );
    lab.admin.ensure(&claim);
    edit_engine(
        lab,
        engine,
        &json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}),
    );
    claim
}

fn a_pending_claim_is_named_with_the_namespace_of_its_provisioner() {
    let Some(lab) = audited_lab() else { return };
    add_component(&lab, "storage", "persistentvolumes");
    lab.bind_account(
        "storage",
        "main",
        "system:controller:persistent-volume-binder",
    );
    imitate(&lab, "cluster-admin");
    let engine = lab.deploy_kyverno();
    let hook = Hook::new(WEBHOOK, &engine, &["pods"]).except_in(&["kyverno", "kube-system"]);
    let original = lab.register(&kyverno_configuration(hook));
    let claim = mount_a_pending_claim(&lab, &engine);
    wait::until("the engine to go", || !lab.policy_answers());
    let start_helper = |namespace: &str| {
        let (api, mut pod) = (
            lab.admin.as_account(namespace, "main"),
            objects::pod(&format!("{namespace}/helper"), &json!({})),
        );
        pod["spec"]["schedulerName"] = json!("nobody");
        every(500, move || _ = api.create(&pod))
    };
    let _imitation = start_helper("tenant");
    lab.assert_failing_while(|| !lab.policy_answers());

    let (audited, pending) = (lab.audit_flag(), r#"its claim "data" is Pending"#);
    let agent = lab.agent(&[&audited, "--hold=1s"]);
    let line = agent.logs("leaving", &[pending]);
    follow(&lab, &line, "describe pvc").exits(0).says("Pending");
    let page = check_says(&lab, &[&audited], &[pending]);
    assert!(!(page + &line).contains("--recovery-namespace"));

    let _provisioner = start_helper("storage");
    lab.assert_failing_while(|| lab.pods("storage").is_empty());
    let refused = "create pods helper in storage, by system:serviceaccount:storage:main";
    let line = agent.logs(
        "leaving",
        &[pending, refused, "--recovery-namespace storage"],
    );
    check_says(
        &lab,
        &[&audited],
        &[pending, refused, "--recovery-namespace storage"],
    );
    lab.assert_agent_wrote_nothing();
    follow(&lab, &line, "--recovery-namespace").exits(0);
    wait::until("the helper pod", || !lab.pods("storage").is_empty());
    assert!(
        lab.admin
            .get("/api/v1/namespaces/tenant/pods/helper")
            .is_err()
    );
    bind_the_claim(&lab, &claim);
    lab.unwedge(&["close", "--all"]).exits(0);
    lab.assert_healed(&[&original]);
    print!("{}", agent.log());
}

fn an_object_that_gitops_is_refused_takes_a_drop() {
    let Some(lab) = audited_lab() else { return };
    lab.admin.ensure(&objects::custom_kind("Store", "Cluster"));
    add_component(&lab, "gitops", "stores");
    let engine = lab.deploy_kyverno();
    let hook = Hook::new(WEBHOOK, &engine, &["stores"]);
    let originals = [
        lab.register(&configuration(
            objects::MUTATING,
            "defaults",
            std::slice::from_ref(&hook),
        )),
        lab.register(&configuration(
            VALIDATING,
            "checks",
            &[hook, tenant_guard(&engine)],
        )),
    ];
    let store = object("lab.test/v1", "Store", "default", json!({}));
    let (admin, path) = (lab.admin.clone(), path_of(&store));
    engine.exits_unless(move || admin.get(&path).is_ok());
    lose_pods(&lab, &engine);
    let gitops = lab.admin.as_account("gitops", "main");
    let _work = every(500, move || _ = gitops.create(&store));
    lab.assert_stuck(KYVERNO);

    let audited = lab.audit_flag();
    let said = [
        "has crashed",
        "create stores default, by system:serviceaccount:gitops:main",
        "nothing enforced",
        "--remedy drop",
    ];
    let agent = lab.agent(&[&audited, "--hold=1s"]);
    let line = agent.logs("leaving", &said);
    let page = check_says(&lab, &[&audited], &said);
    assert_eq!(
        sim::advice::command(&page, "open"),
        sim::advice::command(&line, "open")
    );
    lab.assert_agent_wrote_nothing();
    follow(&lab, &line, "open")
        .exits(0)
        .says("enforce nothing for anyone");
    lab.unwedge(&["close", "--all"]).exits(0);
    lab.assert_healed(&originals.each_ref());
    print!("{}", agent.log());
}
