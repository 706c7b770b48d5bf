//! `unwedge check`, and whether its predictions come true.

use std::net::TcpStream;
use std::sync::Arc;

use lab::api::{items, text};
use lab::cluster::{API, DNS, SHOP};
use lab::engine::Engine;
use lab::incident::{
    ALL_RUNTIME_STATE, CONFIGURATION, GUARDED, KYVERNO, WEBHOOK, kyverno_configuration,
};
use lab::objects::{self, Hook, VALIDATING, configuration, object, path_of, rule};
use lab::tools::{self, run_with_input};
use lab::{Lab, Setup, wait};
use serde_json::{Value, json};

use crate::runbooks::scale;
use crate::single_node::{drain, evict_the_engine};

lab::scenarios! {
    Pooled:
        webhooks_that_are_harmless_alone_or_in_fair_weather,
        it_has_the_habits_of_kubectl,
        it_reports_state_replicas_and_dates_with_the_right_exit_code,
        drains_go_as_predicted,
        a_tenant_that_imitates_a_cni_changes_no_advice,
        kyverno_gets_only_advice_that_it_would_heed,
        it_counts_thousands_of_kyverno_policies;
    Alone:
        cold_starts_go_as_predicted;
}

fn report(lab: &Lab, flags: &[&str]) -> Value {
    lab.unwedge(&[&["check", "-o", "json"], flags].concat())
        .json()
}

fn it_reports_state_replicas_and_dates_with_the_right_exit_code(lab: &mut Lab) {
    lab.unwedge(&["check", "--strict"])
        .exits(0)
        .says("no admission webhooks");
    let (engine, _) = lab.install_kyverno(&GUARDED);
    engine.behaviour().tls = engine.certificate(10).tls(None);
    scale(lab, 2);
    lab.unwedge(&["check"])
        .exits(0)
        .says("Nothing is seen to fail")
        .says("all 2 ready replicas are on cp1")
        .says("not probed");
    lab.unwedge(&["check", "--strict"])
        .exits(1)
        .says("Cold start: would stop at: create endpointslices in kyverno");

    let row = report(lab, &[])["webhooks"][0].clone();
    let probes = || engine.behaviour().probes;
    assert_eq!(probes(), 0, "a laptop must not dial a ClusterIP");
    let expected = json!({"kind": VALIDATING, "configuration": CONFIGURATION, "name": WEBHOOK, "state": "healthy", "readyReplicas": 2, "sharedNode": "cp1", "expiresSoon": false});
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(field, value)| assert_eq!(&row[field], value, "{field}"));
    assert!(row["caBundleExpiry"].is_string() && row["certificateExpiry"].is_null());
    let on_node = [
        format!("--pod-logs={}", lab.plane.hosts[0].pod_logs().display()),
        format!("--bpffs={}", lab.plane.hosts[0].bpffs().display()),
    ];
    let on_node = on_node.each_ref().map(String::as_str);
    assert_eq!(report(lab, &on_node)["webhooks"][0]["expiresSoon"], true);
    wait::until("its probe to be counted", || probes() > 0);

    lab.deadlock();
    let version = lab
        .admin
        .current(&kyverno_configuration(Hook(json!({}))))
        .unwrap();
    for flags in [&[][..], &on_node] {
        let failing = || {
            Some(report(lab, flags)["webhooks"][0].clone())
                .filter(|row| row["agentWould"] == "exempt")
        };
        assert_eq!(wait::some("a verdict", failing)["state"], "failing");
    }
    assert_eq!(
        report(lab, &["--protect=kyverno-*"])["webhooks"][0]["agentWould"],
        Value::Null
    );
    lab.unwedge(&["check"])
        .exits(1)
        .says("would open it at once, with remedy exempt");
    lab.unwedge(&["check", "--protect=kyverno-*"])
        .exits(1)
        .says("would not open it: it is protected");
    assert_eq!(lab.admin.current(&version).unwrap(), version);
    lab.unwedge(&["check", "--server=https://127.0.0.1:1"])
        .exits(3)
        .says("cannot connect to 127.0.0.1:1");
    let tenant = lab.kubeconfig("tenant", None, &lab.admin.server);
    lab.unwedge(&["check", "--kubeconfig", tenant.to_str().unwrap()])
        .exits(3)
        .says("cannot list resource");
}

fn apply_fix(lab: &Lab, configuration: &Value, risk: &Value) {
    let (name, patch) = (
        text(configuration, "/metadata/name"),
        risk["patch"].to_string(),
    );
    lab.kubectl(&["patch", VALIDATING, name, "--patch", &patch])
        .exits(0);
    lab.settle(VALIDATING);
}

