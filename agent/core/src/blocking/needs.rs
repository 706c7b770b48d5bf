//! What a backend needs in order to answer, whether it has it, and the writes that would give it that.
//!
//! [`at_home`] is what it needs in its own namespace, and [`of_cluster`] what it needs of everything else.
//! Both are in the order in which a cause is best named. What has not been read counts as met, and its
//! labels as unknown.

use std::collections::BTreeSet;

use super::{
    network::{self, Cni},
    writes::{self, Scope, Table},
};
use crate::model::{
    Backend, Cluster, CoreService, Deployment, Labels, Namespace, PodSet, Workload, World,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// Its endpoints, in the API and in this node's maps.
    Publication,
    Pods,
    /// What it writes as it starts.
    StartUp,
    /// A controller manager and a scheduler that hold their leases.
    Controllers,
    Node,
    /// An API server that has finished starting.
    Server,
    /// The end of the last node's drain.
    Drain,
    Network,
    Api,
    Dns,
    /// Whatever else system components write. Nothing shows when one of them waits for it.
    System,
}

impl Need {
    /// It counts as unmet only because the backend is away, and so is the last cause to name.
    pub fn is_presumed(self) -> bool {
        matches!(self, Self::StartUp | Self::Controllers)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Met,
    /// Some of its pods are not ready, as is usual in a large cluster.
    Short,
    Missing,
}

impl State {
    fn missing_if(condition: bool) -> Self {
        if condition { Self::Missing } else { Self::Met }
    }

    pub fn of_workload(workload: &Workload) -> Self {
        match workload.ready {
            ready if ready >= workload.wanted || workload.fits_no_node => Self::Met,
            0 => Self::Missing,
            _ => Self::Short,
        }
    }

    pub fn of_service(service: Option<&CoreService>) -> Self {
        Self::missing_if(service.is_some_and(|service| service.ready == 0))
    }
}

/// What is seen to be wrong with a backend itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Symptoms {
    pub lacks_endpoints: bool,
    /// It is down, and this node's maps have no backend for it.
    pub is_unrouted: bool,
    pub has_expired: bool,
    /// We have scaled it to 0.
    pub is_stopped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Writes {
    Listed(&'static Table),
    /// Any kind that no other need accounts for.
    AnyKind,
}

/// Writes in one place that serve one need.
#[derive(Clone, Debug)]
pub struct Requirement<'a> {
    pub need: Need,
    pub state: State,
    pub writes: Writes,
    pub scope: Scope,
    /// The labels of each object that would be written. `None` where they are unknown.
    pub objects: Option<Vec<&'a Labels>>,
    /// The webhooks that a controller has reported as failing these writes.
    pub refused_by: Vec<&'a str>,
    /// The namespace of the CNI that makes or awaits these writes.
    pub cni: Option<Namespace>,
}

impl<'a> Requirement<'a> {
    pub fn new(need: Need, state: State, table: &'static Table, scope: Scope) -> Self {
        Self {
            need,
            state,
            writes: Writes::Listed(table),
            scope,
            objects: None,
            refused_by: Vec::new(),
            cni: None,
        }
    }

    fn on(self, objects: Option<Vec<&'a Labels>>) -> Self {
        Self { objects, ..self }
    }

    fn on_pods_of(self, workloads: Option<&[&'a Workload]>) -> Self {
        let Some(workloads) = workloads else {
            return self;
        };
        let refusals = workloads.iter().filter_map(|one| one.refused_by.as_deref());
        Self {
            objects: Some(workloads.iter().map(|one| &one.pod_labels).collect()),
            refused_by: refusals.collect(),
            ..self
        }
    }
}

pub fn at_home<'a>(
    home: &Namespace,
    backend: Option<&'a Backend>,
    symptoms: Symptoms,
    world: &'a World,
) -> Vec<Requirement<'a>> {
    let here = |need, state, table| Requirement::new(need, state, table, Scope::In(home.clone()));
    let pods = backend.and_then(|backend| backend.pods.as_ref());
    let workloads = pods.and_then(|pods| active_makers_of(pods, world));
    let is_short = |workload: &&Workload| State::of_workload(workload) != State::Met;
    let pod_state = if symptoms.lacks_endpoints {
        State::Missing
    } else if workloads.iter().flatten().any(is_short) {
        State::Short
    } else {
        State::Met
    };
    let publication = State::missing_if(symptoms.lacks_endpoints || symptoms.is_unrouted);
    let start_up = State::missing_if(symptoms.lacks_endpoints || symptoms.has_expired);

