//! The tasks that look closer once a webhook is named. Each backend has its own, so that none waits for
//! another.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use futures_util::future::join_all;
use tokio::{
    sync::{Notify, Semaphore},
    time::sleep,
};

use super::{
    clock,
    shared::{Backoff, Shared, Task},
};
use crate::{
    decide::{Level, Watch, is_draining},
    kube::ApiError,
    model::{Address, Answer, Backend},
    observe::{backend, bpf::Maps, cluster, probe::probe},
};

const PROBE_GAP: Duration = Duration::from_millis(500);
const NAMESPACE_LIFETIME: Duration = Duration::from_secs(30);
const LONGEST_RETRY: Duration = Duration::from_secs(15);
const CONCURRENT_READS: usize = 3;

pub struct Inspectors {
    shared: Rc<Shared>,
    maps: Maps,
    reads: Rc<Semaphore>,
    backends: BTreeMap<Address, Task>,
    surroundings: Option<[Task; 3]>,
}

impl Inspectors {
    pub fn new(shared: Rc<Shared>, maps: Maps) -> Self {
        Self {
            shared,
            maps,
            reads: Rc::new(Semaphore::new(CONCURRENT_READS)),
            backends: BTreeMap::new(),
            surroundings: None,
        }
    }

    /// Starts and stops tasks so that exactly this is observed, and forgets the rest.
    pub fn observe(&mut self, watch: Watch) {
        let shared = &self.shared;
        let before = shared.watch.replace(watch.clone());
        if !watch.namespaces.is_subset(&before.namespaces)
            || !watch.routes.is_subset(&before.routes)
        {
            shared.stir();
        }
        self.backends
            .retain(|address, _| watch.backends.contains_key(address));
        for address in watch.backends.keys() {
            let inspect = || {
                Task::spawn(inspect_backend(
                    shared.clone(),
                    address.clone(),
                    self.reads.clone(),
                ))
            };
            self.backends.entry(address.clone()).or_insert_with(inspect);
        }
        let mut world = shared.world.borrow_mut();
        world
            .backends
            .retain(|address, _| watch.backends.contains_key(address));
        world
            .namespaces
            .retain(|name, _| watch.namespaces.contains(name));
        world
            .routes
            .retain(|address, _| watch.routes.contains(address));
        if watch.namespaces.is_empty() {
            (self.surroundings, world.cluster) = (None, None);
            shared
                .conditions
                .borrow_mut()
                .retain(|task, _| ![BACKEND, CLUSTER, NAMESPACES].contains(task));
        } else {
            self.surroundings.get_or_insert_with(|| {
                let maps = Task::spawn(inspect_maps(shared.clone(), self.maps.clone()));
                [
                    Task::spawn(inspect_cluster(shared.clone())),
                    Task::spawn(inspect_namespaces(shared.clone())),
                    maps,
                ]
            });
        }
    }
}

const BACKEND: &str = "read a backend";
const CLUSTER: &str = "read the cluster's state";
const NAMESPACES: &str = "read a namespace";

async fn inspect_backend(shared: Rc<Shared>, address: Address, reads: Rc<Semaphore>) {
    let wired = Notify::new();
    let read = async {
        let mut backoff = Backoff::default();
        loop {
            let turn = reads.acquire().await;
            let began = clock::now().tick;
            let result = read_backend(&shared, &address, &wired).await;
            drop(turn);
            if shared.check(BACKEND, result).is_none() {
                backoff.wait(LONGEST_RETRY).await;
                continue;
            }
            backoff = Backoff::default();
            shared.pace(began).await;
        }
    };
    let dial = async {
        wired.notified().await;
        loop {
            probe_backend(&shared, &address).await;
            sleep(PROBE_GAP).await;
        }
    };
    tokio::join!(read, dial);
}

