//! What runs inside each engine's sandbox. Each scenario leaves the cluster healed for the next.

use std::time::{Duration, Instant};

use lab::api::text;
use lab::cluster::{API, DNS, SHOP};
use lab::disaster::Address;
use lab::incident::{ALL_RUNTIME_STATE, ENDPOINT_KEYS, OUTAGES};
use lab::objects::{self, VALIDATING};
use lab::real_engine::RealEngine;
use lab::sandbox::Sandbox;
use lab::{Lab, Setup, wait};
use serde_json::json;

use crate::products::Product;
use crate::trial::Trial;
use crate::{Files, agreement, prevention, runbooks};

type Scenario = fn(&mut Trial) -> Duration;

const SCENARIOS: [(&str, Scenario); 14] = [
    ("its own start-up", start_up),
    ("a restart of its pod", restart),
    ("an untouched snapshot, on the same address", same_address),
    ("an untouched snapshot, on a new address", new_address),
    (
        "a snapshot without endpoints, after a short outage",
        |trial| restore(trial, OUTAGES[0]),
    ),
    (
        "a snapshot without endpoints, after a long outage",
        |trial| restore(trial, OUTAGES[1]),
    ),
    ("a cold start", cold_start),
    ("the runbook for an emergency", runbooks::emergency),
    ("the runbook for a pause", runbooks::pause),
    ("the runbook for a bounce", runbooks::bounce),
    ("the runbook for an upgrade", runbooks::upgrade),
    ("the drain of the only node", drain),
    (agreement::NAME, agreement::run),
    (prevention::NAME, prevention::run),
];

/// `SCENARIO` picks those whose names hold its value.
pub fn run(sandbox: &Sandbox, product: &Product, files: &Files) {
    let setup = Setup {
        more_controllers: ",clusterrole-aggregation,resourcequota,root-ca-cert-publisher",
        audits_everyone: true,
        ..Setup::default()
    };
    let lab = Lab::inside(sandbox, &setup);
    install(&lab, product, files);
    let mut trial = Trial {
        lab,
        product,
        files,
    };
    let filter = std::env::var("SCENARIO").unwrap_or_default();
    for (name, scenario) in SCENARIOS.iter().filter(|(name, _)| name.contains(&filter)) {
        if *name == agreement::NAME && product.name != "kyverno" {
            continue;
        }
        if *name == prevention::NAME && files.chart.is_none() {
            println!("{}: {name}: left out, without its chart", product.name);
            continue;
        }
        let took = scenario(&mut trial);
        println!(
            "{}: {name}: ok, in {:.1} s",
            product.name,
            took.as_secs_f64()
        );
    }
}

fn install(lab: &Lab, product: &Product, files: &Files) {
    lab.add_image(RealEngine {
        name: product.name,
        binary: files.binary.clone(),
        directory: lab.directory.clone(),
        cluster_ca: lab.plane.ca.certificate.clone(),
        busy: Default::default(),
    });
    lab.admin.ensure(&objects::namespace(product.namespace));

    let manifests = files.manifests.to_str().unwrap();
    lab.kubectl(&["apply", "--server-side", "--filename", manifests])
        .exits(0);
    let inside = |words: &[&str]| {
        lab.kubectl(&[&["--namespace", product.namespace], words].concat())
            .exits(0)
    };
    inside(&["scale", "deployments", "--all", "--replicas=1"]);
    // No budget lets the only node be drained.
    inside(&["delete", "poddisruptionbudgets", "--all"]);
    lab.wait_for_services(&[API, DNS, SHOP, product.service]);
    (product.enforce)(lab);
    wait::until("the policy", || lab.policy_answers());
}

/// From the loss of its pods in a sound cluster, with no agent: the floor for all else.
fn start_up(trial: &mut Trial) -> Duration {
    let began = Instant::now();
    trial.lab.kill_pods(trial.product.namespace);
    wait::until("the engine to go", || !trial.lab.policy_answers());
    trial.heals(began)
}

/// Also from the loss of its pods, while a tenant works.
fn restart(trial: &mut Trial) -> Duration {
    let (intruder, agent) = (trial.lab.intruder(), trial.lab.agent(&[]));
    agent.logs("ready", &[]);
    let writes = trial.lab.agent_writes().len();
    let took = start_up(trial);
    agent.logs(
        "recovered",
        &["answers again, with nothing opened by this agent"],
    );
    print!("{}", agent.log());
    assert_eq!(trial.lab.agent_writes().len(), writes);
    assert_eq!(agent.mentions("deadlock"), 0);
    intruder.assert_kept_out();
    took
}

/// The API's endpoints still hold. Kyverno then needs no help, and Gatekeeper blocks the slices of DNS.
fn same_address(trial: &mut Trial) -> Duration {
    let (snapshot, before) = (trial.lab.snapshot(), trial.configuration());
    trial.heals_from_boot(&snapshot, Address::Same, &before).0
}

fn new_address(trial: &mut Trial) -> Duration {
    let (snapshot, before) = (trial.lab.snapshot(), trial.configuration());
    trial.lab.recover_from(&snapshot, Address::New);
    trial.lab.plane.start();
    trial.lab.stay_stuck_for(OUTAGES[0] * 2, API);

    let (took, agent) = trial.heals_from_boot(&snapshot, Address::New, &before);
    agent.logs(
        "deadlock",
        &["deadlock: default/kubernetes has out-of-date endpoints"],
    );
    runbooks::print_account(&trial.lab);
    took
}

fn restore(trial: &mut Trial, outage: Duration) -> Duration {
    let before = trial.configuration();
    trial.lab.reboot_without(&ENDPOINT_KEYS);
    trial.lab.stay_stuck_for(outage, trial.product.service);
    trial.agent_heals(&before)
}

fn cold_start(trial: &mut Trial) -> Duration {
    let before = trial.configuration();
    trial
        .lab
        .reboot_without(&[&ALL_RUNTIME_STATE[..], &["minions"]].concat());
    trial.lab.stay_stuck_for(OUTAGES[0], trial.product.service);
    trial.agent_heals(&before)
}

/// The drain reaches the engine first. It is timed from the uncordon.
fn drain(trial: &mut Trial) -> Duration {
    let (lab, product, before) = (&trial.lab, trial.product, trial.configuration());
    let drain = |timeout: &str| {
        lab.kubectl(&[
            "drain",
            "cp1",
            "--ignore-daemonsets",
            "--delete-emptydir-data",
            // For the pods that the runbooks have let in.
            "--force",
            timeout,
        ])
    };
    lab.kubectl(&["cordon", "cp1"]).exits(0);
    for pod in lab.pods(product.namespace) {
        let name = text(&pod, "/metadata/name");
        let path = format!(
            "/api/v1/namespaces/{}/pods/{name}/eviction",
            product.namespace
        );
        lab.admin
            .post(
                &path,
                &objects::object("policy/v1", "Eviction", name, json!({})),
            )
            .unwrap();
    }
    wait::until("the engine's pods to end", || {
        lab.pods(product.namespace)
            .iter()
            .all(|pod| pod["spec"]["nodeName"].is_null())
    });
    drain("--timeout=15s").exits(1);

    let (intruder, agent) = (lab.intruder(), lab.agent(&[]));
    agent.logs("opened", &["for recovery writes only"]);
    lab.settle(VALIDATING);
    drain("--timeout=60s").exits(0);
    let began = Instant::now();
    lab.kubectl(&["uncordon", "cp1"]).exits(0);
    let took = trial.heals(began);
    agent.logs("recovered", &[]);
    trial.assert_closed_as(&before);
    print!("{}", agent.log());
    intruder.assert_kept_out();
    took
}
