//! What the next step needs observed. On a healthy cluster that is nothing.

use std::collections::BTreeSet;

use crate::{
    blocking::namespaces,
    diagnose::Diagnosis,
    event::Restraint,
    intent::Intent,
    lifecycle::{Judged, Next},
    model::{PodPhase, Source, Webhook},
    policy::Policy,
    proof,
    recovery::Recovery,
    situation::Situation,
    stops::StopStatus,
    streak::Health,
};

pub fn sources(
    judged: &[Judged],
    stops: &[StopStatus],
    recovery: &Recovery,
    situation: Situation,
) -> BTreeSet<Source> {
    let mut sources = match situation.intent {
        Intent::Heal => for_agent(judged, recovery, situation),
        Intent::Open(_) | Intent::Close(_) => for_person(judged, situation),
    };
    for status in stops {
        let id = &status.stop.deployment;
        sources.insert(Source::Deployments(id.namespace.clone()));
        if let (Intent::Open(_), Some(deployment)) =
            (situation.intent, situation.world.deployment(id))
        {
            sources.insert(Source::Pods(deployment.pods(), PodPhase::Running));
        }
    }
    sources
}

/// What any diagnosis of a webhook rests on.
pub fn sources_of(webhook: &Webhook, policy: &Policy) -> impl Iterator<Item = Source> {
    let target = &webhook.target;
    let namespaces = namespaces::to_read(&policy.recovery_namespaces, &target.address);
    [
        Source::Backend(target.address.clone()),
        Source::Probe(target.clone()),
    ]
    .into_iter()
    .chain(namespaces.map(Source::Namespace))
}

fn for_person(judged: &[Judged], situation: Situation) -> BTreeSet<Source> {
    let mut sources = BTreeSet::new();
    for Judged { diagnosis, .. } in judged {
        let is_to_be_opened =
            matches!(situation.intent, Intent::Open(_)) && situation.intent.names(&diagnosis.id);
        if is_to_be_opened || diagnosis.is_open() || diagnosis.stop.is_some() {
            sources.extend(sources_of(diagnosis.placed.webhook, situation.policy));
        }
    }
    sources
}

fn for_agent(judged: &[Judged], recovery: &Recovery, situation: Situation) -> BTreeSet<Source> {
    let Situation { policy, world, .. } = situation;
    let mut sources = proof::sources(policy, world);
    let mut is_urgent = recovery.is_underway();
    for Judged { diagnosis, next } in judged {
        let is_watched = diagnosis.failure.is_some()
            || diagnosis.is_open()
            || diagnosis.stop.is_some()
            || diagnosis.track.outage.is_wide_spent
            || recovery.involves(diagnosis.address())
            || world.ledger().outage(&diagnosis.id).is_some();
        if is_watched {
            sources.insert(Source::Cluster);
            sources.extend(sources_of(diagnosis.placed.webhook, situation.policy));
            add_causes(&mut sources, diagnosis, situation);
            is_urgent |= *next != Next::Leave(Restraint::Answers);
        }
    }
    if is_urgent {
        sources.insert(Source::Cluster);
    }
    if is_urgent && let Some(cluster) = world.cluster() {
        let addresses = [cluster.api.address, cluster.dns.and_then(|dns| dns.address)];
        sources.extend(addresses.into_iter().flatten().map(Source::Route));
    }
    sources
}

/// What may show why a backend is down.
fn add_causes(sources: &mut BTreeSet<Source>, diagnosis: &Diagnosis, situation: Situation) {
    let Some(backend) = diagnosis.backend else {
        return;
    };
    if diagnosis.is(Health::Down) || diagnosis.streak.is_none() {
        sources.extend(backend.cluster_ip().map(Source::Route));
    }
    if backend.lacks_endpoints()
        && let Some(pods) = &backend.pods
    {
        sources.insert(Source::Replicas(pods.clone()));
        if situation.policy.uncordon && situation.world.is_draining() {
            sources.insert(Source::Pods(pods.clone(), PodPhase::Pending));
        }
    }
}
