//! Everything that has been observed, and the sources that it comes from.

use std::{collections::BTreeMap, net::SocketAddr, rc::Rc};

use super::{
    backend::{Backend, Probe, Route, Wiring},
    cluster::Cluster,
    configuration::{Backup, Configuration, ConfigurationId, LedgerObject, Placed},
    deployment::{Deployment, Labelled},
    evidence::{Denials, Failure, Lookalike, Sighting},
    grants::Grants,
    guard::Guard,
    host::Claim,
    names::{Labels, Namespace, picks},
    stored::{DeploymentId, Ledger, Stored, WebhookId},
    time::{Observed, Tick},
    webhook::{Address, Target},
    workload::{Pod, PodPhase, PodSet, Workload, WorkloadKind},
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
    Workloads(Namespace, WorkloadKind),
    Pods(PodSet),
    /// The Services that list this host among their addresses.
    Host(String),
    Grants,
    Guard,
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
    pub denials: BTreeMap<String, Denials>,
    pub lookalikes: BTreeMap<Lookalike, Sighting>,

    pub cluster: Option<Observed<Cluster>>,
    pub backends: BTreeMap<Address, Observed<Backend>>,
    pub probes: BTreeMap<Target, Observed<Probe>>,
    /// `None` for a namespace that does not exist.
    pub namespaces: BTreeMap<Namespace, Observed<Option<Labels>>>,
    /// This node's BPF maps. Empty where there are none.
    pub routes: BTreeMap<SocketAddr, Observed<Route>>,
    pub deployments: BTreeMap<Namespace, Observed<Vec<Deployment>>>,
    pub workloads: BTreeMap<(Namespace, WorkloadKind), Observed<Vec<Workload>>>,
    pub pods: BTreeMap<PodSet, Observed<Vec<Pod>>>,
    pub hosts: BTreeMap<String, Observed<Vec<Claim>>>,
    pub grants: Option<Observed<Grants>>,
    pub guard: Option<Observed<Guard>>,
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

    pub fn webhook(&self, id: &WebhookId) -> Option<Placed<'_>> {
        let (config, backup) = self.configuration(&id.parent())?;
        let webhook = config.webhooks.iter().find(|one| one.name == id.name)?;
        Some(Placed {
            webhook,
            config,
            backup,
        })
    }

    /// Live, or else in its backup.
    pub fn configuration(
        &self,
        id: &ConfigurationId,
    ) -> Option<(&Rc<Configuration>, Option<&Backup>)> {
        self.all_configurations()
            .find(|(config, _)| config.id == *id)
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

    /// The Services that answer to a host.
    pub fn claims_to(&self, host: &str) -> Vec<Claim> {
        let listed = self
            .hosts
            .get(host)
            .into_iter()
            .flat_map(|read| &read.value);
        Claim::of_name(host)
            .into_iter()
            .chain(listed.cloned())
            .collect()
    }

    /// The Service whose pods answer at an address: the one behind a `url` or an ExternalName, else the
    /// address itself. A claim that a tenant could make counts only where no tenant is.
    pub fn service_of(&self, address: &Address) -> Address {
        let Some(Wiring::Host { host, port }) = self.backend(address).map(|own| &own.wiring) else {
            return address.clone();
        };
        let mut claims = self.claims_to(host);
        claims.retain(|claim| claim.is_exclusive || self.is_privileged(&claim.namespace));
        match claims.into_iter().min_by_key(|claim| !claim.is_exclusive) {
            Some(claim) => Address::Service {
                namespace: claim.namespace.to_string(),
                name: claim.name,
                port: *port,
            },
            None => address.clone(),
        }
    }

    /// What is known of that Service.
    pub fn serving(&self, address: &Address) -> Option<&Backend> {
        self.backend(&self.service_of(address))
    }

    /// That Service's namespace.
    pub fn home_of(&self, address: &Address) -> Option<Namespace> {
        self.service_of(address).namespace()
    }

    pub fn grants(&self) -> Option<&Grants> {
        Some(&self.grants.as_ref()?.value)
    }

    pub fn is_privileged(&self, namespace: &Namespace) -> bool {
        self.grants()
            .is_some_and(|grants| grants.privileged.contains(namespace))
    }

    pub fn guard(&self) -> Option<&Guard> {
        Some(&self.guard.as_ref()?.value)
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

    pub fn deployments_of(&self, pods: &PodSet) -> impl Iterator<Item = &Deployment> {
        let all = self.deployments_in(&pods.namespace).iter();
        all.filter(|deployment| picks(&pods.selector, &deployment.pod_labels))
    }

    pub fn workloads_of(&self, namespace: &Namespace, kind: WorkloadKind) -> Option<&[Workload]> {
        Some(&self.workloads.get(&(namespace.clone(), kind))?.value)
    }

    /// `None` until every kind has been read.
    pub fn workloads_in(&self, namespace: &Namespace) -> Option<Vec<&Workload>> {
        let mut all = Vec::new();
        for kind in WorkloadKind::ALL {
            all.extend(self.workloads_of(namespace, kind)?);
        }
        Some(all)
    }

    /// The workloads whose pods would be among these. `None` until every kind has been read.
    pub fn makers_of(&self, pods: &PodSet) -> Option<Vec<&Workload>> {
        let mut workloads = self.workloads_in(&pods.namespace)?;
        workloads.retain(|workload| picks(&pods.selector, &workload.pod_labels));
        Some(workloads)
    }

    /// The workload that will replace a pod.
    pub fn controller_of(&self, pod: &Pod) -> Option<&Workload> {
        WorkloadKind::ALL
            .into_iter()
            .filter_map(|kind| self.workloads_of(&pod.id.namespace, kind))
            .flatten()
            .find(|workload| pod.controller.as_ref() == Some(&workload.uid))
    }

    /// The most pods that a workload behind a backend asks for, if that is known.
    pub fn replicas_of(&self, backend: &Backend) -> Option<u32> {
        let pods = backend.pods.as_ref()?;
        let workloads = self.makers_of(pods)?;
        let by_deployments = self.deployments_of(pods).map(|one| one.replicas);
        workloads
            .iter()
            .map(|one| one.wanted)
            .chain(by_deployments)
            .max()
    }

    pub fn pods_of(&self, pods: &PodSet) -> Option<&[Pod]> {
        Some(&self.pods.get(pods)?.value)
    }

    pub fn has_pods(&self, pods: &PodSet, phase: PodPhase) -> Option<bool> {
        Some(self.pods_of(pods)?.iter().any(|pod| pod.phase == phase))
    }

    pub fn has_read(&self, source: &Source) -> bool {
        match source {
            Source::Cluster => self.cluster.is_some(),
            Source::Backend(address) => self.backends.contains_key(address),
            Source::Probe(target) => self.probes.contains_key(target),
            Source::Namespace(name) => self.namespaces.contains_key(name),
            Source::Route(address) => self.routes.contains_key(address),
            Source::Deployments(namespace) => self.deployments.contains_key(namespace),
            Source::Workloads(namespace, kind) => self.workloads_of(namespace, *kind).is_some(),
            Source::Pods(pods) => self.pods.contains_key(pods),
            Source::Host(host) => self.hosts.contains_key(host),
            Source::Grants => self.grants.is_some(),
            Source::Guard => self.guard.is_some(),
        }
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
            Source::Workloads(namespace, kind) => {
                self.workloads.remove(&(namespace.clone(), *kind));
            }
            Source::Pods(pods) => _ = self.pods.remove(pods),
            Source::Host(host) => _ = self.hosts.remove(host),
            Source::Grants => self.grants = None,
            Source::Guard => self.guard = None,
        }
    }
}
