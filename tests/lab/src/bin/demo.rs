//! Deadlocks a local cluster, shows it stuck, and lets the agent heal it.

use std::process::ExitCode;
use std::time::Instant;

use lab::cluster::API;
use lab::disaster::Address;
use lab::hard_engine::Habits;
use lab::incident::{EVERY_SERVICE, usual_hook};
use lab::sandbox::{self, Sandbox};
use lab::tools::table;
use lab::{Lab, Setup, wait};

fn main() -> ExitCode {
    match sandbox::inside() {
        Some(sandbox) => demonstrate(&sandbox),
        None if sandbox::run_self(&[], |command| command.status().unwrap().success()) => {}
        None => return ExitCode::FAILURE,
    }
    ExitCode::SUCCESS
}

fn demonstrate(sandbox: &Sandbox) {
    println!(
        "1. Starting etcd, kube-apiserver, the controller manager and the scheduler in a private network."
    );
    println!("   They are real. The kubelet, the CNI agent and Kyverno are simulated.");
    let mut lab = Lab::inside(
        sandbox,
        &Setup {
            audits_everyone: true,
            ..Setup::default()
        },
    );
    if !lab.has_maps {
        println!(
            "   Left out without root: the BPF maps, the connect hook and bpftool. A proxy stands in for them."
        );
    }
    let (_, original) = lab.install_hard_engine(Habits::default(), usual_hook);

    println!("\n2. Restoring an untouched etcd snapshot on a new address, without unwedge.");
    let snapshot = lab.snapshot();
    lab.recover_from(&snapshot, Address::New);
    lab.plane.start();
    let crashed = lab.crash_looping_pod("kyverno");
    lab.assert_stuck(API);
    println!(
        "   default/kubernetes lists the old address. Kyverno exits without the API, and {crashed} is in CrashLoopBackOff."
    );
    println!(
        "   It is stuck. The API server repeats:\n   {}",
        lab.failed_calls()
            .last()
            .unwrap()
            .split_once("] ")
            .unwrap()
            .1
    );
    let before = state(&lab);

    println!(
        "\n3. The same restore with unwedge running from boot, while a tenant keeps trying a forbidden pod."
    );
    lab.recover_from(&snapshot, Address::New);
    let (intruder, began, agent) = (lab.intruder(), Instant::now(), lab.agent(&[]));
    lab.plane.start();
    let (mut printed, mut answering, mut all_back) = (0, None, None);
    wait::until("the recovery", || {
        let log = agent.log();
        for line in log.lines().skip(printed) {
            println!("   {:5.1}s  {line}", began.elapsed().as_secs_f64());
            printed += 1;
        }
        answering = answering.or_else(|| lab.policy_answers().then(|| began.elapsed()));
        all_back = all_back.or_else(|| {
            EVERY_SERVICE
                .iter()
                .all(|service| lab.is_serving(service))
                .then(|| began.elapsed())
        });
        all_back.is_some() && log.contains("recovered")
    });
    lab.assert_healed(&[&original]);

    println!();
    let names = EVERY_SERVICE
        .iter()
        .map(|service| format!("{service} working endpoints"))
        .chain(["a forbidden pod".into()]);
    table(
        ["", "WITHOUT", "WITH UNWEDGE"],
        names
            .zip(before)
            .zip(state(&lab))
            .map(|((name, before), after)| [name, before, after]),
    );
    println!(
        "\nPolicy enforced after     {:.1} s",
        answering.unwrap().as_secs_f64()
    );
    println!(
        "Every Service back after  {:.1} s",
        all_back.unwrap().as_secs_f64()
    );
    println!(
        "Forbidden pods admitted   {} of {}",
        intruder.admitted(),
        intruder.admitted() + intruder.refused()
    );
    println!("Agent's peak memory       {:.1} MiB", agent.memory("VmHWM"));
    println!("The webhook configuration is as it was, but for resourceVersion and generation.");
    intruder.assert_kept_out();

    println!("\n4. What went through, by unwedge report and the API server's audit log.");
    wait::until("the history", || {
        lab.unwedge(&["history"]).stdout.contains("recovered")
    });
    let audit_log = lab.plane.hosts[0].directory.join("audit.log");
    let report = lab.unwedge(&["report", "--audit-log", audit_log.to_str().unwrap()]);
    report
        .exits(0)
        .stdout
        .lines()
        .for_each(|line| println!("   {line}"));
}

fn state(lab: &Lab) -> Vec<String> {
    let verdict = match lab.try_forbidden_pod() {
        Ok(_) => "admitted",
        Err(_) if lab.policy_answers() => "denied by the policy",
        Err(_) => "webhook call fails",
    };
    EVERY_SERVICE
        .iter()
        .map(|service| lab.endpoints(service).to_string())
        .chain([verdict.into()])
        .collect()
}
