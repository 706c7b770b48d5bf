//! Crashes, restarts, restores and time limits. No webhook is lost, and none stays open.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, mpsc},
};

use lab::{
    Lab, Setup,
    incident::{KYVERNO, WEBHOOK},
    objects::condition,
    proxy::Fault,
    wait,
};
use serde_json::Value;

use crate::outage::Outage;

/// Kills the agent after each kind of write, once the write is in and before its reply arrives.
fn survives_a_kill_after_each_write(remedy: &str) -> Option<(Lab, Value, Vec<String>)> {
    let lab = Lab::start(Setup::default())?;
    let (engine, original) = lab.install_kyverno(&["pods"]);
    let outage = Outage::begin(&lab, &engine);

    let (proxy, (kill, killed)) = (lab.proxy(), mpsc::channel());
    let seen: Arc<Mutex<BTreeMap<String, usize>>> = Arc::default();
    let kinds = seen.clone();
    proxy.inject(move |request| {
        if request.method == "GET" || request.path.contains("dryRun") {
            return Fault::None;
        }
        let body = String::from_utf8_lossy(&request.body);
        let words = [
            "remove",
            "matchConditions",
            "managedFields",
            "unwedge/backup",
            "null",
        ]
        .map(|word| body.contains(word));
        let kind = format!("{} {} {words:?}", request.method, request.path);
        let count = *kinds
            .lock()
            .unwrap()
            .entry(kind)
            .and_modify(|count| *count += 1)
            .or_insert(1);
        // A backup is removed twice: when a crash leaves it unused, and after the restore.
        if count > if request.method == "DELETE" { 2 } else { 1 } {
            return Fault::None;
        }
        let kill = kill.clone();
        Fault::LoseReply(Box::new(move |_| {
            let (done, wait) = mpsc::channel::<()>();
            let _ = kill.send(done).map(|()| wait.recv());
        }))
    });

    let start = || lab.agent(&[&proxy.flag(), "--remedy", remedy]);
    let mut agent = Some(start());
    wait::until("a clean end", || {
        for _reply_is_held in killed.try_iter() {
            agent = None;
            assert!(
                lab.admin.current(&original).is_ok() || lab.backups().len() == 1,
                "the webhook is lost"
            );
            agent = Some(start());
        }
        // It lasts until the agent has come to each kind of nudge.
        if ["replicasets/", "kube-dns"]
            .iter()
            .all(|part| seen.lock().unwrap().keys().any(|kind| kind.contains(part)))
        {
            outage.end();
        }
        let clean = |path: &str| {
            lab.admin
                .get(path)
                .is_ok_and(|all| !all.to_string().contains("unwedge"))
        };
        lab.policy_answers()
            && clean("/api/v1/services")
            && clean("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations")
    });
    let kinds = seen.lock().unwrap().keys().cloned().collect();
    Some((lab, original, kinds))
}

fn count(kinds: &[String], part: &str) -> usize {
    kinds.iter().filter(|kind| kind.contains(part)).count()
}

#[test]
fn exempt_survives_a_kill_after_each_write() {
    let Some((lab, original, kinds)) = survives_a_kill_after_each_write("exempt") else {
        return;
    };
    lab.assert_healed(&[&original]);
    assert!(
        count(&kinds, "webhookconfigurations") == 2
            && count(&kinds, "services/") >= 2
            && count(&kinds, "replicasets/") >= 1,
        "{kinds:#?}"
    );
}

#[test]
fn drop_survives_a_kill_after_each_write() {
    let Some((lab, original, kinds)) = survives_a_kill_after_each_write("drop") else {
        return;
    };
    lab.assert_healed(&[&original]);
    assert_eq!(count(&kinds, "webhookconfigurations"), 2, "{kinds:#?}");
}

#[test]
fn delete_survives_a_kill_after_each_write() {
    let Some((lab, original, kinds)) = survives_a_kill_after_each_write("delete") else {
        return;
    };
    lab.assert_recreated(&original);
    // Back up, fence, clean, delete, re-create, repair the field owners, and remove the backup.
    assert_eq!(count(&kinds, "webhookconfigurations"), 7, "{kinds:#?}");
}

