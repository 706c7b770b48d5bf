//! What an entry of the history comes to, over all its spans.

use std::collections::BTreeSet;

use unwedge_core::history::{End, Episode};
use unwedge_core::model::{Exemption, Gather, Namespace, Remedy, WebhookId};

/// Its first failed call, or else its first opening.
pub fn began(episode: &Episode) -> i64 {
    let failures = episode.spans.iter().filter_map(|span| span.down_since);
    failures
        .chain(episode.lapses.iter().map(|lapse| lapse.start))
        .fold(episode.opened(), i64::min)
}

/// When all was enforced again.
pub fn end(episode: &Episode) -> Option<i64> {
    episode
        .lapses
        .iter()
        .try_fold(closing(episode)?.at, |last, lapse| {
            Some(last.max(lapse.end?))
        })
}

/// `None` while any of it is open.
pub fn closing(episode: &Episode) -> Option<End> {
    let ends: Option<Vec<End>> = episode.spans.iter().map(|span| span.end).collect();
    ends?.into_iter().max_by_key(|end| end.at)
}

/// The widest that it came to.
pub fn remedy(episode: &Episode) -> Remedy {
    let was_used = |remedy: &Remedy| episode.spans.iter().any(|span| span.key.remedy == *remedy);
    [Remedy::Delete, Remedy::Drop]
        .into_iter()
        .find(was_used)
        .unwrap_or(Remedy::Exempt)
}

pub fn webhooks(episode: &Episode) -> BTreeSet<&WebhookId> {
    episode.spans.iter().map(|span| &span.key.webhook).gather()
}

pub fn namespaces(episode: &Episode) -> BTreeSet<Namespace> {
    let exemptions = episode
        .spans
        .iter()
        .filter_map(|span| span.key.exemption.as_ref());
    exemptions.flat_map(Exemption::reached).gather()
}
