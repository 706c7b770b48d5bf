//! Everything that has been observed. What has not been read yet is absent, never assumed.

use std::{collections::BTreeMap, net::SocketAddr, rc::Rc, time::Duration};

use super::{
    Address, Backup, CaBundle, Configuration, Labels, Namespace, Stopped, Tick, Webhook, WebhookId,
};

/// How long a failed call nominates a webhook. Controllers retry at least every 1000 s.
pub const LOOKBACK: Duration = Duration::from_secs(20 * 60);

#[derive(Clone, Debug, Default)]
pub struct World {
    pub configurations: Vec<Rc<Configuration>>,
    pub backups: Vec<Backup>,
    /// Failed calls, by webhook name.
    pub failures: BTreeMap<String, Failure>,
    /// Denials, by webhook name.
    pub denials: BTreeMap<String, Sighting>,
    pub lookalikes: BTreeMap<Lookalike, Sighting>,
    pub backends: BTreeMap<Address, Backend>,
    /// `None` for a namespace that does not exist.
    pub namespaces: BTreeMap<Namespace, Option<Labels>>,
    pub cluster: Option<Cluster>,
    /// This node's BPF maps. Empty where there are none.
    pub routes: BTreeMap<SocketAddr, Route>,
    pub stopped: Vec<Stopped>,
}

impl World {
    /// Live configurations, and the originals of deleted ones with their backups.
    pub fn all_configurations(
        &self,
    ) -> impl Iterator<Item = (&Rc<Configuration>, Option<&Backup>)> + Clone {
        let deleted = self
            .backups
            .iter()
            .filter(|backup| !self.has_original(backup));
        let live = self.configurations.iter().map(|config| (config, None));
        live.chain(deleted.map(|backup| (&backup.original, Some(backup))))
    }

    pub fn all_webhooks(&self) -> impl Iterator<Item = (&Rc<Configuration>, &Webhook)> {
        self.all_configurations()
            .flat_map(|(config, _)| config.webhooks.iter().map(move |webhook| (config, webhook)))
    }

    /// Whether a configuration stands beside its backup: not deleted yet, or re-created.
    pub fn has_original(&self, backup: &Backup) -> bool {
        self.configurations
            .iter()
            .any(|config| backup.is_of(config))
    }

    pub fn has_webhook(&self, name: &str) -> bool {
        self.all_webhooks().any(|(_, webhook)| webhook.name == name)
    }

    /// A webhook's name, with its configuration if the name alone is ambiguous.
    pub fn label(&self, id: &WebhookId) -> String {
        match self
            .all_webhooks()
            .filter(|(_, webhook)| webhook.name == id.name)
            .nth(1)
        {
            Some(_) => format!("{} ({} {})", id.name, id.kind.word(), id.configuration),
            None => id.name.clone(),
        }
    }

    pub fn route(&self, address: Option<SocketAddr>) -> Option<Route> {
        self.routes.get(&address?).copied()
    }
}

/// Something reported by the log or by Events. A tenant can steer it, so the text is for display only.
#[derive(Clone, Debug, Default)]
pub struct Sighting {
    pub count: usize,
    pub last: Tick,
    pub text: String,
}

#[derive(Clone, Debug, Default)]
pub struct Failure {
    pub calls: Sighting,
    /// When the API server's own log last named it, and for what kind of cause.
    pub logged: Option<Tick>,
    pub logged_certificate_error: Option<Tick>,
    pub logged_timeout: Option<Tick>,
}

/// Trouble that resembles a dead admission webhook, and that opening one would not cure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lookalike {
    ConversionWebhook,
    ApiService,
    AdmissionPolicy,
    NamelessTimeout,
}

#[derive(Clone, Debug, Default)]
pub struct Backend {
    pub wiring: Wiring,
    pub selector: Labels,
    /// The node of each ready endpoint.
    pub ready: Vec<String>,
    /// What the workloads behind the Service ask for; `None` if unread or if no workload matches.
    pub replicas: Option<u32>,
    pub has_pending_pods: bool,
    pub probes: BTreeMap<CaBundle, Probe>,
}

impl Backend {
    pub fn cluster_ip(&self) -> Option<SocketAddr> {
        match self.wiring {
            Wiring::ClusterIp(address) => Some(address),
            _ => None,
        }
    }

    pub fn lacks_endpoints(&self) -> bool {
        self.ready.is_empty() && !matches!(self.wiring, Wiring::Host { .. })
    }
}

/// How the API server turns a webhook's address into something to dial.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Wiring {
    ClusterIp(SocketAddr),
    /// A `url`, or an ExternalName Service.
    Host {
        host: String,
        port: u16,
    },
    /// Nothing can be dialled, for this reason.
    Unusable(&'static str),
    #[default]
    ServiceMissing,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Probe {
    pub at: Tick,
    pub answer: Answer,
    pub detail: String,
    pub certificate_expiry: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Up,
    Down,
    Hangs,
    BadCertificate,
    Unknown,
}

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub api_ready: bool,
    /// `default/kubernetes`.
    pub api: CoreService,
    /// `None` in a cluster without a DNS Service.
    pub dns: Option<CoreService>,
    pub nodes: Nodes,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CoreService {
    pub address: Option<SocketAddr>,
    pub ready: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Nodes {
    /// Some node is neither cordoned nor reserved for the control plane.
    pub any_schedulable: bool,
    /// Complete only while none is schedulable, as is `cordoned`.
    pub total: usize,
    pub cordoned: Vec<Cordon>,
}

#[derive(Clone, Debug)]
pub struct Cordon {
    pub node: String,
    pub resource_version: String,
    /// The last write by whoever cordoned it, which is no earlier than the cordon.
    pub no_later_than: Option<i64>,
}

/// What the BPF maps do with a connection to a Service address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Backends(u16),
    NotProgrammed,
    /// Handed to an L7 proxy, so the count means nothing.
    Proxied,
}
