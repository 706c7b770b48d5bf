//! Tries webhooks with dry runs. One that passes, is slow or is refused proves something only of the webhooks that
//! it is known to have reached.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use unwedge_core::admission::rules::Match;
use unwedge_core::model::{Callee, Labels, Lookalike, Placed, World};
use unwedge_core::timing::SETTLE;
use unwedge_daemon::environment::Environment;
use unwedge_daemon::log::text::span;
use unwedge_daemon::observe::evidence::{Evidence, in_client_error};
use unwedge_kube::{Api, ApiError};

use super::design::{self, DryRun};
use super::send;
use crate::discovery::{self, Creatable};

const MOST_TRIES: usize = 3;
const AT_ONCE: usize = 32;

pub struct Trial<'a> {
    pub placed: Placed<'a>,
    /// Its calls or its denials have been reported.
    pub is_reported: bool,
    pub has_failed: bool,
    /// The namespace to prefer.
    pub namespace: Option<&'a str>,
    pub answer: Result<Answer, Unproved>,
}

pub enum Answer {
    Allows,
    Denies(String),
    Fails(Callee, String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unproved {
    NotSent,
    Unreached,
    Forbidden,
    /// The server names only the first webhook that fails.
    Hidden,
    CutOff,
    FailsOpen,
}

struct Outcome {
    dry_run: DryRun,
    result: Result<(), ApiError>,
    took: Duration,
}

/// Webhooks that cover the same writes share a dry run. Returns what the errors tell of anything else.
pub async fn try_all(
    env: &impl Environment,
    trials: &mut [Trial<'_>],
    world: &World,
    namespaces: &BTreeMap<String, Labels>,
) -> Vec<Evidence> {
    let samples = send::samples();
    let mut designs = Vec::new();
    for trial in trials.iter_mut() {
        let design = |kinds: &[Creatable]| -> Vec<(DryRun, Match)> {
            let design =
                |kind| design::design(trial.placed.webhook, kind, trial.namespace, namespaces);
            kinds.iter().filter_map(design).take(MOST_TRIES).collect()
        };
        let mut own = design(&samples);
        // An object of another kind is sent empty, which a healthy backend should be spared.
        if own.is_empty() && trial.is_reported {
            own = design(&other_kinds(env.api(), trial.placed).await);
        }
        designs.push(own);
        trial.answer = Err(Unproved::Unreached);
    }
    let mut outcomes: Vec<Outcome> = Vec::new();
    for round in 0..MOST_TRIES {
        let is_wanted = |trial: &Trial| trial.answer.is_err() && (round == 0 || trial.is_reported);
        let own = trials
            .iter()
            .zip(&designs)
            .filter(|(trial, _)| is_wanted(trial));
        let own = own.filter_map(|(_, designs)| Some(designs.get(round)?.0.clone()));
        send_new(
            env,
            send::system_pod().into_iter().chain(own).collect(),
            &mut outcomes,
        )
        .await;
        for (trial, designs) in trials.iter_mut().zip(&designs) {
            if let Some((dry_run, certainty)) = designs.get(round).filter(|_| is_wanted(trial))
                && let Some(outcome) = outcomes.iter().find(|one| one.dry_run == *dry_run)
            {
                let is_another = |other: Placed| {
                    other.webhook.address() != trial.placed.webhook.address()
                        && dry_run.may_reach(other.webhook, namespaces)
                };
                trial.answer = judge(
                    trial,
                    outcome,
                    *certainty,
                    !world.webhooks().any(is_another),
                );
            }
        }
    }
    outcomes.iter().filter_map(evidence).collect()
}

async fn send_new(env: &impl Environment, wanted: Vec<DryRun>, outcomes: &mut Vec<Outcome>) {
    let mut new = Vec::new();
    for dry_run in wanted {
        if !new.contains(&dry_run) && !outcomes.iter().any(|one| one.dry_run == dry_run) {
            new.push(dry_run);
        }
    }
    for batch in new.chunks(AT_ONCE) {
        let send = async |dry_run: &DryRun| {
            let began = env.now().tick;
            let result = send::send(env.api(), dry_run).await;
            Outcome {
                dry_run: dry_run.clone(),
                result,
                took: env.now().since(began),
            }
        };
        outcomes.extend(join_all(batch.iter().map(send)).await);
    }
}

/// `is_alone` means that no other backend may have seen the request.
fn judge(
    trial: &Trial,
    outcome: &Outcome,
    certainty: Match,
    is_alone: bool,
) -> Result<Answer, Unproved> {
    let webhook = trial.placed.webhook;
    // A server can be slow for a second by itself.
    let too_long = if trial.has_failed {
        webhook.timeout()
    } else {
        webhook.timeout().max(SETTLE)
    };
    match (evidence(outcome), &outcome.result) {
        (Some(Evidence::FailedCall { callee, cause }), _) if callee.may_be(webhook) => {
            Ok(Answer::Fails(callee, cause))
        }
        (
            Some(Evidence::Denial {
                webhook: name,
                message,
            }),
            _,
        ) if name == webhook.name => Ok(Answer::Denies(message)),
        (Some(Evidence::FailedCall { .. }), _) => Err(Unproved::Hidden),
        (_, Ok(())) if certainty != Match::Certain => Err(Unproved::Unreached),
        (_, Ok(())) if webhook.fails_closed() => Ok(Answer::Allows),
        (_, Ok(())) if is_alone && outcome.took >= too_long => {
            let cause = format!(
                "a dry run that only its backend saw took {}, its whole timeout",
                span(outcome.took)
            );
            Ok(Answer::Fails(Callee::of(webhook), cause))
        }
        (_, Ok(())) => Err(Unproved::FailsOpen),
        (_, Err(ApiError::Forbidden(_))) => Err(Unproved::Forbidden),
        (_, Err(error)) if is_cut_off(error) => Err(Unproved::CutOff),
        (_, Err(_)) => Err(Unproved::Unreached),
    }
}

fn evidence(outcome: &Outcome) -> Option<Evidence> {
    let error = outcome.result.as_ref().err()?;
    let message = error.to_string();
    if is_cut_off(error) && outcome.took >= SETTLE {
        let text = format!(
            "a dry run of creating {} ended after {}: {message}",
            outcome.dry_run.of.resource,
            span(outcome.took)
        );
        return Some(Evidence::Lookalike(Lookalike::NamelessTimeout, text));
    }
    // Our own wording ends in the status code.
    let evidence = in_client_error(
        message
            .rsplit_once(" (")
            .map_or(&message, |(words, _)| words),
    )?;
    // A policy may deny our objects as it likes, and may lack its parameter in a tenant's namespace.
    let is_policy = matches!(evidence, Evidence::Lookalike(Lookalike::AdmissionPolicy, _));
    let is_broken = message.contains("failed to configure")
        && send::system_pod().as_ref() == Some(&outcome.dry_run);
    (!is_policy || is_broken).then_some(evidence)
}

/// At its deadline the server may answer, or may drop the connection.
fn is_cut_off(error: &ApiError) -> bool {
    matches!(
        error,
        ApiError::Timeout | ApiError::Broken(_) | ApiError::Status { code: 504, .. }
    )
}

/// The kinds of the groups that its rules name.
async fn other_kinds(api: &impl Api, placed: Placed<'_>) -> Vec<Creatable> {
    let note = |error: &ApiError| {
        api.skipped().note(&format!(
            "some dry runs, since the server's resources cannot be listed: {error}"
        ))
    };
    let mut kinds = Vec::new();
    for group in discovery::groups(api)
        .await
        .inspect_err(note)
        .unwrap_or_default()
    {
        let mut rules = placed.webhook.rules.iter();
        if !group.name.is_empty() && rules.any(|rule| rule.api_groups.contains(&group.name)) {
            kinds.extend(
                discovery::resources(api, &group)
                    .await
                    .inspect_err(note)
                    .unwrap_or_default(),
            );
        }
    }
    kinds
}
