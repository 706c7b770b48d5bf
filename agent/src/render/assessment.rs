//! What `check` reports. Its JSON field names are part of the contract.

use serde::Serialize;
use unwedge_core::{
    blocking::{
        risk::{self, Suggestion},
        writes::{Scope, VitalWrite},
    },
    finding::{Finding, State},
    lifecycle::Next,
    model::{Entry, Namespace, WebhookId},
    write::CloseReason,
};

use super::names;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub webhooks: Vec<Row>,
    pub probed: bool,
    pub stopped: Vec<Stopped>,
    pub recovery_namespaces: Vec<Wanted>,
    pub kyverno: Option<Kyverno>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    #[serde(flatten)]
    pub id: WebhookId,
    #[serde(serialize_with = "as_word")]
    pub state: State,
    pub reason: String,
    pub failure_policy: String,
    pub backend: String,
    pub agent_would: Option<&'static str>,
    pub opening: Option<Entry>,
    pub ready_replicas: Option<usize>,
    /// The node that all ready replicas share.
    pub shared_node: Option<String>,
    pub certificate_expiry: Option<String>,
    pub ca_bundle_expiry: Option<String>,
    pub expires_soon: bool,
    pub cold_start: Option<Risk>,
    pub drain: Option<Risk>,
    pub denials: Option<Denials>,
}

fn as_word<S: serde::Serializer>(state: &State, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(names::state(*state))
}

/// The remedy that an agent would apply now, or `close`.
pub fn agent_would(finding: &Finding) -> Option<&'static str> {
    match &finding.next {
        Next::Open(opening) => Some(names::remedy(opening.remedy())),
        Next::Close(CloseReason::WithNeighbour) => None,
        Next::Close(_) => Some("close"),
        _ => None,
    }
}

#[derive(Serialize)]
pub struct Denials {
    pub count: usize,
    pub latest: Option<String>,
}

#[derive(Serialize)]
pub struct Stopped {
    pub deployment: String,
    pub replicas: u32,
    pub until: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Kyverno {
    pub policies: usize,
    pub not_ready: usize,
    pub not_ready_names: Vec<String>,
}

#[derive(Serialize)]
pub struct Wanted {
    pub namespace: Namespace,
    pub reason: String,
}

impl From<Suggestion> for Wanted {
    fn from(
        Suggestion {
            namespace,
            webhook,
            is_own,
        }: Suggestion,
    ) -> Self {
        let what = if is_own {
            "its own backend"
        } else {
            "the CNI or DNS"
        };
        Self {
            namespace,
            reason: format!("{webhook} can block {what} there"),
        }
    }
}

#[derive(Serialize)]
pub struct Risk {
    pub write: String,
    pub certain: bool,
    /// The smallest change to the webhook's own configuration that removes the risk.
    pub fix: String,
}

impl From<risk::Risk> for Risk {
    fn from(risk: risk::Risk) -> Self {
        Self {
            write: risk.writes.first().map(names::write).unwrap_or_default(),
            certain: risk.certain,
            fix: fix(&risk.writes),
        }
    }
}

fn fix(writes: &[VitalWrite]) -> String {
    let mut namespaces = Vec::new();
    let mut resources = Vec::new();
    for write in writes {
        let (list, item) = match &write.scope {
            // Excluding default would exempt the tenants in it.
            Scope::In(name) if name.is_default() && write.publishes_endpoints() => {
                (&mut resources, "endpoints and endpointslices".to_owned())
            }
            Scope::In(name) => (&mut namespaces, name.to_string()),
            Scope::Cluster => (&mut resources, "nodes and nodes/status".to_owned()),
            Scope::AnyNamespace => (&mut resources, names::write(write)),
        };
        if !list.contains(&item) {
            list.push(item);
        }
    }
    let mut fixes = Vec::new();
    if !namespaces.is_empty() {
        fixes.push(format!(
            "add kubernetes.io/metadata.name NotIn [{}] to its namespaceSelector",
            namespaces.join(", ")
        ));
    }
    if !resources.is_empty() {
        fixes.push(format!("take {} out of its rules", resources.join(", ")));
    }
    fixes.join(", and ")
}

pub fn cannot_read(what: &str, cause: &dyn std::fmt::Display) -> String {
    format!("cannot read {what}: {cause}")
}
