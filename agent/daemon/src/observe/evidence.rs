//! What the API server's error messages mean, in the wordings of all its versions.

use std::time::Duration;

use unwedge_core::admission::exemption::API_SERVER_USER;
use unwedge_core::model::{Callee, Lookalike, Refused};
use unwedge_kube::text::clip;

const TEXT_LIMIT: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub enum Evidence {
    FailedCall { callee: Callee, cause: String },
    Denial { webhook: String, message: String },
    Lookalike(Lookalike, String),
}

/// Reads an error as a client received it, wherever it sits in `text`.
pub fn in_client_error(text: &str) -> Option<Evidence> {
    let find = |marker: &str| {
        text.split_once(marker)
            .map(|(before, rest)| (before.len(), rest))
    };
    let failure =
        find("failed calling webhook ").or_else(|| find("failed calling admission webhook "));
    let denial = find("admission webhook ").and_then(|(at, rest)| {
        let (webhook, rest) = leading_name(rest)?;
        let message = rest
            .strip_prefix(" denied the request")?
            .trim_start_matches([':', ' ', '\n']);
        Some((
            at,
            Evidence::Denial {
                webhook,
                message: clip(message, TEXT_LIMIT),
            },
        ))
    });
    match (failure, denial) {
        // A denial's text may quote anything.
        (failure, Some((at, denial))) if failure.is_none_or(|(failure_at, _)| at < failure_at) => {
            Some(denial)
        }
        (Some((_, rest)), _) => failed_call(rest),
        (None, _) => lookalike(text),
    }
}

/// Reads a message that the API server's webhook dispatcher logged. Only its start counts, because a
/// tenant can get text into the rest.
pub fn in_dispatcher_message(message: &str) -> Option<Evidence> {
    let after = |heads: [&str; 2]| {
        heads
            .into_iter()
            .find_map(|head| message.strip_prefix(head))
    };
    if let Some(rest) = after([
        "Failed calling webhook, failing closed ",
        "Failed calling webhook, failing open ",
    ]) {
        return failed_call(rest);
    }
    if let Some(rest) = after([
        "Context canceled when calling webhook ",
        "Context Canceled when calling webhook ",
    ]) {
        return Some(Evidence::FailedCall {
            callee: callee(leading_name(rest)?.0, None),
            cause: "context canceled".into(),
        });
    }
    let (webhook, rest) = leading_name(message.strip_prefix("rejected by webhook ")?)?;
    let reason = rest
        .split_once("denied the request: ")
        .map_or("", |(_, reason)| reason);
    Some(Evidence::Denial {
        webhook,
        message: clip(reason.split("\", Reason:").next()?, TEXT_LIMIT),
    })
}

pub const OWN_ENDPOINTS: &str = "unable to sync kubernetes service: ";

/// Reads the error with which the API server fails to publish itself, from its start.
pub fn in_own_endpoints_error(error: &str) -> Option<(Evidence, Refused)> {
    let rest = error.strip_prefix(OWN_ENDPOINTS)?;
    let rest = rest.strip_prefix("Internal error occurred: failed calling webhook ")?;
    let refused = Refused {
        verb: "write".into(),
        resource: "endpoints".into(),
        namespace: Some("default".into()),
        name: Some("kubernetes".into()),
        by: API_SERVER_USER.into(),
        is_by_person: false,
    };
    Some((failed_call(rest)?, refused))
}

pub const LOOKALIKES: [(&str, Lookalike); 7] = [
    ("conversion webhook for ", Lookalike::ConversionWebhook),
    (
        "unable to retrieve the complete list of server APIs",
        Lookalike::ApiService,
    ),
    ("failing or missing response from", Lookalike::ApiService),
    ("failed to download v1", Lookalike::ApiService),
    ("AdmissionPolicy '", Lookalike::AdmissionPolicy),
    // A mutating one is not named by its kind.
    ("forbidden: policy '", Lookalike::AdmissionPolicy),
    (
        "request did not complete within ",
        Lookalike::NamelessTimeout,
    ),
];

pub fn lookalike(text: &str) -> Option<Evidence> {
    LOOKALIKES.iter().find_map(|(marker, kind)| {
        let (_, rest) = text.split_once(marker)?;
        Some(Evidence::Lookalike(
            *kind,
            clip(&format!("{marker}{rest}"), TEXT_LIMIT),
        ))
    })
}

/// `rest` starts at the webhook's name.
fn failed_call(rest: &str) -> Option<Evidence> {
    let (webhook, mut cause) = leading_name(rest)?;
    cause = cause.trim_start_matches([':', ';', ' ']);
    // The log names the webhook twice.
    if let Some(again) = cause
        .strip_prefix("failed calling webhook ")
        .or(cause.strip_prefix("failed calling admission webhook "))
    {
        cause =
            leading_name(again).map_or(cause, |(_, rest)| rest.trim_start_matches([':', ';', ' ']));
    }
    cause = cause
        .strip_prefix("failed to call webhook: ")
        .unwrap_or(cause);
    let posted = cause
        .strip_prefix("Post ")
        .and_then(|rest| rest.split_once(": "));
    cause = posted.map_or(cause, |(_, cause)| cause);
    let mut callee = callee(webhook, posted.map(|(url, _)| url));
    // The caller hung up, after a time that the URL does not show.
    if cause.contains("context canceled") {
        callee.timeout = None;
    }
    let cause = clip(cause.trim_end(), TEXT_LIMIT)
        .replace("dial tcp ", "dial ")
        .replace(" connect: ", " ");
    Some(Evidence::FailedCall { callee, cause })
}

/// The URL is as in `"https://host:443/path?timeout=10s"`, where the quotes may be absent or escaped.
fn callee(webhook: String, url: Option<&str>) -> Callee {
    let url = url.and_then(|url| url.trim_matches(['"', '\\']).strip_prefix("https://"));
    let (url, query) = url
        .map(|url| url.split_once('?').unwrap_or((url, "")))
        .unzip();
    let seconds = query.and_then(|query| query.strip_prefix("timeout=")?.strip_suffix('s'));
    Callee {
        webhook,
        url: url.map(|url| clip(url.trim_end_matches('/'), 512)),
        timeout: seconds.and_then(|seconds| Some(Duration::from_secs(seconds.parse().ok()?))),
    }
}

/// A webhook's name and what follows it. Its quotes may be absent, escaped or doubled.
fn leading_name(text: &str) -> Option<(String, &str)> {
    let text = text.trim_start_matches(['"', '\\']);
    let rest = text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '.' || c == '-');
    let name = text
        .strip_suffix(rest)
        .filter(|name| (1..=253).contains(&name.len()))?;
    Some((name.to_owned(), rest.trim_start_matches(['"', '\\'])))
}

#[cfg(test)]
mod tests;
