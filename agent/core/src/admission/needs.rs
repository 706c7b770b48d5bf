//! What a backend needs in order to answer, whether it has it, and the writes that would give it that.
//!
//! [`in_backend_namespace`] is what it needs in its own namespace, and [`of_cluster`] what it needs of everything else.
//! Both are in the order in which a cause is best named.

use std::collections::BTreeSet;

use super::components::{self, NetworkComponent};
use super::lacks::{self, Lacks, NeedState, Trouble};
use super::rules::Place;
use super::start_up;
use super::writes::{self, Scope, Table};
use crate::model::{
    Backend, Cluster, Deployment, Labels, Namespace, PodSet, RoleRule, Workload, World,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// Its endpoints.
    Publication,
    Pods,
    /// What it writes as it starts.
    StartUp,
    /// The Secret with its serving certificate.
    Certificate,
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

/// What is seen to be wrong with a backend.
#[derive(Clone, Copy, Debug, Default)]
pub struct Symptoms {
    pub is_failing: bool,
    pub lacks: Lacks,
    /// We have scaled it to 0, or are about to.
    pub is_stopped: bool,
    /// The Lease of the controller manager or the scheduler has run out.
    pub is_leaderless: bool,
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
    pub state: NeedState,
    pub writes: Writes,
    pub scope: Scope,
    /// The control plane makes these writes for its own sake, whatever any backend needs.
    pub is_control_planes: bool,
    /// The labels of each object that would be written. `None` where they are unknown.
    pub objects: Option<Vec<&'a Labels>>,
    /// What the writer may write, where that is known.
    pub role_rules: Option<&'a [RoleRule]>,
    /// The webhooks that a controller has reported as failing these writes.
    pub refused_by: Vec<&'a str>,
    /// The namespace of the network component that makes or awaits these writes.
    pub component: Option<Namespace>,
}

impl<'a> Requirement<'a> {
    pub fn new(need: Need, state: NeedState, table: &'static Table, scope: Scope) -> Self {
        Self {
            need,
            state,
            writes: Writes::Listed(table),
            scope,
            is_control_planes: false,
            objects: None,
            role_rules: None,
            refused_by: Vec::new(),
            component: None,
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
        // A controller reports only on the pods that it creates.
        let creates = self.writes == Writes::Listed(writes::NEW_PODS);
        Self {
            objects: Some(workloads.iter().map(|one| &one.pod_labels).collect()),
            refused_by: refusals.filter(|_| creates).collect(),
            ..self
        }
    }

    fn of_control_plane(self) -> Self {
        Self {
            is_control_planes: true,
            ..self
        }
    }
}

/// The writes that take pods from their controller to ready, and the one that makes room for them.
fn of_pods<'a>(
    need: Need,
    lacks: &Lacks,
    scope: &Scope,
    workloads: Option<&[&'a Workload]>,
) -> [Requirement<'a>; 5] {
    [
        (lacks.pod, writes::NEW_PODS),
        (lacks.binding, writes::BINDINGS),
        (lacks.status, writes::POD_STATUS),
        (lacks.token, writes::TOKENS),
        (lacks.removal, writes::POD_DELETION),
    ]
    .map(|(state, table)| Requirement::new(need, state, table, scope.clone()).on_pods_of(workloads))
}

pub fn in_backend_namespace<'a>(
    backend_namespace: &Namespace,
    backend: Option<&'a Backend>,
    symptoms: Symptoms,
    world: &'a World,
) -> Vec<Requirement<'a>> {
    let scope = Scope::In(backend_namespace.clone());
    let here = |need, state, table| Requirement::new(need, state, table, scope.clone());
    let lacks = &symptoms.lacks;
    let pods = backend.and_then(|backend| backend.pods.as_ref());
    let workloads = pods.and_then(|pods| active_makers_of(pods, world));

    let mut requirements = vec![
        here(Need::Publication, lacks.slice, writes::SLICES)
            .on(backend.map(|backend| vec![&backend.slice_labels])),
    ];
    requirements.extend(of_pods(Need::Pods, lacks, &scope, workloads.as_deref()));
    for deployment in pods.into_iter().flat_map(|pods| world.deployments_of(pods)) {
        let state = replica_set(deployment, world);
        if state != NeedState::Met {
            let state = state.when(symptoms.is_failing);
            // A ReplicaSet has the labels of its pods.
            let labels = Some(vec![&deployment.pod_labels]);
            requirements.push(here(Need::Pods, state, writes::REPLICA_SETS).on(labels));
            let labels = Some(vec![&deployment.labels]);
            requirements.push(here(Need::Pods, state, writes::DEPLOYMENT_STATUS).on(labels));
        }
    }
    if symptoms.is_stopped {
        requirements.push(here(Need::Pods, NeedState::Missing, writes::SCALING));
    }

    let role_rules = pods.and_then(|pods| start_up::rules_of(pods, world));
    for table in [writes::LEASES, writes::SECRETS] {
        let mut requests = writes::requests(table, Place::AnyNamespace);
        let may_write = requests.any(|request| start_up::allows(role_rules, &request));
        requirements.push(here(Need::StartUp, lacks.start_up.when(may_write), table));
    }
    requirements.push(Requirement {
        writes: Writes::AnyKind,
        role_rules,
        ..here(Need::StartUp, lacks.start_up, &[])
    });
    if lacks.certificate != NeedState::Met {
        let table = writes::CERTIFICATES;
        requirements.push(here(Need::Certificate, lacks.certificate, table));
    }
    requirements
}

