//! Large objects, many dead backends, and an API server with no seat to spare.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use lab::api::{Api, items, text};
use lab::cluster::{DNS, SHOP};
use lab::incident::{KYVERNO, WEBHOOK, kyverno_configuration};
use lab::objects::{self, Hook, VALIDATING, configuration, object};
use lab::tools::repository;
use lab::{Lab, Setup, wait};
use serde_json::{Value, json};

use crate::outage::{NO_HOLD_ENDS, Outage, agent_heals, lose_pods};

lab::scenarios! {
    Pooled:
        a_neighbour_without_room_for_a_condition_keeps_nothing_closed,
        backends_that_hide_behind_one_another_are_found_without_a_call,
        large_objects_hide_nothing;
    Alone:
        the_flow_schema_gets_the_agent_past_clients_that_hold_every_seat;
}

/// A tenant's ReplicaSets are listed before its StatefulSet, and JSON makes each six times as long.
fn large_objects_hide_nothing(lab: &mut Lab) {
    let (engine, original) = lab.install_kyverno(&["pods"]);
    for number in 0..3 {
        let mut set =
            objects::workload("ReplicaSet", &format!("tenant/large-{number}"), "large", 0);
        set["spec"]["template"]["spec"]["containers"][0]["args"] = json!(["<".repeat(1_000_000)]);
        lab.tenant().ensure(&set);
    }
    // The true CA: with any other the probe proves nothing, and each webhook stays open for two more minutes.
    let padded = "# padding\n".repeat(112_000) + &engine.ca.certificate;
    let bundle = unwedge_kube::file::to_base64(padded.as_bytes());
    for number in 0..14 {
        let mut hook = Hook::new("large.lab.test", &engine, &["widgets"]);
        hook.0["clientConfig"]["caBundle"] = json!(bundle);
        lab.admin.ensure(&configuration(
            VALIDATING,
            &format!("a-large-{number}"),
            &[hook],
        ));
    }
    let outage = Outage::begin(lab, &engine);

    let agent = lab.agent(&[]);
    lab.wait_until_open(&original);
    // It stays under-replicated, so the resync has something to requeue behind the large ones.
    let mut waiting = objects::workload("StatefulSet", "tenant/waiting", "waiting", 1);
    waiting["spec"]["template"]["spec"]["schedulerName"] = json!("nobody");
    lab.admin.ensure(&waiting);
    outage.end();
    wait::until("the resync", || {
        lab.agent_writes()
            .iter()
            .any(|call| call.uri.contains("statefulsets/waiting"))
    });
    lab.assert_healed(&[&original]);
    assert_eq!(agent.mentions("larger than"), 0);
}

fn a_neighbour_without_room_for_a_condition_keeps_nothing_closed(lab: &mut Lab) {
    let engine = lab.deploy_kyverno();
    let conditions =
        (0..64).map(|number| json!({"name": format!("c{number}"), "expression": "true"}));
    let full = Hook::new("full.lab.test", &engine, &["secrets"])
        .with("matchConditions", conditions.collect());
    let original = lab.register(&configuration(
        VALIDATING,
        "both",
        &[full, Hook::new(WEBHOOK, &engine, &["pods"])],
    ));
    lose_pods(lab, &engine);
    lab.assert_stuck(KYVERNO);
    agent_heals(lab, &[], &[&original]);

    lab.unwedge(&["open", "both", "--yes"])
        .exits(1)
        .says("full.lab.test already has the 64 match conditions");
    let opened = lab.admin.current(&original).unwrap();
    assert_eq!(
        text(&opened, "/webhooks/1/matchConditions/0/name"),
        "unwedge/open"
    );
    lab.unwedge(&["close", "both"]).exits(0);
    lab.assert_healed(&[&original]);
}

fn backends_that_hide_behind_one_another_are_found_without_a_call(lab: &mut Lab) {
    wait::until("all other pods", || {
        lab.endpoints(DNS) == 2 && lab.endpoints(SHOP) == 1
    });
    let originals = lab.install_dead_backends(6, 2);
    lab.assert_stuck_while(|| lab.pods("dead-0").is_empty());
    // From here on nothing retries, so only the first webhook is ever named.
    lab.plane.controllers.clear();
    let _agent = lab.agent(&[NO_HOLD_ENDS]);
    let is_open = |webhook: &Value| webhook["matchConditions"].is_array();
    for original in &originals {
        wait::until("every webhook to be open", || {
            items(&lab.admin.current(original).unwrap(), "/webhooks")
                .iter()
                .all(is_open)
        });
    }
    assert!(
        lab.failed_calls()
            .iter()
            .all(|line| line.contains("hook-0.dead-0"))
    );
    lab.plane.start_controllers();
}

fn the_flow_schema_gets_the_agent_past_clients_that_hold_every_seat() {
    let api_flags = &[
        "--max-requests-inflight=40",
        "--max-mutating-requests-inflight=20",
    ];
    let Some(lab) = Lab::start(Setup {
        api_flags,
        ..Setup::default()
    }) else {
        return;
    };
    let engine = lab.deploy_kyverno();
    let hook =
        Hook::new(WEBHOOK, &engine, &["pods", "configmaps"]).with("timeoutSeconds", json!(30));
    let original = lab.register(&kyverno_configuration(hook));
    // After the handshake a call holds its seat for the webhook's whole timeout.
    let is_stalled = Arc::new(AtomicBool::new(true));
    let stalls = is_stalled.clone();
    engine.behaviour().works_if = Arc::new(move || {
        while stalls.load(Relaxed) {
            std::thread::sleep(Duration::from_millis(500));
        }
        true
    });
    // An impersonated user would have the administrator's seat.
    let user = |name| {
        Api::with_certificate(
            &lab.admin.server,
            &lab.plane.ca,
            &lab.plane.ca.client(name, None, 1),
        )
    };
    let tenant = user("tenant");
    let retrying = |_| {
        let tenant = tenant.clone();
        wait::every(1000, move || {
            _ = tenant.create(&object("v1", "ConfigMap", "tenant/any", json!({})))
        })
    };
    let clients: Vec<_> = (0..200).map(retrying).collect();
    wait::until("the seats to be taken", || {
        engine.behaviour().calls.len() >= 5
    });
    let starved = lab.agent(&["--hold=2s"]);
    starved.logs("problem", &["did not answer in time"]);
    assert!(starved.count("quiet") == 0 && !lab.is_open(&original));
    drop(starved);

    lab.apply_file(&repository().join("manifests/flow-schema.yaml"));
    let schema = lab
        .admin
        .get("/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas/unwedge")
        .unwrap();
    wait::until("the schema to apply", || {
        let reply = user("unwedge")
            .exchange("GET", "/version", &[], b"")
            .unwrap();
        reply.headers()["x-kubernetes-pf-flowschema-uid"] == text(&schema, "/metadata/uid")
    });
    engine.behaviour().hangs = true;
    let agent = lab.agent(&["--hold=2s"]);
    lab.wait_until_open(&original);
    assert_eq!(agent.mentions("cannot read"), 0);

    is_stalled.store(false, Relaxed);
    engine.behaviour().hangs = false;
    drop(clients);
    lab.assert_healed(&[&original]);
}
