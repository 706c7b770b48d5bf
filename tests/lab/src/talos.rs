//! Machine configs from the real `talosctl`.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::api::text;
use crate::pki::Pair;
use crate::tools::{self, Ran, ok, read, run, run_with_input, tool, write};

/// A directory with secrets.yaml, controlplane.yaml, worker.yaml and talosconfig.
pub struct Talos(pub PathBuf);

pub fn documents(yaml: &str) -> Vec<Value> {
    unwedge_kube::file::yaml_documents(yaml.as_bytes()).unwrap()
}

impl Talos {
    pub fn generate(directory: &Path) -> Self {
        let talos = Self(directory.to_owned());
        ok(talos.talosctl().args(["gen", "secrets"]));
        ok(talos.talosctl().args([
            "gen",
            "config",
            "lab",
            "https://10.5.0.1:6443",
            "--with-secrets=secrets.yaml",
        ]));
        talos
    }

    fn talosctl(&self) -> Command {
        let mut command = Command::new(tool("talosctl"));
        command.current_dir(&self.0).env("HOME", &self.0);
        command
    }

    /// The Kubernetes CA as Talos stores it, with a SEC1 key.
    pub fn stored_ca(&self) -> Pair {
        let secrets = documents(&read(self.0.join("secrets.yaml"))).remove(0);
        let pem = |field: &str| {
            String::from_utf8(
                unwedge_kube::file::from_base64(text(&secrets["certs"]["k8s"], field)).unwrap(),
            )
            .unwrap()
        };
        Pair {
            certificate: pem("/crt"),
            key: pem("/key"),
        }
    }

    pub fn ca(&self) -> Pair {
        let stored = self.stored_ca();
        let converted = run_with_input(
            Command::new("openssl").args(["pkcs8", "-topk8", "-nocrypt"]),
            stored.key.as_bytes(),
        );
        Pair {
            key: converted.exits(0).stdout,
            ..stored
        }
    }

    pub fn unwedge_patch(&self, arguments: &[&str]) -> Ran {
        run(Command::new(tools::unwedge())
            .arg("talos-patch")
            .args(arguments)
            .current_dir(&self.0))
    }

    /// Patches and validates the control plane's config, and returns its main document.
    pub fn apply(&self, patches: &[&str]) -> Value {
        self.apply_to("controlplane.yaml", patches).remove(0)
    }

    /// The same for any config, and all its documents. The result is in `patched.yaml`.
    pub fn apply_to(&self, config: &str, patches: &[&str]) -> Vec<Value> {
        let mut patch = self.talosctl();
        patch.args(["machineconfig", "patch", config, "-o", "patched.yaml"]);
        for (number, contents) in patches.iter().enumerate() {
            patch.arg(format!(
                "--patch=@{}",
                write(self.0.join(format!("patch-{number}.yaml")), contents).display()
            ));
        }
        ok(&mut patch);
        ok(self
            .talosctl()
            .args(["validate", "-c", "patched.yaml", "--mode=metal", "--strict"]));
        documents(&read(self.0.join("patched.yaml")))
    }
}
