//! Which pods `bounce` restarts, and what would keep new ones from starting.

use std::collections::{BTreeMap, BTreeSet};

use unwedge_core::admission::needs::{self, Need, Symptoms};
use unwedge_core::admission::{blockage, components, namespaces, sources};
use unwedge_core::model::{
    Address, Gather, Namespace, Pod, PodId, PodSet, Policy, Source, WorkloadKind, World, picks,
};
use unwedge_core::outage::proof;

use super::open::{self, Request, Selection};
use super::selection::{SelectError, require_matches};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hindrance {
    NoController(PodId),
    NoNode,
    Unschedulable(PodId),
    /// The CNI or the Service proxy in this namespace has no ready pod.
    NoNetwork(Namespace),
    NoApi,
    /// The server's answer to a dry run of a new pod, for display only.
    Refused(String),
}

/// What [`select`] and [`hindrances`] need read.
pub fn sources(request: &Request, policy: &Policy, world: &World) -> BTreeSet<Source> {
    let mut sources = proof::sources(policy, world);
    sources.insert(Source::Cluster);
    // Its pods may serve other webhooks too.
    for placed in world.webhooks() {
        let address = placed.webhook.address();
        sources.insert(Source::Backend(address.clone()));
        sources.extend(sources::ties(address, world));
        if request.names(placed) {
            sources.extend(sources::basics(placed.webhook, policy, world));
            sources.extend(sources::needs(placed.webhook, policy, world));
            sources.extend(pods_behind(address, world).cloned().map(Source::Pods));
        }
    }
    sources
}

fn pods_behind<'a>(address: &Address, world: &'a World) -> Option<&'a PodSet> {
    world.serving(address)?.pods.as_ref()
}

pub fn select(request: &Request, policy: &Policy, world: &World) -> Result<Selection, SelectError> {
    require_matches(
        request.names,
        world,
        &proof::proven_scale_downs(policy, world),
    )?;
    let mut chosen: BTreeMap<&PodSet, &[Pod]> = BTreeMap::new();
    for placed in world.webhooks().filter(|placed| request.names(*placed)) {
        let address = placed.webhook.address();
        let service = Source::Backend(world.service_of(address));
        if !world.has_read(&service) {
            return Err(SelectError::Unread(service));
        }
        let pods =
            pods_behind(address, world).ok_or_else(|| SelectError::NoPods(address.clone()))?;
        for kind in WorkloadKind::ALL {
            let unread = || SelectError::Unread(Source::Workloads(pods.namespace.clone(), kind));
            let workloads = world.workloads_of(&pods.namespace, kind);
            workloads.found().ok_or_else(unread)?;
        }
        let unread = || SelectError::Unread(Source::Pods(pods.clone()));
        chosen.insert(pods, world.pods_of(pods).found().ok_or_else(unread)?);
    }
    let is_restarted = |address: &Address| {
        Ok(pods_behind(address, world).is_some_and(|set| {
            let is_picked =
                |pod: &Pod| pod.id.namespace == set.namespace && picks(&set.selector, &pod.labels);
            chosen.contains_key(set) || chosen.values().copied().flatten().any(is_picked)
        }))
    };
    let webhooks = open::webhooks(request, is_restarted, world)?;
    let uids = |pods: &[Pod]| pods.iter().map(|pod| pod.uid.clone()).gather();
    let pods = chosen
        .iter()
        .map(|(set, pods)| ((*set).clone(), uids(pods)));
    Ok(Selection {
        webhooks,
        deployments: BTreeSet::new(),
        pods: pods.gather(),
    })
}

/// What shows without a dry run. Whatever the chosen webhooks block is let through by opening them.
pub fn hindrances(selection: &Selection, policy: &Policy, world: &World) -> BTreeSet<Hindrance> {
    let mut found = BTreeSet::new();
    for pod in selection.pods_in(world) {
        if world.controller_of(pod).is_none() {
            found.insert(Hindrance::NoController(pod.id.clone()));
        }
        if pod.is_unschedulable {
            found.insert(Hindrance::Unschedulable(pod.id.clone()));
        }
    }
    let trusted = namespaces::trusted(&policy.recovery_namespaces, world);
    for component in components::network(&trusted, world) {
        if component.daemon_set.is_down() {
            found.insert(Hindrance::NoNetwork(component.namespace));
        }
    }
    let Some(cluster) = world.cluster() else {
        return found;
    };
    // Where every node is reserved for the control plane, the pods that run tolerate that.
    let nodes = &cluster.nodes;
    if nodes.is_draining() || nodes.any_schedulable && !nodes.any_ready {
        found.insert(Hindrance::NoNode);
    }
    let requirements = needs::of_cluster(Symptoms::default(), &trusted, world);
    let blocks_api = world
        .webhooks()
        .filter(|placed| selection.webhooks.contains(&placed.id()))
        .flat_map(|placed| blockage::all(placed.webhook, &requirements, world))
        .any(|blockage| blockage.need == Need::Api);
    if !cluster.is_api_published() && !blocks_api {
        found.insert(Hindrance::NoApi);
    }
    found
}
