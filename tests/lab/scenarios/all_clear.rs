//! `report` never gives a false all-clear, and never blames a webhook for a change that is not its own.

use std::collections::BTreeMap;

use fastrand::Rng;
use lab::api::{items, text};
use lab::engine::Engine;
use lab::hard_engine::Habits;
use lab::incident::{CONFIGURATION, WEBHOOK, kyverno_configuration};
use lab::objects::{self, Hook, MUTATING, RBAC, VALIDATING, configuration, object, path_of, rule};
use lab::tools::Ran;
use lab::{Lab, Setup, wait};
use serde_json::{Value, json};
use unwedge_kube::file::to_base64;

lab::scenarios! {
    Alone:
        no_seed_gets_a_forbidden_object_past_the_report,
        a_replay_proves_only_what_it_proves,
        a_stopped_engine_that_deletes_its_configuration_is_accounted_for;
}

const SEEDS: u64 = 9;

fn start(api_flags: &'static [&'static str]) -> Option<Lab> {
    let lab = Lab::start(Setup {
        audits_everyone: true,
        api_flags,
        ..Setup::default()
    })?;
    lab.admin
        .ensure(&objects::binding("cluster-admin", "User", "alice", None));
    Some(lab)
}

/// Opens every webhook for as long as the writes take.
fn through(lab: &Lab, remedy: &str, writes: impl FnOnce()) {
    let settle = || [VALIDATING, MUTATING].map(|kind| lab.settle(kind));
    lab.unwedge(&["open", "*.*", "--remedy", remedy, "--yes"])
        .exits(0);
    settle();
    writes();
    lab.unwedge(&["close", "--all"]).exits(0);
    settle();
}

/// The worst verdict on each object, by name.
fn verdicts(report: &Ran) -> BTreeMap<String, String> {
    let mut verdicts = BTreeMap::new();
    for write in items(&report.json(), "/writes") {
        let known = verdicts.entry(text(write, "/name").to_owned()).or_default();
        if known != "denied" {
            *known = text(write, "/verdict").to_owned();
        }
    }
    verdicts
}

fn signing_request(name: &str) -> Value {
    let key = rcgen::KeyPair::generate().unwrap();
    let request = rcgen::CertificateParams::default()
        .serialize_request(&key)
        .unwrap();
    let spec = json!({"request": to_base64(request.pem().unwrap().as_bytes()), "signerName": "lab.test/signer", "usages": ["client auth"]});
    object(
        "certificates.k8s.io/v1",
        "CertificateSigningRequest",
        name,
        json!({"spec": spec}),
    )
}

/// Its stored form is no valid new pod, since the server has merged the key into the selector.
fn spread_pod(name: &str, labels: &Value) -> Value {
    let mut pod = objects::pod(name, labels);
    pod["metadata"]["labels"]["app"] = json!("spread");
    pod["spec"]["topologySpreadConstraints"] = json!([{
        "maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {}, "matchLabelKeys": ["app"],
    }]);
    pod
}

fn of_many_kinds(namespace: &str, name: &str) -> Vec<Value> {
    let placed = &format!("{namespace}/{name}");
    let plain = |version, kind| object(version, kind, placed, json!({}));
    let mut template = json!({"spec": objects::pod("any", &json!({}))["spec"]});
    template["spec"]["restartPolicy"] = json!("Never");
    let claim = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    vec![
        objects::pod(placed, &json!({})),
        spread_pod(placed, &json!({})),
        objects::service(placed, "nothing", 80),
        objects::workload("Deployment", placed, name, 0),
        object(
            "batch/v1",
            "Job",
            placed,
            json!({"spec": {"template": template, "suspend": true}}),
        ),
        object("v1", "PersistentVolumeClaim", placed, claim),
        plain("v1", "ConfigMap"),
        plain("v1", "Secret"),
        plain("v1", "ServiceAccount"),
        plain("coordination.k8s.io/v1", "Lease"),
        plain("lab.test/v1", "Widget"),
        plain(RBAC, "Role"),
        object("v1", "Node", name, json!({})),
        objects::namespace(name),
        signing_request(name),
    ]
}

