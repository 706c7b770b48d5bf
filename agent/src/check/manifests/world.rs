//! The world that manifests describe, with what every cluster has: the system namespaces, the API's Service,
//! and DNS with its usual labels. A namespace that they do not define has only its name as a label.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::rc::Rc;

use unwedge_core::admission::namespaces;
use unwedge_core::model::{
    Address, Backend, Cluster, Endpoint, Gather, Grants, Labels, Listing, NAME_LABEL, Namespace,
    Observed, Power, Tick, Wiring, WorkloadKind, World,
};
use unwedge_daemon::observe::{backend, workloads};
use unwedge_daemon::resources::objects::{Meta, Service, Workload};

use super::documents::{ManifestError, Manifests};

fn observed<T>(value: T) -> Observed<T> {
    Observed {
        at: Tick::default(),
        value,
    }
}

impl Manifests {
    /// An object without a namespace is in `fallback`, or else in that of each backend whose Service has none.
    pub fn into_world(
        mut self,
        fallback: Option<&Namespace>,
        flagged: &[Namespace],
    ) -> Result<World, ManifestError> {
        if self.objects == 0 {
            return Err(ManifestError::Empty);
        }
        let mut world = World {
            configurations: std::mem::take(&mut self.configurations)
                .into_iter()
                .map(Rc::new)
                .collect(),
            ..World::default()
        };
        world.cluster = Some(observed(self.usual_cluster()));
        let addresses: BTreeSet<Address> = world
            .webhooks()
            .map(|placed| placed.webhook.address().clone())
            .gather();
        let mut backend_namespaces: Vec<Namespace> = fallback.into_iter().cloned().collect();
        for address in addresses.iter().filter(|_| fallback.is_none()) {
            let lacks_namespace = |service: &Service| {
                service.metadata.namespace.is_empty() && is_named(service, address)
            };
            backend_namespaces.extend(
                address
                    .namespace()
                    .filter(|_| self.services.iter().any(lacks_namespace)),
            );
        }
        let is_in = |meta: &Meta, namespace: &Namespace| {
            meta.namespace == namespace.as_str()
                || meta.namespace.is_empty() && backend_namespaces.contains(namespace)
        };

        let mut names: BTreeSet<Namespace> = BTreeSet::new();
        for address in &addresses {
            self.add_backend(&mut world, address, is_in);
            // A url may lead to a Service.
            let service = world.service_of(address);
            self.add_backend(&mut world, &service, is_in);
            names.extend(namespaces::to_read(flagged, &world, address));
        }
        names.extend(
            self.workloads
                .iter()
                .filter_map(|(_, one)| one.metadata.namespace.parse().ok()),
        );
        let mut grants = Grants::default();
        for name in names {
            let defined = self
                .namespaces
                .iter()
                .rfind(|meta| meta.name == name.as_str());
            let mut labels = defined.map(|meta| meta.labels.clone()).unwrap_or_default();
            labels.insert(NAME_LABEL.into(), name.to_string());
            world
                .namespaces
                .insert(name.clone(), observed(Some(labels)));
            for kind in WorkloadKind::ALL {
                let here = self
                    .workloads
                    .iter()
                    .filter(|(own, one)| *own == kind && is_in(&one.metadata, &name));
                let found: Vec<_> = here
                    .map(|(_, one)| workloads::workload(one.clone(), kind))
                    .collect();
                // They are the author's own, so nobody poses as a CNI.
                let cnis = found.iter().filter(|one| one.looks_like_cni);
                grants.extend(
                    cnis.map(|cni| (Power::ConfiguresNetwork, name.clone(), cni.account.clone())),
                );
                world
                    .workloads
                    .insert((name.clone(), kind), observed(Listing::Complete(found)));
            }
        }
        world.grants = Some(observed(Listing::Complete(grants)));
        place_replicas(&mut world);
        Ok(world)
    }

    fn add_backend(
        &self,
        world: &mut World,
        address: &Address,
        is_in: impl Fn(&Meta, &Namespace) -> bool,
    ) {
        let backend = match (address, address.namespace()) {
            (Address::Url(authority), _) => backend::of_url(authority),
            (Address::Service { port, .. }, Some(namespace)) => {
                let is_it = |service: &&Service| {
                    is_named(service, address) && is_in(&service.metadata, &namespace)
                };
                let Some(mut service) = self.services.iter().rfind(is_it).cloned() else {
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
        coredns.metadata.namespace = "kube-system".into();
        coredns.spec.template.metadata.labels = dns.clone();
        self.workloads.push((WorkloadKind::ReplicaSet, coredns));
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

fn is_named(service: &Service, address: &Address) -> bool {
    matches!(address, Address::Service { name, .. } if *name == service.metadata.name)
}

/// Single replicas may all land on one node. More are taken to be spread.
fn place_replicas(world: &mut World) {
    let known = world.clone();
    let on = |node: &str| Endpoint {
        node: node.into(),
        ..Endpoint::default()
    };
    for backend in world.backends.values_mut() {
        backend.value.ready = vec![on("one")];
        if known.replicas_of(&backend.value) != Some(1) {
            backend.value.ready.push(on("another"));
        }
    }
}
