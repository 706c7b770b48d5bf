//! Tries a webhook with dry runs, until one shows how it answers.

use std::collections::BTreeMap;

use unwedge_core::{
    blocking::rules::Match,
    model::{Labels, Webhook},
    timing::TRIAL_TIMEOUT,
    trial::{self, Creatable},
};
use unwedge_kube::{Api, ApiError};

use crate::{
    apply,
    environment::Environment,
    observe::{
        discovery,
        evidence::{Evidence, in_client_error},
    },
    render::problems,
};

const MOST_TRIES: usize = 3;

pub enum Answer {
    Allows,
    Denies(String),
    Fails(String),
}

/// `None` if no request reached it. `first` is the namespace to prefer.
pub async fn try_webhook(
    env: &impl Environment,
    webhook: &Webhook,
    first: Option<&str>,
    namespaces: &BTreeMap<String, Labels>,
) -> Option<Answer> {
    if let Some(answer) = try_kinds(env, webhook, &apply::trial::samples(), first, namespaces).await
    {
        return Some(answer);
    }
    let note = |error: &ApiError| env.api().skipped().note(&problems::untried(error));
    let mut kinds = Vec::new();
    for group in discovery::groups(env.api()).await.inspect_err(note).ok()? {
        let is_matched = webhook
            .rules
            .iter()
            .any(|rule| rule.api_groups.contains(&group.name));
        if is_matched && !group.name.is_empty() {
            let resources = discovery::resources(env.api(), &group).await;
            kinds.extend(resources.inspect_err(note).unwrap_or_default());
        }
    }
    try_kinds(env, webhook, &kinds, first, namespaces).await
}

async fn try_kinds(
    env: &impl Environment,
    webhook: &Webhook,
    kinds: &[Creatable],
    first: Option<&str>,
    namespaces: &BTreeMap<String, Labels>,
) -> Option<Answer> {
    let trials = kinds
        .iter()
        .filter_map(|kind| trial::design(webhook, kind, first, namespaces));
    for (trial, certainty) in trials.take(MOST_TRIES) {
        let began = env.now().tick;
        let result = apply::trial::send(env.api(), &trial).await;
        let has_hung = env.now().since(began) >= webhook.timeout().min(TRIAL_TIMEOUT);
        let message = result.as_ref().err().map(ToString::to_string);
        // Our own wording ends in the status code.
        let message = message
            .as_deref()
            .map(|text| text.rsplit_once(" (").map_or(text, |(words, _)| words));
        match (message.and_then(in_client_error), &result) {
            (Some(Evidence::FailedCall { callee, cause }), _) if callee.may_be(webhook) => {
                return Some(Answer::Fails(cause));
            }
            (
                Some(Evidence::Denial {
                    webhook: name,
                    message,
                }),
                _,
            ) if name == webhook.name => return Some(Answer::Denies(message)),
            // The server names no webhook when the whole request runs out of time, or the webhook fails open.
            (_, Ok(()) | Err(ApiError::Timeout | ApiError::Status { code: 504, .. }))
                if has_hung =>
            {
                return Some(Answer::Fails("context deadline exceeded".into()));
            }
            (_, Ok(())) if certainty == Match::Certain => return Some(Answer::Allows),
            _ => {}
        }
    }
    None
}
