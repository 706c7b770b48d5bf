//! A failing API server (a proxy in front of the real one), a failing `bpftool`, floods and a closed stdout.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::Stdio;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lab::agent::Agent;
use lab::engine::Engine;
use lab::incident::GUARDED;
use lab::objects::{self, Hook, VALIDATING, configuration};
use lab::process::{Process, Program};
use lab::proxy::Fault;
use lab::tools::{self, shell, write};
use lab::{Lab, Setup, wait};
use serde_json::json;

use crate::outage::Outage;

lab::scenarios! {
    Pooled:
        a_failing_api_server_costs_nothing_but_time,
        a_long_retry_after_on_one_source_defers_no_opening,
        refusals_by_a_server_that_is_still_loading_rbac_are_not_final,
        floods_and_a_hanging_neighbour_do_not_stop_a_recovery;
    Alone:
        a_broken_bpftool_no_maps_and_a_closed_stdout_do_not_stop_a_recovery;
}

/// An agent that the kernel stops if it allocates more than 64 MiB.
fn capped(lab: &Lab, flags: &[&str]) -> Agent {
    let agent = lab.agent_program(tools::unwedge(), 0, flags);
    let words = [
        "--data=67108864".into(),
        agent.path.clone().into_os_string(),
    ]
    .into_iter()
    .chain(agent.arguments.clone());
    Agent::start(
        &Program {
            cgroup: agent.cgroup,
            ..Program::new("prlimit", words)
        },
        &lab.directory,
    )
}

