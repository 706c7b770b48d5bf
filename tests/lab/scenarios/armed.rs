//! `status` and `drill`, and what each role allows.

use std::process::Stdio;

use lab::agent::Agent;
use lab::api::{items, text};
use lab::incident::GUARDED;
use lab::objects::{self, object};
use lab::process::Process;
use lab::tools::{self, Ran, repository};
use lab::{Lab, Setup, wait};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

lab::scenarios! {
    Pooled:
        a_rescue_pod_comes_and_goes_beside_an_agent_that_stays_armed,
        a_drill_that_is_interrupted_or_killed_leaves_nothing_after_the_next,
        a_drill_passes_under_each_remedy_and_counts_as_no_opening;
    Alone:
        on_one_node_from_nothing_through_watching_to_armed_and_uninstalled,
        on_three_nodes_each_must_be_armed_and_any_one_passes_a_drill;
}

fn label_control_plane(lab: &Lab, node: &str) {
    let metadata = json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}});
    lab.admin.ensure(&object(
        "v1",
        "Node",
        node,
        json!({"spec": {"taints": [{"key": "lab", "effect": "NoSchedule"}]}}),
    ));
    lab.admin
        .merge(&format!("/api/v1/nodes/{node}"), &metadata)
        .unwrap();
}

#[track_caller]
fn assert_status(lab: &Lab, states: &[&str], code: i32) -> Ran {
    wait::until(&format!("the states {states:?}"), || {
        let report = lab.unwedge(&["status", "-o", "json"]).json();
        items(&report, "/agents")
            .iter()
            .map(|agent| text(agent, "/state"))
            .eq(states.iter().copied())
    });
    lab.unwedge(&["status"]).exits(code)
}

fn apply(lab: &Lab, file: &str) {
    lab.apply_file(&repository().join("manifests").join(file));
}

#[track_caller]
fn assert_no_canary(lab: &Lab) {
    wait::until("the canary to be gone", || {
        let kinds = "validatingwebhookconfigurations,services,endpointslices,endpoints";
        !lab.kubectl(&["get", kinds, "--namespace=kube-system", "-o=name"])
            .exits(0)
            .stdout
            .contains("unwedge")
    });
}

#[track_caller]
fn drill_fails(lab: &Lab) -> Ran {
    let ran = lab
        .unwedge(&["drill", "--yes", "--timeout=5s"])
        .exits(1)
        .says("no agent opened the canary within 5s");
    assert_no_canary(lab);
    ran
}

fn row<'a>(ran: &'a Ran, node: &str) -> Vec<&'a str> {
    let mut rows = ran
        .stdout
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.find(|cells| cells.first() == Some(&node))
        .unwrap_or_else(|| panic!("{ran:?}"))
}

/// What a user may do, as the API server lists it.
fn powers(lab: &Lab, user: &str) -> String {
    lab.kubectl(&[
        "auth",
        "can-i",
        "--list",
        "--namespace=kube-system",
        "--as",
        user,
    ])
    .exits(0)
    .stdout
}

