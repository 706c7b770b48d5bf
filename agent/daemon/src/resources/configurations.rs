//! Webhook configurations, and telling our backups and the ledger from real ones.

use std::collections::BTreeSet;
use std::rc::Rc;

use serde::Deserialize;
use unwedge_core::model::{
    BACKUP_ANNOTATION, BACKUP_PREFIX, Backup, Configuration, ConfigurationId, Kind,
    LEDGER_ANNOTATION, LEDGER_NAME, LedgerObject, OPEN, Owner, RECORD_ANNOTATION,
    REMEDY_ANNOTATION, Stored, Webhook,
};
use unwedge_kube::text::parse_rfc3339;
use unwedge_kube::{collection, encode};

use super::objects::Meta;

pub const API_VERSION: &str = "admissionregistration.k8s.io/v1";
pub const LEDGER_KIND: Kind = Kind::Validating;

pub fn resource(kind: Kind) -> &'static str {
    match kind {
        Kind::Mutating => "mutatingwebhookconfigurations",
        Kind::Validating => "validatingwebhookconfigurations",
    }
}

pub fn list_path(kind: Kind) -> String {
    collection("admissionregistration.k8s.io", None, resource(kind))
}

pub fn path(id: &ConfigurationId) -> String {
    format!("{}/{}", list_path(id.kind), encode(&id.name))
}

#[derive(Deserialize)]
pub struct Wire {
    pub metadata: Meta,
    pub webhooks: Option<Vec<Webhook>>,
}

pub enum Listed {
    Configuration(Rc<Configuration>),
    Backup(Backup),
    Ledger(LedgerObject),
}

impl Wire {
    /// Many webhooks have the same CA bundle or the same long condition, which is then kept once, in `texts`.
    pub fn share(&mut self, texts: &mut BTreeSet<Rc<str>>) {
        for webhook in self.webhooks.iter_mut().flatten() {
            let conditions = webhook.match_conditions.iter_mut();
            let expressions = conditions.map(|condition| &mut condition.expression);
            for text in expressions.chain([&mut webhook.client.target.ca_bundle]) {
                match texts.get(text) {
                    Some(known) => *text = known.clone(),
                    None => _ = texts.insert(text.clone()),
                }
            }
        }
    }

    pub fn read(self, kind: Kind) -> Configuration {
        let Meta {
            name,
            uid,
            resource_version,
            generation,
            creation_timestamp,
            labels,
            annotations,
            ..
        } = self.metadata;
        let owner = if labels.contains_key("webhook.kyverno.io/managed-by") {
            Owner::Kyverno
        } else if labels.contains_key("gatekeeper.sh/system")
            && labels.values().any(|value| value == "Helm")
        {
            Owner::Gatekeeper
        } else if name == "rancher.cattle.io" {
            Owner::Rancher
        } else if labels
            .get("app.kubernetes.io/managed-by")
            .is_some_and(|tool| tool == "Helm")
        {
            Owner::Helm(annotations.get("meta.helm.sh/release-name").cloned())
        } else {
            Owner::Unknown
        };
        Configuration {
            id: ConfigurationId { kind, name },
            uid,
            resource_version,
            generation,
            created: creation_timestamp.as_deref().and_then(parse_rfc3339),
            has_labels: !labels.is_empty(),
            has_annotations: !annotations.is_empty(),
            labelled_open: labels.contains_key(OPEN),
            // Any value forbids: a misspelt `none` must not read as permission.
            forbids_opening: annotations.contains_key(REMEDY_ANNOTATION),
            owner,
            record: Stored::parse(annotations.get(RECORD_ANNOTATION)),
            webhooks: self.webhooks.unwrap_or_default(),
        }
    }

    pub fn classify(self, kind: Kind) -> Listed {
        let Meta {
            name, annotations, ..
        } = &self.metadata;
        let is_empty = self.webhooks.as_ref().is_none_or(Vec::is_empty);
        if is_empty && kind == LEDGER_KIND && name == LEDGER_NAME {
            let contents = Stored::parse(annotations.get(LEDGER_ANNOTATION));
            return Listed::Ledger(LedgerObject {
                object: Rc::new(self.read(kind)),
                contents,
            });
        }
        if is_empty
            && name.starts_with(BACKUP_PREFIX)
            && let Some(text) = annotations.get(BACKUP_ANNOTATION)
            && let Ok(original) = serde_json::from_slice::<Self>(text.as_bytes())
        {
            return Listed::Backup(Backup {
                object: Rc::new(self.read(kind)),
                original: Rc::new(original.read(kind)),
            });
        }
        Listed::Configuration(Rc::new(self.read(kind)))
    }
}
