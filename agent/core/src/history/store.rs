//! All episodes: which one a span belongs to, whose word on it counts, and what is let go to keep the bounds.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::episode::{Act, End, Ending, Episode, Lapse, Span, SpanKey};
use crate::model::{Attribution, FORMAT_VERSION, Stored, World, millis};
use crate::timing::{GIVE_UP, RECENT, SETTLE};

const MOST_EPISODES: usize = 100;
/// A ConfigMap holds 1 MiB.
const MOST_BYTES: usize = 768 << 10;
/// An episode that has grown to this takes no more spans.
const FULL_BYTES: usize = 384 << 10;
/// Once those that are open or being written have grown to this, the history takes no more spans.
const MOST_BYTES_IN_USE: usize = 640 << 10;
const MOST_EVIDENCE: usize = 10;
const MOST_ACTS: usize = 50;
const MOST_LAPSES: usize = 50;

/// A span as one process has seen it.
#[derive(Clone, Debug)]
pub struct Testimony {
    pub span: Span,
    pub attribution: Attribution,
    pub evidence: Vec<String>,
    pub has_ended_it: bool,
}

/// By ID. IDs begin with the time, and so sort by it.
#[derive(Debug, Default)]
pub struct History {
    pub episodes: BTreeMap<String, Episode>,
    /// The size of each entry, readable or not.
    sizes: BTreeMap<String, usize>,
    changed: BTreeSet<String>,
    /// Some span did not fit.
    pub has_overflowed: bool,
}

impl History {
    pub fn parse(data: BTreeMap<String, String>) -> Self {
        let mut history = Self::default();
        for (id, text) in data {
            history.sizes.insert(id.clone(), id.len() + text.len());
            if let Stored::<Episode>::Valid(mut episode) = Stored::parse(Some(&text))
                && !episode.spans.is_empty()
            {
                let mut before = None;
                for span in &mut episode.spans {
                    span.key.share_with(before);
                    before = Some(&span.key);
                }
                history.episodes.insert(id, episode);
            }
        }
        history
    }

    /// The entries that are damaged, or of a later release. They are kept as they are.
    pub fn unreadable(&self) -> impl Iterator<Item = &String> {
        self.sizes
            .keys()
            .filter(|id| !self.episodes.contains_key(*id))
    }

    pub fn open_spans(&self) -> impl Iterator<Item = &Span> {
        let spans = self.episodes.values().flat_map(|episode| &episode.spans);
        spans.filter(|span| span.end.is_none())
    }

    /// `name` makes an ID of a Unix time.
    pub(super) fn merge(&mut self, seen: &Testimony, name: fn(i64) -> String) {
        let known = self.id_of(&seen.span.key).cloned();
        let Some(id) = known.or_else(|| self.make_room(&seen.span, name)) else {
            return;
        };
        let episode = self.episodes.entry(id.clone()).or_insert_with(|| Episode {
            version: FORMAT_VERSION,
            attribution: Attribution::default(),
            evidence: Vec::new(),
            spans: Vec::new(),
            lapses: Vec::new(),
            acts: Vec::new(),
        });
        if add(episode, seen) {
            self.changed.insert(id);
        }
    }

    /// It joins the latest episode of a backend whose name begins with `about`, or else the latest of all.
    pub(super) fn merge_act(&mut self, act: &Act, about: &str) {
        let has_it = |episode: &Episode| {
            episode
                .acts
                .iter()
                .any(|known| (known.at, &known.text) == (act.at, &act.text))
        };
        if self.episodes.values().any(has_it) {
            return;
        }
        let is_about_it = |span: &Span| {
            span.backend
                .as_ref()
                .is_some_and(|backend| backend.starts_with(about))
        };
        let earlier = self
            .episodes
            .iter_mut()
            .filter(|(_, episode)| episode.opened() <= act.at);
        let likeliest = earlier
            .max_by_key(|(_, episode)| (episode.spans.iter().any(is_about_it), episode.opened()));
        if let Some((id, episode)) = likeliest.filter(|(_, episode)| episode.acts.len() < MOST_ACTS)
        {
            episode.acts.push(act.clone());
            self.changed.insert(id.clone());
        }
    }

