//! Installing, upgrading and removing, by the manual's own command blocks, under a real kubelet.

use lab::api::{items, text};
use lab::generated;
use lab::incident::WEBHOOK;
use lab::real_node::{IMAGE, NAME, RELEASED_IMAGE};
use lab::talos::documents;
use lab::tools::{self, Ran, documented, read, repository, shell, write};
use lab::wait;

use crate::following::paste;
use crate::talos::{Site, place_authority, site};

lab::scenarios! {
    Alone:
        the_manuals_commands_install_upgrade_and_remove_it;
}

/// Stands in for the two calls to a node. The patching and the validation are the real program's.
const TALOSCTL: &str = r#"#!/bin/sh -e
case "$*" in
"-n NODE get machineconfig v1alpha1 -o jsonpath={.spec}") cat patched.yaml ;;
"-n NODE patch machineconfig --mode no-reboot --patch @"*)
  REAL machineconfig patch patched.yaml --patch "$8" -o next.yaml
  REAL validate -c next.yaml --mode=metal --strict
  mv next.yaml patched.yaml ;;
*) exit 2 ;;
esac
"#;

/// Pastes the block that holds these words, and then does what Talos does with the node's config.
#[track_caller]
fn follow(site: &Site, page: &str, words: &str) -> Ran {
    let block = documented(page, words).replace("IMAGE", IMAGE);
    let ran = paste(&site.lab, &format!("set -e\n{block}")).exits(0);
    print!("{block}{}", ran.stdout);
    if block.contains("talosctl") {
        act_on_the_config(site);
    }
    ran
}

fn act_on_the_config(site: &Site) {
    let config = documents(&read(site.talos.0.join("patched.yaml"))).remove(0);
    for inline in items(&config, "/cluster/inlineManifests") {
        let objects = documents(text(inline, "/contents"));
        objects
            .iter()
            .for_each(|object| site.lab.admin.ensure(object));
    }
    site.node.set_static_pods(items(&config, "/machine/pods"));
}

fn remove(site: &Site) {
    follow(site, "installing.md", "--remove");
    follow(site, "installing.md", "unwedge uninstall");
    let kinds = "clusterroles,clusterrolebindings,roles,rolebindings,flowschemas,leases,pods,services,configmaps,\
        validatingwebhookconfigurations,validatingadmissionpolicies,validatingadmissionpolicybindings";
    let all = site
        .lab
        .kubectl(&["get", kinds, "--all-namespaces", "-o=name"])
        .exits(0);
    let left = Vec::from_iter(all.stdout.lines().filter(|name| name.contains("unwedge")));
    assert_eq!(left, ["configmap/unwedge-history"]);
    assert!(!read(site.talos.0.join("patched.yaml")).contains("unwedge"));
}

fn the_manuals_commands_install_upgrade_and_remove_it() {
    let Some(mut site) = site() else { return };
    let real = tools::tool("talosctl").display().to_string();
    let stand_in = write(
        site.lab.directory.join("bin/talosctl"),
        TALOSCTL.replace("REAL", &real),
    );
    shell(&format!("chmod +x {}", stand_in.display()));
    site.talos.apply(&["machine: {}"]);
    place_authority(&site);
    site.restore_and_boot(&[]);
    wait::until("the API server", || site.lab.admin.get("/readyz").is_ok());
    let (_, original) = site.lab.install_kyverno(&["pods"]);

    follow(&site, "installing.md", "--current - --image");
    follow(&site, "installing.md", "status --wait").says(&format!("opened by {NAME}"));
    site.lab.unwedge(&["uninstall", "--yes"]).exits(1);
    remove(&site);

    let released = read(repository().join("tests/sim/fixtures/9d0989e/static-pod.yaml"));
    site.talos
        .apply(&[&released.replace(generated::IMAGE, RELEASED_IMAGE)]);
    act_on_the_config(&site);
    site.lab.unwedge(&["status", "--wait=2m"]).exits(0);
    site.lab.unwedge(&["open", WEBHOOK, "--yes"]).exits(0);

    for _ in 0..2 {
        follow(&site, "upgrading.md", "--current - --image");
    }
    wait::until("the new agent, alone", || {
        let mut pods = site.lab.pods("kube-system");
        pods.retain(|pod| text(pod, "/metadata/name").starts_with("unwedge"));
        matches!(&pods[..], [pod] if text(pod, "/spec/containers/0/image") == IMAGE && pod["status"]["phase"] == "Running")
    });
    let version = env!("CARGO_PKG_VERSION");
    wait::until("it to report, with all its roles", || {
        let agent = &site.lab.unwedge(&["status", "-o=json"]).json()["agents"][0];
        agent["version"] == version
            && agent["state"] == "armed"
            && agent["lacks"] == serde_json::json!([])
    });
    follow(&site, "upgrading.md", "status --wait").says(WEBHOOK);
    assert!(site.lab.is_open(&original));

    remove(&site);
    site.lab.assert_restored(&original);
}
