//! The times in which an episode's webhooks were skipped, by our openings or by their owners' doing.

use unwedge_core::history::{End, Ending, Episode, Lapse, Span, SpanKey};
use unwedge_core::model::{Remedy, WebhookId, millis};

use super::window::EDGE;

/// An unbroken time in which one webhook was skipped in one way.
pub struct Stretch {
    pub webhook: WebhookId,
    pub start: i64,
    pub end: Option<i64>,
}

/// A lapse lets through what a drop would.
pub fn spans(episode: &Episode) -> Vec<Span> {
    let lapses = episode.lapses.iter().flat_map(as_spans);
    episode.spans.iter().cloned().chain(lapses).collect()
}

fn as_spans(lapse: &Lapse) -> impl Iterator<Item = Span> {
    let why = if lapse.is_end_seen {
        Ending::Elsewhere
    } else {
        Ending::Unseen
    };
    lapse.webhooks.iter().map(move |(name, coverage)| Span {
        key: SpanKey {
            webhook: WebhookId {
                kind: lapse.configuration.kind,
                configuration: lapse.configuration.name.clone(),
                name: name.clone(),
            },
            since: lapse.start / 1000,
            is_manual: false,
            remedy: Remedy::Drop,
            exemption: None,
        },
        start: lapse.start,
        is_exact: false,
        end: lapse.end.map(|at| End::new(at, why)),
        coverage: coverage.clone(),
        backend: None,
        down_since: None,
        closed_by: None,
        is_server_time: true,
    })
}

/// Either those in which nothing was enforced, or those of an exemption, in order of time.
pub fn of(episode: &Episode, is_full_bypass: bool) -> Vec<Stretch> {
    let mut stretches: Vec<Stretch> = Vec::new();
    for span in spans(episode)
        .into_iter()
        .filter(|span| span.key.remedy.is_full_bypass() == is_full_bypass)
    {
        let mut new = Stretch {
            webhook: span.key.webhook,
            start: span.start,
            end: span.end.map(|end| end.at),
        };
        while let Some(index) = stretches.iter().position(|known| known.touches(&new)) {
            let known = stretches.remove(index);
            new.start = new.start.min(known.start);
            new.end = new.end.zip(known.end).map(|(one, other)| one.max(other));
        }
        stretches.insert(
            stretches.partition_point(|known| known.start <= new.start),
            new,
        );
    }
    stretches
}

impl Stretch {
    fn touches(&self, other: &Self) -> bool {
        let reaches = |one: &Self, next: &Self| {
            one.end
                .is_none_or(|end| next.start <= end.saturating_add(millis(EDGE)))
        };
        self.webhook == other.webhook && reaches(self, other) && reaches(other, self)
    }
}
