//! What one process has seen of openings, until the history has it.

use super::episode::{Act, Coverage, End, Ending, Span, SpanKey};
use super::store::{History, Testimony};
use crate::model::{Attribution, Holder, Now, Opening, Phase, WebhookId, World};
use crate::plan::event::{Author, Change, Event};

/// While the history cannot be written, the oldest that have ended are let go beyond this number.
const MOST_ENDED: usize = 500;
const MOST_EVIDENCE: usize = 3;
const MOST_ACTS: usize = 50;
const COVERAGE_BYTES: usize = 32 << 10;

#[derive(Clone, Debug, Default)]
pub struct HistoryBuffer {
    seen: Vec<Testimony>,
    /// Goes up with each change.
    pub revision: u64,
    /// This process has made a change itself.
    pub has_acted: bool,
}

impl HistoryBuffer {
    /// For someone who has only just looked.
    pub fn of(world: &World, now: Now) -> Self {
        let mut history_buffer = Self::default();
        for placed in world.webhooks() {
            if let Phase::Open(opening) = Phase::of(placed) {
                let event = Event::Changed {
                    webhook: placed.id(),
                    change: Change::Opened,
                    now: opening,
                    by: Author::Other,
                };
                history_buffer.observe(&event, &[], world, now);
            }
        }
        history_buffer
    }

    /// `evidence` is what stands against the webhook now, in words.
    pub fn observe(&mut self, event: &Event, evidence: &[String], world: &World, now: Now) {
        let (at, is_ours) = (now.unix_millis(), event.author() == Author::Us);
        match event {
            Event::Closed {
                webhook, reason, ..
            } => self.end(
                webhook,
                End {
                    at,
                    why: (*reason).into(),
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
                self.end(
                    webhook,
                    End {
                        at,
                        why: Ending::Changed,
                    },
                    is_ours,
                );
                // It may have been open long before we looked.
                let start = match change {
                    Change::Opened if !is_ours => {
                        at.min(key.since.saturating_mul(1000).saturating_add(999))
                    }
                    _ => at,
                };
                let evidence = evidence
                    .iter()
                    .filter(|_| is_ours && *change == Change::Opened);
                self.seen.push(Testimony {
                    span: Span {
                        key,
                        start,
                        is_exact: is_ours,
                        end: None,
                        coverage: coverage(webhook, world),
                    },
                    attribution: attribution(opening),
                    evidence: evidence.take(MOST_EVIDENCE).cloned().collect(),
                    acts: Vec::new(),
                    has_ended_it: false,
                });
            }
            _ => return,
        }
        self.has_acted |= is_ours;
        self.revision += 1;
    }

    /// It goes with the latest span.
    pub fn note(&mut self, act: Act) {
        if let Some(latest) = self
            .seen
            .last_mut()
            .filter(|latest| latest.acts.len() < MOST_ACTS)
        {
            latest.acts.push(act);
            self.revision += 1;
        }
    }

    /// The person's name may become known only after the opening.
    pub fn sign(&mut self, user: &str) {
        for seen in self.seen.iter_mut().filter(|seen| seen.span.is_exact) {
            seen.attribution.by.get_or_insert_with(|| user.to_owned());
            self.revision += 1;
        }
    }

    /// `name` makes an ID of a Unix time.
    pub fn merge_into(&self, history: &mut History, name: fn(i64) -> String) {
        self.seen.iter().for_each(|seen| history.merge(seen, name));
    }

    /// Ends what the history has as open since before `before`, and we see closed. Returns whether it has
    /// any later ones, which we may be about to see open.
    pub fn end_unseen(&self, history: &mut History, before: i64, now: Now) -> bool {
        let is_closed = |span: &Span| !self.open_spans().any(|own| own.key == span.key);
        history.end_where(
            |span| span.start < before && is_closed(span),
            now.unix_millis(),
        );
        history.open_spans().any(is_closed)
    }

    pub fn spans(&self) -> impl Iterator<Item = &Span> {
        self.seen.iter().map(|seen| &seen.span)
    }

    /// The history has all of it. The latest is kept for acts that follow its end.
    pub fn forget_ended(&mut self) {
        let latest = self.seen.pop();
        self.seen.retain(|seen| seen.span.end.is_none());
        self.seen.extend(latest);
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

fn coverage(id: &WebhookId, world: &World) -> Option<Coverage> {
    let coverage = Coverage::of(world.webhook(id)?.webhook);
    (serde_json::to_string(&coverage).ok()?.len() <= COVERAGE_BYTES).then_some(coverage)
}
