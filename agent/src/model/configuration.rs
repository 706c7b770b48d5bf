//! Webhook configurations, as far as we read them. They are never written back from these types.

use std::{fmt, rc::Rc};

use serde::{Deserialize, Serialize};

use super::{Labels, Namespace, Record};

/// The name of our match condition, and the key of our label.
pub const OPEN: &str = "unwedge/open";
pub const RECORD_ANNOTATION: &str = "unwedge/record";
pub const BACKUP_ANNOTATION: &str = "unwedge/backup";
pub const BACKUP_PREFIX: &str = "unwedge-backup-";
/// Set to `none` by an administrator to forbid opening.
pub const REMEDY_ANNOTATION: &str = "unwedge/remedy";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Kind {
    #[serde(rename = "MutatingWebhookConfiguration")]
    Mutating,
    #[serde(rename = "ValidatingWebhookConfiguration")]
    Validating,
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Mutating, Self::Validating];

    pub fn word(self) -> &'static str {
        match self {
            Self::Mutating => "mutating",
            Self::Validating => "validating",
        }
    }

    pub fn api_kind(self) -> &'static str {
        match self {
            Self::Mutating => "MutatingWebhookConfiguration",
            Self::Validating => "ValidatingWebhookConfiguration",
        }
    }

    pub fn resource(self) -> String {
        format!("{}webhookconfigurations", self.word())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct WebhookId {
    pub kind: Kind,
    pub configuration: String,
    pub name: String,
}

#[derive(Clone, Debug)]
pub struct Configuration {
    pub kind: Kind,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub has_labels: bool,
    pub has_annotations: bool,
    pub labelled_open: bool,
    pub forbids_opening: bool,
    pub record: Stored,
    pub webhooks: Vec<Webhook>,
}

/// What a configuration holds in our annotation.
#[derive(Clone, Debug, PartialEq)]
pub enum Stored {
    Nothing,
    Record(Record),
    Damaged,
    /// Written by a later release, so not ours to interpret.
    Newer,
}

impl Configuration {
    pub fn id(&self, webhook: &Webhook) -> WebhookId {
        WebhookId {
            kind: self.kind,
            configuration: self.name.clone(),
            name: webhook.name.clone(),
        }
    }

    pub fn opening(&self, webhook: &Webhook) -> Option<&super::Opening> {
        match &self.record {
            Stored::Record(record) => record.webhooks.get(&webhook.name),
            _ => None,
        }
    }

    /// Whether any trace of an opening is on it.
    pub fn is_marked(&self) -> bool {
        self.labelled_open
            || self.record != Stored::Nothing
            || self
                .webhooks
                .iter()
                .any(|webhook| webhook.condition().is_some())
    }

    /// As kubectl takes it.
    pub fn reference(&self) -> String {
        format!("{}/{}", self.kind.resource(), self.name)
    }
}

/// A deleted configuration, kept in an annotation of an empty one.
#[derive(Clone, Debug)]
pub struct Backup {
    /// The empty configuration. It carries the record.
    pub vault: Rc<Configuration>,
    pub original: Rc<Configuration>,
}

impl Backup {
    pub fn is_of(&self, config: &Configuration) -> bool {
        self.original.kind == config.kind && self.original.name == config.name
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Webhook {
    pub name: String,
    #[serde(rename = "clientConfig")]
    pub target: Target,
    pub rules: Vec<Rule>,
    pub failure_policy: String,
    pub namespace_selector: Selector,
    pub object_selector: Selector,
    pub match_conditions: Vec<Condition>,
    pub timeout_seconds: Option<u64>,
}

impl Webhook {
    pub fn fails_closed(&self) -> bool {
        self.failure_policy != "Ignore"
    }

    /// Our condition's expression, if the webhook is open.
    pub fn condition(&self) -> Option<&str> {
        self.match_conditions
            .iter()
            .find(|c| c.name == OPEN)
            .map(|c| c.expression.as_str())
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    pub name: String,
    pub expression: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    pub operations: Vec<String>,
    pub api_groups: Vec<String>,
    pub api_versions: Vec<String>,
    pub resources: Vec<String>,
    pub scope: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    pub match_labels: Labels,
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Requirement {
    pub key: String,
    pub operator: String,
    pub values: Vec<String>,
}

/// Base64 of PEM, as the API holds it.
pub type CaBundle = Rc<str>;

/// What the API server dials, and what it trusts there.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(from = "ClientConfig")]
pub struct Target {
    pub address: Address,
    pub ca_bundle: CaBundle,
}

/// Webhooks with one address share one backend, whatever their paths.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Address {
    Service {
        namespace: String,
        name: String,
        port: u16,
    },
    /// The host and port of a `url`.
    Url(String),
}

impl Default for Address {
    fn default() -> Self {
        Self::Url(String::new())
    }
}

impl Address {
    pub fn namespace(&self) -> Option<Namespace> {
        match self {
            Self::Service { namespace, .. } => namespace.parse().ok(),
            Self::Url(_) => None,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Service {
                namespace, name, ..
            } => write!(f, "{namespace}/{name}"),
            Self::Url(authority) => write!(f, "https://{authority}"),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClientConfig {
    url: String,
    service: Option<ServiceReference>,
    ca_bundle: CaBundle,
}

#[derive(Deserialize)]
struct ServiceReference {
    namespace: String,
    name: String,
    port: Option<u16>,
}

impl From<ClientConfig> for Target {
    fn from(config: ClientConfig) -> Self {
        let address = match config.service {
            Some(ServiceReference {
                namespace,
                name,
                port,
            }) => Address::Service {
                namespace,
                name,
                port: port.unwrap_or(443),
            },
            None => Address::Url(config.url.split('/').nth(2).unwrap_or_default().to_owned()),
        };
        Self {
            address,
            ca_bundle: config.ca_bundle,
        }
    }
}