/// The workloads that want such pods. `None` unless all are known, and something among them makes the pods.
fn active_makers_of<'a>(pods: &PodSet, world: &'a World) -> Option<Vec<&'a Workload>> {
    let mut workloads = world.makers_of(pods).complete()?;
    workloads.retain(|one| one.wanted > 0);
    (!workloads.is_empty()).then_some(workloads)
}

fn replica_set(deployment: &Deployment, world: &World) -> NeedState {
    let sets = world.makers_of(&deployment.pods());
    let wanted = sets.as_ref().each().map(|set| u64::from(set.wanted));
    let is_under_replicated = wanted.sum::<u64>() < u64::from(deployment.replicas);
    match (deployment.is_behind, is_under_replicated) {
        _ if sets.is_unread() || deployment.replicas == 0 => NeedState::Met,
        (false, true) if !sets.is_complete() => NeedState::MayBeMissing,
        (false, false) => NeedState::Met,
        _ => NeedState::Missing,
    }
}

pub fn of_cluster<'a>(
    symptoms: Symptoms,
    trusted: &BTreeSet<Namespace>,
    world: &'a World,
) -> Vec<Requirement<'a>> {
    let cluster = world.cluster();
    let lacks = &symptoms.lacks;
    let controllers = NeedState::Missing.when(symptoms.is_leaderless && lacks.awaits_controllers());
    let everywhere = || Some(Scope::Cluster);
    let system = || Scope::named("kube-system");
    let node_leases = Scope::named("kube-node-lease");

    let mut own = vec![
        (Need::Controllers, controllers, writes::LEASES, system()),
        (Need::Node, lacks.node, writes::NODES, everywhere()),
        (Need::Node, lacks.node, writes::LEASES, node_leases),
        (Need::Node, lacks.node, writes::JOINING, everywhere()),
        (Need::Node, lacks.node, writes::SECRETS, system()),
    ];
    if cluster.is_some_and(|cluster| !cluster.api_ready) {
        // Every server is unready for a moment as it starts, so this shows no write to be missing.
        own.extend([
            (
                Need::Server,
                NeedState::Met,
                writes::SERVER_START,
                everywhere(),
            ),
            (Need::Server, NeedState::Met, writes::ROLES, system()),
            (
                Need::Server,
                NeedState::Met,
                writes::SERVICES,
                Scope::named("default"),
            ),
        ]);
    }
    let mut requirements = Vec::new();
    for (need, state, table, scope) in own {
        let requirement = |scope| Requirement::new(need, state, table, scope).of_control_plane();
        requirements.extend(scope.map(requirement));
    }
    let cluster_info = |scope| Requirement::new(Need::Node, lacks.node, writes::CONFIG_MAPS, scope);
    requirements.extend(Scope::named("kube-public").map(cluster_info));
    if world.is_draining() {
        requirements.extend(of_drain(lacks.node));
    }
    for component in components::network(trusted, world) {
        requirements.extend(of_network(&component, symptoms.is_failing, world));
    }
    requirements.extend(of_api(cluster));
    requirements.extend(of_dns(world));
    if lacks.trouble.is_some_and(Trouble::is_its_own) && !symptoms.is_stopped {
        // The cluster still waits for these, but this backend would stay down with them too.
        for requirement in &mut requirements {
            requirement.is_control_planes |= requirement.state == NeedState::Missing;
            requirement.state = NeedState::Met;
        }
    }
    requirements.extend(of_system(trusted, world));
    requirements
}