async fn read_backend(shared: &Shared, address: &Address, wired: &Notify) -> Result<(), ApiError> {
    let fresh = backend::read(&shared.client, address).await?;
    let (selector, empty) = (fresh.selector.clone(), fresh.lacks_endpoints());
    shared.update(|world| {
        let known = world.backends.entry(address.clone()).or_default();
        let Backend {
            probes,
            replicas,
            has_pending_pods,
            ..
        } = std::mem::take(known);
        *known = Backend {
            probes,
            replicas: replicas.filter(|_| empty),
            has_pending_pods: has_pending_pods && empty,
            ..fresh
        };
    });
    wired.notify_one();
    let Some(namespace) = address
        .namespace()
        .filter(|_| empty && !selector.is_empty())
    else {
        return Ok(());
    };
    let replicas = backend::wanted_replicas(&shared.client, namespace.as_str(), &selector).await?;
    let may_uncordon = shared.policy.uncordon && is_draining(&shared.world.borrow());
    let pending = may_uncordon
        && backend::has_pods(
            &shared.client,
            namespace.as_str(),
            &selector,
            "status.phase=Pending",
        )
        .await?;
    shared.update(|world| {
        if let Some(known) = world.backends.get_mut(address) {
            (known.replicas, known.has_pending_pods) = (replicas, pending);
        }
    });
    Ok(())
}

async fn probe_backend(shared: &Shared, address: &Address) {
    let Some(wiring) = shared
        .world
        .borrow()
        .backends
        .get(address)
        .map(|backend| backend.wiring.clone())
    else {
        return;
    };
    let bundles = shared
        .watch
        .borrow()
        .backends
        .get(address)
        .cloned()
        .unwrap_or_default();
    let results = join_all(bundles.iter().map(|bundle| probe(address, &wiring, bundle))).await;
    let is_up = |backend: &Backend| {
        backend
            .probes
            .values()
            .all(|probe| probe.answer == Answer::Up)
    };
    let flipped = shared.update(|world| {
        let backend = world.backends.get_mut(address)?;
        let before = is_up(backend);
        backend.probes = bundles.into_iter().zip(results).collect();
        Some(before != is_up(backend))
    });
    if flipped == Some(true) {
        shared.stir();
    }
}

async fn inspect_cluster(shared: Rc<Shared>) {
    let mut backoff = Backoff::default();
    loop {
        let began = clock::now().tick;
        let Some(cluster) = shared.check(CLUSTER, cluster::read(&shared.client).await) else {
            backoff.wait(LONGEST_RETRY).await;
            continue;
        };
        shared.update(|world| world.cluster = Some(cluster));
        backoff = Backoff::default();
        shared.pace(began).await;
    }
}

async fn inspect_namespaces(shared: Rc<Shared>) {
    let (mut read_at, mut backoff) = (BTreeMap::new(), Backoff::default());
    loop {
        let now = clock::now();
        read_at.retain(|name, at| {
            now.since(*at) < NAMESPACE_LIFETIME
                && shared.world.borrow().namespaces.contains_key(name)
        });
        let unknown_first = |name: &&_| shared.world.borrow().namespaces.contains_key(*name);
        let next = shared
            .watch
            .borrow()
            .namespaces
            .iter()
            .filter(|name| !read_at.contains_key(*name))
            .min_by_key(unknown_first)
            .cloned();
        let Some(name) = next else {
            sleep(PROBE_GAP).await;
            continue;
        };
        let Some(labels) = shared.check(
            NAMESPACES,
            cluster::namespace_labels(&shared.client, &name).await,
        ) else {
            backoff.wait(LONGEST_RETRY).await;
            continue;
        };
        read_at.insert(name.clone(), now.tick);
        shared.update(|world| world.namespaces.insert(name, labels));
        backoff = Backoff::default();
    }
}

async fn inspect_maps(shared: Rc<Shared>, maps: Maps) {
    let mut backoff = Backoff::default();
    loop {
        let (began, wanted) = (clock::now().tick, shared.watch.borrow().routes.clone());
        let read = async {
            let mut routes = BTreeMap::new();
            for address in &wanted {
                routes.insert(*address, maps.route(*address).await?);
            }
            Ok::<_, String>(routes)
        };
        match read.await {
            Ok(_) if wanted.is_empty() => shared.stirring().await,
            Ok(routes) => {
                shared.update(|world| world.routes = routes);
                shared.set_condition("bpf maps", None);
                backoff = Backoff::default();
                let more_wanted = async {
                    while shared.watch.borrow().routes.is_subset(&wanted) {
                        shared.stirring().await
                    }
                };
                tokio::select! { () = shared.pace(began) => {}, () = more_wanted => {} }
            }
            Err(why) => {
                shared.update(|world| world.routes.clear());
                shared.set_condition(
                    "bpf maps",
                    Some((Level::Info, format!("bpf: {why}; going by the API alone"))),
                );
                backoff.wait(LONGEST_RETRY).await;
            }
        }
    }
}
