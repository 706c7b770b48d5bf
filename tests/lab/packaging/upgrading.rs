//! `talos-patch --current`, against the patching and validation of `talosctl`.

use lab::api::{items, text};
use lab::talos::{Talos, documents};
use lab::tools::{read, repository, scratch, write};
use serde_json::{Value, json};

/// What the node has of its own, in spellings that a careless reader would change.
const THEIRS: &str = "
machine:
  pods:
  - apiVersion: v1
    kind: Pod
    metadata: {name: theirs, namespace: kube-system, labels: {number: '0644', empty: ''}}
    spec:
      containers: [{name: main, image: theirs, args: [yes, on, 1e3x, \"two\\nlines\\n\"]}]
      volumes: [{name: a, downwardAPI: {defaultMode: 0644}}]
  files: [{path: /var/theirs, op: create, permissions: 0o644, content: theirs}]
cluster:
  inlineManifests: [{name: theirs, contents: '{}'}]
";

struct Node(Talos);

impl Node {
    fn with(patches: &[&str]) -> Self {
        let talos = Talos::generate(&scratch());
        talos.apply(&[&[THEIRS], patches].concat());
        Self(talos)
    }

    fn text(&self) -> String {
        read(self.0.0.join("patched.yaml"))
    }

    fn patch(&self, arguments: &[&str]) -> String {
        let ran = self
            .0
            .unwedge_patch(&[&["--current=patched.yaml"], arguments].concat());
        ran.exits(0).stdout
    }

    /// Applies it twice, and returns the config.
    fn change(&self, arguments: &[&str]) -> String {
        let [once, twice] = [(); 2].map(|()| {
            self.0.apply_to("patched.yaml", &[&self.patch(arguments)]);
            self.text()
        });
        assert!(once == twice, "{arguments:?} cannot be repeated");
        twice
    }
}

fn released() -> String {
    read(repository().join("tests/sim/fixtures/9d0989e/static-pod.yaml"))
}

#[test]
fn an_upgrade_and_a_removal_can_be_repeated_and_leave_the_rest_as_it_was() {
    let node = Node::with(&[]);
    let (before, upgraded) = (node.text(), node.change(&["--image=new"]));
    let rescue = node.0.unwedge_patch(&["--image=old", "--rescue"]).stdout;
    let pod_alone = json!({"machine": documents(&released())[0]["machine"]}).to_string();
    for earlier in [
        vec![released()],
        vec![released(), pod_alone],
        vec![rescue, released()],
    ] {
        node.0.apply(
            &[
                &[THEIRS],
                &Vec::from_iter(earlier.iter().map(String::as_str))[..],
            ]
            .concat(),
        );
        node.change(&["--image=new"]);
        assert!(node.change(&["--remove", "--rescue"]) == upgraded);
        assert!(node.change(&["--remove"]) == before);
    }
}

#[test]
fn only_a_change_of_the_minted_credential_touches_the_files_and_says_so() {
    let node = Node::with(&[]);
    let before = node.text();
    let files = || documents(&node.text())[0]["machine"]["files"].clone();
    for _ in 0..2 {
        let minted = node.patch(&["--image=old", "--secrets=secrets.yaml"]);
        assert!(minted.contains("--mode staged"));
        node.0.apply_to("patched.yaml", &[&minted]);
        assert_eq!(items(&files(), "").len(), 2);
    }
    let (minted, keeping) = (files(), ["--image=new", "--without-credential"]);
    assert!(!node.patch(&keeping).contains("--mode staged"));
    node.change(&keeping);
    assert_eq!(files(), minted);
    assert!(
        node.patch(&[&keeping[..], &["--talos-version=1.14"]].concat())
            .contains("/var/lib/unwedge")
    );

    node.0
        .unwedge_patch(&["--current=patched.yaml", "--image=new", "--", "--hold=1m"])
        .says("mounts the cluster's CA key")
        .says("arguments change");
    assert!(node.patch(&["--remove"]).contains("--mode staged"));
    assert!(node.change(&["--remove"]) == before);
}

/// This `talosctl` predates the documents of 1.14, so it is given only the rest of each patch.
#[test]
fn the_move_to_the_documents_of_1_14_leaves_one_pod() {
    let node = Node::with(&[]);
    let before = node.text();
    node.0.apply_to("patched.yaml", &[&released()]);
    let patch = node.patch(&["--image=new", "--talos-version=1.14"]);
    let (fields, rest) = patch.split_at(patch.find("---\napiVersion: v1alpha1").unwrap());
    node.0.apply_to("patched.yaml", &[fields]);
    assert!(node.text() == before);

    write(node.0.0.join("patched.yaml"), before + rest);
    let summary = |patch: &str| {
        let line = |one: &Value| {
            format!(
                "{} {} {}",
                text(one, "/$patch"),
                text(one, "/kind"),
                text(one, "/name")
            )
        };
        Vec::from_iter(documents(patch).iter().map(line))
    };
    let ours = summary(rest);
    assert_eq!(ours.len(), 3);
    assert_eq!(summary(&node.patch(&["--image=newer"])), ours);
    let deletions = Vec::from_iter(ours.iter().map(|one| format!("delete{one}")));
    assert_eq!(summary(&node.patch(&["--remove"])), deletions);
}

#[test]
fn what_is_not_one_control_plane_nodes_config_prints_no_patch() {
    let node = Node::with(&[]);
    write(node.0.0.join("empty.yaml"), "");
    write(
        node.0.0.join("both.yaml"),
        node.text() + "---\n" + &node.text(),
    );
    write(
        node.0.0.join("windows.yaml"),
        format!("\u{feff}{}", node.text().replace('\n', "\r\n")),
    );
    let patch = |file: &str| node.0.unwedge_patch(&["--image=x", "--current", file]);
    for (file, cause) in [
        ("empty.yaml", "no machine config"),
        ("talosconfig", "no machine config"),
        ("worker.yaml", "a worker's config"),
        ("both.yaml", "several nodes"),
        ("/dev/zero", "larger than 8 MiB"),
    ] {
        assert_eq!(patch(file).exits(1).says(cause).stdout, "");
    }
    assert_eq!(
        patch("windows.yaml").exits(0).stdout,
        patch("patched.yaml").stdout
    );
    node.0
        .unwedge_patch(&["--remove"])
        .exits(2)
        .says("--current");
}
