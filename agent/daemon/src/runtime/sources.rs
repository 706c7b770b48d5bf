//! Reads the sources that the core asks for. In the agent each has a task of its own, so that none waits
//! for another to come round. The routes have one between them, and so share a run of `bpftool`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::sleep;
use unwedge_core::model::{Lookalike, Probe, Source, Target, World};
use unwedge_core::timing::{PROBE_INTERVAL, RARE_READ, RETRY};
use unwedge_kube::ApiError;

use super::shared::{Shared, Task};
use crate::environment::Environment;
use crate::log::problems::{self, Job};
use crate::log::text::some_of;
use crate::observe::bpf::BpfError;
use crate::observe::evidence::Evidence;
use crate::observe::listing::optional;
use crate::observe::observations::Origin;
use crate::observe::{
    api_services, backend, cluster, deployments, guard, hosts, leaders, pods, probe, rbac,
    workloads,
};
use crate::runtime::budget::{FASTEST_READ, SLOWEST_READ};
use crate::runtime::retry::{Retry, retry};

/// Between reads of a namespace's labels, of the Services behind a host, and of APIServices.
const NAMESPACE_READ: Duration = Duration::from_secs(30);

/// Between reads of the controllers' Leases, while all is well.
const LEADER_READ: Duration = Duration::from_secs(120);
/// Each time that this many more backends are probed, a probe may idle for one more interval.
const PROBES_AT_FULL_RATE: usize = 8;
const MOST_IDLE_INTERVALS: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Maps(#[from] BpfError),
}

/// Reads one source into the world. A list that is forbidden is stored as that, and is an error too unless the
/// role may go without it.
pub async fn read<E: Environment>(shared: &Shared<E>, source: &Source) -> Result<(), ReadError> {
    let api = shared.env.api();
    let at = shared.env.now().tick;
    match source.clone() {
        Source::Cluster => {
            let value = cluster::read(api).await?;
            shared.store(at, value, |world, new| world.cluster.replace(new));
        }
        Source::Backend(address) => {
            let value = backend::read(api, &address).await?;
            shared.store(at, value, |world, new| world.backends.insert(address, new));
        }
        Source::Probe(target) => read_probe(shared, target).await,
        Source::Namespace(name) => {
            let value = cluster::namespace_labels(api, &name).await?;
            shared.store(at, value, |world, new| world.namespaces.insert(name, new));
        }
        Source::Route(address) => read_routes(shared, &[address]).await?,
        Source::Deployments(namespace) => {
            let read = deployments::in_namespace(api, &namespace).await;
            shared.store(at, optional(read.clone())?, |world, new| {
                world.deployments.insert(namespace, new)
            });
            read?;
        }
        Source::Workloads(namespace, kind) => {
            let read = workloads::in_namespace(api, &namespace, kind).await;
            shared.store(at, optional(read.clone())?, |world, new| {
                world.workloads.insert((namespace, kind), new)
            });
            read?;
        }
        Source::Pods(set) => {
            let read = pods::read(api, &set).await;
            shared.store(at, optional(read.clone())?, |world, new| {
                world.pods.insert(set, new)
            });
            read?;
        }
        Source::Host(host) => {
            let value = optional(hosts::claims(api, &host).await)?;
            shared.store(at, value, |world, new| world.hosts.insert(host, new));
        }
        Source::Grants => {
            let value = optional(rbac::grants(api).await)?;
            shared.store(at, value, |world, new| world.grants.replace(new));
        }
        Source::Guard => {
            let value = optional(guard::read(api).await)?;
            shared.store(at, value, |world, new| world.guard.replace(new));
        }
        Source::Node(name) => {
            let value = cluster::node(api, &name).await?;
            shared.store(at, value, |world, new| world.nodes.insert(name, new));
        }
        Source::Rules(namespace, account) => {
            let value = optional(rbac::rules(api, &namespace, &account).await)?;
            shared.store(at, value, |world, new| {
                world.rules.insert((namespace, account), new)
            });
        }
        Source::Leaders => {
            let value = optional(leaders::read(api, shared.env.now().unix).await)?;
            shared.store(at, value, |world, new| world.leaders.replace(new));
        }
        Source::ApiServices => {
            let found = api_services::unavailable(api).await?;
            if !found.is_empty() {
                let text = some_of(
                    found
                        .iter()
                        .map(|one| format!("{}: {}", one.name, one.reason)),
                );
                shared.note(
                    Evidence::Lookalike(Lookalike::ApiService, text),
                    Origin::Log,
                    at,
                );
            }
        }
    }
    Ok(())
}

async fn read_routes<E: Environment>(
    shared: &Shared<E>,
    addresses: &[SocketAddr],
) -> Result<(), BpfError> {
    let at = shared.env.now().tick;
    for (address, value) in shared.env.routes(addresses).await? {
        shared.store(at, value, |world, new| world.routes.insert(address, new));
    }
    Ok(())
}

/// There is nothing to dial until its backend has been read.
async fn read_probe<E: Environment>(shared: &Shared<E>, target: Target) {
    let at = shared.env.now().tick;
    let Some(backend) = shared.world.borrow().backend(&target.address).cloned() else {
        return;
    };
    let value = if shared.dials {
        shared.env.probe(&target, &backend.wiring).await
    } else {
        probe::without_dialling(&backend)
    };
    let has_passed = |probe: &Probe| matches!(probe, Probe::Passed { .. });
    let passes = has_passed(&value);
    let before = shared.store(at, value, |world, new| world.probes.insert(target, new));
    if before.is_none_or(|before| has_passed(&before)) != passes {
        shared.refresh();
    }
}