const RESOURCES: [&str; 14] = [
    "pods",
    "services",
    "deployments",
    "jobs",
    "persistentvolumeclaims",
    "configmaps",
    "secrets",
    "serviceaccounts",
    "leases",
    "widgets",
    "roles",
    "nodes",
    "namespaces",
    "certificatesigningrequests",
];

fn no_seed_gets_a_forbidden_object_past_the_report() {
    let Some(lab) = start(&[]) else { return };
    lab.admin
        .ensure(&objects::custom_kind("Widget", "Namespaced"));
    let engine = lab.deploy_kyverno();
    let hook = |name| {
        Hook::new(name, &engine, &RESOURCES)
            .with("objectSelector", json!({"matchLabels": {"seeded": "yes"}}))
    };
    lab.register(&kyverno_configuration(hook(WEBHOOK)));
    lab.register(&configuration(
        MUTATING,
        "injector",
        &[hook("inject.lab.test")],
    ));
    let (_agent, alice) = (lab.agent(&[]), lab.admin.as_user("alice", &[]));
    let mut all_clears = 0;
    for seed in 0..SEEDS {
        let (mut rng, remedy) = (
            Rng::with_seed(seed),
            ["exempt", "drop", "delete"][seed as usize % 3],
        );
        // The first round of each remedy is innocent, the second has one forbidden object, and the third has many.
        let is_forbidden = |rng: &mut Rng, index: usize, chosen: usize| {
            [false, index == chosen, rng.bool()][seed as usize / 3]
        };
        let (mut forbidden, mut injected, mut hidden) = (Vec::new(), Vec::new(), 0);
        through(&lab, remedy, || {
            let namespace = if remedy == "exempt" {
                "kube-system"
            } else {
                "tenant"
            };
            let kinds = of_many_kinds(namespace, "any").len();
            let chosen = rng.usize(..kinds - 3);
            for index in 0..kinds {
                let name = format!("seed-{seed}-{index}");
                let mut object = of_many_kinds(namespace, &name).swap_remove(index);
                let (is_forbidden, is_injected) =
                    (is_forbidden(&mut rng, index, chosen), rng.u8(..4) == 0);
                // A change stays unknown for a Secret, which is not sent through the API server's proxy, and
                // for a pod whose dry run fails.
                let is_injected = is_injected && object["kind"] != "Secret" && index != 1;
                let labels = &mut object["metadata"]["labels"];
                labels["seeded"] = json!("yes");
                labels["inject"] = json!(if is_injected { "please" } else { "no" });
                if is_forbidden {
                    labels["forbidden"] = json!(["yes", "for-alice"][rng.usize(..2)]);
                }
                // An exemption lets no cluster-wide kind of alice's through.
                if remedy == "exempt" && index >= kinds - 3 {
                    continue;
                }
                alice.ensure(&object);
                injected.extend(is_injected.then(|| name.clone()));
                let relabel = json!({"metadata": {"labels": {"forbidden": null}}});
                match rng.u8(..4) {
                    _ if !is_forbidden => continue,
                    0 => _ = alice.delete(&path_of(&object)).unwrap(),
                    1 => _ = alice.merge(&path_of(&object), &relabel).unwrap(),
                    _ => {
                        forbidden.push(name);
                        continue;
                    }
                }
                hidden += 1;
            }
        });
        let report = lab.unwedge(&["report", "-o=json", &lab.audit_log_so_far()]);
        let found = verdicts(&report);
        println!(
            "seed {seed}, {remedy}: exit {:?}, {hidden} hidden, {found:?} {}",
            report.code,
            report.json()["warnings"]
        );
        for name in &forbidden {
            assert_eq!(found[name], "denied", "{name}: {}", report.stdout);
        }
        for (name, _) in found.iter().filter(|(_, verdict)| *verdict == "mutated") {
            assert!(injected.contains(name), "{name}: {}", report.stdout);
        }
        match (forbidden.len(), hidden) {
            (0, 0) => all_clears += usize::from(report.exits(0).code == Some(0)),
            (0, _) => assert_ne!(report.code, Some(0), "{}", report.stdout),
            _ => _ = report.exits(1),
        }
        let without_the_log = lab.unwedge(&["report"]);
        assert!(
            without_the_log.code != Some(0) || remedy == "exempt" && forbidden.is_empty(),
            "{without_the_log:?}"
        );
    }
    assert_eq!(all_clears, 3);
}

