//! The fix that `check -f` prints for the engine's chart is pasted as printed, and the restore then needs no agent.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use lab::api::items;
use lab::cluster::API;
use lab::disaster::Address;
use lab::incident::{ALL_RUNTIME_STATE, OUTAGES};
use lab::objects::VALIDATING;
use lab::tools::{self, Ran, tool, write};
use lab::wait;
use serde_json::{Value, json};
use unwedge_kube::file::yaml_documents;

use crate::agreement::{cel, classic, on};
use crate::trial::Trial;

pub const NAME: &str = "the printed fix, then a restore with no agent";

/// Each already leaves out a namespace, which the fix must keep.
const KYVERNO_VALUES: &str = "config: {webhooks: {namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, monitoring]}]}}}";
const GATEKEEPER_VALUES: &str = "{validatingWebhookFailurePolicy: Fail, mutatingWebhookFailurePolicy: Fail, validatingWebhookExemptNamespacesLabels: {kubernetes.io/metadata.name: [monitoring]}}";

/// It leaves the fix in place, so it comes last.
pub fn run(trial: &mut Trial) -> Duration {
    let is_kyverno = trial.product.name == "kyverno";
    let own = if is_kyverno {
        KYVERNO_VALUES
    } else {
        GATEKEEPER_VALUES
    };
    let mut values = vec![write(trial.lab.directory.join("values.yaml"), own)];
    if is_kyverno {
        trial
            .lab
            .admin
            .ensure(&classic("all-kinds", json!({"kinds": ["*"]}), json!({})));
        trial.lab.admin.ensure(&cel(
            "ValidatingPolicy",
            "all-kinds",
            on("*", "*"),
            json!({}),
        ));
    }
    let page = upgrade(trial, &values).exits(1).stdout;
    print!("{page}");
    wait::until("the risk in the cluster", || {
        let webhooks = trial.configuration()["webhooks"].to_string();
        webhooks.contains("monitoring") && (!is_kyverno || webhooks.contains("vpol."))
    });
    let at_risk = trial.lab.snapshot();

    for (number, section) in page.split("\nMerge this into ").skip(1).enumerate() {
        let mut paragraphs = section.split("\n\n");
        let (heading, snippet) = (paragraphs.next().unwrap(), paragraphs.next().unwrap());
        let file = write(
            trial.lab.directory.join(format!("fix-{number}.yaml")),
            snippet,
        );
        if heading.contains("Helm values") {
            values.push(file);
        } else {
            let policy = heading.split('.').next().unwrap().replace(' ', "/");
            let patch = [
                "patch",
                &policy,
                "--type=merge",
                "--patch-file",
                file.to_str().unwrap(),
            ];
            trial.lab.kubectl(&patch).exits(0);
        }
    }
    upgrade(trial, &values).exits(0);
    wait::until("the fix in the cluster", || {
        let report = trial
            .lab
            .unwedge(&["check", "--probe=never", "-o=json"])
            .json();
        items(&report, "/webhooks")
            .iter()
            .all(|row| row["coldStart"].is_null())
    });
    trial.lab.settle(VALIDATING);
    assert!(trial.configuration().to_string().contains("monitoring"));
    let fixed = trial.lab.plane.snapshot();

    trial.lab.recover_from(&at_risk, Address::New);
    trial.lab.plane.start();
    trial.lab.stay_stuck_for(OUTAGES[0] * 2, API);

    trial.lab.recover_from(&fixed, Address::Same);
    let (intruder, began) = (trial.lab.intruder(), Instant::now());
    trial.lab.plane.start();
    let took = trial.heals(began);
    trial
        .lab
        .reboot_without(&[&ALL_RUNTIME_STATE[..], &["minions"]].concat());
    trial.heals(began);
    intruder.assert_kept_out();
    took
}

/// Renders the chart, applies what its values change, and checks all of it beside the cluster's policies.
fn upgrade(trial: &Trial, values: &[PathBuf]) -> Ran {
    let (lab, product) = (&trial.lab, trial.product);
    let mut helm = lab.laptop(&tool("helm"));
    helm.args(["template", product.name, "--namespace", product.namespace]);
    helm.arg(trial.files.chart.as_ref().unwrap());
    values
        .iter()
        .for_each(|file| _ = helm.arg("--values").arg(file));
    let mut rendered = tools::ok(&mut helm);

    let is_setting = |document: &&str| {
        let kinds = ["ConfigMap", "MutatingWebhookConfiguration", VALIDATING];
        kinds
            .iter()
            .any(|kind| document.contains(&format!("\nkind: {kind}\n")))
    };
    let settings = rendered.split("\n---").filter(is_setting);
    let items: Vec<Value> = settings
        .flat_map(|text| yaml_documents(text.as_bytes()).unwrap())
        .collect();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    let file = write(lab.directory.join("settings.json"), list.to_string());
    lab.kubectl(&[
        "apply",
        "--server-side",
        "--force-conflicts",
        "-f",
        file.to_str().unwrap(),
    ])
    .exits(0);

    if product.name == "kyverno" {
        rendered += "\n---\n";
        rendered += &lab
            .kubectl(&["get", "clusterpolicies,validatingpolicies", "-o=yaml"])
            .exits(0)
            .stdout;
    }
    let file = write(lab.directory.join("rendered.yaml"), rendered);
    lab.unwedge(&["check", "--strict", "-f", file.to_str().unwrap()])
}
