//! Webhook configurations, and the two kinds of empty one that we keep state in. No webhook can block a
//! write to any of them, and no tenant can make one.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::names::Glob;
use super::stored::{Kind, Ledger, Record, Stored, WebhookId};
use super::webhook::Webhook;

/// Set to `none` by an administrator to forbid opening.
pub const REMEDY_ANNOTATION: &str = "unwedge/remedy";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ConfigurationId {
    pub kind: Kind,
    pub name: String,
}

impl WebhookId {
    pub fn parent(&self) -> ConfigurationId {
        ConfigurationId {
            kind: self.kind,
            name: self.configuration.clone(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Configuration {
    pub id: ConfigurationId,
    pub uid: String,
    pub resource_version: String,
    /// 1 until its webhooks are first changed.
    pub generation: u64,
    pub created: Option<i64>,
    pub has_labels: bool,
    pub has_annotations: bool,
    pub labelled_open: bool,
    pub forbids_opening: bool,
    pub owner: Owner,
    pub record: Stored<Record>,
    pub webhooks: Vec<Webhook>,
}

/// What would undo an edit of a configuration.
#[derive(Clone, Debug, PartialEq)]
pub enum Owner {
    Unknown,
    Kyverno,
    /// Its chart. Gatekeeper itself keeps an edit.
    Gatekeeper,
    Rancher,
    /// With the name of its release, if it has been installed.
    Helm(Option<String>),
}

impl Configuration {
    pub fn has_rules(&self) -> bool {
        self.webhooks
            .iter()
            .any(|webhook| !webhook.rules.is_empty())
    }

    pub fn id_of(&self, webhook: &Webhook) -> WebhookId {
        WebhookId {
            kind: self.id.kind,
            configuration: self.id.name.clone(),
            name: webhook.name.clone(),
        }
    }
}

/// A deleted configuration, kept in an annotation of an empty one.
#[derive(Clone, Debug)]
pub struct Backup {
    /// The empty configuration. It carries the record.
    pub object: Rc<Configuration>,
    pub original: Rc<Configuration>,
}

#[derive(Clone, Debug)]
pub struct LedgerObject {
    pub object: Rc<Configuration>,
    pub contents: Stored<Ledger>,
}

/// A webhook, and where it is.
#[derive(Clone, Copy, Debug)]
pub struct Placed<'a> {
    pub webhook: &'a Webhook,
    pub config: &'a Rc<Configuration>,
    /// Set when the configuration is deleted, and `config` is the original in this backup.
    pub backup: Option<&'a Backup>,
}

impl<'a> Placed<'a> {
    pub fn id(self) -> WebhookId {
        self.config.id_of(self.webhook)
    }

    /// The object that carries its record.
    pub fn annotated_object(self) -> &'a Configuration {
        self.backup.map_or(self.config, |backup| &backup.object)
    }

    pub fn is_open(self) -> bool {
        self.backup.is_some() || self.webhook.condition().is_some()
    }

    pub fn is_named(self, glob: &Glob) -> bool {
        glob.matches(&self.config.id.name) || glob.matches(&self.webhook.name)
    }

    pub fn is_among(self, names: &[String]) -> bool {
        names.contains(&self.webhook.name) || names.contains(&self.config.id.name)
    }

    /// The other webhooks of its configuration.
    pub fn neighbours(self) -> impl Iterator<Item = Placed<'a>> {
        let others = self
            .config
            .webhooks
            .iter()
            .filter(move |other| other.name != self.webhook.name);
        others.map(move |webhook| Self { webhook, ..self })
    }
}