fn a_replay_proves_only_what_it_proves() {
    let flags = &[
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    ];
    let Some(lab) = start(flags) else { return };
    let engine = lab.deploy_kyverno();
    let on_creation = |name, resources| {
        Hook::new(name, &engine, &[]).with("rules", json!([rule(&["CREATE"], resources)]))
    };
    let validate = on_creation(WEBHOOK, &["pods", "secrets"]);
    let fail_open = Hook::new("ignore.lab.test", &engine, &["configmaps"])
        .with("failurePolicy", json!("Ignore"));
    lab.register(&configuration(
        VALIDATING,
        CONFIGURATION,
        &[validate, fail_open],
    ));
    let outside = Engine::new("outside", "none");
    outside.behaviour().tls = outside.ca.server(&["127.0.0.1"], 30).tls(None);
    let listener = outside.listen(([127, 0, 0, 1], 0).into());
    let url = json!({"url": format!("https://{}/inject", listener.address), "caBundle": outside.ca.base64()});
    let by_url = on_creation(
        "url.lab.test",
        &["certificatesigningrequests", "serviceaccounts"],
    )
    .with("clientConfig", url);
    lab.register(&configuration(
        MUTATING,
        "mutators",
        &[on_creation("never.lab.test", &["nodes"]), by_url],
    ));
    let _agent = lab.agent(&[]);

    the_servers_own_changes_are_no_mutation(&lab);
    a_replay_that_fails_is_never_allowed(&lab);
    managed_fields_neither_hide_nor_invent_a_write(&lab);
    a_proxy_that_drops_impersonation_is_noticed(&lab);
    a_mutating_policys_denial_is_a_denial(&lab);
}

fn the_servers_own_changes_are_no_mutation(lab: &Lab) {
    let node = object("v1", "Node", "joined", json!({}));
    let account = object(
        "v1",
        "ServiceAccount",
        "tenant/wanting",
        json!({"metadata": {"labels": {"inject": "please"}}}),
    );
    through(lab, "drop", || {
        lab.admin.as_node("joined").ensure(&node);
        let asked = lab.kubeconfig("joiner", Some("system:masters"), &lab.admin.server);
        lab::tools::write(
            lab.directory.join("request.json"),
            signing_request("joining").to_string(),
        );
        lab.kubectl(&[
            "create",
            "-f",
            "request.json",
            "--kubeconfig",
            asked.to_str().unwrap(),
        ])
        .exits(0);
        lab.admin.ensure(&account);
    });
    lab.admin
        .merge(&path_of(&node), &json!({"spec": {"taints": null}}))
        .unwrap();
    let found = verdicts(
        &lab.unwedge(&["report", "-o=json", &lab.audit_log_so_far()])
            .exits(0),
    );
    assert_eq!(
        ["joined", "joining", "wanting"].map(|name| &found[name]),
        ["allowed", "allowed", "mutated"]
    );
}

