//! Others write to a configuration while it is open.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lab::api::text;
use lab::incident::{CONFIGURATION, WEBHOOK, kyverno_configuration};
use lab::objects::{Hook, condition, path_of, without};
use lab::pki::Pair;
use lab::tools::{run, tool, write};
use lab::{Lab, wait};
use serde_json::{Value, json};

use crate::outage::Outage;

lab::scenarios! {
    Pooled:
        a_rewritten_list_and_a_rotated_ca_bundle_are_kept,
        a_product_that_is_uninstalled_while_open_is_not_resurrected,
        server_side_apply_works_during_and_after,
        helm_upgrade_works_during_and_after;
}

/// While the result holds true, puts a configuration back within milliseconds of any edit, as Kyverno does.
pub fn guard_like_kyverno(lab: &Lab, original: &Value) -> Arc<AtomicBool> {
    let running = Arc::new(AtomicBool::new(true));
    let (admin, original, active) = (lab.admin.clone(), original.clone(), running.clone());
    std::thread::spawn(move || {
        for change in admin.watch(path_of(&original).rsplit_once('/').unwrap().0, "") {
            let mut object = change["object"].clone();
            if active.load(Relaxed)
                && object["metadata"]["name"] == original["metadata"]["name"]
                && condition(&object).is_some()
            {
                object["webhooks"] = original["webhooks"].clone();
                for field in ["labels", "annotations"] {
                    object["metadata"][field] = original["metadata"][field].clone();
                }
                let _ = admin.replace(&object);
            }
        }
    });
    running
}

fn a_rewritten_list_and_a_rotated_ca_bundle_are_kept(lab: &mut Lab) {
    let (engine, original) = lab.install_kyverno(&["pods"]);
    let outage = Outage::begin(lab, &engine);
    let (intruder, agent) = (lab.intruder(), lab.agent(&[]));
    lab.wait_until_open(&original);

    // Rancher replaces the list alone, so our record outlives our condition, and positions move.
    let added = Hook::new("added.lab.test", &engine, &["ingresses"])
        .except_in(&["kyverno"])
        .0;
    lab.admin
        .merge(
            &path_of(&original),
            &json!({"webhooks": [added, original["webhooks"][0]]}),
        )
        .unwrap();
    wait::until("a second opening", || agent.count("opened") == 2);

    // And the other way round: the condition outlives the record.
    lab.admin
        .merge(
            &path_of(&original),
            &json!({"metadata": {"annotations": null}}),
        )
        .unwrap();
    agent.logs("took-over", &[WEBHOOK]);

    let ca = Pair::authority("rotated", 3650);
    engine.behaviour().tls = ca.server(&["kyverno-svc.kyverno.svc"], 90).tls(None);
    let rotate = |index| json!({"op": "replace", "path": format!("/webhooks/{index}/clientConfig/caBundle"), "value": ca.base64()});
    let rotation = json!([rotate(0), rotate(1)]);
    lab.admin
        .call(
            "PATCH",
            &path_of(&original),
            "application/json-patch+json",
            &rotation,
        )
        .unwrap();
    outage.end();
    agent.logs("recovered", &[]);
    lab.assert_healed(&[]);
    let now = lab.admin.current(&original).unwrap();
    assert!(!now.to_string().contains("unwedge"), "{now}");
    assert_eq!(
        (
            text(&now, "/webhooks/0/name"),
            text(&now, "/webhooks/1/clientConfig/caBundle")
        ),
        ("added.lab.test", ca.base64().as_str())
    );
    intruder.assert_kept_out();
}

