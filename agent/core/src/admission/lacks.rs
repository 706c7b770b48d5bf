//! What the cluster's own objects show that some pods, and the Service in front of them, lack.
//!
//! A pod that exists is not missing, and a listing that is not complete shows nothing to be missing.

use crate::model::{
    Backend, Listing, NodeState, Pod, PodSet, Source, Wiring, Workload, WorkloadKind, World,
};

/// The nodes of this many unready pods are looked up. They are seldom on more.
const MOST_NODES: usize = 5;

/// Whether something waits for a write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum NeedState {
    #[default]
    Met,
    /// No listing can tell, so only a refusal would show it.
    Unknown,
    /// It will be needed, and is not due yet.
    Pending,
    MayBeMissing,
    /// A complete listing shows an object missing or out of date.
    Missing,
}

impl NeedState {
    /// This state if a condition holds, and otherwise met.
    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::Met }
    }
}

/// What is wrong with a backend's pods, apart from any webhook.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    /// Its Service does not exist, or has no address that can be called.
    NoService,
    ScaledToZero,
    /// No pod has its labels, and no workload would make one.
    NoWorkload,
    CannotPull,
    NoPod,
    PendingClaim,
    Unschedulable,
    CannotStart,
    Crashing,
    NotReady,
}

impl Trouble {
    /// Of a pod that is not ready.
    pub fn of(pod: &Pod) -> Self {
        match pod {
            Pod {
                cannot_pull: true, ..
            } => Self::CannotPull,
            Pod {
                pending_claim: Some(_),
                ..
            } => Self::PendingClaim,
            Pod {
                is_unschedulable: true,
                ..
            } => Self::Unschedulable,
            Pod {
                cannot_start: true, ..
            } => Self::CannotStart,
            // A crash loop runs for a moment between its back-offs.
            Pod {
                is_backing_off: true,
                ..
            }
            | Pod { exits: 2.., .. } => Self::Crashing,
            _ => Self::NotReady,
        }
    }

    /// No write that a webhook could let through would end it.
    pub fn is_its_own(self) -> bool {
        matches!(
            self,
            Self::NoService | Self::ScaledToZero | Self::NoWorkload | Self::CannotPull
        )
    }
}

/// The default lacks nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lacks {
    pub slice: NeedState,
    pub pod: NeedState,
    pub binding: NeedState,
    pub status: NeedState,
    pub token: NeedState,
    /// The deletion of a pod that keeps its controller from making another.
    pub removal: NeedState,
    /// What a pod that has started writes before it is ready.
    pub start_up: NeedState,
    pub certificate: NeedState,
    pub node: NeedState,
    pub trouble: Option<Trouble>,
}

impl Lacks {
    /// For a Service that is not working.
    pub fn of_service(service: &Backend, world: &World) -> Self {
        let only = |trouble| Self {
            trouble,
            ..Self::default()
        };
        let mut lacks = match (&service.wiring, &service.pods) {
            (Wiring::Host { .. }, _) => return only(None),
            (Wiring::Undialable(_), _) => return only(Some(Trouble::NoService)),
            _ if world.replicas_of(service) == Some(0) => {
                return only(Some(Trouble::ScaledToZero));
            }
            (_, Some(set)) => Self::of_pods(set, world),
            (_, None) => Self::default(),
        };
        lacks.slice = slice(service, lacks.trouble, world);
        lacks
    }

    /// For pods that are not working.
    pub fn of_pods(set: &PodSet, world: &World) -> Self {
        let listed = world.pods_of(set);
        let makers = world.makers_of(set);
        let is_live = |pod: &&Pod| !pod.is_ending;
        let live: Vec<&Pod> = listed.each().filter(is_live).collect();
        let unready = || live.iter().filter(|pod| !pod.is_ready);
        // A pod that has no image waits for nothing else.
        let waiting = || unready().filter(|pod| !pod.cannot_pull);
        let has_ready_pod = live.iter().any(|pod| pod.is_ready);
        let is_lost = |pod: &Pod| {
            let node = pod.node.as_ref().and_then(|name| world.node(name));
            node.is_some_and(|node| node != NodeState::Ready)
        };
        let has_no_ready_node = world.cluster().is_some_and(|one| !one.nodes.any_ready);
        let lacks_node = waiting().any(|pod| pod.is_unschedulable || is_lost(pod));

        let pod = pod(listed, &makers, set, world);
        // Each step of a pod's start is pending until the pod is ready.
        let ahead = NeedState::Pending.when(!has_ready_pod);
        let is_unlisted = !listed.is_unread() && !listed.is_complete();
        let says_ready = makers.as_ref().each().any(|maker| maker.ready > 0);
        let unlisted = NeedState::MayBeMissing.when(is_unlisted && !says_ready);
        let step = |state: NeedState, is_due: bool| state.when(is_due).max(ahead).max(unlisted);
        let is_unbound = waiting().any(|pod| pod.node.is_none() && !pod.is_unschedulable);
        let is_creating = waiting().any(|pod| pod.node.is_some() && !pod.has_started);
        let is_starting = !has_ready_pod && waiting().any(|pod| pod.has_started);
        let is_replaced = pod == NeedState::Missing && listed.each().any(|pod| pod.is_ending);
        let awaits_secret =
            !has_ready_pod && waiting().any(|pod| pod.node.is_some() && pod.mounts_secret);
        Self {
            slice: NeedState::Met,
            pod: pod.max(ahead.when(pod != NeedState::Unknown)),
            binding: step(NeedState::Missing, is_unbound),
            // Where the status cannot be written, "ready" may be out of date.
            status: step(NeedState::Missing, waiting().any(|pod| pod.node.is_some()))
                .max(NeedState::MayBeMissing.when(has_ready_pod)),
            token: step(NeedState::Missing, is_creating)
                .max(NeedState::MayBeMissing.when(is_starting)),
            removal: NeedState::Missing.when(is_replaced || waiting().any(|pod| is_lost(pod))),
            start_up: step(NeedState::MayBeMissing, is_starting),
            certificate: NeedState::MayBeMissing.when(awaits_secret),
            node: match (lacks_node, has_no_ready_node) {
                (true, true) => NeedState::Missing,
                (true, false) => NeedState::MayBeMissing,
                (false, _) => NeedState::MayBeMissing.when(has_no_ready_node && live.is_empty()),
            },
            trouble: listed
                .complete()
                .and_then(|_| trouble(&live, pod == NeedState::Unknown)),
        }
    }