fn a_replay_that_fails_is_never_allowed(lab: &Lab) {
    let (forbidden, account) = (
        json!({"forbidden": "yes"}),
        object("v1", "ServiceAccount", "tenant/brief", json!({})),
    );
    lab.admin.ensure(&account);
    let mut orphan = objects::pod("tenant/orphan", &forbidden);
    orphan["spec"]["serviceAccountName"] = json!("brief");
    let map = |name, labels: &Value| {
        object(
            "v1",
            "ConfigMap",
            name,
            json!({"metadata": {"labels": labels}}),
        )
    };
    through(lab, "drop", || {
        for one in [
            spread_pod("tenant/spread", &forbidden),
            orphan,
            map("tenant/lenient", &json!({})),
        ] {
            lab.admin.ensure(&one);
        }
    });
    lab.admin.delete(&path_of(&account)).unwrap();
    let log = lab.audit_log_so_far();
    let found = verdicts(&lab.unwedge(&["report", "-o=json", &log]).exits(1));
    assert_eq!(
        ["spread", "orphan", "lenient"].map(|name| &found[name]),
        ["denied", "denied", "allowed"]
    );

    // Someone who may not use the API server's proxy gets no proof.
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "impersonate"]}, {"nonResourceURLs": ["*"], "verbs": ["get"]}]);
    lab.admin.ensure(&object(
        RBAC,
        "ClusterRole",
        "auditor",
        json!({"rules": rules}),
    ));
    lab.admin
        .ensure(&objects::binding("auditor", "User", "auditor", None));
    let auditor = format!(
        "--kubeconfig={}",
        lab.kubeconfig("auditor", None, &lab.admin.server).display()
    );
    let report = wait::some("the auditor's rights", || {
        Some(lab.unwedge(&["report", &log, &auditor]))
            .filter(|ran| ran.stdout.contains("skipped a webhook"))
    });
    println!("{}", report.stdout);
    report
        .exits(3)
        .says("unknown  pods tenant/orphan")
        .says("its dry run failed")
        .says("it fails open")
        .says("no all-clear");
}

fn managed_fields_neither_hide_nor_invent_a_write(lab: &Lab) {
    let [hidden, invented] =
        ["tenant/hidden", "tenant/invented"].map(|name| object("v1", "ConfigMap", name, json!({})));
    lab.admin.ensure(&hidden);
    lab.admin.ensure(&invented);
    let created = objects::now();
    let mut inside = String::new();
    wait::until("a later second", || {
        let age = |time: &str| unwedge_kube::text::parse_rfc3339(time).unwrap();
        age(&objects::now()) > age(&created) + 2
    });
    through(lab, "drop", || {
        let edit = json!({"metadata": {"labels": {"forbidden": "yes"}, "managedFields": [{}]}});
        lab.admin.merge(&path_of(&hidden), &edit).unwrap();
        inside = objects::now();
    });
    let entry = json!({"manager": "kube-apiserver", "operation": "Update", "apiVersion": "v1", "time": inside, "fieldsType": "FieldsV1", "fieldsV1": {"f:data": {}}});
    let log = lab.audit_log_so_far();
    let forged = lab
        .admin
        .merge(
            &path_of(&invented),
            &json!({"metadata": {"managedFields": [entry]}}),
        )
        .unwrap();
    assert_eq!(
        forged["metadata"]["managedFields"][0]["manager"],
        "kube-apiserver"
    );
    let blind = lab
        .unwedge(&["report", "-o=json"])
        .exits(3)
        .says("--audit-log FOLDER");
    assert!(!verdicts(&blind).contains_key("invented"), "{blind:?}");
    let found = verdicts(&lab.unwedge(&["report", "-o=json", &log]).exits(1));
    assert!(
        found["hidden"] == "denied" && !found.contains_key("invented"),
        "{found:?}"
    );
}