    let mut requirements = vec![
        here(Need::Publication, publication, writes::SLICES)
            .on(backend.map(|backend| vec![&backend.slice_labels])),
        here(Need::Pods, pod_state, writes::PODS).on_pods_of(workloads.as_deref()),
        here(Need::Pods, pod_state, writes::POD_REMOVAL).on_pods_of(workloads.as_deref()),
    ];
    for deployment in pods.into_iter().flat_map(|pods| world.deployments_of(pods)) {
        if awaits_replica_set(deployment, world) {
            let state = pod_state.max(State::Short);
            // A ReplicaSet has the labels of its pods.
            let labels = Some(vec![&deployment.pod_labels]);
            requirements.push(here(Need::Pods, state, writes::REPLICA_SETS).on(labels));
            let labels = Some(vec![&deployment.labels]);
            requirements.push(here(Need::Pods, state, writes::DEPLOYMENT_STATUS).on(labels));
        }
    }
    if symptoms.is_stopped {
        requirements.push(here(Need::Pods, State::Missing, writes::SCALING));
    }
    let known = here(Need::StartUp, start_up, writes::LEASES_AND_SECRETS);
    let any_kind = Requirement {
        writes: Writes::AnyKind,
        ..known.clone()
    };
    requirements.extend([known, any_kind]);
    requirements
}

/// The workloads that want such pods. `None` if they have not been read, or something else makes them.
fn active_makers_of<'a>(pods: &PodSet, world: &'a World) -> Option<Vec<&'a Workload>> {
    let mut workloads = world.makers_of(pods)?;
    workloads.retain(|one| one.wanted > 0);
    (!workloads.is_empty()).then_some(workloads)
}

fn awaits_replica_set(deployment: &Deployment, world: &World) -> bool {
    if world.workloads_in(&deployment.id.namespace).is_none() || deployment.replicas == 0 {
        return false;
    }
    let sets = active_makers_of(&deployment.pods(), world).unwrap_or_default();
    let wanted = sets.iter().map(|set| u64::from(set.wanted)).sum::<u64>();
    deployment.is_behind || wanted < u64::from(deployment.replicas)
}

pub fn of_cluster<'a>(
    backend: Option<&Backend>,
    symptoms: Symptoms,
    trusted: &BTreeSet<Namespace>,
    world: &'a World,
) -> Vec<Requirement<'a>> {
    let cluster = world.cluster();
    let absence = State::missing_if(symptoms.lacks_endpoints || symptoms.is_unrouted);
    let node = State::missing_if(lacks_a_node(backend, symptoms, world));
    let mut requirements = Vec::new();
    let mut add = |need, state, table, scope: Option<Scope>| {
        requirements.extend(scope.map(|scope| Requirement::new(need, state, table, scope)));
    };
    let everywhere = || Some(Scope::Cluster);
    let system = || Scope::named("kube-system");

    add(Need::Controllers, absence, writes::LEASES, system());
    add(Need::Node, node, writes::NODES, everywhere());
    add(
        Need::Node,
        node,
        writes::LEASES,
        Scope::named("kube-node-lease"),
    );
    add(Need::Node, node, writes::JOINING, everywhere());
    add(Need::Node, node, writes::SECRETS, system());
    add(
        Need::Node,
        node,
        writes::CONFIG_MAPS,
        Scope::named("kube-public"),
    );
    if cluster.is_some_and(|cluster| !cluster.api_ready) {
        add(Need::Server, absence, writes::SERVER_START, everywhere());
        add(Need::Server, absence, writes::ROLES, system());
        add(
            Need::Server,
            absence,
            writes::SERVICES,
            Scope::named("default"),
        );
    }
    if world.is_draining() {
        requirements.extend(of_drain(absence));
    }
    for cni in network::find(trusted, world) {
        requirements.extend(of_network(&cni));
    }
    requirements.extend(of_api(cluster));
    requirements.extend(of_dns(world));

    requirements.extend(of_system(trusted, world));
    requirements
}

