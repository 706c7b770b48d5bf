//! The world that manifests describe, with what every cluster has: the system namespaces, the API's Service,
//! and DNS with its usual labels. A namespace that they do not define has only its name as a label.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::rc::Rc;

use unwedge_core::admission::{components, namespaces};
use unwedge_core::model::{
    Address, Backend, Cluster, Endpoint, Gather, Labels, Listing, LiteMap, NAME_LABEL, Namespace,
    Observed, Tick, Wiring, WorkloadKind, World,
};
use unwedge_daemon::observe::{backend, workloads};
use unwedge_daemon::resources::objects::{Service, Workload};

use super::super::kyverno::Policy;
use super::super::risk;
use super::documents::ManifestError;
use super::engines::NotJudged;
use super::objects::Manifests;

const MOST_WEBHOOKS: usize = 10_000;
/// These are compared in pairs.
const MOST_HOLDING_UP: usize = 2000;

pub struct Described {
    pub world: World,
    pub policies: Vec<Policy>,
    pub not_judged: Vec<NotJudged>,
    pub warnings: Vec<String>,
}

fn observed<T>(value: T) -> Observed<T> {
    Observed {
        at: Tick::default(),
        value,
    }
}

impl Manifests {
    /// An object without a namespace is in `fallback`, or else in that of each backend whose Service has none.
    pub fn describe(
        mut self,
        fallback: Option<&Namespace>,
        flagged: &[Namespace],
    ) -> Result<Described, ManifestError> {
        if self.objects == 0 {
            return Err(ManifestError::Empty);
        }
        let policies = Vec::from_iter(std::mem::take(&mut self.policies).into_values().flatten());
        let given = Vec::from_iter(std::mem::take(&mut self.configurations).into_values());
        let engines = self.engines.resolve(&given, &policies, fallback);
        let mut world = World {
            configurations: given
                .into_iter()
                .chain(engines.configurations)
                .map(Rc::new)
                .collect(),
            cluster: Some(observed(self.usual_cluster())),
            grants: Some(observed(Listing::Complete(self.rbac.grants()))),
            ..World::default()
        };
        refuse_too_many(&world)?;

        let addresses: BTreeSet<Address> = world
            .webhooks()
            .map(|placed| placed.webhook.address().clone())
            .gather();
        let unnamed: BTreeSet<Namespace> = match fallback {
            Some(fallback) => [fallback.clone()].into_iter().gather(),
            None => {
                let is_unnamed = |address: &&Address| self.service("", address).is_some();
                addresses
                    .iter()
                    .filter(is_unnamed)
                    .filter_map(Address::namespace)
                    .gather()
            }
        };
        let mut names: BTreeSet<Namespace> =
            components::network_namespaces(&BTreeSet::new(), &world);
        for address in &addresses {
            self.add_backend(&mut world, address, &unnamed);
            // A url may lead to a Service.
            let service = world.service_of(address);
            self.add_backend(&mut world, &service, &unnamed);
            names.extend(namespaces::to_read(flagged, &world, address));
        }
        for name in names {
            self.add_namespace(&mut world, name, &unnamed);
        }
        self.add_rules(&mut world);
        place_replicas(&mut world);
        Ok(Described {
            world,
            policies,
            not_judged: engines.not_judged,
            warnings: engines.warnings,
        })
    }

    fn service(&self, namespace: &str, address: &Address) -> Option<&Service> {
        let Address::Service { name, .. } = address else {
            return None;
        };
        self.services.get(&(namespace.to_owned(), name.clone()))
    }

    /// `unnamed` are the namespaces of the objects that name none.
    fn add_backend(&self, world: &mut World, address: &Address, unnamed: &BTreeSet<Namespace>) {
        let backend = match (address, address.namespace()) {
            (Address::Url(authority), _) => backend::of_url(authority),
            (Address::Service { port, .. }, Some(namespace)) => {
                let without = self
                    .service("", address)
                    .filter(|_| unnamed.contains(&namespace));
                let Some(mut service) = self
                    .service(namespace.as_str(), address)
                    .or(without)
                    .cloned()
                else {
                    return;
                };
                service.metadata.namespace = namespace.to_string();
                let mut backend = backend::of_service(&service, *port);
                // The server has not given it an address yet.
                if !matches!(backend.wiring, Wiring::Host { .. }) {
                    backend.wiring = Wiring::ClusterIp(SocketAddr::from(([0; 4], *port)));
                }
                backend
            }
            (_, None) => return,
        };
        world.backends.insert(address.clone(), observed(backend));
    }

