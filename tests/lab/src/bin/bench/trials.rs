//! What runs inside each sandbox.

use std::thread::sleep;
use std::time::{Duration, Instant};

use lab::agent::Agent;
use lab::cluster::API;
use lab::disaster::Address;
use lab::engine::Engine;
use lab::hard_engine::Habits;
use lab::incident::{
    ENDPOINT_KEYS, EVERY_SERVICE, GUARDED, KYVERNO, WEBHOOK, deadlocking_hook, usual_hook,
};
use lab::maps::hex;
use lab::objects::{self, Hook, MUTATING, VALIDATING, configuration, object, path_of};
use lab::sandbox::Sandbox;
use lab::tools::{read, write};
use lab::{Lab, Setup, wait};
use serde_json::{Value, json};

use crate::RUNS;

/// Above the longest back-off of a controller.
pub const LIMIT: Duration = Duration::from_secs(1100);

pub fn run(sandbox: &Sandbox, arguments: &[String]) -> Value {
    if let [part, shape, size] = arguments
        && part == "manifests"
    {
        return crate::manifests::run(shape, size.parse().unwrap());
    }
    let mut lab = Lab::inside(
        sandbox,
        &Setup {
            audits_everyone: arguments[0] == "report",
            ..Setup::default()
        },
    );
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["recovery", remedy, exclusions, outage, run] => {
            let hook = |engine: &Engine| match exclusions {
                "usual" => usual_hook(engine),
                _ => Hook::new(WEBHOOK, engine, &GUARDED),
            };
            let (_, original) = lab.install_hard_engine(Habits::default(), hook);
            // The runs meet the API server's 10 s timer at different points.
            let offset = Duration::from_secs(10) * run.parse().unwrap() / RUNS as u32;
            recovery(
                &mut lab,
                &original,
                remedy,
                Duration::from_secs(outage.parse().unwrap()) + offset,
            )
        }
        ["restore", "same"] => restore(&mut lab, Address::Same),
        ["restore", "new"] => restore(&mut lab, Address::New),
        ["dead", count] => crate::crowd::dead_backends(&lab, count.parse().unwrap()),
        ["stuck", count] => crate::crowd::stuck_services(&mut lab, count.parse().unwrap()),
        ["idle"] => idle(&lab),
        ["report"] => crate::report::run(&lab),
        ["load", percent] => load(&mut lab, percent.parse().unwrap()),
        _ => panic!("no such trial"),
    }
}

/// Returns the time of the first failed call.
fn deadlock(lab: &mut Lab) -> Instant {
    lab.restore_without(&ENDPOINT_KEYS);
    lab.restart_containers();
    lab.plane.hosts[0]
        .pod_logs()
        .read_dir()
        .unwrap()
        .for_each(|pod| std::fs::remove_dir_all(pod.unwrap().path()).unwrap());
    lab.plane.start();
    lab.first_failed_call()
}

/// The seconds from `began` until the policy answers, and until every Service is back as well.
fn milestones(lab: &Lab, began: Instant) -> Value {
    let answering = reach(began, "an answer", || lab.policy_answers());
    let all = reach(began, "every Service", || {
        EVERY_SERVICE.iter().all(|service| lab.is_serving(service))
    });
    json!({"answering": answering, "all": all})
}

fn reach(began: Instant, what: &str, reached: impl Fn() -> bool) -> f64 {
    wait::within(LIMIT, what, || {
        reached().then(|| began.elapsed().as_secs_f64())
    })
}

fn recovery(lab: &mut Lab, original: &Value, remedy: &str, outage: Duration) -> Value {
    lab.reboot_without(&ENDPOINT_KEYS);
    lab.stay_stuck_for(outage, KYVERNO);
    let (intruder, began) = (lab.intruder(), Instant::now());
    let agent = (remedy == "unwedge").then(|| lab.agent(&[]));
    if agent.is_none() {
        lab.admin.delete(&path_of(original)).unwrap();
    }
    let api = reach(began, "the API's endpoints", || lab.is_serving(API));
    let all = milestones(lab, began)["all"].as_f64().unwrap();
    if let Some(agent) = agent {
        agent.logs("recovered", &[]);
    }
    json!({"api": api, "all": all, "afterApi": all - api, "admitted": intruder.admitted()})
}

/// An untouched snapshot, with the agent running from boot. Times are from the first failed call.
fn restore(lab: &mut Lab, address: Address) -> Value {
    let (hook, stuck) = deadlocking_hook(address);
    lab.install_hard_engine(Habits::default(), hook);
    let snapshot = lab.snapshot();
    let run = |_| {
        lab.recover_from(&snapshot, address);
        let (intruder, agent) = (lab.intruder(), lab.agent(&[]));
        lab.plane.start();
        let began = lab.first_failed_call();
        let published = reach(began, "the stuck Service", || lab.is_serving(stuck));
        let all = milestones(lab, began)["all"].clone();
        agent.logs("recovered", &[]);
        json!({"published": published, "all": all, "admitted": intruder.admitted()})
    };
    (0..RUNS).map(run).collect()
}