/// The write that a cold start would stop at, if any, under these webhooks.
type Case = (Option<&'static str>, Vec<Hook>);

/// Cold-starts the cluster under each set of webhooks, and compares what happens with what `check` said.
fn cold_starts_go_as_predicted() {
    let Some(mut lab) = Lab::start(Setup {
        leader_election: true,
        ..Setup::default()
    }) else {
        return;
    };
    let engine = lab.deploy_kyverno();
    // Like a real engine, it needs the API and DNS Services.
    let admin = lab.admin.clone();
    engine.behaviour().starts_if = Arc::new(move || {
        let dns = admin.get("/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices");
        TcpStream::connect("10.96.0.1:443").is_ok()
            && dns.is_ok_and(|slices| slices.to_string().contains(r#""ready":true"#))
    });
    let mut snapshots = Vec::new();
    for (blocked_write, hooks) in [deadlocks(&engine), safe(&engine)].concat() {
        let case = configuration(VALIDATING, "case", &hooks);
        lab.admin.ensure(&case);
        let predicted = report(&lab, &[]);
        let risk = items(&predicted, "/webhooks")
            .iter()
            .find_map(|row| row["coldStart"]["write"].as_str());
        assert_eq!(risk, blocked_write);
        let manifests = lab
            .kubectl(&[
                "get",
                "-A",
                "-o",
                "yaml",
                "validatingwebhookconfigurations,namespaces,services,deployments",
            ])
            .stdout;
        let offline = run_with_input(
            lab.laptop(tools::unwedge())
                .args(["check", "-f", "-", "-o", "json"]),
            manifests.as_bytes(),
        );
        let offline = offline.exits(blocked_write.is_some().into()).json();
        assert_eq!(
            offline["webhooks"][0]["coldStart"],
            predicted["webhooks"][0]["coldStart"]
        );
        if blocked_write.is_some() {
            lab.note_forecasts();
        }
        snapshots.push((blocked_write, lab.plane.snapshot()));
        if let Some(write) = blocked_write {
            apply_fix(&lab, &case, &predicted["webhooks"][0]["coldStart"]);
            let mended = report(&lab, &[]);
            assert_eq!(mended["webhooks"][0]["coldStart"], Value::Null, "{write}");
            // Its fix has both a selector and conditions.
            if write == "create nodes" {
                lab.unwedge(&["check", "--strict"]).exits(0);
                snapshots.push((None, lab.plane.snapshot()));
            }
        }
        lab.admin.delete(&path_of(&case)).unwrap();
    }
    for (blocked_write, snapshot) in snapshots {
        lab.restore(&snapshot);
        lab.restore_without(&[&ALL_RUNTIME_STATE[..], &["minions"]].concat());
        lab.plane.start();
        match blocked_write {
            Some(_) => lab.assert_stuck(KYVERNO),
            None => lab.wait_for_services(&[KYVERNO, API, DNS]),
        }
    }
}

fn deadlocks(engine: &Engine) -> Vec<Case> {
    let hook = |resources: &[&str]| Hook::new(WEBHOOK, engine, resources);
    vec![
        (
            Some("create pods in kube-system"),
            vec![hook(&["pods"]).except_in(&["kyverno"])],
        ),
        (
            Some("create leases in kube-system"),
            vec![hook(&["leases"])],
        ),
        // Kyverno's default exclusions, with a policy on every kind.
        (
            Some("create nodes"),
            vec![hook(&["*"]).except_in(&["kyverno", "kube-system"])],
        ),
        (
            Some("create endpoints in default"),
            vec![hook(&["endpoints"]).except_in(&["kyverno", "kube-system"])],
        ),
    ]
}

fn safe(engine: &Engine) -> Vec<Case> {
    let hook = |name: &str, resources: &[&str]| Hook::new(name, engine, resources);
    let kyverno = hook(WEBHOOK, &["pods", "deployments"]).except_in(&["kyverno", "kube-system"]);
    let gatekeeper = [
        hook(
            "validation.gatekeeper.test",
            &["*", "pods/binding", "pods/eviction"],
        )
        .except_in(&["kyverno"])
        .with("timeoutSeconds", json!(3))
        .with("failurePolicy", json!("Ignore")),
        hook("check-ignore-label.gatekeeper.test", &["namespaces"]).except_in(&["kyverno"]),
    ];
    let deletions =
        hook("deletions.lab.test", &[]).with("rules", json!([rule(&["DELETE"], &["pods"])]));
    vec![(None, [&[kyverno, deletions][..], &gatekeeper].concat())]
}

fn drains_go_as_predicted(lab: &mut Lab) {
    let engine = lab.deploy_kyverno();
    for (resource, blocked) in [("pods/eviction", true), ("pods", false)] {
        let stored = lab.register(&kyverno_configuration(
            Hook::new(WEBHOOK, &engine, &[resource]).except_in(&["kyverno"]),
        ));
        let risk = report(lab, &[])["webhooks"][0]["drain"].clone();
        assert_eq!(
            risk["write"]
                .as_str()
                .is_some_and(|write| write.contains("pods/eviction")),
            blocked
        );
        evict_the_engine(lab);
        drain(lab).exits(blocked.into());
        if blocked {
            apply_fix(lab, &stored, &risk);
            drain(lab).exits(0);
        }
        lab.admin.delete(&path_of(&stored)).unwrap();
        lab.kubectl(&["uncordon", "cp1"]).exits(0);
        lab.wait_for_services(&[KYVERNO, SHOP]);
    }
}

fn define(lab: &Lab, group: &str, plural: &str, kind: &str, scope: &str) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
    let spec = json!({"spec": {"group": group, "scope": scope, "names": {"plural": plural, "kind": kind}, "versions": versions}});
    let name = format!("{plural}.{group}");
    lab.admin.ensure(&object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        &name,
        spec,
    ));
}

fn it_counts_thousands_of_kyverno_policies(lab: &mut Lab) {
    assert_eq!(report(lab, &[])["kyverno"], Value::Null);
    for (group, plural, kind, scope) in [
        ("kyverno.io", "policies", "Policy", "Namespaced"),
        ("kyverno.io", "clusterpolicies", "ClusterPolicy", "Cluster"),
        (
            "policies.kyverno.io",
            "validatingpolicies",
            "ValidatingPolicy",
            "Cluster",
        ),
        (
            "policies.kyverno.io",
            "deletingpolicies",
            "DeletingPolicy",
            "Cluster",
        ),
    ] {
        define(lab, group, plural, kind, scope);
    }
    let ready =
        |status: &str| json!({"status": {"conditions": [{"type": "Ready", "status": status}]}});
    lab.admin.ensure(&object(
        "kyverno.io/v1",
        "ClusterPolicy",
        "broken",
        ready("False"),
    ));
    lab.admin.ensure(&object(
        "policies.kyverno.io/v1",
        "ValidatingPolicy",
        "cel",
        json!({"status": {"conditionStatus": {"ready": true}}}),
    ));
    lab.admin.ensure(&object(
        "policies.kyverno.io/v1",
        "DeletingPolicy",
        "sweeper",
        json!({}),
    ));
    lab.admin.ensure(&objects::namespace("tools"));
    lab.create_many(3100, |number| {
        object(
            "kyverno.io/v1",
            "Policy",
            &format!("tools/p{number}"),
            ready("True"),
        )
    });
    assert_eq!(
        report(lab, &[])["kyverno"],
        json!({"policies": 3103, "notReady": 1, "notReadyNames": ["broken"]})
    );
    lab.unwedge(&["check", "--strict"])
        .exits(1)
        .says("Kyverno policies: 3103, of which 1 not Ready (broken)");
}

fn webhooks_that_are_harmless_alone_or_in_fair_weather(lab: &mut Lab) {
    let [left, right] = ["left", "right"].map(|name| lab.deploy(name, "front", "Deployment"));
    let install = |engine: &Engine, hook: Hook| {
        lab.register(&configuration(VALIDATING, &engine.namespace, &[hook]))
    };
    let sparing_itself = |engine: &Engine| {
        let name = format!("{}.lab.test", engine.namespace);
        Hook::new(&name, engine, &["pods"]).except_in(&[&engine.namespace, "kube-system"])
    };
    let stored = install(&left, sparing_itself(&left));
    assert_eq!(report(lab, &[])["webhooks"][0]["coldStart"], Value::Null);
    install(&right, sparing_itself(&right));
    let risk = report(lab, &[])["webhooks"][0]["coldStart"].clone();
    assert_eq!(
        (text(&risk, "/write"), &risk["certain"]),
        ("create pods in right", &json!(true))
    );
    apply_fix(lab, &stored, &risk);
    lab.unwedge(&["check", "--strict"]).exits(0);

    let secrets = Hook::new("left.lab.test", &left, &["secrets"]);
    let leases = Hook::new("left.lab.test", &left, &["leases"]).except_in(&["kube-system"]);
    for (hook, write) in [(secrets, "secrets in kube-system"), (leases, "leases in")] {
        lab.admin.delete(&path_of(&stored)).unwrap();
        install(&left, hook);
        let risk = report(lab, &[])["webhooks"][0]["coldStart"].clone();
        assert!(text(&risk, "/write").contains(write), "{risk}");
    }
    lab.admin.delete(&path_of(&stored)).unwrap();
    install(
        &left,
        Hook::new("left.lab.test", &left, &["leases"]).with("failurePolicy", json!("Ignore")),
    );
    lab.unwedge(&["check"]).says("if its backend hangs");
}

fn it_has_the_habits_of_kubectl(lab: &mut Lab) {
    lab.install_kyverno(&["pods"]);
    let config = lab.kubeconfig("admin", Some("system:masters"), &lab.admin.server);
    let words = |flags: &[&str]| {
        let mut command = lab.laptop(tools::unwedge());
        tools::run(
            command
                .env("KUBECONFIG", "/nonexistent")
                .args(flags)
                .args(["check", "--probe=never"]),
        )
    };
    let page = words(&["--kubeconfig", config.to_str().unwrap(), "--context=lab"])
        .exits(0)
        .stdout;
    assert!(!page.contains('\u{1b}'));

    let plugins = lab.directory.join("plugins");
    std::fs::create_dir(&plugins).unwrap();
    std::os::unix::fs::symlink(tools::unwedge(), plugins.join("kubectl-unwedge")).unwrap();
    let plugin = |flag: &str| {
        tools::ok(
            lab.laptop(&tools::tool("kubectl"))
                .env("PATH", &plugins)
                .args(["unwedge", "check", flag]),
        )
    };
    assert_eq!(plugin("--probe=never"), page);
    assert!(plugin("--help").contains("Usage: kubectl unwedge check"));

    for (no_colour, is_coloured) in [("", true), ("1", false)] {
        let command = format!("{} check --probe=never", tools::unwedge().display());
        let mut terminal = lab.laptop("script".as_ref());
        terminal
            .env("TERM", "xterm")
            .env("NO_COLOR", no_colour)
            .args(["--quiet", "--command", &command, "/dev/null"]);
        assert_eq!(tools::ok(&mut terminal).contains("\u{1b}["), is_coloured);
    }

    // Only the proxy knows where this address leads.
    let proxy = lab::tunnel::to(&lab.admin.server);
    for scheme in ["http", "socks5"] {
        let through = format!(
            "https://127.0.0.1:1\n    proxy-url: {scheme}://{}",
            proxy.address
        );
        let config = lab.kubeconfig("admin", Some("system:masters"), &through);
        let flag = format!("--kubeconfig={}", config.display());
        assert_eq!(words(&[&flag]).exits(0).stdout, page);
    }
}

fn a_tenant_that_imitates_a_cni_changes_no_advice(lab: &mut Lab) {
    lab.install_kyverno(&["pods"]);
    let advice = || {
        let report = report(lab, &[]);
        [&report["webhooks"][0]["coldStart"], &report["fixes"]].map(Value::to_string)
    };
    let before = advice();
    let mut imitation = objects::cni("tenant");
    imitation["spec"]["template"]["spec"]["nodeSelector"] = json!({"no": "node"});
    lab.tenant().ensure(&imitation);
    assert_eq!(advice(), before);

    lab.install_cni("network");
    assert!(
        advice()
            .iter()
            .all(|text| text.contains(r#""network""#) && !text.contains("tenant"))
    );
}

fn kyverno_gets_only_advice_that_it_would_heed(lab: &mut Lab) {
    let engine = lab.deploy_kyverno();
    let monitor = Hook::new("monitor-webhooks.kyverno.svc", &engine, &["leases"])
        .with("failurePolicy", json!("Ignore"))
        .with(
            "objectSelector",
            json!({"matchLabels": {"app.kubernetes.io/name": "kyverno"}}),
        );
    lab.register(&kyverno_configuration(monitor));
    let page = lab.unwedge(&["check", "--strict"]).exits(0).stdout;
    assert!(!page.contains("Fix"), "{page}");

    define(
        lab,
        "policies.kyverno.io",
        "validatingpolicies",
        "ValidatingPolicy",
        "Cluster",
    );
    for resource in ["endpointslices", "ingresses"] {
        let rules = json!({"spec": {"matchConstraints": {"resourceRules": [rule(&["CREATE"], &[resource])]}}});
        lab.admin.ensure(&object(
            "policies.kyverno.io/v1",
            "ValidatingPolicy",
            resource,
            rules,
        ));
    }
    let shared = Hook::new(
        "vpol.validate.kyverno.svc-fail",
        &engine,
        &["endpointslices", "ingresses"],
    );
    let mut cel = kyverno_configuration(shared.except_in(&["kube-system", "kyverno"]));
    cel["metadata"]["name"] = json!("cel");
    lab.register(&cel);
    let ran = lab
        .unwedge(&["check", "--strict"])
        .exits(1)
        .says("Merge this into ValidatingPolicy endpointslices");
    assert!(
        !ran.stdout.contains("ValidatingPolicy ingresses") && !ran.stdout.contains("Helm values"),
        "{ran:?}"
    );
}