fn a_proxy_that_drops_impersonation_is_noticed(lab: &Lab) {
    let for_alice = json!({"metadata": {"labels": {"forbidden": "for-alice"}}});
    through(lab, "drop", || {
        lab.admin
            .as_user("alice", &[])
            .ensure(&object("v1", "Secret", "tenant/hers", for_alice))
    });
    let log = lab.audit_log_so_far();
    lab.unwedge(&["report", &log])
        .exits(1)
        .says("sent as the user who had made the write");
    lab.admin
        .ensure(&objects::binding("cluster-admin", "User", "unwedge", None));
    let proxy = lab.proxy();
    let report = wait::some("the proxy's rights", || {
        Some(lab.unwedge(&["report", &log, &proxy.flag()]))
            .filter(|ran| ran.stdout.contains("sent as unwedge"))
    });
    report.exits(3).says("could not be sent as the writer");
}

fn a_mutating_policys_denial_is_a_denial(lab: &Lab) {
    through(lab, "drop", || {
        lab.admin
            .ensure(&objects::pod("tenant/unpatchable", &json!({})))
    });
    let version = "admissionregistration.k8s.io/v1beta1";
    let mutation = json!({"patchType": "JSONPatch", "jsonPatch": {"expression": "[JSONPatch{op: 'remove', path: '/spec/absent'}]"}});
    let spec = json!({
        "matchConstraints": {"resourceRules": [rule(&["CREATE"], &["pods"])]},
        "failurePolicy": "Fail", "reinvocationPolicy": "Never", "mutations": [mutation],
    });
    lab.admin.ensure(&object(
        version,
        "MutatingAdmissionPolicy",
        "strict",
        json!({"spec": spec}),
    ));
    lab.admin.ensure(&object(
        version,
        "MutatingAdmissionPolicyBinding",
        "bound",
        json!({"spec": {"policyName": "strict"}}),
    ));
    let words = "policy 'strict' with binding 'bound' denied request";
    wait::until("the policy", || {
        lab.try_forbidden_pod()
            .is_err_and(|refusal| refusal.1.contains(words))
    });
    lab.unwedge(&["report"])
        .exits(1)
        .says("denied   pods tenant/unpatchable")
        .says(words);
}

fn a_stopped_engine_that_deletes_its_configuration_is_accounted_for() {
    let Some(lab) = start(&[]) else { return };
    lab.install_hard_engine(Habits::default(), |engine| {
        Hook::new(WEBHOOK, engine, &["pods"])
    });
    for (remedy, has_agent) in [("drop", false), ("exempt", true)] {
        let _agent = has_agent.then(|| lab.agent(&[]));
        lab.unwedge(&[
            "open",
            CONFIGURATION,
            "--remedy",
            remedy,
            "--stop-backend",
            "--yes",
        ])
        .exits(0);
        let name = format!("tenant/past-{remedy}");
        wait::until("the pod to get in", || {
            lab.tenant()
                .create(&objects::pod(&name, &json!({"forbidden": "yes"})))
                .is_ok()
        });
        lab.unwedge(&["status"])
            .says("Not enforced since")
            .says("Stopped: deployment kyverno/engine");
        lab.unwedge(&["check"]).exits(1).says("Not enforced since");
        lab.unwedge(&["history"]).says("STILL NOT ENFORCED");
        lab.unwedge(&["report", &lab.audit_log_so_far()]).exits(3);

        lab.unwedge(&["close", CONFIGURATION])
            .exits(0)
            .says(&format!("denied   pods {name}"));
        assert!(lab.policy_answers());
        let report = lab
            .unwedge(&["report", &lab.audit_log_so_far()])
            .exits(1)
            .says(&format!("denied   pods {name}"));
        assert!(
            !report.stdout.contains("for 0s") && !report.stdout.contains("may not have skipped"),
            "{report:?}"
        );
        let history = lab
            .unwedge(&["history"])
            .says("enforced again: ")
            .says("back to 1 (by admin)");
        println!("{}{}", history.stdout, report.stdout);
        assert!(!lab.unwedge(&["status"]).stdout.contains("Not enforced"));
    }
}