pub fn cpu_seconds(agent: &Agent) -> f64 {
    read(format!("/proc/{}/schedstat", agent.pid()))
        .split(' ')
        .next()
        .unwrap()
        .parse::<f64>()
        .unwrap()
        / 1e9
}

fn idle(lab: &Lab) -> Value {
    // Two whole periods of the agent's watches.
    const MINUTES: f64 = 10.0;
    lab.install_kyverno(&GUARDED);
    let (authority, out) = (lab.directory.join("pki"), lab.directory.join("issued"));
    let issuer = lab::agent::issuer(&authority, &out, &[]);
    let agent = lab.agent(&["--kubeconfig", out.join("kubeconfig").to_str().unwrap()]);
    agent.logs("ready", &[]);
    sleep(Duration::from_secs(15));
    let (issuer_cpu, issuer_memory) = (cpu_seconds(&issuer), issuer.memory("VmRSS"));
    let (cpu, requests, memory) = (
        cpu_seconds(&agent),
        lab.agent_calls().len(),
        agent.memory("VmRSS"),
    );
    sleep(Duration::from_secs_f64(MINUTES * 60.0));
    let (cpu, requests) = (
        cpu_seconds(&agent) - cpu,
        lab.agent_calls().len() - requests,
    );
    // A kernel that reclaims idle pages would flatter the later reading.
    let memory = agent.memory("VmRSS").max(memory);
    let percent = |seconds: f64| seconds / MINUTES / 60.0 * 100.0;
    json!({
        "memory": memory, "cpu": percent(cpu), "requests": requests as f64 / MINUTES,
        "issuerMemory": issuer.memory("VmRSS").max(issuer_memory), "issuerCpu": percent(cpu_seconds(&issuer) - issuer_cpu),
    })
}

/// The engine starts at once, so that only the agent's own work is measured.
fn load(lab: &mut Lab, percent: usize) -> Value {
    let (engine, _) = lab.install_kyverno(&GUARDED);
    let share = |full: usize| full * percent / 100;
    lab.create_many(share(100), |number| {
        let own = Engine::new(&format!("product-{number}"), "webhook");
        let hook = |index| {
            Hook::new(
                &format!("h{index}.p{number}.lab.test"),
                &own,
                &["widgets", "gadgets"],
            )
            .except_in(&["kube-system"])
        };
        // As large as the RSA certificates of most products.
        let bundle = json!(unwedge_kube::file::to_base64(
            engine.ca.certificate.repeat(2).as_bytes()
        ));
        let mut hooks = [0, 1, 2, 3, 4].map(hook);
        hooks
            .iter_mut()
            .for_each(|hook| hook.0["clientConfig"]["caBundle"] = bundle.clone());
        configuration(
            [MUTATING, VALIDATING][number % 2],
            &format!("product-{number}"),
            &hooks,
        )
    });
    lab.create_many(share(5000), |number| {
        object(
            "v1",
            "Service",
            &format!("tenant/s{number}"),
            json!({"metadata": {"labels": {"lab/filler": ""}}, "spec": {"ports": [{"port": 80}]}}),
        )
    });
    lab.create_many(share(50_000), |number| {
        objects::warning(&format!(
            "Back-off restarting failed container main in pod shop-{number}"
        ))
    });
    if lab.has_maps {
        let key = |number: usize| {
            hex(&[
                &[11],
                &(number as u32).to_be_bytes()[1..],
                &[0, 80, 0, 0, 6, 0, 0, 0],
            ]
            .concat())
        };
        lab.datapaths[0].with_maps(|maps| {
            maps.batch(
                (0..share(65_000))
                    .map(|number| maps.update("lb4_services_v2", &key(number), &hex(&[0; 12]))),
            )
        });
    }

    let run = |_| {
        let first_failure = deadlock(lab);
        let failure = lab.failed_calls().remove(0);
        let other = format!(
            "{} stderr F I1225 08:51:01.734840      97 controller.go:667] quota admission added evaluator for: leases.coordination.k8s.io\n",
            objects::now()
        );
        let block = format!("{failure}\n{}", other.repeat(20));
        sleep(Duration::from_secs(10).saturating_sub(first_failure.elapsed()));
        write(
            lab.plane.hosts[0]
                .pod_logs()
                .join("kube-system_kube-apiserver-cp1_big/kube-apiserver/0.log"),
            block.repeat(share(100_000_000) / block.len()),
        );

        let (began, agent) = (Instant::now(), lab.agent(&[]));
        let mut result = milestones(lab, began);
        agent.logs("recovered", &[]);
        // The peak must include the backlog of Events and the resync, which outlast the recovery.
        let mut calls = 0;
        while std::mem::replace(&mut calls, lab.agent_calls().len()) != calls {
            sleep(Duration::from_secs(3));
        }
        (result["cpu"], result["memory"]) =
            (json!(cpu_seconds(&agent)), json!(agent.memory("VmHWM")));
        result
    };
    (0..RUNS).map(run).collect()
}
