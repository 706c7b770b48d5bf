//! Several agents on one cluster.

use std::path::{Path, PathBuf};

use lab::agent::{Agent, Line};
use lab::incident::{GUARDED, WEBHOOK};
use lab::objects::opening;
use lab::{Lab, Setup, tools, wait};

use crate::outage::Outage;

lab::scenarios! {
    Pooled:
        a_release_and_this_build_heal_side_by_side_and_undo_each_others_work;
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
    let total = |agents: &[Agent], event: &str| -> usize {
        // The others log a closing that they see, with a colon.
        let is_own = |line: &Line| line.event == event && !line.message.starts_with("closed:");
        agents.iter().flat_map(Agent::lines).filter(is_own).count()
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

/// `UNWEDGE_RELEASED_BIN` names the release. Without it, this build plays both parts.
fn a_release_and_this_build_heal_side_by_side_and_undo_each_others_work(lab: &mut Lab) {
    let released = std::env::var_os("UNWEDGE_RELEASED_BIN").map(PathBuf::from);
    let (old, new) = (
        released.as_deref().unwrap_or(tools::unwedge()),
        tools::unwedge(),
    );
    let (engine, original) = lab.install_kyverno(&["pods"]);
    let start = |binary: &Path, flags: &[&str]| {
        Agent::start(&lab.agent_program(binary, 0, flags), &lab.directory)
    };
    let held = || opening(&lab.admin.current(&original).unwrap());
    for (first, second) in [(old, new), (new, old)] {
        let outage = Outage::begin(lab, &engine);
        let holder = start(first, &[]);
        lab.wait_until_open(&original);
        let (opened, neighbour) = (held(), start(second, &["--node-name=cp2"]));
        // A release's log may have no events.
        neighbour.prints("held by cp1");

        // An upgrade of its node, or a rollback.
        drop(holder);
        let heir = start(second, &[]);
        heir.prints("1 open");
        assert_eq!(
            (&held()["holder"], &held()["since"]),
            (&opened["holder"], &opened["since"])
        );
        outage.end();
        lab.assert_healed(&[&original]);
        assert_eq!(
            heir.mentions("opened validate") + neighbour.mentions("opened validate"),
            0
        );
    }

    let outage = Outage::begin(lab, &engine);
    let deleter = start(old, &["--remedy=delete"]);
    wait::until("the deletion", || lab.admin.current(&original).is_err());
    drop(deleter);
    let _heir = start(new, &[]);
    outage.end();
    lab.assert_recreated(&original);
}
