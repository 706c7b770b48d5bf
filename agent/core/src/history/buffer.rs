//! What one process has seen of openings, until the history has it.

use super::episode::{Act, Coverage, End, Ending, Lapse, Span, SpanKey};
use super::store::{History, Testimony};
use crate::model::{Attribution, Holder, Now, Opening, Webhook, WebhookId, World, millis};
use crate::outage::enforcement::Enforcement;
use crate::plan::event::{Author, Change, Event};
use crate::plan::write::CloseReason;
use crate::timing::GIVE_UP;

/// While the history cannot be written, the oldest that have ended are let go beyond this number.
const MOST_ENDED: usize = 500;
const MOST_EVIDENCE: usize = 3;
/// Beyond this number, those that ended long ago are let go.
const MOST_LAPSES: usize = 20;
const COVERAGE_BYTES: usize = 32 << 10;

#[derive(Clone, Debug, Default)]
pub struct HistoryBuffer {
    seen: Vec<Testimony>,
    lapses: Vec<Lapse>,
    /// Each with how the name of the backend that it is about begins.
    acts: Vec<(Act, String)>,
    /// The agent's node, or the person's user.
    author: Option<String>,
    pub is_server_time: bool,
    /// Goes up with each change.
    pub revision: u64,
    /// This process has made a change itself.
    pub has_acted: bool,
}

/// What stood against a webhook when it was opened.
#[derive(Clone, Debug)]
pub struct Grounds {
    pub evidence: Vec<String>,
    pub down_since: Option<i64>,
}

impl HistoryBuffer {
    pub fn observe(&mut self, event: &Event, grounds: Option<&Grounds>, world: &World, now: Now) {
        let (at, is_ours) = (now.unix_millis(), event.author() == Author::Us);
        match event {
            Event::Closed {
                webhook, reason, ..
            } => self.end(
                webhook,
                End {
                    at,
                    why: (*reason).into(),
                    is_revert: *reason == CloseReason::Reverted,
                },
                is_ours,
            ),
            Event::Changed {
                webhook,
                now: opening,
                change,
                ..
            } => {
                let mut key = key(webhook, opening, now);
                key.share_with(self.seen.last().map(|latest| &latest.span.key));
                let goes_on = |span: &Span| {
                    span.key == key || span.key.webhook == *webhook && opening.since.is_none()
                };
                if self.open_spans().any(goes_on) {
                    return;
                }
                self.end(webhook, End::new(at, Ending::Changed), is_ours);
                // It may have been open long before we looked.
                let start = match change {
                    Change::Opened if !is_ours => {
                        at.min(key.since.saturating_mul(1000).saturating_add(999))
                    }
                    _ => at,
                };
                let grounds = grounds.filter(|_| is_ours && *change == Change::Opened);
                let evidence = grounds.into_iter().flat_map(|grounds| &grounds.evidence);
                let placed = world.webhook(webhook);
                self.seen.push(Testimony {
                    span: Span {
                        key,
                        start,
                        is_exact: is_ours,
                        end: None,
                        coverage: placed.and_then(|placed| coverage(placed.webhook)),
                        backend: placed.map(|placed| placed.webhook.address().to_string()),
                        down_since: grounds.and_then(|grounds| grounds.down_since),
                        closed_by: None,
                        is_server_time: self.is_server_time,
                    },
                    attribution: attribution(opening),
                    evidence: evidence.take(MOST_EVIDENCE).cloned().collect(),
                    has_ended_it: false,
                });
            }
            _ => return,
        }
        self.has_acted |= is_ours;
        self.revision += 1;
    }

    /// `about` is how the name of its backend begins, if that is known.
    pub fn note(&mut self, act: Act, about: String) {
        if self.acts.len() < MOST_ENDED {
            self.acts.push((act, about));
            self.has_acted = true;
            self.revision += 1;
        }
    }

    /// Notes each configuration that has stopped enforcing, or is back.
    pub fn follow(&mut self, enforcement: &Enforcement, world: &World, now: Now) {
        let at = now.unix_millis();
        for lapse in self.lapses.iter_mut().filter(|lapse| lapse.end.is_none()) {
            if world.has_rules(&lapse.configuration) {
                (lapse.end, lapse.is_end_seen) = (Some(at), true);
                self.has_acted = true;
                self.revision += 1;
            }
        }
        for troubled in enforcement.lapsed(world) {
            let (id, webhooks) = (&troubled.configuration.id, &troubled.configuration.webhooks);
            if !self.open_lapses().any(|lapse| lapse.configuration == *id) {
                self.lapses.push(Lapse {
                    configuration: id.clone(),
                    backend: troubled.backend.to_string(),
                    is_deleted: world.configuration(id).is_none(),
                    start: at,
                    end: None,
                    is_end_seen: false,
                    is_dismissed: false,
                    webhooks: webhooks
                        .iter()
                        .map(|one| (one.name.clone(), coverage(one)))
                        .collect(),
                });
                self.revision += 1;
            }
        }
        let earliest = at.saturating_sub(millis(GIVE_UP));
        if self.lapses.len() > MOST_LAPSES {
            self.lapses
                .retain(|lapse| lapse.end.is_none_or(|end| end > earliest));
        }
    }

