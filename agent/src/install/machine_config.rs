//! A node's present machine config, and the patch documents that take our parts out of it.
//!
//! Talos appends to a list, cannot delete one pod from `machine.pods`, and before 1.14 refuses to delete what is
//! absent. So a patch that replaces or removes must know what is there.

use serde_json::{Value, json};
use unwedge_kube::yaml::{self, Booleans};

use super::talos::{Dialect, ETC_FILE, MANIFESTS, POD, Parts, RESCUE_POD};
use crate::json::each;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("it is not valid YAML: {0}")]
    Syntax(String),
    #[error(
        "it is no machine config. Get one with: talosctl -n NODE get machineconfig v1alpha1 -o jsonpath='{{.spec}}'"
    )]
    Other,
    #[error("it is a worker's config, and the agent runs on control-plane nodes")]
    Worker,
    #[error("it holds the configs of several nodes; ask talosctl for one at a time")]
    Several,
}

pub struct MachineConfig {
    pub documents: Vec<Value>,
}

impl MachineConfig {
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let documents =
            yaml::to_values(text, 500_000, Booleans::TrueAndFalse).map_err(ConfigError::Syntax)?;
        let mut main = documents
            .iter()
            .filter(|one| one["machine"].is_object() && one["version"].is_string());
        match (main.next(), main.next()) {
            (None, _) => Err(ConfigError::Other),
            (_, Some(_)) => Err(ConfigError::Several),
            (Some(main), _) if main["machine"]["type"] == "worker" => Err(ConfigError::Worker),
            _ => Ok(Self { documents }),
        }
    }

    fn list(&self, pointer: &'static str) -> impl Iterator<Item = &Value> {
        let lists = self.documents.iter().filter_map(|one| one.pointer(pointer));
        lists.flat_map(each)
    }

    fn document(&self, kind: &str, name: &str) -> Option<&Value> {
        self.documents
            .iter()
            .find(|one| one["kind"] == kind && one["name"] == name)
    }

    pub fn pod(&self, name: &str) -> Option<&Value> {
        let as_document = self
            .document("KubeStaticPodConfig", name)
            .map(|one| &one["pod"]);
        as_document.or_else(|| self.list("/machine/pods").find(|pod| is_named(pod, name)))
    }

    /// That in which the agent is installed. The fields work in every version.
    pub fn dialect(&self) -> Dialect {
        let is_document = [POD, RESCUE_POD]
            .iter()
            .any(|name| self.document("KubeStaticPodConfig", name).is_some());
        if is_document {
            Dialect::Documents
        } else {
            Dialect::Fields
        }
    }

    /// That in which it holds a minted credential.
    pub fn credential_dialect(&self) -> Option<Dialect> {
        match self.document("EtcFileConfig", ETC_FILE) {
            Some(_) => Some(Dialect::Documents),
            None => self.credential_files().next().map(|_| Dialect::Fields),
        }
    }

    fn credential_files(&self) -> impl Iterator<Item = &Value> {
        self.list("/machine/files")
            .filter(|file| file["path"] == Dialect::Fields.credential_file())
    }

    /// The deletions that let a patch take the place of these parts. The node's other pods are added to its `fields`.
    pub fn replace(&self, parts: &Parts, fields: &mut Value, documents: &[Value]) -> Vec<Value> {
        let delete = |key: &str, entry: &Value| json!({"$patch": "delete", key: entry[key]});
        let mut deletions = Value::Null;
        let is_ours = |pod: &&Value| parts.pods.iter().any(|name| is_named(pod, name));
        if self.list("/machine/pods").any(|pod| is_ours(&pod)) {
            deletions["machine"]["pods"] = json!({"$patch": "delete"});
            let others = self.list("/machine/pods").filter(|pod| !is_ours(pod));
            let pods: Vec<Value> = others
                .chain(each(&fields["machine"]["pods"]))
                .cloned()
                .collect();
            if !pods.is_empty() {
                fields["machine"]["pods"] = pods.into();
            }
        }
        if parts.credential && self.credential_files().next().is_some() {
            deletions["machine"]["files"] = self
                .credential_files()
                .map(|file| delete("path", file))
                .collect();
        }
        let is_replaced =
            |one: &&Value| parts.manifests && MANIFESTS.iter().any(|name| one["name"] == *name);
        let manifests = Vec::from_iter(self.list("/cluster/inlineManifests").filter(is_replaced));
        if !manifests.is_empty() {
            deletions["cluster"]["inlineManifests"] =
                manifests.iter().map(|one| delete("name", one)).collect();
        }

        let goes = |old: &&Value| {
            let is_ours = match old["kind"].as_str() {
                Some("KubeStaticPodConfig") => parts.pods.iter().any(|name| old["name"] == *name),
                Some("KubeInlineManifestConfig") => is_replaced(old),
                Some("EtcFileConfig") => parts.credential && old["name"] == ETC_FILE,
                _ => false,
            };
            // A document takes the place of its namesake.
            is_ours
                && !documents
                    .iter()
                    .any(|new| new["kind"] == old["kind"] && new["name"] == old["name"])
        };
        let deleted = self.documents.iter().filter(goes).map(|old| {
            json!({"$patch": "delete", "apiVersion": old["apiVersion"], "kind": old["kind"], "name": old["name"]})
        });
        std::iter::once(deletions).chain(deleted).collect()
    }
}

fn is_named(pod: &Value, name: &str) -> bool {
    pod["metadata"]["name"] == name && pod["metadata"]["namespace"] == "kube-system"
}
