//! Tries a webhook with dry runs, until one shows how it answers.

use std::collections::BTreeMap;
use std::fmt::Display;

use unwedge_core::admission::rules::Match;
use unwedge_core::model::{Labels, Webhook};
use unwedge_daemon::environment::Environment;
use unwedge_daemon::observe::evidence::{Evidence, in_client_error};
use unwedge_kube::{Api, ApiError};

use super::design;
use super::send::{self, DRY_RUN_TIMEOUT};
use crate::discovery;
use crate::discovery::Creatable;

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
    if let Some(answer) = try_kinds(env, webhook, &send::samples(), first, namespaces).await {
        return Some(answer);
    }
    let note = |error: &ApiError| env.api().skipped().note(&untried(error));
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
    let dry_runs = kinds
        .iter()
        .filter_map(|kind| design::design(webhook, kind, first, namespaces));
    for (dry_run, certainty) in dry_runs.take(MOST_TRIES) {
        let began = env.now().tick;
        let result = send::send(env.api(), &dry_run).await;
        let has_hung = env.now().since(began) >= webhook.timeout().min(DRY_RUN_TIMEOUT);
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

fn untried(cause: &dyn Display) -> String {
    format!("some dry runs, since the server's resources cannot be listed: {cause}")
}