fn on_one_node_from_nothing_through_watching_to_armed_and_uninstalled() {
    let Some(lab) = Lab::start(Setup {
        rbac: false,
        ..Setup::default()
    }) else {
        return;
    };
    let (_, original) = lab.install_kyverno(&GUARDED);
    label_control_plane(&lab, "cp1");
    assert_status(&lab, &["absent"], 1).says("not armed");
    drill_fails(&lab).says("No agent reports that it is armed");
    lab.unwedge(&["drill"]).exits(2).says("no terminal");

    let mut mirror = objects::pod(
        "kube-system/mirror",
        &json!({"app.kubernetes.io/name": "unwedge"}),
    );
    mirror["spec"]["nodeName"] = json!("cp1");
    lab.admin.ensure(&mirror);
    let mut shadow = lab.agent(&["--remedy=none", "--protect=vault-*"]);
    shadow.logs("permissions-missing", &[]);
    assert_status(&lab, &["unreported"], 1).says("lacks its image, its credential or its RBAC");

    apply(&lab, "rbac-trial.yaml");
    shadow.logs("ready", &["permissions ok for watching"]);
    assert_status(&lab, &["shadow"], 1).says("--protect=vault-*");
    assert_eq!(
        row(&drill_fails(&lab), "cp1")[..4],
        ["cp1", "shadow", "yes", "yes"]
    );
    shadow.logs("leaving", &["drill.unwedge", "would open it"]);
    let trial = powers(&lab, "unwedge");
    let writes = trial.lines().filter(|line| {
        ["patch", "update", "delete", "create"]
            .iter()
            .any(|verb| line.contains(verb))
    });
    let writable: Vec<&str> = writes
        .filter(|line| !line.starts_with("selfsubject"))
        .filter_map(|line| line.split(' ').next())
        .collect();
    assert_eq!(writable, ["leases.coordination.k8s.io"]);
    shadow.terminate();
    assert_status(&lab, &["stopped"], 1);

    let agent = lab.agent(&[]);
    assert_status(&lab, &["powerless"], 1)
        .says("permissions missing: patch mutatingwebhookconfigurations");
    assert_eq!(row(&drill_fails(&lab), "cp1")[1], "powerless");

    lab.unwedge(&["status", "--wait=1s"])
        .exits(1)
        .says("powerless");

    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| lab.unwedge(&["status", "--wait=3m"]));
        apply(&lab, "rbac.yaml");
        waiting.join().unwrap().exits(0).says("armed: 1 of 1");
    });
    let intruder = lab.intruder();
    let drilled = lab
        .unwedge(&["drill", "--yes"])
        .exits(0)
        .says("opened by cp1, with remedy exempt")
        .says("passed");
    assert_eq!(
        row(&drilled, "cp1"),
        [
            "cp1",
            "armed",
            "yes",
            "yes",
            if lab.has_maps { "yes" } else { "no" }
        ]
    );
    assert_no_canary(&lab);
    assert_eq!(
        (
            lab.admin.current(&original).unwrap(),
            agent.mentions("not enforced")
        ),
        (original, 0)
    );
    intruder.assert_kept_out();

    a_viewer_can_look_and_no_more(&lab);
    uninstalling_leaves_no_power(&lab, agent);
}

fn a_viewer_can_look_and_no_more(lab: &Lab) {
    apply(lab, "rbac-view.yaml");
    lab.admin
        .ensure(&objects::binding("unwedge-view", "User", "viewer", None));
    let kubeconfig = lab.kubeconfig("viewer", None, &lab.admin.server);
    let run = |words: &[&str]| {
        lab.unwedge(&[words, &["--kubeconfig", kubeconfig.to_str().unwrap()]].concat())
    };
    wait::until("the role to apply", || run(&["status"]).code == Some(0));
    assert_eq!(
        run(&["check", "-o", "json"]).exits(0).json()["warnings"],
        json!([])
    );
    run(&["drill", "--yes"]).exits(3).says("forbidden");
}

fn uninstalling_leaves_no_power(lab: &Lab, mut agent: Agent) {
    apply(lab, "rbac-uncordon.yaml");
    apply(lab, "daemonset.yaml");
    let users = [
        ("unwedge", "nobody"),
        (
            "system:serviceaccount:kube-system:unwedge",
            "system:serviceaccount:kube-system:nobody",
        ),
    ];
    let is_powerless = |(user, nobody): &(&str, &str)| powers(lab, user) == powers(lab, nobody);
    wait::until("both to have power", || !users.iter().any(is_powerless));
    let uninstall = |flag| lab.unwedge(&["uninstall", flag]);
    uninstall("--yes").exits(1).says("an agent is alive on");
    agent.terminate();
    lab.kubectl(&["delete", "--namespace=kube-system", "daemonset", "unwedge"])
        .exits(0);
    wait::until("the agents to be gone", || {
        uninstall("--dry-run").code == Some(0)
    });
    uninstall("--dry-run").says("would delete clusterroles/unwedge-trial");
    lab.unwedge(&["uninstall"]).exits(2);
    assert!(!users.iter().any(is_powerless));

    // The certificate is still valid.
    uninstall("--yes").exits(0);
    wait::until("neither to have any", || users.iter().all(is_powerless));
    uninstall("--yes").exits(0).says("deletes: nothing");
    let left = lab.kubectl(&[
        "get",
        "clusterroles,clusterrolebindings,roles,rolebindings,serviceaccounts,secrets,daemonsets,leases",
        "--namespace=kube-system",
        "-o=name",
    ]);
    assert!(!left.exits(0).stdout.contains("/unwedge"));
}

