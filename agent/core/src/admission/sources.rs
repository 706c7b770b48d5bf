//! What must be read to diagnose one webhook. Each list grows as its earlier sources come in.

use std::collections::BTreeSet;

use super::needs::Writes;
use super::{blockage, components, lacks, namespaces, start_up, writes};
use crate::model::{
    Address, Claim, Namespace, Policy, Source, Webhook, Wiring, WorkloadKind, World,
};

/// What any diagnosis rests on.
pub fn basics(webhook: &Webhook, policy: &Policy, world: &World) -> Vec<Source> {
    let target = webhook.target();
    let mut sources = vec![
        Source::Backend(target.address.clone()),
        Source::Probe(target.clone()),
    ];
    sources.extend(survey(&target.address, policy, world));
    sources
}

/// What says which namespaces an opening would exempt.
pub fn survey(address: &Address, policy: &Policy, world: &World) -> Vec<Source> {
    let mut sources = ties(address, world);
    let namespaces = namespaces::to_read(&policy.recovery_namespaces, world, address);
    sources.extend(namespaces.into_iter().map(Source::Namespace));
    sources
}

/// What finds the Service behind a `url` or an ExternalName.
pub fn ties(address: &Address, world: &World) -> Vec<Source> {
    let Some(Wiring::Host { host, .. }) = world.backend(address).map(|own| &own.wiring) else {
        return Vec::new();
    };
    let mut sources = vec![Source::Backend(world.service_of(address))];
    let is_named = Claim::of_name(host).is_some();
    if !is_named {
        sources.push(Source::Host(host.clone()));
    }
    if world
        .claims_to(host)
        .iter()
        .any(|claim| !claim.is_exclusive)
    {
        sources.push(Source::Grants);
    }
    sources
}

/// What shows the backend's needs, and the labels that they are judged by.
pub fn needs(webhook: &Webhook, policy: &Policy, world: &World) -> BTreeSet<Source> {
    let trusted = namespaces::trusted(&policy.recovery_namespaces, world);
    let mut sources = BTreeSet::from([Source::Grants]);
    let serving = world.serving(webhook.address());
    if let Some(pods) = serving.and_then(|backend| backend.pods.as_ref()) {
        sources.insert(Source::Deployments(pods.namespace.clone()));
        sources.extend(workloads_in(&pods.namespace));
        sources.extend(lacks::sources(pods, world));
        if blockage::may_block(webhook, Writes::AnyKind) {
            sources.extend(start_up::source(pods, world));
        }
    }
    let dns = world.cluster().and_then(|cluster| cluster.dns.as_ref());
    if let Some((dns, pods)) = dns.and_then(|dns| Some((dns, dns.pods.as_ref()?))) {
        sources.insert(Source::Pods(pods.clone()));
        if !lacks::is_served(dns, world) {
            sources.insert(Source::Deployments(pods.namespace.clone()));
            sources.extend(workloads_in(&pods.namespace));
            sources.extend(lacks::sources(pods, world));
        }
    }
    if blockage::may_block(webhook, Writes::Listed(writes::LEASES)) {
        sources.insert(Source::Leaders);
    }
    for namespace in components::network_namespaces(&trusted, world) {
        sources.insert(Source::Workloads(namespace, WorkloadKind::DaemonSet));
    }
    for component in components::network(&trusted, world) {
        if component.daemon_set.is_under_replicated() {
            sources.insert(Source::Deployments(component.namespace.clone()));
            sources.extend(workloads_in(&component.namespace));
            sources.extend(lacks::sources(&component.pods(), world));
        }
        sources.insert(Source::Namespace(component.namespace));
    }
    if webhook.reads_labels() {
        let inhabited = trusted.iter().filter(|namespace| namespace.runs_pods());
        sources.extend(inhabited.flat_map(workloads_in));
    }
    sources
}

pub fn workloads_in(namespace: &Namespace) -> [Source; 3] {
    WorkloadKind::ALL.map(|kind| Source::Workloads(namespace.clone(), kind))
}
