//! A proxy holds one write back, so that it meets the real server at the worst moment.

use std::sync::mpsc;

use lab::incident::CONFIGURATION;
use lab::objects::{Hook, path_of};
use lab::proxy::Fault;
use lab::{Lab, wait};
use serde_json::{Value, json};

use crate::outage::Outage;

lab::scenarios! {
    Pooled:
        a_patch_that_an_owner_overtakes_touches_no_other_webhook,
        a_deletion_that_arrives_after_its_backup_is_gone_fails;
}

fn a_patch_that_an_owner_overtakes_touches_no_other_webhook(lab: &mut Lab) {
    let (engine, original) = lab.install_kyverno(&["pods"]);
    let _outage = Outage::begin(lab, &engine);
    let bystander = Hook::new("bystander.lab.test", &engine, &["ingresses"])
        .except_in(&["kyverno"])
        .0;
    let mut shift = Some(json!({"webhooks": [bystander, original["webhooks"][0]]}));
    let (proxy, owner, path) = (lab.proxy(), lab.admin.clone(), path_of(&original));
    proxy.inject(move |request| {
        if let Some(shift) =
            shift.take_if(|_| request.method == "PATCH" && request.path.starts_with(&path))
        {
            owner.merge(&path, &shift).unwrap();
        }
        Fault::None
    });

    let agent = lab.agent(&[&proxy.flag()]);
    let edits = || {
        lab.agent_writes()
            .into_iter()
            .filter(|call| call.uri.contains(CONFIGURATION))
    };
    wait::until("two patches", || edits().count() >= 2);
    assert_eq!(edits().filter(|call| call.code == 422).count(), 1);
    agent.logs("opened", &[]);
    let now = lab.admin.current(&original).unwrap();
    let is_open = [0, 1].map(|index| now["webhooks"][index]["matchConditions"].is_array());
    assert_eq!(is_open, [false, true], "{now}");
}

fn a_deletion_that_arrives_after_its_backup_is_gone_fails(lab: &mut Lab) {
    let (engine, original) = lab.install_kyverno(&["pods"]);
    let outage = Outage::begin(lab, &engine);
    let (proxy, path, (hold, held), mut holding) =
        (lab.proxy(), path_of(&original), mpsc::channel(), false);
    proxy.inject(move |request| match request.method.as_str() {
        "DELETE" if request.path.starts_with(&path) => {
            holding = true;
            let _ = hold.send(serde_json::from_slice::<Value>(&request.body).unwrap());
            Fault::Status(504, "")
        }
        // No second backup.
        "POST" if holding => Fault::Status(500, ""),
        _ => Fault::None,
    });

    let agent = lab.agent(&[&proxy.flag(), "--remedy=delete"]);
    let options = wait::some("the deletion", || held.try_recv().ok());
    wait::until("the unused backup to go", || lab.backups().is_empty());
    let late = lab
        .admin
        .call("DELETE", &path_of(&original), "application/json", &options);
    assert_eq!(late.err().map(|refusal| refusal.0), Some(409));
    lab.assert_restored(&original);

    proxy.inject(|_| Fault::None);
    agent.logs("opened", &["by deleting"]);
    outage.end();
    agent.logs("recovered", &[]);
    lab.assert_recreated(&original);
}
