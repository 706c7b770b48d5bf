//! Everything that has been observed, and the sources that it comes from.

use std::net::SocketAddr;
use std::rc::Rc;

use super::backend::{Backend, Probe, Route, Wiring};
use super::cluster::{Cluster, Leader, NodeState};
use super::collections::LiteMap;
use super::configuration::{Backup, Configuration, ConfigurationId, LedgerObject, Placed};
use super::deployment::{Deployment, Labelled};
use super::evidence::{Callee, Denials, Failure, Lookalike, Observation};
use super::grants::{Grants, Power, RoleRule};
use super::guard::Guard;
use super::host::Claim;
use super::listing::Listing;
use super::names::{Labels, Namespace, picks};
use super::stored::{DeploymentId, Ledger, Stored, WebhookId};
use super::time::{Observed, Tick};
use super::webhook::{Address, Target};
use super::workload::{Pod, PodPhase, PodSet, Workload, WorkloadKind};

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
    Node(String),
    /// What a ServiceAccount may do.
    Rules(Namespace, String),
    /// The Leases of the controller manager and the scheduler.
    Leaders,
    /// Those that are unavailable become a [`Lookalike`]. Nothing else is kept of them.
    ApiServices,
}

type Listed<T> = Observed<Listing<Vec<T>>>;

fn listing<T>(read: Option<&Observed<Listing<T>>>) -> Listing<&T> {
    read.map_or(Listing::Unread, |read| read.value.as_ref())
}

#[derive(Clone, Debug, Default)]
pub struct World {
    pub configurations: Vec<Rc<Configuration>>,
    pub backups: Vec<Backup>,
    pub ledger: Option<LedgerObject>,
    /// When the three above were last read. A change that they show was made before then.
    pub listed: Tick,
    pub labelled: Option<Observed<Labelled>>,

    /// Failed calls that no outage has taken yet.
    pub failures: LiteMap<Callee, Failure>,
    /// Denials, by webhook name.
    pub denials: LiteMap<String, Denials>,
    pub lookalikes: LiteMap<Lookalike, Observation>,

    pub cluster: Option<Observed<Cluster>>,
    pub backends: LiteMap<Address, Observed<Backend>>,
    pub probes: LiteMap<Target, Observed<Probe>>,
    /// `None` for a namespace that does not exist.
    pub namespaces: LiteMap<Namespace, Observed<Option<Labels>>>,
    /// This node's BPF maps. Empty where there are none.
    pub routes: LiteMap<SocketAddr, Observed<Route>>,
    pub deployments: LiteMap<Namespace, Listed<Deployment>>,
    pub workloads: LiteMap<(Namespace, WorkloadKind), Listed<Workload>>,
    pub pods: LiteMap<PodSet, Listed<Pod>>,
    pub hosts: LiteMap<String, Listed<Claim>>,
    pub grants: Option<Observed<Listing<Grants>>>,
    pub guard: Option<Observed<Listing<Guard>>>,
    pub nodes: LiteMap<String, Observed<NodeState>>,
    pub rules: LiteMap<(Namespace, String), Listed<RoleRule>>,
    /// Those whose Lease exists.
    pub leaders: Option<Listed<Leader>>,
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

    /// Whether it exists, if only in our backup, and is not empty.
    pub fn has_rules(&self, id: &ConfigurationId) -> bool {
        self.configuration(id)
            .is_some_and(|(config, _)| config.has_rules())
    }

    pub fn has_webhook(&self, name: &str) -> bool {
        self.webhooks().any(|placed| placed.webhook.name == name)
    }

    /// What is known to be in it. See also [`Self::unreadable_ledger`].
    pub fn ledger(&self) -> &Ledger {
        const EMPTY: &Ledger = &Ledger::EMPTY;
        let stored = self
            .ledger
            .as_ref()
            .and_then(|ledger| ledger.contents.valid());
        stored.unwrap_or(EMPTY)
    }