fn a_product_that_is_uninstalled_while_open_is_not_resurrected(lab: &mut Lab) {
    let (engine, original) = lab.install_kyverno(&["pods"]);
    let _outage = Outage::begin(lab, &engine);
    let exempting = lab.agent(&[]);
    lab.wait_until_open(&original);
    lab.admin.delete(&path_of(&original)).unwrap();
    exempting.logs("not-enforced", &[CONFIGURATION, "has been deleted"]);
    assert!(lab.admin.current(&original).is_err());
    drop(exempting);

    lab.register(&without(original.clone(), &["uid", "resourceVersion"]));
    let deleting = lab.agent(&["--remedy=delete", "--max-drop=1h"]);
    deleting.logs("opened", &["by deleting"]);
    lab.admin
        .delete("/api/v1/namespaces/kyverno/services/kyverno-svc")
        .unwrap();
    deleting.logs(
        "orphaned",
        &[&format!(
            "kubectl delete validatingwebhookconfigurations/unwedge-backup-{CONFIGURATION}"
        )],
    );
    // Neither the end of its time nor a person's close brings it back.
    drop(deleting);
    let _out_of_time = lab.agent(&["--remedy=delete", "--max-drop=1s"]);
    lab.let_agent_reconsider();
    lab.unwedge(&["close", "--all"])
        .exits(0)
        .says("was not re-created");
    assert!(lab.admin.current(&original).is_err() && lab.backups().len() == 1);
}

/// `deploy` applies a manifest as some tool does. It runs before, during and after an opening by each remedy.
fn coexists_with(lab: &Lab, deploy: impl Fn(&Lab, &Value)) {
    let engine = lab.deploy_kyverno();
    let mut timeout = 10;
    let mut upgrade = || {
        timeout += 1;
        let manifest = kyverno_configuration(
            Hook::new(WEBHOOK, &engine, &["pods"]).with("timeoutSeconds", json!(timeout)),
        );
        deploy(lab, &manifest);
        let now = lab.admin.current(&manifest).unwrap();
        assert_eq!(now["webhooks"][0]["timeoutSeconds"], timeout);
        now
    };
    upgrade();
    wait::until("the policy", || lab.policy_answers());
    for (remedy, upgrade_meanwhile) in [("exempt", true), ("delete", true), ("delete", false)] {
        let outage = Outage::begin(lab, &engine);
        let agent = lab.agent(&["--remedy", remedy]);
        agent.logs("opened", &[]);
        let meanwhile = upgrade_meanwhile.then(&mut upgrade);
        assert!(
            remedy == "delete" || condition(meanwhile.as_ref().unwrap()).is_some(),
            "the upgrade erased the condition"
        );
        outage.end();
        // An upgrade undoes a deletion, and the agent may repeat that just as the backend comes up.
        agent.logs("recovered", &[]);
        wait::until("the end", || {
            lab.policy_answers()
                && lab.backups().is_empty()
                && !lab.is_open(&kyverno_configuration(Hook(json!({}))))
        });
        if let Some(meanwhile) = meanwhile {
            assert_eq!(
                lab.admin.current(&meanwhile).unwrap()["webhooks"][0]["timeoutSeconds"],
                meanwhile["webhooks"][0]["timeoutSeconds"]
            );
        }
        let after = upgrade();
        assert!(!after.to_string().contains("unwedge"), "{after}");
    }
}

fn server_side_apply_works_during_and_after(lab: &mut Lab) {
    coexists_with(lab, |lab, manifest| {
        write(lab.directory.join("webhook.json"), manifest.to_string());
        lab.kubectl(&["apply", "--server-side", "-f", "webhook.json"])
            .exits(0);
    });
}

fn helm_upgrade_works_during_and_after(lab: &mut Lab) {
    coexists_with(lab, |lab, manifest| {
        write(
            lab.directory.join("chart/Chart.yaml"),
            "apiVersion: v2\nname: policy\nversion: 1.0.0\n",
        );
        write(
            lab.directory.join("chart/templates/webhook.yaml"),
            manifest.to_string(),
        );
        run(lab.laptop(&tool("helm")).args([
            "upgrade",
            "--install",
            "-n",
            "kyverno",
            "policy",
            "./chart",
        ]))
        .exits(0);
    });
}
