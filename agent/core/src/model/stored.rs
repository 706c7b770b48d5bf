//! What we store in a cluster. Every later release must read these formats; see docs/reference.md.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::names::Namespace;
use super::{Exemption, Gather};

pub const FORMAT_VERSION: u32 = 1;
pub const RECORD_ANNOTATION: &str = "unwedge/record";
pub const BACKUP_ANNOTATION: &str = "unwedge/backup";
pub const BACKUP_PREFIX: &str = "unwedge-backup-";
pub const LEDGER_ANNOTATION: &str = "unwedge/ledger";
pub const LEDGER_NAME: &str = "unwedge-ledger";
/// The label on a Deployment that we scaled to 0, and the annotation that holds its [`Mark`].
pub const STOPPED: &str = "unwedge/stopped";

/// What one of our annotations holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Stored<T> {
    #[default]
    Nothing,
    Valid(T),
    Damaged,
    /// Written by a later release, so not ours to interpret.
    Newer,
}

impl<T: DeserializeOwned> Stored<T> {
    pub fn parse(annotation: Option<&String>) -> Self {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let Some(text) = annotation else {
            return Self::Nothing;
        };
        match serde_json::from_slice(text.as_bytes()) {
            Ok(Versioned { version }) if version > FORMAT_VERSION => Self::Newer,
            _ => serde_json::from_slice(text.as_bytes()).map_or(Self::Damaged, Self::Valid),
        }
    }

    pub fn valid(&self) -> Option<&T> {
        match self {
            Self::Valid(value) => Some(value),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    #[serde(rename = "MutatingWebhookConfiguration")]
    Mutating,
    #[serde(rename = "ValidatingWebhookConfiguration")]
    Validating,
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Mutating, Self::Validating];
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WebhookId {
    pub kind: Kind,
    pub configuration: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeploymentId {
    pub namespace: Namespace,
    pub name: String,
}

impl std::fmt::Display for DeploymentId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Remedy {
    Exempt,
    Drop,
    Delete,
    None,
}

impl Remedy {
    /// Whether tenants skip the webhook too.
    pub fn is_full_bypass(self) -> bool {
        matches!(self, Self::Drop | Self::Delete)
    }
}

/// Explains the openings of one configuration, by webhook name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    pub webhooks: BTreeMap<String, Entry>,
}

impl Record {
    pub fn of(webhooks: impl IntoIterator<Item = (String, Entry)>) -> Self {
        Self {
            version: FORMAT_VERSION,
            webhooks: webhooks.into_iter().gather(),
        }
    }
}

/// An opening as it is stored. The core works on [`super::Opening`] instead.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub remedy: Remedy,
    /// What its match condition lets through. Records of 0.1.0 lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exemption: Option<Rc<Exemption>>,
    pub holder: String,
    #[serde(rename = "beat")]
    pub renewals: u64,
    pub since: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked: Option<i64>,
    #[serde(rename = "wideSince", default, skip_serializing_if = "Option::is_none")]
    pub full_bypass_since: Option<i64>,
    #[serde(default, skip_serializing_if = "Attribution::is_empty")]
    pub attribution: Attribution,
}

/// Who asked for something, and why. It is their own word, and for display only.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attribution {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Attribution {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// What `--stop-backend` leaves on a Deployment. Anyone who can edit the Deployment can write one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub version: u32,
    pub replicas: u32,
    pub since: i64,
    pub until: i64,
    /// Empty until an agent has seen it.
    pub holder: String,
    /// The configurations and webhooks that it was stopped for. Kyverno deletes its own on the way down,
    /// and `close NAME` must still find it.
    pub names: Vec<String>,
}

/// What must outlive an owner's rewrite, and be out of a tenant's reach. It exists only while it has
/// something to say.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    pub version: u32,
    #[serde(rename = "stops", default, skip_serializing_if = "Vec::is_empty")]
    pub scale_downs: Vec<ScaleDown>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outages: Vec<LedgerOutage>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
}

