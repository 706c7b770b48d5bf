//! Several agents on one cluster.

use lab::incident::{GUARDED, WEBHOOK};
use lab::objects::opening;
use lab::{Lab, Setup, wait};

lab::scenarios! {
    Alone:
        three_agents_open_once_and_only_the_holder_closes;
}

fn three_agents_open_once_and_only_the_holder_closes() {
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
    let agents: Vec<_> = (0..3).map(|node| lab.agent_on(node, &[])).collect();
    let total = |agents: &[lab::agent::Agent], event: &str| {
        agents.iter().map(|agent| agent.count(event)).sum::<usize>()
    };
    lab.assert_healed(&[&original]);
    wait::until("the recovery", || total(&agents, "recovered") > 0);
    assert_eq!((total(&agents, "opened"), total(&agents, "closed")), (1, 1));

    // Only the third node cannot reach the backend. The others must not close what it holds.
    lab.datapaths[2].set_blind(true);
    // Its API server may still have a connection from before.
    lab.plane.hosts[2].boot();
    let held = || opening(&lab.admin.current(&original).unwrap());
    wait::until("an opening by cp3", || held()["holder"] == "cp3");
    // A write shows in the cluster before its author has logged it.
    wait::until("its line", || total(&agents, "opened") > 1);
    agents[0].logs("open", &[WEBHOOK, "held by cp3"]);

    assert_eq!((total(&agents, "opened"), total(&agents, "closed")), (2, 1));
    lab.datapaths[2].set_blind(false);
    wait::until("the second closing", || total(&agents, "closed") == 2);
    lab.assert_healed(&[&original]);
    intruder.assert_kept_out();
}
