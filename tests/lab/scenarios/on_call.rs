//! What those on call see, and what the agent is allowed to do.

use std::collections::BTreeSet;
use std::process::Command;

use lab::api::{items, text};
use lab::container::LONGEST_BACK_OFF;
use lab::incident::{CONFIGURATION, WEBHOOK};
use lab::objects::{self, Hook, MUTATING, VALIDATING, configuration};
use lab::talos::documents;
use lab::tools::{read, repository, run_with_input, tool};
use lab::{Lab, wait};
use serde_json::{Value, json};

use crate::outage::Outage;
use crate::single_node::{evict_the_engine, pretend_to_have_rebooted};

lab::scenarios! {
    Pooled:
        metrics_events_and_json_logs_tell_of_an_opening,
        every_shipped_permission_is_used;
}

pub fn scrape() -> String {
    let page = ureq::Agent::new_with_config(ureq::Agent::config_builder().proxy(None).build())
        .get("http://127.0.0.1:9772/metrics")
        .call();
    page.and_then(|mut page| page.body_mut().read_to_string())
        .unwrap_or_default()
}

fn metrics_events_and_json_logs_tell_of_an_opening(lab: &mut Lab) {
    let (engine, original) = lab.install_kyverno(&["pods", "events"]);
    let outage = Outage::begin(lab, &engine);
    let taken = std::net::TcpListener::bind("127.0.0.1:9772").unwrap();
    let agent = lab.agent(&["--metrics-addr=127.0.0.1:9772"]);
    agent.logs("problem", &["cannot serve metrics on 127.0.0.1:9772"]);
    drop(taken);

    let open = format!(
        r#"unwedge_webhook_state{{kind="validating",configuration="{CONFIGURATION}",name="{WEBHOOK}",state="open"}} 1"#
    );
    let page = wait::some("the metrics", || {
        Some(scrape())
            .filter(|page| page.contains(&open) && page.contains("unwedge_permissions_ok 1"))
    });
    run_with_input(
        Command::new(tool("promtool")).args(["check", "metrics"]),
        page.as_bytes(),
    )
    .exits(0);
    let alerts = read(repository().join("manifests/alerts.yaml"));
    for name in alerts
        .split(|c: char| !c.is_ascii_lowercase() && c != '_')
        .filter(|word| word.starts_with("unwedge_"))
    {
        assert!(
            page.lines().any(|line| line.starts_with(name)),
            "the alerts read {name}, which is not in:\n{page}"
        );
    }

    let events = || {
        lab.admin
            .list("/api/v1/namespaces/default/events?fieldSelector=source=unwedge")
            .unwrap()
    };
    assert!(events().is_empty());
    outage.end();
    wait::until("both Events", || events().len() == 2);
    assert!(
        events()
            .iter()
            .all(|event| event["involvedObject"]["uid"] == original["metadata"]["uid"])
    );
    lab.kubectl(&["describe", "validatingwebhookconfiguration", CONFIGURATION])
        .says("WebhookOpened")
        .says("WebhookClosed");
    wait::until("the counters", || {
        ["unwedge_openings_total 1", "unwedge_closings_total 1"]
            .iter()
            .all(|line| scrape().contains(line))
    });

    let lines: Vec<Value> = agent
        .output()
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    assert!(
        lines
            .iter()
            .all(|line| line["node"] == "cp1" && line["time"].is_string())
    );
    assert!(
        lines
            .iter()
            .any(|line| line["level"] == "warn" && text(line, "/message").starts_with("opened"))
    );
}

/// A backend crashes, and its webhook blocks the API's endpoints.
fn replace_a_pod(lab: &Lab) {
    lab.runtime.settings().first_back_off = LONGEST_BACK_OFF;
    let engine = lab.deploy("gamma", "policy", "Deployment");
    engine.exits_unless(|| false);
    lab.kill_pods("gamma");
    lab.crash_looping_pod("gamma");
    let kinds = ["endpointslices", "leases", "configmaps"];
    let hook = Hook::new("gamma.lab.test", &engine, &kinds).only_in(&["default", "gamma"]);
    let original = lab.register(&configuration(VALIDATING, "gamma", &[hook]));
    lab.admin
        .delete("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes")
        .unwrap();
    let lease = json!({"spec": {"holderIdentity": "cp1"}});
    let name = "kube-system/kube-scheduler";
    lab.admin.ensure(&objects::object(
        "coordination.k8s.io/v1",
        "Lease",
        name,
        lease,
    ));
    let agent = lab.agent(&[]);
    agent.logs("pod-deleted", &["deleted pod gamma/"]);
    wait::until("a look at the APIServices", || {
        let calls = lab.agent_calls();
        calls
            .iter()
            .any(|call| call.resource == "apiservices" && !call.is_self_test())
    });
    lab.admin.delete(&objects::path_of(&original)).unwrap();
}

