//! What `history` prints. Its JSON field names are part of the contract.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use unwedge_core::history::{Ending, Episode, History, Span};
use unwedge_core::model::{Remedy, seconds_between};
use unwedge_daemon::log::names;
use unwedge_daemon::log::text::{some_of, span};
use unwedge_kube::text::rfc3339;

use crate::output;

pub const EMPTY: &str = "no opening has been recorded";

fn time(millis: i64) -> String {
    rfc3339(millis / 1000)
}

pub fn json(history: &History) -> Value {
    let openings: Value = history
        .episodes
        .iter()
        .map(|(id, episode)| opening(id, episode))
        .collect();
    json!({"openings": openings, "unreadable": history.unreadable().collect::<Vec<_>>()})
}

pub fn opening(id: &str, episode: &Episode) -> Value {
    let event = |(at, text): (i64, String)| json!({"time": time(at), "text": text});
    json!({
        "id": id,
        "start": time(episode.start()),
        "end": episode.end().map(|end| time(end.at)),
        "webhooks": episode.webhooks(),
        "remedy": episode.remedy(),
        "manual": episode.is_manual(),
        "drill": episode.is_drill(),
        "by": episode.attribution.by,
        "reason": episode.attribution.reason,
        "evidence": episode.evidence,
        "namespaces": episode.namespaces(),
        "restarted": episode.acts.iter().filter_map(|act| act.restarted.as_deref()).collect::<Value>(),
        "closedBecause": episode.end().map(|end| names::ending(end.why)),
        "timeline": timeline(episode).into_iter().map(event).collect::<Value>(),
    })
}

pub fn lines(history: &History) -> Vec<String> {
    let mut lines = Vec::new();
    for (id, episode) in &history.episodes {
        lines.push(heading(id, episode));
        lines.extend(
            episode
                .evidence
                .iter()
                .map(|line| format!("  {:20}  {line}", "evidence")),
        );
        lines.extend(
            timeline(episode)
                .iter()
                .map(|(at, text)| format!("  {}  {text}", time(*at))),
        );
        lines.push(String::new());
    }
    if history.unreadable().next().is_some() {
        lines.push(format!(
            "Damaged, or of a later release: {}",
            some_of(history.unreadable())
        ));
    }
    lines.push(match history.episodes.keys().next_back() {
        Some(latest) => format!("What went through one: unwedge report {latest}"),
        None => EMPTY.into(),
    });
    lines
}

pub fn heading(id: &str, episode: &Episode) -> String {
    let what = match (episode.is_drill(), episode.is_manual()) {
        (true, _) => "a drill",
        (false, true) => "opened manually",
        (false, false) => "opened automatically",
    };
    let length = match episode.end() {
        Some(end) => format!(
            "for {}",
            span(seconds_between(episode.start() / 1000, end.at / 1000))
        ),
        None => "STILL OPEN".into(),
    };
    format!(
        "{id}: {what}{}, remedy {}, {length}",
        output::attribution(&episode.attribution),
        names::remedy(episode.remedy())
    )
}

/// Webhooks that changed alike in one second share a line.
fn timeline(episode: &Episode) -> Vec<(i64, String)> {
    let mut changes: BTreeMap<(i64, &str, String), (i64, Vec<&str>)> = BTreeMap::new();
    for span in &episode.spans {
        let ending = span.end.filter(|end| end.why != Ending::Changed);
        let closing = ending.map(|end| (end.at, "closed", format!(": {}", names::ending(end.why))));
        for (at, verb, rest) in [(span.start, "opened", extent(span))]
            .into_iter()
            .chain(closing)
        {
            let (_, webhooks) = changes
                .entry((at / 1000, verb, rest))
                .or_insert((at, Vec::new()));
            webhooks.push(&span.key.webhook.name);
        }
    }
    let mut events = BTreeMap::new();
    for ((_, verb, rest), (at, webhooks)) in changes {
        events.insert(
            (at, events.len()),
            format!("{verb} {}{rest}", some_of(webhooks)),
        );
    }
    for act in &episode.acts {
        events.insert((act.at, events.len()), act.text.clone());
    }
    events
        .into_iter()
        .map(|((at, _), text)| (at, text))
        .collect()
}

fn extent(span: &Span) -> String {
    match (span.key.remedy, &span.key.exemption) {
        (Remedy::Delete, _) => " by deleting its configuration".into(),
        (Remedy::Drop, _) => " for everyone".into(),
        (_, Some(exemption)) => format!(" for {}", names::exemption(exemption)),
        (_, None) => " with a condition that no release has written".into(),
    }
}

pub fn no_such_opening(id: &str, history: &History) -> String {
    format!(
        "no opening has the ID {id} (the latest are: {})",
        some_of(history.episodes.keys().rev())
    )
}