impl Ledger {
    pub const EMPTY: Self = Self {
        version: FORMAT_VERSION,
        scale_downs: Vec::new(),
        outages: Vec::new(),
        pause: None,
    };

    pub fn is_empty(&self) -> bool {
        self.scale_downs.is_empty() && self.outages.is_empty() && self.pause.is_none()
    }

    pub fn pause_at(&self, unix: i64) -> Option<&Pause> {
        self.pause.as_ref().filter(|pause| unix < pause.until)
    }

    /// The entry for this webhook, which is added if there is none.
    pub fn enter(&mut self, webhook: &WebhookId) -> &mut LedgerOutage {
        let known = self
            .outages
            .iter()
            .position(|outage| outage.webhook == *webhook);
        let index = known.unwrap_or(self.outages.len());
        if known.is_none() {
            self.outages.push(LedgerOutage {
                webhook: webhook.clone(),
                holder: String::new(),
                full_bypass_since: None,
                spent: false,
                manual: None,
            });
        }
        &mut self.outages[index]
    }

    pub fn withdraw_manual_openings(&mut self, is_over: impl Fn(&WebhookId, &Entry) -> bool) {
        self.outages.retain_mut(|outage| {
            let withdrawn = outage
                .manual
                .take_if(|entry| is_over(&outage.webhook, entry));
            withdrawn.is_none() || !outage.holder.is_empty()
        });
    }

    pub fn outage(&self, webhook: &WebhookId) -> Option<&LedgerOutage> {
        self.outages
            .iter()
            .find(|outage| outage.webhook == *webhook)
    }
}

/// No agent opens anything meanwhile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub since: i64,
    pub until: i64,
    #[serde(default, skip_serializing_if = "Attribution::is_empty")]
    pub attribution: Attribution,
}

/// Says that we stopped a Deployment. It vouches for the [`Mark`] with the same `since` on that object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScaleDown {
    #[serde(flatten)]
    pub deployment: DeploymentId,
    pub uid: String,
    pub replicas: u32,
    pub since: i64,
    pub names: Vec<String>,
}

/// Says that an agent has already opened a webhook in its present outage, or that a person wants it open.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LedgerOutage {
    #[serde(flatten)]
    pub webhook: WebhookId,
    /// Empty if it is there only for a person.
    pub holder: String,
    /// When its automatic drop or delete began.
    #[serde(rename = "wideSince", default, skip_serializing_if = "Option::is_none")]
    pub full_bypass_since: Option<i64>,
    /// No further one may begin.
    #[serde(default)]
    pub spent: bool,
    /// A person's opening, which the agents make again if it is reverted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manual: Option<Entry>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_version_is_told_from_damage() {
        let parse = |text: &str| Stored::<Record>::parse(Some(&text.to_owned()));
        assert_eq!(parse(r#"{"version":2,"anything":[]}"#), Stored::Newer);
        assert_eq!(parse(r#"{"version":1,"webh"#), Stored::Damaged);
    }

    fn assert_read_whole<T: Serialize + DeserializeOwned>(text: &str) {
        let stored = Stored::<T>::parse(Some(&text.to_owned()));
        assert_eq!(
            serde_json::to_string(stored.valid().unwrap()).unwrap(),
            text
        );
    }

    /// These texts never change.
    #[test]
    fn version_1_is_read_whole() {
        assert_read_whole::<Record>(
            r#"{"version":1,"webhooks":{"a":{"remedy":"drop","holder":"cp1","beat":3,"since":10,"wideSince":20},"b":{"remedy":"exempt","holder":"","beat":0,"since":10,"until":30}}}"#,
        );
        assert_read_whole::<Mark>(
            r#"{"version":1,"replicas":3,"since":10,"until":30,"holder":"cp1","names":["c","a"]}"#,
        );
        assert_read_whole::<Ledger>(
            r#"{"version":1,"stops":[{"namespace":"n","name":"d","uid":"u","replicas":3,"since":10,"names":["c"]}],"outages":[{"kind":"MutatingWebhookConfiguration","configuration":"c","name":"a","holder":"cp1","wideSince":20,"spent":true}]}"#,
        );
    }
}