fn a_failing_api_server_costs_nothing_but_time(lab: &mut Lab) {
    let (engine, original) = lab.install_kyverno(&["pods"]);
    let outage = Outage::begin(lab, &engine);
    let proxy = lab.proxy();
    type MakeFault = fn() -> Fault;
    let faults: [(MakeFault, &str); 10] = [
        (|| Fault::Status(401, ""), "rejected the credential"),
        (|| Fault::Status(500, ""), "injected fault (500)"),
        (|| Fault::Status(410, ""), "injected fault (410)"),
        (|| Fault::Status(409, ""), "injected fault (409)"),
        (|| Fault::CutMidBody, "connection to the API server broke"),
        (|| Fault::Body(b"{}".to_vec()), "reply is unusable"),
        (
            || Fault::Body(br#"{"metadata":{}}"#.to_vec()),
            "missing field `items`",
        ),
        (
            || Fault::Body([br#"{"metadata":{},"items":"#.to_vec(), vec![b'['; 100_000]].concat()),
            "reply is unusable",
        ),
        (|| Fault::EndlessBody, "larger than 16 MiB"),
        (|| Fault::Hang, "did not answer in time"),
    ];
    // The proxy forwards none of these, so only it can tell what was sent.
    let writes: Arc<Mutex<Vec<String>>> = Arc::default();
    for (fault, message) in faults {
        let attempted = writes.clone();
        proxy.inject(move |request| {
            let is_write = request.method != "GET" && !request.path.contains("dryRun");
            attempted
                .lock()
                .unwrap()
                .extend(is_write.then(|| request.path.clone()));
            fault()
        });
        let mut agent = capped(lab, &[&proxy.flag()]);
        wait::until(message, || agent.mentions(message) > 0);
        assert!(agent.process.is_running());
    }
    assert_eq!(*writes.lock().unwrap(), [""; 0]);

    // It waits as long as it is told to.
    let arrivals: Arc<Mutex<Vec<Instant>>> = Arc::default();
    let noted = arrivals.clone();
    proxy.inject(move |request| {
        noted
            .lock()
            .unwrap()
            .extend(request.path.contains("mutating").then(Instant::now));
        Fault::Status(429, "retry-after: 3\r\n")
    });
    let mut agent = capped(lab, &[&proxy.flag()]);
    wait::until("three tries", || arrivals.lock().unwrap().len() >= 3);
    assert!(
        arrivals
            .lock()
            .unwrap()
            .windows(2)
            .all(|pair| pair[1] - pair[0] >= Duration::from_secs(3))
    );

    // One request in five fails, reads and writes alike, and some writes succeed without saying so.
    let mut rng = fastrand::Rng::with_seed(1);
    proxy.inject(move |request| match rng.usize(..30) {
        0 => Fault::Status(409, ""),
        1 => Fault::Status(410, ""),
        2 => Fault::Status(429, "retry-after: 1\r\n"),
        3 => Fault::Status(503, ""),
        4 => Fault::CutMidBody,
        5 if request.method != "GET" => Fault::LoseReply(Box::new(drop)),
        _ => Fault::None,
    });
    let intruder = lab.intruder();
    lab.wait_until_open(&original);
    outage.end();
    wait::until("the policy to answer", || lab.policy_answers());
    proxy.inject(|_| Fault::None);
    lab.assert_healed(&[&original]);
    wait::until("no requeue to be left", || {
        !lab.admin
            .get("/api/v1/services")
            .unwrap()
            .to_string()
            .contains("unwedge/nudge")
    });
    assert!(agent.process.is_running());
    intruder.assert_kept_out();
}

fn a_long_retry_after_on_one_source_defers_no_opening(lab: &mut Lab) {
    let (engine, original) = lab.install_kyverno(&["pods"]);
    let outage = Outage::begin(lab, &engine);
    let (proxy, refused) = (lab.proxy(), Arc::new(Mutex::new(Vec::new())));
    let noted = refused.clone();
    proxy.inject(move |request| {
        if !request.path.contains("/events") || request.method != "GET" {
            return Fault::None;
        }
        noted.lock().unwrap().push(request.path.clone());
        Fault::Status(429, "retry-after: 3600\r\n")
    });
    let agent = lab.agent(&[&proxy.flag()]);
    wait::until("the 429", || !refused.lock().unwrap().is_empty());
    lab.wait_until_open(&original);
    outage.end();
    agent.logs("recovered", &[]);
    lab.assert_healed(&[&original]);
    let paths = refused.lock().unwrap();
    assert_eq!(BTreeSet::from_iter(&*paths).len(), paths.len(), "{paths:?}");
}

/// A real server does this too briefly to be hit at will.
fn refusals_by_a_server_that_is_still_loading_rbac_are_not_final(lab: &mut Lab) {
    let (engine, original) = lab.install_kyverno(&GUARDED);
    lab.lose_endpoints(&engine);
    let (proxy, mut asked_for_version, mut seen) = (lab.proxy(), 0, BTreeSet::new());
    proxy.inject(move |request| {
        asked_for_version += usize::from(request.path == "/version");
        // Once it is warm, each kind of write still meets one refusal, as after another restart.
        let first_of_its_kind = request.method != "GET"
            && !request.path.contains("dryRun")
            && asked_for_version > 3
            && seen.insert((request.path.clone(), request.body.ends_with(b"null}}}")));
        if asked_for_version <= 3 || first_of_its_kind {
            Fault::Forbidden
        } else {
            Fault::None
        }
    });
    let agent = lab.agent(&[&proxy.flag()]);
    agent.logs("ready", &[]);
    lab.assert_healed(&[&original]);
    let listed = |path: &str| lab.admin.get(path).unwrap().to_string();
    wait::until("the opening's Event", || {
        listed("/api/v1/namespaces/default/events").contains("WebhookOpened")
    });
    wait::until("no requeue to be left", || {
        !listed("/api/v1/services").contains("unwedge/nudge")
    });
    assert_eq!(agent.count("permissions-missing"), 0);
}

fn floods_and_a_hanging_neighbour_do_not_stop_a_recovery(lab: &mut Lab) {
    let (engine, original) = lab.install_kyverno(&GUARDED);
    let void = Engine::new("void", "void");
    void.behaviour().hangs = true;
    let _black_hole = void.listen("10.5.0.200:9443".parse().unwrap());
    let hangs = Hook::new("hangs.lab.test", &void, &["deployments"])
        .only_in(&["tenant"])
        .with("clientConfig", json!({"url": "https://10.5.0.200:9443/"}));
    // Each try to scale these would hang.
    for number in 0..40 {
        lab.tenant()
            .ensure(&objects::posing_as_stopped(&format!("bait-{number}"), 0));
    }
    let neighbour = lab.register(&configuration(VALIDATING, "neighbour", &[hangs]));
    lab.lose_endpoints(&engine);

    let mut log = std::fs::File::create(write(
        lab.plane.hosts[0]
            .pod_logs()
            .join("kube-system_kube-apiserver-cp1_flood/kube-apiserver/0.log"),
        "",
    ))
    .unwrap();
    let (tenant, sent) = (lab.tenant(), Arc::new(AtomicUsize::new(0)));
    let counted = sent.clone();
    let _flood = wait::every(100, move || {
        let round = counted.fetch_add(1, Relaxed);
        let line = |name: &str| {
            format!(
                "W1225 08:51:01.734840 97 dispatcher.go:217] Failed calling webhook, failing closed {name}: EOF\n"
            )
        };
        let lines: String = (0..500)
            .map(|number| line(&format!("n{round}-{number}.flood.test")))
            .chain([line("hangs.lab.test")])
            .collect();
        log.write_all(&[lines.as_bytes(), &[0xff; 100_000]].concat())
            .unwrap();
        log.write_all(if round % 10 == 0 { b"\n" } else { b"" })
            .unwrap();
        for number in 0..5 {
            let _ = tenant.create(&objects::warning(&format!(
                "failed calling webhook \"e{round}-{number}.flood.test\": {}",
                "x".repeat(900)
            )));
        }
    });
    wait::until("the flood to build up", || sent.load(Relaxed) > 20);
    let agent = capped(lab, &[]);
    lab.assert_healed(&[&original, &neighbour]);
    agent.logs("recovered", &[]);
    assert_eq!(agent.mentions("flood.test"), 0);
}

fn a_broken_bpftool_no_maps_and_a_closed_stdout_do_not_stop_a_recovery() {
    let Some(lab) = Lab::start(Setup {
        bpf: false,
        ..Setup::default()
    }) else {
        return;
    };
    let (engine, original) = lab.install_kyverno(&GUARDED);
    lab.lose_endpoints(&engine);
    write(
        lab.plane.hosts[0]
            .bpffs()
            .join("tc/globals/cilium_lb4_services_v2"),
        "",
    );
    let script = |name: &str, body: &str| {
        let path = write(lab.directory.join(name), format!("#!/bin/sh\n{body}\n"));
        shell(&format!("chmod +x {}", path.display()));
        format!("--bpftool={}", path.display())
    };
    let hanging = script("hangs", "exec sleep 1000");
    for (flag, message) in [
        (hanging.clone(), "did not finish within 2s"),
        (
            script("rubbish", "echo '<html>'"),
            "printed something unexpected",
        ),
        (script("endless", "exec yes"), "printed more than 64 KiB"),
        ("--bpftool=/nonexistent".into(), "cannot run /nonexistent"),
    ] {
        let agent = capped(&lab, &["--remedy=none", &flag]);
        agent.logs(
            "problem",
            &["INFO  bpf: ", message, "going by the API alone"],
        );
        agent.logs("leaving", &["would open it"]);
    }

    let mut command = lab
        .agent_program(tools::unwedge(), 0, &[&hanging])
        .command();
    let mut agent = Process(
        command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    drop((agent.0.stdout.take(), agent.0.stderr.take()));
    lab.assert_healed(&[&original]);
    assert!(agent.is_running());
    drop(agent);

    // Nor does a node without maps.
    std::fs::remove_dir_all(lab.plane.hosts[0].bpffs()).unwrap();
    lab.lose_endpoints(&engine);
    let agent = lab.agent(&[]);
    agent.logs("recovered", &[]);
    assert_eq!(agent.mentions("bpf: no Cilium maps under"), 1);
}