/// A node that has the backend's endpoints in the API but not in its maps has not finished joining.
fn lacks_a_node(backend: Option<&Backend>, symptoms: Symptoms, world: &World) -> bool {
    if !symptoms.lacks_endpoints {
        return symptoms.is_unrouted;
    }
    let pods = backend.and_then(|backend| world.pods_of(backend.pods.as_ref()?));
    pods.into_iter().flatten().any(|pod| pod.is_unschedulable)
        || world
            .cluster()
            .is_some_and(|cluster| !cluster.nodes.any_ready)
}

pub fn of_drain<'a>(state: State) -> [Requirement<'a>; 2] {
    [writes::EVICTIONS, writes::POD_REMOVAL]
        .map(|table| Requirement::new(Need::Drain, state, table, Scope::AnyNamespace))
}

pub fn of_network<'a>(cni: &Cni<'a>) -> Vec<Requirement<'a>> {
    let state = State::of_workload(cni.daemon_set);
    let needs = |table, scope| Requirement {
        cni: Some(cni.namespace.clone()),
        ..Requirement::new(Need::Network, state, table, scope)
    };
    let here = |table| needs(table, Scope::In(cni.namespace.clone()));
    vec![
        here(writes::PODS).on_pods_of(Some(&[cni.daemon_set])),
        here(writes::POD_REMOVAL).on_pods_of(Some(&[cni.daemon_set])),
        here(writes::SLICES),
        here(writes::LEASES),
        needs(writes::NODES, Scope::Cluster),
        needs(writes::NETWORK_KINDS, Scope::Cluster),
    ]
}

pub fn of_api(cluster: Option<&Cluster>) -> Option<Requirement<'_>> {
    let api = cluster.map(|cluster| &cluster.api);
    let scope = Scope::named("default")?;
    let requirement = Requirement::new(Need::Api, State::of_service(api), writes::ENDPOINTS, scope);
    Some(requirement.on(api.map(|api| vec![&api.slice_labels])))
}

pub fn of_dns(world: &World) -> Vec<Requirement<'_>> {
    let Some(scope) = Scope::named("kube-system") else {
        return Vec::new();
    };
    let dns = world.cluster().and_then(|cluster| cluster.dns.as_ref());
    let here = |table| Requirement::new(Need::Dns, State::of_service(dns), table, scope.clone());
    let workloads = match dns {
        Some(dns) => dns
            .pods
            .as_ref()
            .and_then(|pods| active_makers_of(pods, world)),
        None => "kube-system"
            .parse()
            .ok()
            .and_then(|name| world.workloads_in(&name)),
    };
    vec![
        here(writes::SLICES).on(dns.map(|dns| vec![&dns.slice_labels])),
        here(writes::PODS).on_pods_of(workloads.as_deref()),
    ]
}

fn of_system<'a>(trusted: &BTreeSet<Namespace>, world: &'a World) -> Vec<Requirement<'a>> {
    let needs = |table, scope| Requirement::new(Need::System, State::Met, table, scope);
    let mut requirements = Vec::new();
    for namespace in trusted.iter().filter(|namespace| namespace.runs_pods()) {
        let here = |table| needs(table, Scope::In(namespace.clone()));
        let workloads = world.workloads_in(namespace);
        requirements.extend([
            here(writes::ENDPOINTS),
            here(writes::PODS).on_pods_of(workloads.as_deref()),
            here(writes::POD_REMOVAL).on_pods_of(workloads.as_deref()),
            here(writes::LEASES_AND_SECRETS),
            here(writes::SUPPORT),
        ]);
    }
    for table in [writes::INFRASTRUCTURE, writes::NETWORK_KINDS] {
        requirements.push(needs(table, Scope::Cluster));
    }
    requirements
}
