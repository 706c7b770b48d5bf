//! What the next step needs observed. On a healthy cluster that is only whether the controllers run.

use std::collections::BTreeSet;

use crate::admission::lacks::Trouble;
use crate::admission::{denials, sources};
use crate::diagnosis::diagnose::Diagnosis;
use crate::model::{Denials, Situation, Source};
use crate::opening::next::{Judged, Next};
use crate::outage::outages::Phase;
use crate::outage::proof;
use crate::outage::scale_down::ScaleDownStatus;
use crate::outage::streak::Health;
use crate::plan::event::SkipReason;
use crate::timing::{FRESH, RECENT};

pub fn sources(
    judged: &[Judged],
    scale_downs: &[ScaleDownStatus],
    situation: Situation,
) -> BTreeSet<Source> {
    let Situation {
        policy, world, now, ..
    } = situation;
    let mut sources = proof::sources(policy, world);
    sources.insert(Source::Leaders);
    let scaled_down = scale_downs
        .iter()
        .map(|status| status.scale_down.deployment.namespace.clone());
    sources.extend(scaled_down.map(Source::Deployments));
    let is_worth_a_look =
        |all: &Denials| now.within(all.all.last, RECENT) && denials::depends_on_the_cluster(all);
    if world.denials.values().any(is_worth_a_look) {
        sources.extend([Source::Cluster, Source::Grants]);
    }
    let mut is_urgent = false;
    for Judged { diagnosis, next } in judged {
        let is_watched = diagnosis.outage.phase != Phase::Well
            || diagnosis.may_be_hidden
            || diagnosis.is_open()
            || diagnosis.scale_down.is_some()
            || diagnosis.track.outage.is_full_bypass_spent
            || world.ledger().outage(&diagnosis.id).is_some();
        if is_watched {
            sources.insert(Source::Cluster);
            sources.extend(sources::basics(diagnosis.placed.webhook, policy, world));
            add_causes(&mut sources, diagnosis, situation);
            is_urgent |= *next != Next::Leave(SkipReason::Answers) || diagnosis.outage.was_opened();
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
    let Situation { policy, world, now } = situation;
    let Some(backend) = diagnosis.serving else {
        return;
    };
    let is_down = diagnosis.is(Health::Down) || backend.lacks_endpoints();
    if is_down || diagnosis.streak.is_none() {
        sources.extend(backend.cluster_ip().map(Source::Route));
    }
    if is_down || diagnosis.calls_fail || diagnosis.is_open() || diagnosis.outage.was_opened() {
        sources.extend(diagnosis.sources.iter().cloned());
    }
    // Many programs cannot start while discovery fails.
    let trouble = diagnosis.symptoms.lacks.trouble;
    if matches!(trouble, Some(Trouble::Crashing | Trouble::NotReady))
        && diagnosis.streak_has_lasted(FRESH, now)
    {
        sources.insert(Source::ApiServices);
    }
    if diagnosis.is_unrouted(world) {
        sources.insert(Source::Node(policy.node.clone()));
    }
}