fn name_a_claim(lab: &Lab) {
    let engine = lab.deploy("delta", "policy", "Deployment");
    lab.register(&configuration(
        VALIDATING,
        "delta",
        &[crate::outage::tenant_guard(&engine)],
    ));
    crate::components::mount_a_pending_claim(lab, &engine);
    let _calls = lab.intruder();
    lab.agent(&[]).logs("leaving", &["is Pending"]);
}

/// Two backends that are down have their openings reverted, one after the other.
fn use_the_guard(lab: &Lab) {
    let engines = ["alpha", "beta"].map(|name| lab.deploy(name, "policy", "Deployment"));
    for engine in &engines {
        engine.behaviour().starts_if = std::sync::Arc::new(|| false);
        lab.kill_pods(&engine.namespace);
    }
    let agent = lab.agent(&["--hold=1s"]);
    for engine in &engines {
        let name = &engine.namespace;
        let hook = Hook::new(&format!("{name}.lab.test"), engine, &["pods"])
            .only_in(&[name, "kube-system"]);
        let original = lab.register(&configuration(VALIDATING, name, &[hook]));
        let _ = lab
            .admin
            .create(&objects::pod(&format!("{name}/call"), &json!({})));
        for _ in 0..2 {
            lab.wait_until_open(&original);
            lab.admin
                .merge(
                    &objects::path_of(&original),
                    &json!({"webhooks": original["webhooks"]}),
                )
                .unwrap();
        }
        agent.logs(
            "guarded",
            &[&format!(
                "guarded the openings, which were reverted, against the ServiceAccounts of {name}"
            )],
        );
    }
    lab.kubectl(&["delete", "validatingwebhookconfigurations", "alpha", "beta"])
        .exits(0);
    wait::until("the guard to go", || agent.count("unguarded") == 2);
}

fn every_shipped_permission_is_used(lab: &mut Lab) {
    lab.apply_file(&repository().join("manifests/rbac-uncordon.yaml"));
    let engine = lab.deploy_kyverno();
    let originals = [MUTATING, VALIDATING].map(|kind| {
        lab.register(&configuration(
            kind,
            "policy",
            &[Hook::new(WEBHOOK, &engine, &["pods"])],
        ))
    });
    evict_the_engine(lab);
    // It may have admitted its own replacement as it went, and then the uncordon alone would heal.
    lab.kill_pods("kyverno");
    for kind in ["DaemonSet", "StatefulSet"] {
        let mut short = objects::workload(kind, "kyverno/helper", &kind.to_lowercase(), 1);
        short["spec"]["template"]["spec"]["schedulerName"] = "nobody".into();
        lab.admin.ensure(&short);
    }
    pretend_to_have_rebooted(lab);
    let agent = lab.agent(&["--remedy=delete", "--uncordon"]);
    agent.logs("recovered", &[]);
    originals
        .iter()
        .for_each(|original| lab.assert_recreated(original));
    lab.unwedge(&["open", "policy", "--stop-backend", "--for=2s", "--yes"]);
    agent.logs("scaled-back", &["scaled kyverno/engine back"]);

    let mut late = objects::workload("Deployment", "tenant/late", "late", 1);
    late["spec"]["paused"] = true.into();
    lab.admin.ensure(&late);
    lab.admin.ensure(&objects::posing_as_stopped("bait", 1));
    agent.logs("leaving", &["tenant/bait proves nothing"]);
    drop(agent);
    for original in &originals {
        lab.admin.delete(&objects::path_of(original)).unwrap();
    }
    replace_a_pod(lab);
    use_the_guard(lab);
    name_a_claim(lab);

    let mut granted = BTreeSet::new();
    let roles = ["rbac.yaml", "rbac-uncordon.yaml"]
        .map(|file| documents(&read(repository().join("manifests").join(file))))
        .concat();
    for rule in roles.iter().flat_map(|role| items(role, "/rules")) {
        for resource in items(rule, "/resources") {
            granted.extend(
                items(rule, "/verbs")
                    .iter()
                    .map(|verb| format!("{} {}", text(verb, ""), text(resource, ""))),
            );
        }
    }
    // An apply is logged as a patch, even where it creates.
    assert!(granted.remove("create configmaps"));
    let calls = lab.agent_calls();
    let used = calls
        .iter()
        .filter(|call| call.code < 300 && !call.is_self_test() && !call.resource.is_empty());
    assert_eq!(
        used.map(|call| format!("{} {}", call.verb, call.resource))
            .collect::<BTreeSet<_>>(),
        granted
    );
    assert!(calls.iter().all(|call| call.code != 403), "{calls:?}");
}
