//! What the next step needs observed. On a healthy cluster that is nothing.

use std::collections::BTreeSet;

use crate::{
    causes, denials,
    diagnose::Diagnosis,
    event::Restraint,
    intent::Intent,
    lifecycle::{Judged, Next},
    model::{Denials, Source},
    outage::Phase,
    proof,
    situation::Situation,
    stops::StopStatus,
    streak::Health,
    timing::RECENT,
};

pub fn sources(judged: &[Judged], stops: &[StopStatus], situation: Situation) -> BTreeSet<Source> {
    let mut sources = match situation.intent {
        Intent::Heal => for_agent(judged, situation),
        Intent::Open(_) | Intent::Close(_) => for_person(judged, situation),
        Intent::Pause(_) => BTreeSet::new(),
    };
    for status in stops {
        let id = &status.stop.deployment;
        sources.insert(Source::Deployments(id.namespace.clone()));
        if let (Intent::Open(_), Some(deployment)) =
            (situation.intent, situation.world.deployment(id))
        {
            sources.insert(Source::Pods(deployment.pods()));
        }
    }
    sources
}

fn for_person(judged: &[Judged], situation: Situation) -> BTreeSet<Source> {
    let Situation {
        policy,
        intent,
        world,
        ..
    } = situation;
    let mut sources = BTreeSet::from([Source::Guard]);
    let mut opens = true;
    if let Intent::Close(close) = intent {
        sources.extend(close.restarted.iter().cloned().map(Source::Pods));
        opens = !close.restarted.is_empty() || !close.stops.is_empty();
    }
    for Judged { diagnosis, .. } in judged {
        let may_be_opened = opens && intent.names(&diagnosis.id);
        if may_be_opened || diagnosis.is_open() || diagnosis.stop.is_some() {
            sources.insert(Source::Cluster);
            sources.extend(causes::basics(diagnosis.placed.webhook, policy, world));
            sources.extend(causes::needs(diagnosis.placed.webhook, policy, world));
        }
    }
    sources
}

fn for_agent(judged: &[Judged], situation: Situation) -> BTreeSet<Source> {
    let Situation {
        policy, world, now, ..
    } = situation;
    let mut sources = proof::sources(policy, world);
    let is_worth_a_look =
        |all: &Denials| now.since(all.all.last) < RECENT && denials::depends_on_the_cluster(all);
    if world.denials.values().any(is_worth_a_look) {
        sources.extend([Source::Cluster, Source::Grants]);
    }
    let mut is_urgent = false;
    for Judged { diagnosis, next } in judged {
        let is_watched = diagnosis.outage.phase != Phase::Well
            || diagnosis.may_be_hidden
            || diagnosis.is_open()
            || diagnosis.stop.is_some()
            || diagnosis.track.outage.is_wide_spent
            || world.ledger().outage(&diagnosis.id).is_some();
        if is_watched {
            sources.insert(Source::Cluster);
            sources.extend(causes::basics(diagnosis.placed.webhook, policy, world));
            add_causes(&mut sources, diagnosis, situation);
            is_urgent |= *next != Next::Leave(Restraint::Answers) || diagnosis.outage.was_opened();
        }
    }
    if is_urgent {
        sources.insert(Source::Cluster);
    }
    if is_urgent && let Some(cluster) = world.cluster() {
        let addresses = [
            cluster.api.cluster_ip(),
            cluster.dns.as_ref().and_then(|dns| dns.cluster_ip()),
        ];
        sources.extend(addresses.into_iter().flatten().map(Source::Route));
    }
    sources
}

/// What may show why a backend is down. A forged Event about one that is well gets none of it read.
fn add_causes(sources: &mut BTreeSet<Source>, diagnosis: &Diagnosis, situation: Situation) {
    let Situation { policy, world, .. } = situation;
    let Some(backend) = diagnosis.serving else {
        return;
    };
    let is_down = diagnosis.is(Health::Down) || backend.lacks_endpoints();
    if is_down || diagnosis.streak.is_none() {
        sources.extend(backend.cluster_ip().map(Source::Route));
    }
    if is_down || diagnosis.calls_fail || diagnosis.is_open() || diagnosis.outage.was_opened() {
        sources.extend(causes::needs(diagnosis.placed.webhook, policy, world));
    }
    if diagnosis.is_unrouted(world) {
        sources.insert(Source::Node(policy.node.clone()));
    }
}
