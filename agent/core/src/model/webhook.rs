//! One admission webhook, as far as we read it. It is never written back from these types.

use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::names::{Labels, Namespace};

/// The name of our match condition, and the key of our label.
pub const OPEN: &str = "unwedge/open";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Webhook {
    pub name: String,
    #[serde(rename = "clientConfig")]
    pub client: Client,
    pub rules: Vec<Rule>,
    pub failure_policy: String,
    pub match_policy: String,
    pub timeout_seconds: Option<u32>,
    pub namespace_selector: Selector,
    pub object_selector: Selector,
    pub match_conditions: Vec<MatchCondition>,
}

impl Webhook {
    pub fn fails_closed(&self) -> bool {
        self.failure_policy != "Ignore"
    }

    pub fn target(&self) -> &Target {
        &self.client.target
    }

    pub fn address(&self) -> &Address {
        &self.client.target.address
    }

    /// As the API server names it in an error, without the scheme and the query.
    pub fn url(&self) -> String {
        let host = match self.address() {
            Address::Service {
                namespace,
                name,
                port,
            } => format!("{name}.{namespace}.svc:{port}"),
            Address::Url(authority) => authority.clone(),
        };
        let url = format!("{host}/{}", self.client.path.trim_start_matches('/'));
        url.trim_end_matches('/').to_owned()
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.unwrap_or(10).into())
    }

    pub fn selects_objects(&self) -> bool {
        !self.object_selector.is_empty()
    }

    pub fn reads_labels(&self) -> bool {
        let may_read = |condition: &MatchCondition| {
            condition.name != OPEN && condition.expression.contains("labels")
        };
        self.selects_objects() || self.match_conditions.iter().any(may_read)
    }

    /// It has as many match conditions as the API server allows, and none is ours.
    pub fn is_full(&self) -> bool {
        self.match_conditions.len() >= 64 && self.condition().is_none()
    }

    /// Our condition's expression, if the webhook is open.
    pub fn condition(&self) -> Option<&Rc<str>> {
        self.match_conditions
            .iter()
            .find(|c| c.name == OPEN)
            .map(|c| &c.expression)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MatchCondition {
    pub name: String,
    pub expression: Rc<str>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    pub operations: Vec<String>,
    pub api_groups: Vec<String>,
    pub api_versions: Vec<String>,
    pub resources: Vec<String>,
    pub scope: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    pub match_labels: Labels,
    pub match_expressions: Vec<Requirement>,
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        self.keys().next().is_none()
    }

    /// The labels that it looks at.
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        let in_expressions = self.match_expressions.iter().map(|one| &one.key);
        self.match_labels.keys().chain(in_expressions)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Requirement {
    pub key: String,
    pub operator: String,
    pub values: Vec<String>,
}

/// Base64 of PEM, as the API holds it.
pub type CaBundle = Rc<str>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "ClientConfig")]
pub struct Client {
    pub target: Target,
    pub path: String,
}

/// What the API server dials, and what it trusts there.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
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
    path: Option<String>,
}

impl From<ClientConfig> for Client {
    fn from(config: ClientConfig) -> Self {
        let (address, path) = match config.service {
            Some(service) => {
                let address = Address::Service {
                    namespace: service.namespace,
                    name: service.name,
                    port: service.port.unwrap_or(443),
                };
                (address, service.path.unwrap_or_default())
            }
            None => {
                let mut parts = config.url.splitn(4, '/').skip(2).map(String::from);
                let authority = parts.next().unwrap_or_default();
                (Address::Url(authority), parts.next().unwrap_or_default())
            }
        };
        let target = Target {
            address,
            ca_bundle: config.ca_bundle,
        };
        Self { target, path }
    }
}