fn on_three_nodes_each_must_be_armed_and_any_one_passes_a_drill() {
    if !lab::sandbox::has_root_for("a datapath for each node") {
        return;
    }
    let Some(lab) = Lab::start(Setup {
        servers: 3,
        ..Setup::default()
    }) else {
        return;
    };
    for node in ["cp1", "cp2", "cp3"] {
        label_control_plane(&lab, node);
    }
    let shadow = lab.agent_on(0, &["--remedy=none"]);
    // The shipped RBAC does not allow this.
    let powerless = lab.agent_on(1, &["--uncordon", "--protect=unwedge-*"]);
    assert_status(&lab, &["shadow", "powerless", "absent"], 1).says("0 of 3");
    let failed = drill_fails(&lab);
    assert_eq!(
        ["cp1", "cp2", "cp3"].map(|node| row(&failed, node)[1]),
        ["shadow", "powerless", "absent"]
    );

    let _third = lab.agent_on(2, &[]);
    assert_status(&lab, &["shadow", "powerless", "armed"], 1).says("1 of 3");
    let drilled = lab
        .unwedge(&["drill", "--yes"])
        .exits(0)
        .says("opened by cp3");
    // Only the first node's API server has called the canary.
    assert_eq!(row(&drilled, "cp3"), ["cp3", "armed", "no", "yes", "yes"]);

    drop((shadow, powerless));
    let _others = [0, 1].map(|node| lab.agent_on(node, &[]));
    assert_status(&lab, &["armed"; 3], 0);
    lab.unwedge(&["drill", "--yes"]).exits(0);
    assert_no_canary(&lab);
}

fn a_drill_that_is_interrupted_or_killed_leaves_nothing_after_the_next(lab: &mut Lab) {
    let canary = objects::configuration(objects::VALIDATING, "unwedge-drill", &[]);
    for (signal, code) in [(Signal::SIGINT, Some(3)), (Signal::SIGKILL, None)] {
        let mut drill = Process(
            lab.laptop(tools::unwedge())
                .args(["drill", "--yes"])
                .stdout(Stdio::null())
                .spawn()
                .unwrap(),
        );
        wait::until("the canary", || lab.admin.current(&canary).is_ok());
        kill(Pid::from_raw(drill.0.id().try_into().unwrap()), signal).unwrap();
        assert_eq!(drill.0.wait().unwrap().code(), code);
        assert_eq!(lab.admin.current(&canary).is_ok(), code.is_none());
    }
    let _agent = lab.agent(&[]);
    lab.unwedge(&["drill", "--yes"]).exits(0);
    assert_no_canary(lab);
}

fn a_drill_passes_under_each_remedy_and_counts_as_no_opening(lab: &mut Lab) {
    for remedy in ["drop", "delete"] {
        let _agent = lab.agent(&["--remedy", remedy, "--metrics-addr=127.0.0.1:9772"]);
        lab.unwedge(&["drill", "--yes"])
            .exits(0)
            .says(&format!("with remedy {remedy}"));
        let page = wait::some("the count", || {
            Some(crate::on_call::scrape()).filter(|page| page.contains("unwedge_drills_total 1"))
        });
        assert!(
            page.contains("unwedge_openings_total 0") && page.contains("unwedge_closings_total 0")
        );
        assert_no_canary(lab);
    }
}

fn a_rescue_pod_comes_and_goes_beside_an_agent_that_stays_armed(lab: &mut Lab) {
    let _agent = lab.agent(&[]);
    assert_status(lab, &["armed"], 0);
    let admin = lab.kubeconfig("unwedge", Some("system:masters"), &lab.admin.server);
    let mut rescue = lab.agent(&["--hold=77s", &format!("--kubeconfig={}", admin.display())]);
    let leases = || {
        lab.kubectl(&["get", "leases", "--namespace=kube-system", "-o=json"])
            .stdout
    };
    wait::until("it to report", || leases().contains("--hold=1m 17s"));
    rescue.terminate();
    lab.unwedge(&["status"]).exits(0).says("--hold=30s");
}
