//! Crashes, restarts, restores and time limits. No webhook is lost, and none stays open.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, mpsc};

use lab::incident::{CONFIGURATION, WEBHOOK};
use lab::objects::condition;
use lab::proxy::Fault;
use lab::{Lab, wait};
use serde_json::Value;

use crate::outage::Outage;

lab::scenarios! {
    Pooled:
        exempt_survives_a_kill_after_each_write,
        delete_survives_a_kill_after_each_write,
        exempt_survives_restarts_and_a_snapshot_taken_while_open,
        delete_survives_restarts_and_a_snapshot_taken_while_open;
}

/// Kills the agent after each kind of write, once the write is in and before its reply arrives.
fn survives_a_kill_after_each_write(lab: &Lab, remedy: &str) -> (Value, Vec<String>) {
    let (engine, original) = lab.install_kyverno(&["pods"]);
    let outage = Outage::begin(lab, &engine);

    let (proxy, (kill, killed)) = (&lab.proxy(), mpsc::channel());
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
            "unwedge/ledger",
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
        // It lasts until the agent has come to each kind of requeue.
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
    (original, kinds)
}

fn count(kinds: &[String], part: &str) -> usize {
    kinds.iter().filter(|kind| kind.contains(part)).count()
}

fn exempt_survives_a_kill_after_each_write(lab: &mut Lab) {
    let (original, kinds) = survives_a_kill_after_each_write(lab, "exempt");
    lab.assert_healed(&[&original]);
    assert!(
        count(&kinds, CONFIGURATION) == 2
            && count(&kinds, "services/") >= 2
            && count(&kinds, "replicasets/") >= 1,
        "{kinds:#?}"
    );
}

fn delete_survives_a_kill_after_each_write(lab: &mut Lab) {
    let (original, kinds) = survives_a_kill_after_each_write(lab, "delete");
    lab.assert_recreated(&original);
    // Enter the ledger, back up, fence, delete, re-create, repair the field owners, and remove both.
    assert!(count(&kinds, "webhookconfigurations") >= 8, "{kinds:#?}");
}

fn survives_restarts_and_a_snapshot_taken_while_open(lab: &mut Lab, remedy: &str) {
    let (engine, original) = lab.install_kyverno(&["pods"]);
    let outage = Outage::begin(lab, &engine);
    let mut agent = lab.agent(&["--remedy", remedy]);
    agent.logs("opened", &[]);
    let is_open = |lab: &Lab| {
        lab.admin
            .current(&original)
            .map_or_else(|refusal| refusal.0 == 404, |now| condition(&now).is_some())
    };
    assert_eq!(agent.terminate(), Some(0));
    assert!(is_open(lab), "SIGTERM must close nothing");
    let agent = lab.agent(&["--remedy", remedy]);
    let snapshot = lab.plane.snapshot();

    lab.plane.hosts[0].boot();
    wait::until("the API server", || is_open(lab));
    outage.end();
    agent.logs("closed", &[WEBHOOK]);

    // Versions move backwards, and the opening is there again.
    lab.restore(&snapshot);
    lab.plane.start();
    wait::until("a second closing", || agent.count("closed") == 2);
    lab.assert_healed(&[]);
    lab.assert_recreated(&original);
}

fn exempt_survives_restarts_and_a_snapshot_taken_while_open(lab: &mut Lab) {
    survives_restarts_and_a_snapshot_taken_while_open(lab, "exempt");
}

fn delete_survives_restarts_and_a_snapshot_taken_while_open(lab: &mut Lab) {
    survives_restarts_and_a_snapshot_taken_while_open(lab, "delete");
}
