//! Everything that has been observed, and the sources that it comes from.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    rc::Rc,
};

use super::{
    backend::{Backend, PodPhase, PodSet, Probe, Route},
    cluster::Cluster,
    configuration::{Backup, Configuration, ConfigurationId, LedgerObject, Placed},
    deployment::{Deployment, Labelled},
    evidence::{Failure, Lookalike, Sighting},
    names::{Labels, Namespace},
    stored::{DeploymentId, Ledger, Stored},
    time::{Observed, Tick},
    webhook::{Address, Target},
};

/// Something that is read only while the core asks for it. Later ones may need earlier ones.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Cluster,
    Backend(Address),
    Probe(Target),
    Namespace(Namespace),
    Route(SocketAddr),
    Deployments(Namespace),
    Replicas(PodSet),
    Pods(PodSet, PodPhase),
    Privileged,
}

#[derive(Clone, Debug, Default)]
pub struct World {
    pub configurations: Vec<Rc<Configuration>>,
    pub backups: Vec<Backup>,
    pub ledger: Option<LedgerObject>,
    /// When the three above were last read. A change that they show was made before then.
    pub listed: Tick,
    pub labelled: Option<Observed<Labelled>>,

    /// Failed calls, by webhook name.
    pub failures: BTreeMap<String, Failure>,
    /// Denials, by webhook name.
    pub denials: BTreeMap<String, Sighting>,
    pub lookalikes: BTreeMap<Lookalike, Sighting>,

    pub cluster: Option<Observed<Cluster>>,
    pub backends: BTreeMap<Address, Observed<Backend>>,
    pub probes: BTreeMap<Target, Observed<Probe>>,
    /// `None` for a namespace that does not exist.
    pub namespaces: BTreeMap<Namespace, Observed<Option<Labels>>>,
    /// This node's BPF maps. Empty where there are none.
    pub routes: BTreeMap<SocketAddr, Observed<Route>>,
    pub deployments: BTreeMap<Namespace, Observed<Vec<Deployment>>>,
    /// How many such pods the workloads ask for; `None` if no workload makes them.
    pub replicas: BTreeMap<PodSet, Observed<Option<u32>>>,
    /// Whether any such pod is in that phase.
    pub pods: BTreeMap<(PodSet, PodPhase), Observed<bool>>,
    /// The namespaces with a ServiceAccount that may create webhook configurations. Whoever can write a
    /// Deployment there can run as that account, and so is no tenant.
    pub privileged: Option<Observed<BTreeSet<Namespace>>>,
}

impl World {
    /// Live webhooks, and those of deleted configurations.
    pub fn webhooks(&self) -> impl Iterator<Item = Placed<'_>> + Clone {
        self.all_configurations().flat_map(|(config, backup)| {
            config.webhooks.iter().map(move |webhook| Placed {
                webhook,
                config,
                backup,
            })
        })
    }

    /// Live configurations, and the originals of deleted ones with their backups.
    pub fn all_configurations(
        &self,
    ) -> impl Iterator<Item = (&Rc<Configuration>, Option<&Backup>)> + Clone {
        let live = self.configurations.iter().map(|config| (config, None));
        let deleted = self
            .backups
            .iter()
            .filter(|backup| self.live(&backup.original.id).is_none());
        live.chain(deleted.map(|backup| (&backup.original, Some(backup))))
    }

    pub fn live(&self, id: &ConfigurationId) -> Option<&Rc<Configuration>> {
        self.configurations.iter().find(|config| config.id == *id)
    }

    pub fn has_webhook(&self, name: &str) -> bool {
        self.webhooks().any(|placed| placed.webhook.name == name)
    }

    /// Empty if there is none, or none that this release can read.
    pub fn ledger(&self) -> &Ledger {
        static EMPTY: Ledger = Ledger::EMPTY;
        let stored = self
            .ledger
            .as_ref()
            .and_then(|ledger| ledger.contents.valid());
        stored.unwrap_or(&EMPTY)
    }

    pub fn has_later_ledger(&self) -> bool {
        self.ledger
            .as_ref()
            .is_some_and(|ledger| ledger.contents == Stored::Newer)
    }

    pub fn is_draining(&self) -> bool {
        self.cluster()
            .is_some_and(|cluster| cluster.nodes.is_draining())
    }

    pub fn cluster(&self) -> Option<&Cluster> {
        Some(&self.cluster.as_ref()?.value)
    }

    pub fn backend(&self, address: &Address) -> Option<&Backend> {
        Some(&self.backends.get(address)?.value)
    }

    /// `None` if it has not been read, or does not exist.
    pub fn labels_of(&self, namespace: &Namespace) -> Option<&Labels> {
        self.namespaces.get(namespace)?.value.as_ref()
    }

    pub fn route(&self, address: Option<SocketAddr>) -> Option<Route> {
        Some(self.routes.get(&address?)?.value)
    }

    pub fn deployments_in(&self, namespace: &Namespace) -> &[Deployment] {
        self.deployments
            .get(namespace)
            .map_or(&[], |read| &read.value)
    }

    pub fn deployment(&self, id: &DeploymentId) -> Option<&Deployment> {
        self.deployments_in(&id.namespace)
            .iter()
            .find(|deployment| deployment.id == *id)
    }

    /// How many pods the workloads behind a backend ask for, if that is known.
    pub fn replicas_of(&self, backend: &Backend) -> Option<u32> {
        self.replicas.get(backend.pods.as_ref()?)?.value
    }

    pub fn has_pods(&self, pods: &PodSet, phase: PodPhase) -> Option<bool> {
        Some(self.pods.get(&(pods.clone(), phase))?.value)
    }

    /// Drops what came from a source that is no longer read.
    pub fn forget(&mut self, source: &Source) {
        match source {
            Source::Cluster => self.cluster = None,
            Source::Backend(address) => _ = self.backends.remove(address),
            Source::Probe(target) => _ = self.probes.remove(target),
            Source::Namespace(name) => _ = self.namespaces.remove(name),
            Source::Route(address) => _ = self.routes.remove(address),
            Source::Deployments(namespace) => _ = self.deployments.remove(namespace),
            Source::Replicas(pods) => _ = self.replicas.remove(pods),
            Source::Pods(pods, phase) => _ = self.pods.remove(&(pods.clone(), *phase)),
            Source::Privileged => self.privileged = None,
        }
    }
}