    /// Something is missing that only the controller manager or the scheduler makes.
    pub fn awaits_controllers(&self) -> bool {
        [self.slice, self.pod, self.binding].contains(&NeedState::Missing)
    }
}

/// What [`Lacks::of_pods`] goes by, beside the workloads.
pub fn sources(set: &PodSet, world: &World) -> Vec<Source> {
    let unready = world.pods_of(set).each().filter(|pod| !pod.is_ready);
    let nodes = unready.filter_map(|pod| pod.node.clone()).take(MOST_NODES);
    let pods = Source::Pods(set.clone());
    nodes.map(Source::Node).chain([pods]).collect()
}

/// Whether a Service has an endpoint that is not known to be out of date.
pub fn is_served(service: &Backend, world: &World) -> bool {
    let pods = service.pods.as_ref().map(|set| world.pods_of(set));
    match pods.and_then(Listing::complete) {
        Some(pods) if service.ready.iter().all(|endpoint| endpoint.is_pod) => {
            pods.iter().any(|pod| pod.is_ready && lists(service, pod))
        }
        _ => !service.ready.is_empty(),
    }
}

fn lists(service: &Backend, pod: &Pod) -> bool {
    pod.addresses.iter().any(|address| service.lists(*address))
}

fn slice(service: &Backend, trouble: Option<Trouble>, world: &World) -> NeedState {
    let ahead = NeedState::Pending.when(!is_served(service, world));
    if service.lacks_slice {
        return NeedState::Missing;
    }
    let Some(set) = &service.pods else {
        // Whoever writes its slices may have an address to add.
        return NeedState::MayBeMissing
            .when(service.ready.is_empty())
            .max(NeedState::Unknown);
    };
    let listed = world.pods_of(set);
    let is_left_out = |pod: &Pod| {
        pod.is_ready && !pod.is_ending && !pod.addresses.is_empty() && !lists(service, pod)
    };
    let has_address = |address| listed.each().any(|pod| pod.addresses.contains(&address));
    let mut addresses = service.ready.iter().filter(|one| one.is_pod);
    let is_stale = addresses.any(|one| one.address.is_some_and(|one| !has_address(one)));
    match listed {
        _ if listed.each().any(is_left_out) => NeedState::Missing,
        Listing::Complete(_) if is_stale && !trouble.is_some_and(Trouble::is_its_own) => {
            NeedState::Missing
        }
        Listing::Complete(_) | Listing::Unread => ahead,
        Listing::Partial(_) | Listing::Forbidden => NeedState::MayBeMissing,
    }
}

fn pod(
    listed: Listing<&Vec<Pod>>,
    makers: &Listing<Vec<&Workload>>,
    set: &PodSet,
    world: &World,
) -> NeedState {
    let known = || makers.as_ref().each();
    let wants_more = |maker: &&Workload| {
        let is_its = |pod: &&Pod| pod.controller.as_ref() == Some(&maker.uid) && !pod.is_ending;
        let own = || listed.each().filter(is_its);
        // It may be making them one at a time.
        let is_in_turn = maker.kind == WorkloadKind::StatefulSet && own().any(|pod| !pod.is_ready);
        own().count() < maker.wanted as usize && !maker.fits_no_node && !is_in_turn
    };
    let has_maker = known().next().is_some() || world.deployments_of(set).next().is_some();
    let has_seen_all = makers.is_complete() && world.deployments_in(&set.namespace).is_complete();
    match listed {
        _ if makers.is_unread() => NeedState::Met,
        Listing::Unread => NeedState::Met,
        Listing::Complete(_) if known().any(wants_more) => NeedState::Missing,
        Listing::Complete(_) if listed.each().any(|pod| !pod.is_ending) => NeedState::Met,
        Listing::Complete(_) if has_seen_all => NeedState::Unknown.when(!has_maker),
        Listing::Complete(_) => NeedState::MayBeMissing,
        Listing::Partial(_) | Listing::Forbidden => {
            NeedState::MayBeMissing.when(known().any(|maker| maker.is_under_replicated()))
        }
    }
}

/// That of the pod which has come furthest. `None` if one is ready.
fn trouble(live: &[&Pod], has_no_maker: bool) -> Option<Trouble> {
    match live.iter().map(|pod| Trouble::of(pod)).max() {
        _ if live.iter().any(|pod| pod.is_ready) => None,
        None if has_no_maker => Some(Trouble::NoWorkload),
        None => Some(Trouble::NoPod),
        furthest => furthest,
    }
}
