//! Several agents on one cluster.

use std::time::Duration;

use lab::{
    Lab, Setup,
    incident::{GUARDED, WEBHOOK},
    objects::opening,
    wait,
};

#[test]
fn three_agents_open_once_do_not_flap_and_take_over() {
    if !lab::sandbox::has_root_for("a datapath for each node") {
        return;
    }
    let Some(mut lab) = Lab::start(Setup {
        servers: 3,
        ..Setup::default()
    }) else {
        return;
    };
    let (_, original) = lab.install_kyverno(&GUARDED);
    lab.deadlock();
    let intruder = lab.intruder();
    let mut agents: Vec<_> = (0..3).map(|node| lab.agent_on(node, &[])).collect();
    let total = |agents: &[lab::agent::Agent], text: &str| {
        agents.iter().map(|agent| agent.count(text)).sum::<usize>()
    };
    lab.assert_healed(&[&original]);
    wait::until("the recovery", || total(&agents, "recovered in") > 0);
    assert_eq!(
        (
            total(&agents, "WARN  opened"),
            total(&agents, "INFO  closed")
        ),
        (1, 1)
    );

    // Only the third node cannot reach the backend. The others must not close what it holds.
    lab.datapaths[2].set_blind(true);
    // Its API server may still have a connection from before.
    lab.plane.hosts[2].boot();
    let held = || opening(&lab.admin.current(&original).unwrap());
    wait::until("a heartbeat of cp3", || {
        held()["holder"] == "cp3" && held()["beat"] == 1
    });
    agents[0].says(&["open: ", WEBHOOK, "held by cp3"]);
    assert_eq!(
        (
            total(&agents, "WARN  opened"),
            total(&agents, "INFO  closed")
        ),
        (2, 1)
    );

    drop(agents.pop());
    let closed = total(&agents, "INFO  closed");
    wait::within(Duration::from_secs(240), "another node to close it", || {
        (!lab.is_open(&original)).then_some(())
    });
    lab.assert_restored(&original);
    wait::until("the one closing", || {
        total(&agents, "INFO  closed") == closed + 1
    });
    intruder.assert_kept_out();
}