    fn add_namespace(&self, world: &mut World, name: Namespace, unnamed: &BTreeSet<Namespace>) {
        let mut labels = self
            .namespaces
            .get(name.as_str())
            .cloned()
            .unwrap_or_default();
        labels.insert(NAME_LABEL.into(), name.to_string());
        let without = self.workloads.get("").filter(|_| unnamed.contains(&name));
        let here = self
            .workloads
            .get(name.as_str())
            .into_iter()
            .chain(without)
            .flatten();
        for kind in WorkloadKind::ALL {
            let found = here.clone().filter(|(own, _)| *own == kind);
            let found = found.map(|(_, one)| workloads::workload(one.clone(), kind));
            let listed = observed(Listing::Complete(found.collect()));
            world.workloads.insert((name.clone(), kind), listed);
        }
        world.namespaces.insert(name, observed(Some(labels)));
    }

    fn add_rules(&self, world: &mut World) {
        let mut known = LiteMap::new_vec();
        for backend in world.backends.values() {
            if let Some((namespace, account)) = risk::account_of(&backend.value, world)
                && let Some(rules) = self.rbac.rules_of(namespace, account)
            {
                let rules = observed(Listing::Complete(rules));
                known.insert((namespace.clone(), account.to_owned()), rules);
            }
        }
        world.rules = known;
    }

    fn usual_cluster(&mut self) -> Cluster {
        let labels = |key: &str, value: &str| -> Labels {
            [(key.into(), value.into())].into_iter().gather()
        };
        let core = |namespace: &str, name: &str, labels: Labels, selector: Labels| {
            let mut service = Service::default();
            (service.metadata.namespace, service.metadata.name) = (namespace.into(), name.into());
            (service.metadata.labels, service.spec.selector) = (labels, selector);
            Backend {
                ready: vec![Endpoint::default()],
                ..backend::of_service(&service, 0)
            }
        };
        let dns = labels("k8s-app", "kube-dns");
        let mut coredns = Workload::default();
        coredns.spec.template.metadata.labels = dns.clone();
        let system = self.workloads.entry("kube-system".into()).or_default();
        system.push((WorkloadKind::ReplicaSet, coredns));
        Cluster {
            api_ready: true,
            keeps_conditions: true,
            api: core("default", "kubernetes", Labels::new(), Labels::new()),
            api_address: None,
            dns: Some(core("kube-system", "kube-dns", dns.clone(), dns)),
            nodes: Default::default(),
        }
    }
}

fn refuse_too_many(world: &World) -> Result<(), ManifestError> {
    let holding_up = world
        .webhooks()
        .filter(|placed| risk::may_hold_up_backends(placed.webhook));
    let backends: BTreeSet<&Address> = holding_up.map(|placed| placed.webhook.address()).gather();
    if world.webhooks().count() > MOST_WEBHOOKS {
        Err(ManifestError::TooMany(MOST_WEBHOOKS, "webhooks"))
    } else if backends.len() > MOST_HOLDING_UP {
        Err(ManifestError::TooMany(
            MOST_HOLDING_UP,
            "backends whose webhooks can block another's start",
        ))
    } else {
        Ok(())
    }
}

/// Single replicas may all land on one node. More are taken to be spread.
fn place_replicas(world: &mut World) {
    let known = world.clone();
    let on = |node: &str| Endpoint {
        node: node.into(),
        ..Endpoint::default()
    };
    for (_, backend) in &mut world.backends {
        backend.value.ready = vec![on("one")];
        if known.replicas_of(&backend.value) != Some(1) {
            backend.value.ready.push(on("another"));
        }
    }
}