    /// It joins the episode of its backend's outage. Where nothing was opened, there is none.
    pub(super) fn merge_lapse(&mut self, seen: &Lapse) {
        let is_same = |known: &Lapse| {
            known.configuration == seen.configuration && known.overlaps(seen.start, seen.end)
        };
        let is_of_its_outage = |episode: &Episode| {
            episode.spans.iter().any(|span| {
                let followed_until = span.end.map(|end| end.at.saturating_add(millis(GIVE_UP)));
                (span.backend.as_ref() == Some(&seen.backend)
                    || span.key.webhook.parent() == seen.configuration)
                    && seen.overlaps(span.down_since.unwrap_or(span.start), followed_until)
                    && (span.key.is_manual
                        || !episode.has_recovered(span.backend.as_ref(), span.start, seen.start))
            })
        };
        let own = self
            .episodes
            .iter_mut()
            .filter(|(_, episode)| is_of_its_outage(episode));
        let Some((id, episode)) = own.max_by_key(|(_, episode)| episode.lapses.iter().any(is_same))
        else {
            return;
        };
        let is_full = episode.lapses.len() >= MOST_LAPSES;
        match episode
            .lapses
            .iter_mut()
            .rfind(|known| is_same(known) || is_full && known.configuration == seen.configuration)
        {
            Some(known) => {
                let facts = |lapse: &Lapse| {
                    (
                        lapse.start,
                        lapse.end,
                        lapse.is_end_seen,
                        lapse.is_dismissed,
                    )
                };
                let before = facts(known);
                known.is_dismissed |= seen.is_dismissed;
                known.start = known.start.min(seen.start);
                if !known.is_end_seen || known.end < Some(seen.start) {
                    (known.end, known.is_end_seen) = (seen.end, seen.is_end_seen);
                }
                if before == facts(known) {
                    return;
                }
            }
            None => episode.lapses.push(seen.clone()),
        }
        self.changed.insert(id.clone());
    }

    pub fn open_lapses(&self) -> impl Iterator<Item = &Lapse> {
        let lapses = self.episodes.values().flat_map(|episode| &episode.lapses);
        lapses.filter(|lapse| lapse.end.is_none())
    }

    /// Ends those from before `before` whose configuration came back while nobody recorded it.
    pub fn end_lapses(&mut self, world: &World, before: i64, at: i64) {
        for (id, episode) in &mut self.episodes {
            for lapse in &mut episode.lapses {
                if lapse.end.is_none()
                    && lapse.start < before
                    && world.has_rules(&lapse.configuration)
                {
                    lapse.end = Some(at);
                    self.changed.insert(id.clone());
                }
            }
        }
    }

    /// The episode that a new span is to join or begin.
    fn make_room(&mut self, span: &Span, name: fn(i64) -> String) -> Option<String> {
        let in_use = self.sizes.iter().filter(|(id, _)| self.is_in_use(id));
        if in_use.map(|(_, size)| size).sum::<usize>() >= MOST_BYTES_IN_USE {
            self.has_overflowed = true;
            return None;
        }
        let has_room = |id: &String| self.sizes.get(id).is_some_and(|size| *size < FULL_BYTES);
        let mut latest_first = self.episodes.iter().rev();
        let id = match latest_first.find(|(id, episode)| has_room(id) && belongs(span, episode)) {
            Some((id, _)) => id.clone(),
            None => self.new_id(&name(span.start / 1000)),
        };
        *self.sizes.entry(id.clone()).or_default() += text(span).len();
        Some(id)
    }

    fn is_in_use(&self, id: &String) -> bool {
        let is_open = |episode: &Episode| episode.spans.iter().any(|span| span.end.is_none());
        self.changed.contains(id) || self.episodes.get(id).is_some_and(is_open)
    }

    /// Ends the spans that were closed while nobody recorded it.
    pub(super) fn end_where(&mut self, is_closed: impl Fn(&Span) -> bool, at: i64) {
        for (id, episode) in &mut self.episodes {
            for span in &mut episode.spans {
                if span.end.is_none() && is_closed(span) {
                    span.end = Some(End::new(at, Ending::Unseen));
                    self.changed.insert(id.clone());
                }
            }
        }
    }

    /// The entries to store, and with `None` those to remove. The oldest go first, but drills before
    /// incidents, and what is open last.
    pub fn changes(&self) -> BTreeMap<String, Option<String>> {
        let mut changes: BTreeMap<String, Option<String>> = BTreeMap::new();
        for id in &self.changed {
            changes.insert(id.clone(), self.episodes.get(id).map(text));
        }
        let mut ids: BTreeSet<(u8, &String, usize)> = BTreeSet::new();
        for (id, size) in &self.sizes {
            let worth = match self.episodes.get(id) {
                _ if self.is_in_use(id) => 2,
                Some(episode) if episode.is_drill() => 0,
                _ => 1,
            };
            let new = changes.get(id).and_then(Option::as_ref);
            ids.insert((worth, id, new.map_or(*size, |new| id.len() + new.len())));
        }
        let mut bytes: usize = ids.iter().map(|(.., size)| size).sum();
        let mut count = ids.len();
        for (_, id, size) in ids {
            if count <= MOST_EPISODES && bytes <= MOST_BYTES {
                break;
            }
            changes.insert(id.clone(), None);
            count -= 1;
            bytes -= size;
        }
        changes
    }