fn survives_restarts_and_a_snapshot_taken_while_open(remedy: &str) {
    let Some(mut lab) = Lab::start(Setup::default()) else {
        return;
    };
    let (engine, original) = lab.install_kyverno(&["pods"]);
    let outage = Outage::begin(&lab, &engine);
    let mut agent = lab.agent(&["--remedy", remedy]);
    agent.says(&["opened"]);
    let is_open = |lab: &Lab| {
        lab.admin
            .current(&original)
            .map_or_else(|refusal| refusal.0 == 404, |now| condition(&now).is_some())
    };
    assert_eq!(agent.terminate(), Some(0));
    assert!(is_open(&lab), "SIGTERM must close nothing");
    let agent = lab.agent(&["--remedy", remedy]);
    let snapshot = lab.plane.snapshot();

    lab.plane.hosts[0].boot();
    wait::until("the API server", || is_open(&lab));
    outage.end();
    agent.says(&["closed", WEBHOOK]);

    // Versions move backwards, and the opening is there again.
    lab.restore(&snapshot);
    lab.plane.start();
    wait::until("a second closing", || agent.count("INFO  closed") == 2);
    lab.assert_healed(&[]);
    lab.assert_recreated(&original);
}

#[test]
fn exempt_survives_restarts_and_a_snapshot_taken_while_open() {
    survives_restarts_and_a_snapshot_taken_while_open("exempt");
}

#[test]
fn delete_survives_restarts_and_a_snapshot_taken_while_open() {
    survives_restarts_and_a_snapshot_taken_while_open("delete");
}

#[test]
fn drop_after_widens_once_and_max_drop_narrows() {
    let Some(lab) = Lab::start(Setup::default()) else {
        return;
    };
    let (engine, original) = lab.install_kyverno(&["pods"]);
    let outage = Outage::begin(&lab, &engine);
    let flags = ["--drop-after=2s", "--max-drop=5s"];
    let agent = lab.agent(&flags);
    agent.says(&["dropped", WEBHOOK]);
    wait::until("the drop to let a tenant in", || {
        lab.try_forbidden_pod().is_ok()
    });
    agent.says(&["narrowed", WEBHOOK]);
    wait::until("tenants to be refused again", || {
        lab.try_forbidden_pod().is_err()
    });

    // The record remembers that the drop is spent.
    drop(agent);
    let (intruder, restarted) = (lab.intruder(), lab.agent(&flags));
    lab.let_agent_reconsider();
    outage.end();
    lab.assert_healed(&[&original]);
    assert_eq!(restarted.count("dropped"), 0);
    intruder.assert_kept_out();
}

#[test]
fn max_drop_ends_a_delete_and_a_backend_at_zero_is_not_dropped() {
    let Some(lab) = Lab::start(Setup::default()) else {
        return;
    };
    let (engine, original) = lab.install_kyverno(&["pods"]);
    let outage = Outage::begin(&lab, &engine);
    let agent = lab.agent(&["--remedy=delete", "--max-drop=3s"]);
    agent.says(&["narrowed", WEBHOOK]);
    assert!(
        condition(&lab.wait_until_open(&original))
            .unwrap()
            .contains("kyverno")
            && lab.backups().is_empty()
    );
    outage.end();
    agent.says(&["recovered"]);
    lab.assert_recreated(&original);
    drop(agent);

    lab.kubectl(&[
        "-n",
        "kyverno",
        "scale",
        "deployment/engine",
        "--replicas=0",
    ])
    .exits(0);
    wait::until("the backend to go", || {
        lab.backends(KYVERNO) == 0 && !lab.policy_answers()
    });
    let agent = lab.agent(&["--drop-after=1s"]);
    agent.says(&["needs you", "kyverno/kyverno-svc is scaled to 0"]);
    lab.let_agent_reconsider();
    assert_eq!(agent.count("dropped"), 0);
}
