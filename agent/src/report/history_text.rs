//! What `history` prints. Its JSON field names are part of the contract.

use serde_json::{Value, json};
use unwedge_core::history::{Ending, Episode, History, Span};
use unwedge_core::model::{Remedy, WebhookId, seconds_between};
use unwedge_daemon::log::names;
use unwedge_daemon::log::text::some_of;
use unwedge_kube::text::rfc3339;

use super::history_entry;
use super::stretches::{self, Stretch};
use crate::output;

pub const EMPTY: &str = "no opening has been recorded";
pub const LOST: &str = "Events tell of one all the same, so the history has been lost or could not be written. For its times: kubectl -n default get events --field-selector reason=WebhookOpened";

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
    let stretch = |one: &Stretch| json!({"webhook": one.webhook, "start": time(one.start), "end": one.end.map(time)});
    let event = |(at, text): (i64, String)| json!({"time": time(at), "text": text});
    json!({
        "id": id,
        "start": time(history_entry::began(episode)),
        "opened": time(episode.opened()),
        "end": history_entry::end(episode).map(time),
        "unenforced": stretches::of(episode, true).iter().map(stretch).collect::<Value>(),
        "exempted": stretches::of(episode, false).iter().map(stretch).collect::<Value>(),
        "webhooks": history_entry::webhooks(episode),
        "remedy": history_entry::remedy(episode),
        "manual": episode.is_manual(),
        "drill": episode.is_drill(),
        "by": episode.attribution.by,
        "reason": episode.attribution.reason,
        "evidence": episode.evidence,
        "namespaces": history_entry::namespaces(episode),
        "restarted": episode.acts.iter().filter_map(|act| act.restarted.as_deref()).collect::<Value>(),
        "closedBecause": history_entry::closing(episode).map(|end| names::ending(end.why)),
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
        for (label, is_full_bypass) in [("not enforced", true), ("exempted", false)] {
            lines.extend(
                lengths(episode, is_full_bypass)
                    .iter()
                    .map(|(_, text)| format!("  {label:20}  {text}")),
            );
        }
        lines.push(String::new());
    }
    if history.unreadable().next().is_some() {
        lines.push(format!("Note: {}.", unreadable(history)));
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
    let length = match (history_entry::end(episode), history_entry::closing(episode)) {
        (Some(end), _) => format!("for {}", length(episode.opened(), end)),
        (None, Some(_)) => "STILL NOT ENFORCED".into(),
        (None, None) => "STILL OPEN".into(),
    };
    format!(
        "{id}: {what}{}, remedy {}, {length}",
        output::attribution(&episode.attribution),
        names::remedy(history_entry::remedy(episode))
    )
}

/// To the second, however long.
fn length(start: i64, end: i64) -> String {
    match seconds_between(start / 1000, end / 1000).as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{}m{}s", seconds / 3600, seconds / 60 % 60, seconds % 60),
    }
}

/// Lines in order of time. Those that differ only in whom they name, and fall in one second, are one.
#[derive(Default)]
struct Lines(Vec<(i64, String, Vec<String>, String)>);

impl Lines {
    fn add(&mut self, at: i64, before: &str, name: &str, after: &str) {
        let is_alike = |line: &&mut (i64, String, _, String)| {
            line.0 / 1000 == at / 1000 && line.1 == before && line.3 == after
        };
        match self.0.iter_mut().find(is_alike) {
            Some((_, _, names, _)) if names.iter().any(|known| known == name) => {}
            Some((_, _, names, _)) => names.push(name.into()),
            None => {
                let place = self.0.partition_point(|(known, ..)| *known <= at);
                self.0
                    .insert(place, (at, before.into(), vec![name.into()], after.into()));
            }
        }
    }

    fn finish(self) -> Vec<(i64, String)> {
        let text = |(at, before, names, after): (i64, String, Vec<String>, String)| {
            (at, before + &names.join(", ") + &after)
        };
        self.0.into_iter().map(text).collect()
    }
}

/// With its configuration, where another in the episode has the same name.
fn name(id: &WebhookId, episode: &Episode) -> String {
    match episode
        .spans
        .iter()
        .any(|span| span.key.webhook.name == id.name && span.key.webhook != *id)
    {
        true => format!("{} ({})", id.name, id.configuration),
        false => id.name.clone(),
    }
}

fn lengths(episode: &Episode, is_full_bypass: bool) -> Vec<(i64, String)> {
    let mut lines = Lines::default();
    for Stretch {
        webhook,
        start,
        end,
    } in stretches::of(episode, is_full_bypass)
    {
        let when = match end {
            Some(end) => format!("for {} from {}: ", length(start, end), time(start)),
            None => format!("since {}: ", time(start)),
        };
        lines.add(start, &when, &name(&webhook, episode), "");
    }
    lines.finish()
}

fn timeline(episode: &Episode) -> Vec<(i64, String)> {
    let by = |author: &Option<String>| {
        author
            .iter()
            .map(|name| format!(" (by {name})"))
            .collect::<String>()
    };
    let mut lines = Lines::default();
    for span in &episode.spans {
        let own = episode
            .spans
            .iter()
            .filter(|other| other.backend == span.backend);
        if let (Some(backend), Some(first)) =
            (&span.backend, own.filter_map(|one| one.down_since).min())
        {
            lines.add(first, "the first call to ", backend, " failed");
        }
        let name = name(&span.key.webhook, episode);
        lines.add(span.start, "opened ", &name, &extent(span));
        match span.end.filter(|end| end.why != Ending::Changed) {
            Some(end) if end.is_revert => lines.add(
                end.at,
                "reverted ",
                &name,
                ": its owner or a person took the opening off, and its backend was still down",
            ),
            Some(end) => lines.add(
                end.at,
                "closed ",
                &name,
                &format!(": {}{}", names::ending(end.why), by(&span.closed_by)),
            ),
            None => {}
        }
    }
    for lapse in &episode.lapses {
        let (name, how) = (
            &lapse.configuration.name,
            if lapse.is_deleted {
                "deleted"
            } else {
                "emptied"
            },
        );
        lines.add(
            lapse.start,
            &format!("not enforced: an owner or a person {how} "),
            name,
            "",
        );
        let doubt = if lapse.is_end_seen {
            ""
        } else {
            ", and maybe for some time already"
        };
        lapse
            .end
            .into_iter()
            .for_each(|end| lines.add(end, "enforced again: ", name, doubt));
    }
    for act in &episode.acts {
        let author = if act.recovered.is_some() {
            &None
        } else {
            &act.by
        };
        lines.add(act.at, &act.text, "", &by(author));
    }
    lines.finish()
}

pub fn unreadable(history: &History) -> String {
    format!(
        "these entries are damaged, or of a later release: {}",
        some_of(history.unreadable())
    )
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
