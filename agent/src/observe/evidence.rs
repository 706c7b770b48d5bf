//! What the API server's error messages mean, in the wordings of all its versions.

use unwedge_core::{
    model::{Lookalike, Now, Sighting, Tick, World},
    timing::LOOKBACK,
};
use unwedge_kube::text::clip;

const TEXT_LIMIT: usize = 200;
/// Names that no configuration is known to hold are kept only up to this number.
const MOST_STRANGERS: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub enum Evidence {
    FailedCall { webhook: String, cause: String },
    Denial { webhook: String, message: String },
    Lookalike(Lookalike, String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Log,
    /// An Event that stands for this many occurrences.
    Event(usize),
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
            webhook: leading_name(rest)?.0,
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

/// Reads a line of the API server's metrics: a webhook's name and a count of its denials.
pub fn denials_in_metric(line: &str) -> Option<(&str, usize)> {
    let (labels, value) = line
        .strip_prefix("apiserver_admission_webhook_rejection_count{")?
        .split_once("} ")?;
    let label = |key: &str| {
        labels.split(',').find_map(|pair| {
            pair.strip_prefix(key)?
                .strip_prefix("=\"")?
                .strip_suffix('"')
        })
    };
    // Large counts are printed with an exponent.
    (label("error_type")? == "no_error")
        .then_some((label("name")?, value.parse::<f64>().ok()? as usize))
}

pub const LOOKALIKES: [(&str, Lookalike); 6] = [
    ("conversion webhook for ", Lookalike::ConversionWebhook),
    (
        "unable to retrieve the complete list of server APIs",
        Lookalike::ApiService,
    ),
    ("failing or missing response from", Lookalike::ApiService),
    ("failed to download v1", Lookalike::ApiService),
    ("AdmissionPolicy '", Lookalike::AdmissionPolicy),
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
    if let Some(url_and_cause) = cause.strip_prefix("Post ") {
        cause = url_and_cause
            .split_once(": ")
            .map_or(cause, |(_, cause)| cause);
    }
    let cause = clip(cause.trim_end(), TEXT_LIMIT)
        .replace("dial tcp ", "dial ")
        .replace(" connect: ", " ");
    Some(Evidence::FailedCall { webhook, cause })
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

/// Adds evidence to the world. Returns whether it is news, as opposed to one more of the same.
pub fn note(world: &mut World, evidence: Evidence, origin: Origin, at: Tick, now: Now) -> bool {
    if now.since(at) >= LOOKBACK {
        return false;
    }
    let occurrences = if let Origin::Event(count) = origin {
        count
    } else {
        1
    };
    match evidence {
        Evidence::FailedCall { webhook, cause } => {
            if !world.failures.contains_key(&webhook) && !has_room(world, &webhook, origin, now) {
                return false;
            }
            let failure = world.failures.entry(webhook).or_default();
            failure.is_in_events |= origin != Origin::Log;
            if origin == Origin::Log {
                let is_certificate = ["x509: ", "tls: failed to verify certificate"]
                    .iter()
                    .any(|head| cause.starts_with(head));
                let is_timeout = ["deadline exceeded", "context canceled", "imeout"]
                    .iter()
                    .any(|part| cause.contains(part));
                failure.logged = failure.logged.max(Some(at));
                failure.logged_certificate_error = failure
                    .logged_certificate_error
                    .max(is_certificate.then_some(at));
                failure.logged_timeout = failure.logged_timeout.max(is_timeout.then_some(at));
            } else if now.within(failure.logged, LOOKBACK) {
                // The log has already counted this call, and its text is the more trustworthy.
                let cause = failure.calls.text.clone();
                return sight(&mut failure.calls, cause, 0, at);
            }
            sight(&mut failure.calls, cause, occurrences, at)
        }
        Evidence::Denial { webhook, message } => {
            (world.denials.contains_key(&webhook) || world.has_webhook(&webhook))
                && sight(
                    world.denials.entry(webhook).or_default(),
                    message,
                    occurrences,
                    at,
                )
        }
        Evidence::Lookalike(kind, text) => sight(
            world.lookalikes.entry(kind).or_default(),
            text,
            occurrences,
            at,
        ),
    }
}

/// Anyone can write an Event, so it must name a real webhook. The log is read before any is known.
fn has_room(world: &mut World, webhook: &str, origin: Origin, now: Now) -> bool {
    world
        .failures
        .retain(|_, failure| now.since(failure.calls.last) < LOOKBACK);
    world.has_webhook(webhook) || origin == Origin::Log && world.failures.len() < MOST_STRANGERS
}

fn sight(seen: &mut Sighting, text: String, occurrences: usize, at: Tick) -> bool {
    let gap = at.since(seen.last);
    let first = seen.count == 0 || gap >= LOOKBACK;
    seen.count = if first {
        occurrences
    } else {
        seen.count.saturating_add(occurrences)
    };
    if first || at >= seen.last {
        seen.last = at;
        seen.text = text;
    }
    first || gap.as_secs() >= 1
}

#[cfg(test)]
mod tests;
