//! Reports may be old or forged, and a webhook that nobody has called has none. So each that has endpoints is tried.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use unwedge_core::model::{Fault, Labels, Now, Placed, Probe, World};
use unwedge_core::outage::outages::Outages;
use unwedge_daemon::environment::Environment;
use unwedge_daemon::observe::evidence::Evidence;
use unwedge_daemon::observe::faults;
use unwedge_daemon::observe::observations::{self, Origin};
use unwedge_kube::{Api, ApiError};

use super::dry_run::send::IMAGE_HOST;
use super::dry_run::tries::{self, Answer, Trial, Unproved};
use super::examined::{Examined, Tried};
use super::metrics::Counts;
use super::service_proxy;
use crate::report::traces;

/// Whether it may send dry runs, and whether it dials backends itself.
#[derive(Clone, Copy)]
pub struct Means {
    pub tries: bool,
    pub dials: bool,
}

/// Returns what the dry runs tell of anything but the webhooks that the API lists.
pub async fn confirm(
    env: &impl Environment,
    means: Means,
    examined: &mut Examined,
) -> Vec<Evidence> {
    let (world, outages) = (&examined.world.clone(), &examined.outages.clone());
    let trial = |placed| trial(placed, world, outages, &examined.counts);
    let mut trials: Vec<Trial> = world.webhooks().filter_map(trial).collect();
    let mut others = Vec::new();
    if means.tries {
        others = tries::try_all(env, &mut trials, world, &namespaces(env, world).await).await;
        others.retain(|evidence| !give_to_its_webhook(evidence, &mut trials, world));
        let unproved = trials
            .iter_mut()
            .filter(|trial| trial.has_failed && trial.answer.is_err());
        join_all(unproved.map(async |trial| {
            if let Some(answer) = service_proxy::dial(env.api(), trial.placed.webhook).await {
                trial.answer = Ok(answer);
            }
        }))
        .await;
    }
    for trial in trials {
        let id = trial.placed.id();
        let tried = record(trial, means, examined, env.now());
        examined.tried.insert(id, tried);
    }
    others
}

fn trial<'a>(
    placed: Placed<'a>,
    world: &World,
    outages: &'a Outages,
    counts: &BTreeMap<String, Counts>,
) -> Option<Trial<'a>> {
    // The Service behind a `url` is only a guess at where its calls go.
    let backend = world.backend(placed.webhook.address());
    if placed.is_open() || backend.is_some_and(|backend| backend.lacks_endpoints()) {
        return None;
    }
    let name = &placed.webhook.name;
    let (counts, failure) = (
        counts.get(name).copied().unwrap_or_default(),
        outages.against(placed),
    );
    // The server counts by name alone.
    let mut namesakes = world.webhooks().filter(|one| one.webhook.name == *name);
    let has_failed = failure.is_some() || counts.failed_calls > 0 && namesakes.nth(1).is_none();
    let event = failure.and_then(|failure| failure.event.as_ref());
    Some(Trial {
        placed,
        is_reported: has_failed
            || counts.failed_calls > 0
            || counts.denials > 0
            || world.denials.contains_key(name),
        has_failed,
        namespace: event.and_then(|(_, write)| write.as_ref()?.namespace.as_deref()),
        answer: Err(Unproved::NotSent),
    })
}

/// A dry run for one webhook may fail at another. Returns whether the evidence is about a known one.
fn give_to_its_webhook(evidence: &Evidence, trials: &mut [Trial], world: &World) -> bool {
    let Evidence::FailedCall { callee, cause } = evidence else {
        return matches!(evidence, Evidence::Denial { .. });
    };
    for trial in trials
        .iter_mut()
        .filter(|trial| callee.may_be(trial.placed.webhook))
    {
        trial.answer = Ok(Answer::Fails(callee.clone(), cause.clone()));
    }
    world.has_webhook(&callee.webhook)
}

fn record(trial: Trial, means: Means, examined: &mut Examined, now: Now) -> Tried {
    let Trial {
        placed, has_failed, ..
    } = trial;
    match trial.answer {
        // Without a report, the count of failed calls is from some time since the server started.
        Err(Unproved::FailsOpen) if examined.outages.against(placed).is_none() => Tried::Answers,
        Err(why) if has_failed => Tried::Unproved(why),
        Err(_) => Tried::Unneeded,
        Ok(Answer::Fails(callee, cause)) => {
            let probe = examined.world.probes.get_mut(placed.webhook.target());
            if let Some(probe) = probe.filter(|_| !means.dials) {
                stand_in(&mut probe.value, faults::of_call(&callee, &cause), &cause);
            }
            examined.outages.note(
                placed,
                observations::failure(&callee, cause, Origin::Log, now.tick),
            );
            Tried::Fails
        }
        // A policy on images may rightly fail to fetch ours.
        Ok(Answer::Denies(message))
            if faults::is_internal(&message) && !message.contains(IMAGE_HOST) =>
        {
            examined.outages.acquit(placed);
            let webhook = placed.webhook.name.clone();
            let denial = Evidence::Denial { webhook, message };
            observations::note(&mut examined.world, denial, Origin::Log, now.tick, now);
            if let Some(denials) = examined.world.denials.get_mut(&placed.webhook.name) {
                denials.faulty = Some(denials.all.clone());
            }
            Tried::DeniesWithError
        }
        Ok(Answer::Allows | Answer::Denies(_)) => {
            examined.outages.acquit(placed);
            Tried::Answers
        }
    }
}

/// The API server's call stands for the probe that an agent on its node would make.
fn stand_in(probe: &mut Probe, fault: Fault, cause: &str) {
    match fault {
        _ if matches!(probe, Probe::Undialable(_)) => {}
        Fault::Expired => *probe = Probe::ExpiredCertificate(cause.into()),
        fault if fault.eludes_the_probe() => {}
        _ => *probe = Probe::Failed(cause.into()),
    }
}

/// Those that are known already, for someone who may not list them.
async fn namespaces(env: &impl Environment, world: &World) -> BTreeMap<String, Labels> {
    let listed = traces::namespaces(env.api()).await;
    if let Err(error) = &listed
        && !matches!(error, ApiError::Forbidden(_))
    {
        let what = format!("dry runs in other namespaces, since they cannot be listed: {error}");
        env.api().skipped().note(&what);
    }
    let mut all = listed.unwrap_or_default();
    for name in world.namespaces.keys() {
        all.extend(
            world
                .labels_of(name)
                .map(|labels| (name.to_string(), labels.clone())),
        );
    }
    all
}