    pub fn id_of(&self, key: &SpanKey) -> Option<&String> {
        let has_it = |episode: &Episode| episode.spans.iter().any(|span| span.key == *key);
        self.episodes
            .iter()
            .find(|(_, episode)| has_it(episode))
            .map(|(id, _)| id)
    }

    fn new_id(&self, plain: &str) -> String {
        let mut id = plain.to_owned();
        for number in 2.. {
            if !self.sizes.contains_key(&id) {
                break;
            }
            id = format!("{plain}-{number}");
        }
        id
    }
}

fn text(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// Whether it is of the same command, or of the same outage.
fn belongs(new: &Span, episode: &Episode) -> bool {
    let is_near = |time: i64| new.start.abs_diff(time) < millis(RECENT).unsigned_abs();
    // A configuration may come back before its backend, and must then be opened for it.
    let has_just_lapsed = |lapse: &Lapse| {
        lapse.configuration == new.key.webhook.parent()
            && !lapse.is_dismissed
            && lapse.overlaps(new.start - millis(SETTLE), Some(new.start))
    };
    episode.lapses.iter().any(has_just_lapsed)
        || episode.spans.iter().any(|old| {
            if new.key.is_manual {
                return old.key.is_manual && old.key.since == new.key.since;
            }
            let is_same_webhook = old.key.webhook == new.key.webhook;
            let has_changed = old
                .end
                .is_some_and(|end| end.why == Ending::Changed && is_near(end.at));
            if is_same_webhook && has_changed {
                return true;
            }
            if old.key.is_manual || old.key.is_drill() != new.key.is_drill() {
                return false;
            }
            if !is_same_webhook && (new.backend.is_none() || old.backend != new.backend) {
                return is_near(old.start) && old.end.is_none_or(|end| end.at >= new.start);
            }
            let goes_on = old.end.map_or(!is_same_webhook, |end| {
                new.down_since.is_some_and(|since| since <= end.at) && end.why != Ending::Unseen
                    || is_near(end.at) && matches!(end.why, Ending::Elsewhere | Ending::Removed)
            });
            goes_on && !episode.has_recovered(old.backend.as_ref(), old.start, new.start)
        })
}

/// Returns whether anything in it was new.
fn add(episode: &mut Episode, seen: &Testimony) -> bool {
    let notes = |episode: &Episode| (episode.attribution.clone(), episode.evidence.len());
    let notes_before = notes(episode);
    let mut spans = episode.spans.iter_mut();
    let is_new = match spans.find(|span| span.key == seen.span.key) {
        Some(stored) => update(stored, seen),
        None => {
            episode.spans.push(seen.span.clone());
            true
        }
    };
    if episode.is_manual() == seen.span.key.is_manual {
        let Attribution { by, reason } = &mut episode.attribution;
        *by = by.take().or(seen.attribution.by.clone());
        *reason = reason.take().or(seen.attribution.reason.clone());
    }
    for line in &seen.evidence {
        if episode.evidence.len() < MOST_EVIDENCE && !episode.evidence.contains(line) {
            episode.evidence.push(line.clone());
        }
    }
    is_new || notes(episode) != notes_before
}

/// A process that only saw a change fills in what is missing, and overrides nothing. An opening that was undone
/// and made again within a second has the same key, and becomes one span. Returns whether it has changed.
fn update(stored: &mut Span, seen: &Testimony) -> bool {
    let facts = |span: &Span| {
        (
            span.start,
            span.is_exact,
            span.end,
            span.down_since,
            span.closed_by.is_some(),
        )
    };
    let before = facts(stored);
    stored.down_since = stored.down_since.or(seen.span.down_since);
    let has_begun_it = seen.span.is_exact;
    if has_begun_it && (!stored.is_exact || seen.span.start < stored.start) {
        stored.start = seen.span.start;
        stored.is_exact = true;
    }
    let takes_our_end = match (stored.end, seen.span.end) {
        (None, _) => true,
        (Some(end), _) if end.why == Ending::Unseen || seen.has_ended_it => true,
        (Some(end), None) => has_begun_it && seen.span.start > end.at,
        (Some(end), Some(ours)) => has_begun_it && ours.at > end.at.saturating_add(millis(SETTLE)),
    };
    if takes_our_end {
        stored.end = seen.span.end;
        stored.closed_by.clone_from(&seen.span.closed_by);
    }
    before != facts(stored)
}