    /// Such a ledger is never written to.
    pub fn unreadable_ledger(&self) -> Option<&Stored<Ledger>> {
        let contents = &self.ledger.as_ref()?.contents;
        matches!(contents, Stored::Newer | Stored::Damaged).then_some(contents)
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
        let listed = listing(self.hosts.get(host)).each();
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
    pub fn backend_namespace_of(&self, address: &Address) -> Option<Namespace> {
        self.service_of(address).namespace()
    }

    /// Those that are proved. One that is not among them may exist all the same.
    pub fn grants(&self) -> Option<&Grants> {
        listing(self.grants.as_ref()).found()
    }

    /// The ServiceAccounts that are proved to have a power, by namespace and name.
    pub fn holders(&self, power: Power) -> impl Iterator<Item = (&Namespace, &str)> {
        let all = self.grants().into_iter().flatten();
        all.filter(move |(held, ..)| *held == power)
            .map(|(_, namespace, name)| (namespace, name.as_str()))
    }

    pub fn is_privileged(&self, namespace: &Namespace) -> bool {
        self.holders(Power::CreatesWebhooks)
            .any(|(own, _)| own == namespace)
    }

    /// The controller manager or the scheduler had let its Lease run out when that was read.
    pub fn is_leaderless(&self) -> bool {
        self.leaders().each().any(|leader| leader.has_lapsed)
    }

    /// `None` while it is unknown whether there is one.
    pub fn guard(&self) -> Option<&Guard> {
        listing(self.guard.as_ref()).complete()
    }

    pub fn node(&self, name: &str) -> Option<NodeState> {
        Some(self.nodes.get(name)?.value)
    }

    pub fn rules_of(&self, namespace: &Namespace, account: &str) -> Listing<&Vec<RoleRule>> {
        listing(self.rules.get(&(namespace.clone(), account.to_owned())))
    }

    pub fn leaders(&self) -> Listing<&Vec<Leader>> {
        listing(self.leaders.as_ref())
    }

    /// `None` if it has not been read, or does not exist.
    pub fn labels_of(&self, namespace: &Namespace) -> Option<&Labels> {
        self.namespaces.get(namespace)?.value.as_ref()
    }

    pub fn route(&self, address: Option<SocketAddr>) -> Option<Route> {
        Some(self.routes.get(&address?)?.value)
    }

    pub fn deployments_in(&self, namespace: &Namespace) -> Listing<&Vec<Deployment>> {
        listing(self.deployments.get(namespace))
    }

    pub fn deployment(&self, id: &DeploymentId) -> Option<&Deployment> {
        let mut all = self.deployments_in(&id.namespace).each();
        all.find(|deployment| deployment.id == *id)
    }

    pub fn deployments_of(&self, pods: &PodSet) -> impl Iterator<Item = &Deployment> {
        let all = self.deployments_in(&pods.namespace).each();
        all.filter(|deployment| picks(&pods.selector, &deployment.pod_labels))
    }

    pub fn workloads_of(
        &self,
        namespace: &Namespace,
        kind: WorkloadKind,
    ) -> Listing<&Vec<Workload>> {
        listing(self.workloads.get(&(namespace.clone(), kind)))
    }

    /// Unread until every kind has been read.
    pub fn workloads_in(&self, namespace: &Namespace) -> Listing<Vec<&Workload>> {
        let kinds = WorkloadKind::ALL.map(|kind| self.workloads_of(namespace, kind));
        if kinds.iter().any(Listing::is_unread) {
            return Listing::Unread;
        }
        let all = kinds.into_iter().flat_map(Listing::each).collect();
        Listing::of(all, kinds.iter().all(Listing::is_complete))
    }

    /// The workloads whose pods would be among these.
    pub fn makers_of(&self, pods: &PodSet) -> Listing<Vec<&Workload>> {
        self.workloads_in(&pods.namespace).map(|mut workloads| {
            workloads.retain(|workload| picks(&pods.selector, &workload.pod_labels));
            workloads
        })
    }

    /// The workload that will replace a pod.
    pub fn controller_of(&self, pod: &Pod) -> Option<&Workload> {
        WorkloadKind::ALL
            .into_iter()
            .flat_map(|kind| self.workloads_of(&pod.id.namespace, kind).each())
            .find(|workload| pod.controller.as_ref() == Some(&workload.uid))
    }

    /// The most pods that a workload behind a backend asks for, if that is known.
    pub fn replicas_of(&self, backend: &Backend) -> Option<u32> {
        let pods = backend.pods.as_ref()?;
        let makers = self.makers_of(pods);
        let is_complete =
            makers.is_complete() && self.deployments_in(&pods.namespace).is_complete();
        let by_deployments = self.deployments_of(pods).map(|one| one.replicas);
        let most = makers.each().map(|one| one.wanted).chain(by_deployments);
        most.max().filter(|most| *most > 0 || is_complete)
    }

    pub fn pods_of(&self, pods: &PodSet) -> Listing<&Vec<Pod>> {
        listing(self.pods.get(pods))
    }

    /// `None` if that cannot be told.
    pub fn has_pods(&self, pods: &PodSet, phase: PodPhase) -> Option<bool> {
        let listed = self.pods_of(pods);
        let has_one = listed.each().any(|pod| pod.phase == phase);
        (has_one || listed.is_complete()).then_some(has_one)
    }

    /// When the server last answered for a source, if only to forbid it.
    pub fn read_at(&self, source: &Source) -> Option<Tick> {
        Some(match source {
            Source::Cluster => self.cluster.as_ref()?.at,
            Source::Backend(address) => self.backends.get(address)?.at,
            Source::Probe(target) => self.probes.get(target)?.at,
            Source::Namespace(name) => self.namespaces.get(name)?.at,
            Source::Route(address) => self.routes.get(address)?.at,
            Source::Deployments(namespace) => self.deployments.get(namespace)?.at,
            Source::Workloads(namespace, kind) => {
                self.workloads.get(&(namespace.clone(), *kind))?.at
            }
            Source::Pods(pods) => self.pods.get(pods)?.at,
            Source::Host(host) => self.hosts.get(host)?.at,
            Source::Grants => self.grants.as_ref()?.at,
            Source::Guard => self.guard.as_ref()?.at,
            Source::Node(name) => self.nodes.get(name)?.at,
            Source::Rules(namespace, account) => {
                self.rules.get(&(namespace.clone(), account.clone()))?.at
            }
            Source::Leaders => self.leaders.as_ref()?.at,
            Source::ApiServices => return None,
        })
    }

    pub fn has_read(&self, source: &Source) -> bool {
        self.read_at(source).is_some()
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
            Source::Node(name) => _ = self.nodes.remove(name),
            Source::Rules(namespace, account) => {
                self.rules.remove(&(namespace.clone(), account.clone()));
            }
            Source::Leaders => self.leaders = None,
            Source::ApiServices => {}
        }
    }
}
