//! The manual's runbooks, pasted into a terminal, with a forbidden pod slipped in wherever one can be.

use lab::api::items;
use std::time::{Duration, Instant};

use lab::incident::ENDPOINT_KEYS;
use lab::tools::{self, Ran, documented, run_with_input};
use lab::{Lab, objects, wait};
use serde_json::json;

use crate::trial::Trial;

/// The lines of the runbook that holds these words, for this engine.
fn lines(trial: &Trial, words: &str) -> Vec<String> {
    let block = documented("operating.md", words);
    block
        .lines()
        .map(|line| line.replace("kyverno-", &format!("{}-", trial.product.name)))
        .collect()
}

fn paste(lab: &Lab, line: &str) -> Ran {
    let mut terminal = lab.laptop("script".as_ref());
    terminal.env(
        "PATH",
        format!(
            "{}:/usr/bin:/bin",
            tools::unwedge().parent().unwrap().display()
        ),
    );
    let ran = run_with_input(
        terminal.args(["--quiet", "--return", "--command", line, "/dev/null"]),
        b"y\n",
    );
    print!("$ {line}\n{}", ran.stdout);
    ran.exits(0)
}

fn report(lab: &Lab) -> Ran {
    let report = lab.unwedge(&["report", &lab.audit_log_so_far()]);
    print!("$ unwedge report\n{}", report.stdout);
    report
}

/// Between its first line and its last, nothing is enforced.
fn takes_the_engine_out(trial: &Trial, words: &str, pod: &str) -> Duration {
    let (lab, lines, before) = (&trial.lab, lines(trial, words), trial.configuration());
    let _agent = lab.agent(&[]);
    paste(lab, &lines[0]);
    let forbidden = objects::pod(&format!("tenant/{pod}"), &json!({"forbidden": "yes"}));
    let has_got_in = lab.tenant().create(&forbidden).is_ok();
    // Gatekeeper keeps its configuration, so its exemption still refuses tenants.
    assert!(has_got_in || trial.product.name == "gatekeeper" && !lines[0].contains("drop"));
    let began = Instant::now();
    paste(lab, lines.last().unwrap());
    assert!(lab.policy_answers());
    let took = began.elapsed();
    trial.assert_closed_as(&before);
    print!("$ unwedge history\n{}", lab.unwedge(&["history"]).stdout);
    if has_got_in {
        report(lab)
            .exits(1)
            .says(&format!("denied   pods tenant/{pod}"));
    }
    took
}

pub fn emergency(trial: &mut Trial) -> Duration {
    takes_the_engine_out(trial, "--remedy drop --stop-backend", "in-the-emergency")
}

/// The lab has no Talos to upgrade.
pub fn upgrade(trial: &mut Trial) -> Duration {
    takes_the_engine_out(trial, "--whole-namespace", "in-the-upgrade")
}

pub fn bounce(trial: &mut Trial) -> Duration {
    let (lab, before) = (&trial.lab, trial.configuration());
    let (intruder, began) = (lab.intruder(), Instant::now());
    paste(lab, &lines(trial, "unwedge bounce")[0]).says("deleted pod");
    let took = trial.heals(began);
    trial.assert_closed_as(&before);
    assert_eq!(
        trial.configuration()["metadata"]["uid"],
        before["metadata"]["uid"]
    );
    intruder.assert_kept_out();
    assert_ne!(report(lab).code, Some(1));
    took
}

/// Timed from the end of the pause.
pub fn pause(trial: &mut Trial) -> Duration {
    let before = trial.configuration();
    trial.lab.reboot_without(&ENDPOINT_KEYS);
    let (lab, lines) = (&trial.lab, lines(trial, "unwedge pause"));
    lab.assert_stuck(trial.product.service);
    paste(lab, &lines[0]);
    let (intruder, agent) = (lab.intruder(), lab.agent(&[]));
    paste(lab, &lines[1]);
    agent.logs("leaving", &["the agents are paused"]);
    paste(lab, &lines[2]);
    let took = trial.heals(Instant::now());
    agent.logs("recovered", &[]);
    trial.assert_closed_as(&before);
    intruder.assert_kept_out();
    print_account(lab);
    took
}

/// Once the agent has written the end of the story.
pub fn print_account(lab: &Lab) {
    let has_ended = |history: &Ran| {
        history
            .stdout
            .rsplit(": opened ")
            .next()
            .unwrap()
            .contains("recovered in")
    };
    let history = wait::some("the history", || {
        Some(lab.unwedge(&["history"])).filter(has_ended)
    });
    print!("$ unwedge history\n{}", history.stdout);
    // An API server's old address is listed for up to 25 s, and would count as one whose log is missing.
    let slice = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";
    wait::until("one API server", || {
        items(&lab.admin.get(slice).unwrap(), "/endpoints").len() == 1
    });
    let report = report(lab);
    // Gatekeeper may write its own objects twice as it starts, and the first write then cannot be tried.
    let has_overwritten =
        report.stdout.contains("gatekeeper-admin") && report.stdout.contains("left nothing to try");
    report.exits(if has_overwritten { 3 } else { 0 });
}
