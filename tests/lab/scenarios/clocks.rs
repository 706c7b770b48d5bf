//! The agent's clock and the API server's disagree. A proxy dates the server's replies three hours ahead.

use std::sync::atomic::Ordering::Relaxed;

use lab::api::text;
use lab::{Lab, objects, wait};
use unwedge_kube::text::parse_rfc3339;

use crate::outage::Outage;

lab::scenarios! {
    Pooled:
        times_are_the_api_servers_and_a_wrong_clock_is_named;
}

const ERROR: u64 = 3 * 3600;

fn times_are_the_api_servers_and_a_wrong_clock_is_named(lab: &mut Lab) {
    let (engine, original) = lab.install_kyverno(&["pods"]);
    let proxy = lab.proxy();
    let agent = lab.agent(&[&proxy.flag()]);
    agent.logs("ready", &[]);
    assert_eq!(agent.count("clock"), 0);

    proxy.clock_error.store(ERROR, Relaxed);
    lab.unwedge(&["pause", "--for=10m", &proxy.flag()]).exits(0);
    agent.logs("clock", &["WARN", "behind the API server's"]);
    let outage = Outage::begin(lab, &engine);
    agent.logs("leaving", &["the agents are paused"]);
    lab.unwedge(&["resume", &proxy.flag()]).exits(0);
    lab.wait_until_open(&original);
    outage.end();
    agent.logs("recovered", &[]);

    let history = wait::some("the history", || {
        Some(lab.unwedge(&["history", "-o=json"])).filter(|ran| ran.stdout.contains("recovered"))
    });
    let opened = parse_rfc3339(text(&history.json(), "/openings/0/opened")).unwrap();
    assert!(opened.abs_diff(parse_rfc3339(&objects::now()).unwrap()) > ERROR / 2);
    // By the server that this laptop reaches, that opening has not happened yet.
    lab.unwedge(&["report"])
        .exits(3)
        .says("may be of another hour");
}
