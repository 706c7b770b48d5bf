//! Reads the sources that the core asks for. In the agent each has a task of its own, so that none waits
//! for another to come round.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use tokio::{sync::Semaphore, time::sleep};
use unwedge_core::{
    model::{Probe, Source, Target},
    timing::{NAMESPACE_READ, PROBE_INTERVAL, RBAC_READ, RETRY},
};
use unwedge_kube::ApiError;

use super::shared::{Shared, Task, retry};
use crate::{
    environment::Environment,
    observe::{
        backend, bpf::BpfError, cluster, deployments, guard, hosts, pods, probe, rbac, workloads,
    },
    render::problems::{self, Job},
};

const REQUESTS_AT_ONCE: usize = 4;
/// About as many as one dead backend takes. More share the same rate of reads.
const SOURCES_AT_FULL_PACE: usize = 20;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Maps(#[from] BpfError),
}

/// Reads one source into the world.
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
        Source::Route(address) => {
            let value = shared.env.route(address).await?;
            shared.store(at, value, |world, new| world.routes.insert(address, new));
        }
        Source::Deployments(namespace) => {
            let value = deployments::in_namespace(api, &namespace).await?;
            shared.store(at, value, |world, new| {
                world.deployments.insert(namespace, new)
            });
        }
        Source::Workloads(namespace, kind) => {
            let value = workloads::in_namespace(api, &namespace, kind).await?;
            shared.store(at, value, |world, new| {
                world.workloads.insert((namespace, kind), new)
            });
        }
        Source::Pods(set) => {
            let value = pods::read(api, &set).await?;
            shared.store(at, value, |world, new| world.pods.insert(set, new));
        }
        Source::Host(host) => {
            let value = hosts::claims(api, &host).await?;
            shared.store(at, value, |world, new| world.hosts.insert(host, new));
        }
        Source::Grants => {
            let value = rbac::grants(api).await?;
            shared.store(at, value, |world, new| world.grants.replace(new));
        }
        Source::Guard => {
            let value = guard::read(api).await?;
            shared.store(at, value, |world, new| world.guard.replace(new));
        }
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
    shared.store(at, value, |world, new| world.labelled.replace(new));
    Ok(())
}

pub struct Sources<E> {
    shared: Rc<Shared<E>>,
    tasks: BTreeMap<Source, Task>,
    turns: Rc<Turns>,
}

struct Turns {
    requests: Semaphore,
    bpftool: Semaphore,
}

impl<E: Environment> Sources<E> {
    pub fn new(shared: Rc<Shared<E>>) -> Self {
        let turns = Turns {
            requests: Semaphore::new(REQUESTS_AT_ONCE),
            bpftool: Semaphore::new(1),
        };
        Self {
            shared,
            tasks: BTreeMap::new(),
            turns: Rc::new(turns),
        }
    }

    /// Starts and stops tasks so that exactly these are read, and forgets the rest.
    pub fn watch(&mut self, wanted: BTreeSet<Source>) {
        let shared = &self.shared;
        let crowding = u32::try_from(wanted.len() / SOURCES_AT_FULL_PACE).unwrap_or(u32::MAX);
        shared.crowding.set(crowding.max(1));
        self.tasks.retain(|source, _| {
            if !wanted.contains(source) {
                shared.world.borrow_mut().forget(source);
                shared.set_problem(Job::reading(source), None);
            }
            wanted.contains(source)
        });
        for source in wanted {
            self.tasks.entry(source.clone()).or_insert_with(|| {
                // New trouble is followed closely at first.
                shared.refresh();
                Task::spawn(poll(shared.clone(), source, self.turns.clone()))
            });
        }
    }
}

async fn poll<E: Environment>(shared: Rc<Shared<E>>, source: Source, turns: Rc<Turns>) {
    if let Source::Probe(target) = &source {
        while !shared.world.borrow().backends.contains_key(&target.address) {
            shared.updated.notified().await;
        }
    }
    loop {
        let began = retry(RETRY, async || {
            let _turn = match source {
                Source::Probe(_) => None,
                Source::Route(_) => turns.bpftool.acquire().await.ok(),
                _ => turns.requests.acquire().await.ok(),
            };
            let began = shared.env.now().tick;
            report(&shared, &source, read(&shared, &source).await)?;
            Some(began)
        })
        .await;
        match source {
            Source::Probe(_) => sleep(PROBE_INTERVAL).await,
            Source::Namespace(_) | Source::Host(_) => {
                sleep(NAMESPACE_READ * shared.crowding.get()).await
            }
            Source::Grants => sleep(RBAC_READ).await,
            _ => shared.pace(began).await,
        }
    }
}

fn report<E: Environment>(
    shared: &Shared<E>,
    source: &Source,
    result: Result<(), ReadError>,
) -> Option<()> {
    match result {
        // A probe makes no request, so it says nothing of how its backend's reads are going.
        Ok(()) if matches!(source, Source::Probe(_)) => Some(()),
        Ok(()) => shared.check(Job::reading(source), Ok(())),
        Err(ReadError::Api(error)) => shared.check(Job::reading(source), Err(error)),
        Err(ReadError::Maps(error)) => {
            shared.world.borrow_mut().forget(source);
            shared.set_problem(Job::Maps, Some(problems::failed(Job::Maps, &error)));
            None
        }
    }
}