pub fn of_drain<'a>(state: NeedState) -> [Requirement<'a>; 2] {
    [writes::EVICTIONS, writes::POD_REMOVAL]
        .map(|table| Requirement::new(Need::Drain, state, table, Scope::AnyNamespace))
}

/// Some node of a large cluster always lacks a ready pod of it, which matters only to a backend that fails.
pub fn of_network<'a>(
    component: &NetworkComponent<'a>,
    is_failing: bool,
    world: &World,
) -> Vec<Requirement<'a>> {
    let NetworkComponent {
        namespace,
        daemon_set,
    } = component;
    let is_needed = daemon_set.is_down() || is_failing && daemon_set.is_under_replicated();
    let mut lacks = Lacks::default();
    if is_needed {
        lacks = Lacks::of_pods(&component.pods(), world);
    }
    let scope = Scope::In(namespace.clone());
    let mut requirements = Vec::from(of_pods(Need::Network, &lacks, &scope, Some(&[daemon_set])));
    // The Service proxy only reads.
    if daemon_set.looks_like_cni {
        let own_writes = NeedState::MayBeMissing.when(is_needed);
        let needs = |table, scope| Requirement::new(Need::Network, own_writes, table, scope);
        requirements.extend([
            needs(writes::SLICES, scope.clone()),
            needs(writes::LEASES, scope),
            needs(writes::NODES, Scope::Cluster),
            needs(writes::NETWORK_KINDS, Scope::Cluster),
        ]);
    }
    for requirement in &mut requirements {
        requirement.component = Some(namespace.clone());
    }
    requirements
}

/// Its slice may still list a server that is gone, which only a refusal would show.
pub fn of_api(cluster: Option<&Cluster>) -> Option<Requirement<'_>> {
    let state = match cluster {
        Some(cluster) if !cluster.is_api_published() => NeedState::Missing,
        _ => NeedState::Unknown,
    };
    let scope = Scope::named("default")?;
    let requirement = Requirement::new(Need::Api, state, writes::ENDPOINTS, scope);
    Some(requirement.on(cluster.map(|cluster| vec![&cluster.api.slice_labels])))
}

pub fn of_dns(world: &World) -> Vec<Requirement<'_>> {
    let Some(scope) = Scope::named("kube-system") else {
        return Vec::new();
    };
    let dns = world.cluster().and_then(|cluster| cluster.dns.as_ref());
    let down = dns.filter(|dns| !lacks::is_served(dns, world));
    let lacks = down.map_or_else(Lacks::default, |dns| Lacks::of_service(dns, world));
    let workloads = match dns {
        Some(dns) => dns
            .pods
            .as_ref()
            .and_then(|pods| active_makers_of(pods, world)),
        None => "kube-system"
            .parse()
            .ok()
            .and_then(|name| world.workloads_in(&name).complete()),
    };
    let slices = Requirement::new(Need::Dns, lacks.slice, writes::SLICES, scope.clone());
    let mut requirements = vec![slices.on(dns.map(|dns| vec![&dns.slice_labels]))];
    requirements.extend(of_pods(Need::Dns, &lacks, &scope, workloads.as_deref()));
    requirements
}

fn of_system<'a>(trusted: &BTreeSet<Namespace>, world: &'a World) -> Vec<Requirement<'a>> {
    let needs = |table, scope| Requirement::new(Need::System, NeedState::Met, table, scope);
    let mut requirements = Vec::new();
    for namespace in trusted.iter().filter(|namespace| namespace.runs_pods()) {
        let scope = Scope::In(namespace.clone());
        let workloads = world.workloads_in(namespace).complete();
        let pods = of_pods(
            Need::System,
            &Lacks::default(),
            &scope,
            workloads.as_deref(),
        );
        requirements.push(needs(writes::ENDPOINTS, scope.clone()));
        requirements.extend(pods);
        for table in [writes::LEASES_AND_SECRETS, writes::SUPPORT] {
            requirements.push(needs(table, scope.clone()));
        }
    }
    for table in [writes::INFRASTRUCTURE, writes::NETWORK_KINDS] {
        requirements.push(needs(table, Scope::Cluster));
    }
    let all = requirements.into_iter();
    all.map(Requirement::of_control_plane).collect()
}