pub async fn read_labelled<E: Environment>(shared: &Shared<E>) -> Result<(), ApiError> {
    let at = shared.env.now().tick;
    let value = deployments::labelled(shared.env.api()).await?;
    let before = shared.store(at, value.clone(), |world, new| world.labelled.replace(new));
    if before != Some(value) {
        shared.refresh();
    }
    Ok(())
}

pub struct Sources<E> {
    shared: Rc<Shared<E>>,
    /// A route has none of its own.
    tasks: BTreeMap<Source, Option<Task>>,
    routes: Option<(Vec<SocketAddr>, Task)>,
}

impl<E: Environment> Sources<E> {
    pub fn new(shared: Rc<Shared<E>>) -> Self {
        Self {
            shared,
            tasks: BTreeMap::new(),
            routes: None,
        }
    }

    /// Starts and stops tasks so that exactly these are read, and forgets the rest.
    pub fn watch(&mut self, wanted: BTreeSet<Source>) {
        let shared = &self.shared;

        self.tasks.retain(|source, _| {
            if !wanted.contains(source) {
                shared.world.borrow_mut().forget(source);
                shared.set_problem(Job::reading(source), None);
            }
            wanted.contains(source)
        });
        let mut addresses = Vec::new();
        for source in wanted {
            if let Source::Route(address) = source {
                addresses.push(address);
            }
            self.tasks.entry(source).or_insert_with_key(|source| {
                // New trouble is followed closely at first. The guard is read after every renewal, which is no news.
                if *source != Source::Guard {
                    shared.refresh();
                }
                let shared = shared.clone();
                match source.clone() {
                    Source::Route(_) => None,
                    Source::Probe(target) => Some(Task::spawn(keep_probing(shared, target))),
                    source => Some(Task::spawn(keep_reading(shared, source))),
                }
            });
        }
        if self.routes.as_ref().map(|(read, _)| read) != Some(&addresses) {
            let task = Task::spawn(keep_reading_routes(shared.clone(), addresses.clone()));
            self.routes = Some((addresses, task));
        }
    }
}

// There may be thousands of these tasks. Each boxes its work, so that it is small while it waits.

async fn keep_reading<E: Environment>(shared: Rc<Shared<E>>, source: Source) {
    loop {
        let began = retry(RETRY, async || {
            let _permit = shared.budget.read().await;
            let began = shared.env.now().tick;
            let result = match Box::pin(read(&shared, &source)).await {
                Err(ReadError::Api(error)) => Err(error),
                Ok(()) | Err(ReadError::Maps(_)) => Ok(began),
            };
            Ok(shared.check(Job::reading(&source), result)?)
        })
        .await;
        let env = &*shared.env;
        match source {
            Source::Namespace(_) | Source::Host(_) | Source::ApiServices => {
                sleep(NAMESPACE_READ).await;
                shared
                    .budget
                    .turn(env, env.now().tick, Duration::ZERO)
                    .await;
            }
            Source::Leaders if is_well(&shared.world.borrow()) => {
                sleep(FASTEST_READ).await;
                shared.budget.await_change(began, LEADER_READ).await
            }
            // A server that has just started forbids everything for a moment.
            Source::Grants if shared.world.borrow().grants().is_none() => {
                sleep(NAMESPACE_READ).await
            }
            Source::Grants | Source::Rules(..) => sleep(RARE_READ).await,
            _ => shared.budget.turn(env, began, SLOWEST_READ).await,
        }
    }
}

/// The cluster's state is read only during trouble.
fn is_well(world: &World) -> bool {
    world.cluster.is_none() && !world.is_leaderless()
}

async fn keep_probing<E: Environment>(shared: Rc<Shared<E>>, target: Target) {
    while !shared.world.borrow().backends.contains_key(&target.address) {
        shared.updated.notified().await;
    }
    loop {
        let began = shared.env.now().tick;
        Box::pin(read_probe(&shared, target.clone())).await;
        sleep(PROBE_INTERVAL).await;
        // A probe is what shows a backend's return, so only a crowd of them slows down.
        let intervals =
            (shared.world.borrow().probes.len() / PROBES_AT_FULL_RATE).min(MOST_IDLE_INTERVALS);
        shared
            .budget
            .idle(&*shared.env, began, PROBE_INTERVAL * intervals as u32)
            .await;
    }
}

async fn keep_reading_routes<E: Environment>(shared: Rc<Shared<E>>, addresses: Vec<SocketAddr>) {
    if addresses.is_empty() {
        return;
    }
    loop {
        let began = retry(RETRY, async || {
            let began = shared.env.now().tick;
            let error = read_routes(&shared, &addresses).await.err();
            if error.is_some() {
                shared.world.borrow_mut().routes.clear();
            }
            shared.set_problem(
                Job::Maps,
                error
                    .as_ref()
                    .map(|error| problems::failed(Job::Maps, error)),
            );
            error.map_or(Ok(began), |_| Err(Retry::default()))
        })
        .await;
        // The maps cost the server nothing, so they do not wait in line.
        sleep(shared.env.now().since(began).max(FASTEST_READ)).await;
        shared.budget.idle(&*shared.env, began, SLOWEST_READ).await;
    }
}