    /// Follows a lapse that another process has recorded, so that its end is seen.
    pub fn adopt(&mut self, lapse: &Lapse, world: &World) {
        let id = &lapse.configuration;
        if !world.has_rules(id) && !self.open_lapses().any(|own| own.configuration == *id) {
            self.lapses.push(lapse.clone());
            self.has_acted |= lapse.is_dismissed;
        }
    }

    /// A person's name may become known only after the opening.
    pub fn sign(&mut self, author: &str) {
        self.author = Some(author.to_owned());
        self.revision += 1;
    }

    /// `name` makes an ID of a Unix time. It goes in order of time, since a recovery ends an episode.
    pub fn merge_into(&self, history: &mut History, name: fn(i64) -> String) {
        let mut acts = self.acts.iter().peekable();
        let mut merge_acts = |history: &mut History, before: i64| {
            while let Some((act, about)) = acts.next_if(|(act, _)| act.at < before) {
                let by = self.author.clone();
                history.merge_act(&Act { by, ..act.clone() }, about);
            }
        };
        for seen in &self.seen {
            merge_acts(history, seen.span.start);
            let earlier = self
                .lapses
                .iter()
                .filter(|lapse| lapse.start < seen.span.start);
            earlier.for_each(|lapse| history.merge_lapse(lapse));
            let mut seen = seen.clone();
            let author = |is_ours: bool| self.author.clone().filter(|_| is_ours);
            seen.span.closed_by = author(seen.has_ended_it);
            seen.attribution.by = seen.attribution.by.or(author(seen.span.is_exact));
            history.merge(&seen, name);
        }
        merge_acts(history, i64::MAX);
        self.lapses
            .iter()
            .for_each(|lapse| history.merge_lapse(lapse));
    }

    /// Ends what the history has as open since before `before`, and we have never seen open.
    pub fn end_unseen(&self, history: &mut History, before: i64, now: Now) {
        let is_unseen = |span: &Span| !self.spans().any(|own| own.key == span.key);
        history.end_where(
            |span| span.start < before && is_unseen(span),
            now.unix_millis(),
        );
    }

    /// Whether we see open all that the history has as open. We may be about to see a later one.
    pub fn accounts_for(&self, history: &History) -> bool {
        let is_open = |span: &Span| self.open_spans().any(|own| own.key == span.key);
        history.open_spans().all(is_open)
    }

    pub fn spans(&self) -> impl Iterator<Item = &Span> {
        self.seen.iter().map(|seen| &seen.span)
    }

    /// The history has all of it. A lapse is kept, since it may precede its outage's first opening.
    pub fn forget_ended(&mut self) {
        self.seen.retain(|seen| seen.span.end.is_none());
        self.acts.clear();
    }

    pub fn open_lapses(&self) -> impl Iterator<Item = &Lapse> {
        self.lapses.iter().filter(|lapse| lapse.end.is_none())
    }

    fn open_spans(&self) -> impl Iterator<Item = &Span> {
        self.spans().filter(|span| span.end.is_none())
    }

    fn end(&mut self, webhook: &WebhookId, end: End, is_ours: bool) {
        for seen in &mut self.seen {
            if seen.span.end.is_none() && seen.span.key.webhook == *webhook {
                seen.span.end = Some(end);
                seen.has_ended_it = is_ours;
            }
        }
        if self.spans().filter(|span| span.end.is_some()).count() > MOST_ENDED
            && let Some(oldest) = self.seen.iter().position(|seen| seen.span.end.is_some())
        {
            self.seen.remove(oldest);
        }
    }
}

fn key(webhook: &WebhookId, opening: &Opening, now: Now) -> SpanKey {
    SpanKey {
        webhook: webhook.clone(),
        since: opening.asked.or(opening.since).unwrap_or(now.unix),
        is_manual: opening.is_manual(),
        remedy: opening.remedy(),
        exemption: opening.exemption(),
    }
}

fn attribution(opening: &Opening) -> Attribution {
    match &opening.holder {
        Holder::Agent(node) => Attribution {
            by: Some(node.clone()),
            reason: None,
        },
        _ => opening.attribution.clone(),
    }
}

fn coverage(webhook: &Webhook) -> Option<Coverage> {
    let coverage = Coverage::of(webhook);
    (serde_json::to_string(&coverage).ok()?.len() <= COVERAGE_BYTES).then_some(coverage)
}
