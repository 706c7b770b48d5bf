//! Reads once what the agent reads continually.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, stream};

use super::{super::manual, extras};
use crate::{
    decide::{self, Policy},
    kube::{ApiError, Client},
    model::*,
    observe::{
        backend, cluster, events,
        evidence::{self, Origin},
        log_files::LogFiles,
        probe::probe,
    },
    run::{Node, clock},
};

const AT_ONCE: usize = 8;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Probing {
    Auto,
    Always,
    Never,
}

pub struct Gathered {
    pub world: World,
    pub probed: bool,
    /// Where the CNI and DNS run.
    pub network: Vec<Namespace>,
    /// Denials since the API server started, by webhook name.
    pub rejections: BTreeMap<String, usize>,
    pub kyverno: Option<extras::Kyverno>,
    pub warnings: Vec<String>,
}

pub async fn gather(
    client: &Client,
    policy: &Policy,
    node: &Node,
    probing: Probing,
) -> Result<Gathered, ApiError> {
    let mut world = manual::read(client).await?;
    let mut warnings = Vec::new();
    let now = clock::now();
    let mut log = LogFiles::new(node.pod_logs.clone());
    // From anywhere else a ClusterIP is unreachable, or is some other machine.
    let on_node = log.rescan(now).is_ok();
    let probed = probing == Probing::Always || probing == Probing::Auto && on_node;
    while log.read(now, |seen, at| {
        _ = evidence::note(&mut world, seen, Origin::Log, at, now)
    }) {}
    let stored = events::backlog(client, |seen, count, last| {
        _ = evidence::note(
            &mut world,
            seen,
            Origin::Event(count),
            now.tick_at(last),
            now,
        )
    });
    optional("Events", stored.await, &mut warnings);

    let mut targets: BTreeMap<Address, BTreeSet<CaBundle>> = BTreeMap::new();
    for (_, webhook) in world.all_webhooks() {
        targets
            .entry(webhook.target.address.clone())
            .or_default()
            .insert(webhook.target.ca_bundle.clone());
    }
    let mut inspected = stream::iter(&targets)
        .map(|(address, bundles)| inspect(client, address, bundles, probed))
        .buffered(AT_ONCE);
    for address in targets.keys() {
        world.backends.extend(
            inspected
                .next()
                .await
                .transpose()?
                .map(|backend| (address.clone(), backend)),
        );
    }
    world.cluster = Some(cluster::read(client).await?);
    for address in world
        .backends
        .values()
        .filter_map(Backend::cluster_ip)
        .filter(|_| probed)
    {
        let Ok(route) = node.maps.route(address).await else {
            break;
        };
        world.routes.insert(address, route);
    }

    let network = optional(
        "DaemonSets",
        extras::network_namespaces(client).await,
        &mut warnings,
    );
    for name in decide::namespaces_to_read(&policy.recovery_namespaces, targets.keys())
        .into_iter()
        .chain(network.iter().cloned())
    {
        let labels = cluster::namespace_labels(client, &name).await?;
        world.namespaces.insert(name, labels);
    }
    let rejections = optional(
        "the API server's metrics",
        extras::rejections(client).await,
        &mut warnings,
    );
    let kyverno = optional(
        "Kyverno's policies",
        extras::kyverno(client).await,
        &mut warnings,
    );
    Ok(Gathered {
        world,
        probed,
        network,
        rejections,
        kyverno,
        warnings,
    })
}

fn optional<T: Default>(what: &str, result: Result<T, ApiError>, warnings: &mut Vec<String>) -> T {
    result
        .inspect_err(|error| warnings.push(format!("cannot read {what}: {error}")))
        .unwrap_or_default()
}

async fn inspect(
    client: &Client,
    address: &Address,
    bundles: &BTreeSet<CaBundle>,
    probed: bool,
) -> Result<Backend, ApiError> {
    let mut backend = backend::read(client, address).await?;
    if let Some(namespace) = address.namespace().filter(|_| backend.lacks_endpoints()) {
        backend.replicas = backend::wanted_replicas(client, namespace.as_str(), &backend.selector)
            .await
            .unwrap_or_default();
    }
    for bundle in bundles {
        let (answer, detail) = match backend.wiring {
            Wiring::ClusterIp(_) if !probed && backend.ready.is_empty() => {
                (Answer::Down, "not probed; no ready endpoints")
            }
            Wiring::ClusterIp(_) if !probed => (Answer::Up, "not probed; it has ready endpoints"),
            Wiring::Host { .. } if !probed => {
                (Answer::Unknown, "not probed; it is outside the cluster")
            }
            // The other kinds of wiring are never dialled.
            _ => {
                backend.probes.insert(
                    bundle.clone(),
                    probe(address, &backend.wiring, bundle).await,
                );
                continue;
            }
        };
        backend.probes.insert(
            bundle.clone(),
            Probe {
                at: clock::now().tick,
                answer,
                detail: detail.into(),
                certificate_expiry: None,
            },
        );
    }
    Ok(backend)
}
