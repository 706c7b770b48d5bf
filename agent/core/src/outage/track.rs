//! Follows each webhook as it opens and closes, and says who did that.
//!
//! A change is learnt from a listing or from a write's reply, and both go through [`Track::enter`], so each
//! is one event. A write whose reply was lost is remembered, and recognised if it shows up.

use std::collections::BTreeMap;

use super::revert_loop::RevertLoop;
use super::streak::{Health, Streaks};
use crate::model::{
    Extent, Now, Opening, Placed, Situation, Tick, Timers, WebhookId, seconds_between,
};
use crate::plan::event::{Author, Change, Event};
use crate::plan::write::{CloseReason, Goal, Move};
use crate::timing::LOOKBACK;

/// More lost writes than this in a row are all retries of the same one.
const MOST_UNCONFIRMED: usize = 4;

#[derive(Clone, Debug, Default)]
pub struct Track {
    pub opening: Option<Opening>,
    /// When the present opening was first seen.
    pub opened: Tick,
    /// When it last changed at all, if only by a renewal.
    pub changed: Tick,
    /// When it last came to let more through.
    pub eased: Option<Tick>,
    /// This process wrote its present form, or found it under its own node's name as it connected.
    pub is_ours: bool,
    pub opened_by_us: Option<Tick>,
    pub closed_by_us: Option<Tick>,
    pub closed_by_other: Option<Tick>,
    /// When it was last seen to be a person's.
    pub by_hand_until: Option<Tick>,
    pub outage: OutageTimers,
    unconfirmed: Vec<Goal>,
}

/// These start afresh once the backend is well again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OutageTimers {
    pub deadlocked_since: Option<Tick>,
    pub harmless_since: Option<Tick>,
    pub overdue_since: Option<Tick>,
    /// Since when its backend has had endpoints, while it is open or down.
    pub published_since: Option<Tick>,
    /// The first automatic drop or delete, by both clocks.
    pub full_bypass_since: Option<Now>,
    pub is_full_bypass_spent: bool,
    /// This process made its entry in the ledger.
    pub is_entered_by_us: bool,
    pub revert_loop: RevertLoop,
}

#[derive(Debug, Default)]
pub struct Tracks(BTreeMap<WebhookId, Track>);

impl Tracks {
    pub fn get(&self, id: &WebhookId) -> Track {
        self.0.get(id).cloned().unwrap_or_default()
    }

    pub fn timers_mut(&mut self, id: &WebhookId) -> &mut OutageTimers {
        &mut self.0.entry(id.clone()).or_default().outage
    }

    /// Compares the listing with what was known. `inherits` is set for the first one of a connection.
    pub fn observe(
        &mut self,
        situation: Situation,
        streaks: &Streaks,
        inherits: bool,
        events: &mut Vec<Event>,
    ) {
        let Situation {
            policy, world, now, ..
        } = situation;
        let mut open = BTreeMap::new();
        for placed in world.webhooks() {
            if let Some(opening) = Opening::of(placed) {
                self.0.entry(placed.id()).or_default();
                open.insert(placed.id(), opening);
            }
        }
        let seen_at = Now {
            tick: world.listed,
            ..**now
        };
        let is_down = |placed: Placed| {
            let streak = streaks.get(placed.webhook.target());
            streak.is_some_and(|streak| streak.health == Health::Down)
        };
        for (id, track) in &mut self.0 {
            let opening = open.remove(id);
            if track.opening == opening {
                continue;
            }
            let attempt = track
                .unconfirmed
                .iter()
                .find(|goal| is_reached(goal, opening.as_ref()))
                .cloned();
            let by = if attempt.is_some() {
                Author::Us
            } else {
                Author::Other
            };
            let goal = match (opening, attempt) {
                (Some(opening), _) => Goal::Open(opening),
                (None, Some(closed)) => closed,
                (None, None) => Goal::Closed(match world.webhook(id) {
                    Some(placed) if is_down(placed) && !track.is_open_by_hand() => {
                        CloseReason::Reverted
                    }
                    Some(_) => CloseReason::Elsewhere,
                    None => CloseReason::Removed,
                }),
            };
            let is_inherited = inherits
                && matches!(&goal, Goal::Open(opening) if opening.is_held_by(&policy.node));
            track.enter(id, goal, by, seen_at, events);
            track.is_ours |= is_inherited;
        }
    }

    /// The server has confirmed a write.
    pub fn confirm(&mut self, moved: &Move, now: Now, events: &mut Vec<Event>) {
        let track = self.0.entry(moved.webhook.clone()).or_default();
        // Renewing a backup's record repeats the entries of other holders too.
        if matches!(&moved.to, Goal::Open(opening) if track.opening.as_ref() == Some(opening)) {
            return;
        }
        track.enter(&moved.webhook, moved.to.clone(), Author::Us, now, events);
    }

    /// A write may have gone through.
    pub fn note_unconfirmed(&mut self, moved: &Move) {
        let track = self.0.entry(moved.webhook.clone()).or_default();
        track.unconfirmed.insert(0, moved.to.clone());
        track.unconfirmed.truncate(MOST_UNCONFIRMED);
    }

    pub fn prune(&mut self, is_diagnosed: impl Fn(&WebhookId) -> bool, now: &Timers) {
        self.0.retain(|id, track| {
            is_diagnosed(id) || now.within(track.closed_by_us.max(track.closed_by_other), LOOKBACK)
        });
    }
}

fn is_reached(goal: &Goal, seen: Option<&Opening>) -> bool {
    match (goal, seen) {
        (Goal::Open(wanted), Some(seen)) => wanted.is_like(seen),
        (Goal::Closed(_), None) => true,
        _ => false,
    }
}

impl Track {
    fn enter(&mut self, id: &WebhookId, goal: Goal, by: Author, now: Now, events: &mut Vec<Event>) {
        self.unconfirmed.clear();
        self.changed = now.tick;
        let is_deleted = |opening: &Opening| opening.extent == Extent::Delete;
        let is_back = self.opening.as_ref().is_some_and(is_deleted)
            && !matches!(&goal, Goal::Open(opening) if is_deleted(opening));
        let recreated = Event::Recreated(id.parent());
        if is_back && by == Author::Us && !events.contains(&recreated) {
            events.push(recreated);
        }
        match goal {
            Goal::Closed(reason) => self.close(id, reason, by, now, events),
            Goal::Open(opening) => {
                // It was closed and opened again between two listings.
                if by == Author::Other && self.is_another(&opening) {
                    self.close(id, CloseReason::Elsewhere, by, now, events);
                }
                self.open(id, opening, by, now, events);
            }
        }
    }

    fn is_open_by_hand(&self) -> bool {
        self.opening.as_ref().is_some_and(Opening::is_manual)
    }

    fn is_another(&self, opening: &Opening) -> bool {
        let before = self.opening.as_ref().and_then(|before| before.since);
        before
            .zip(opening.since)
            .is_some_and(|(before, since)| before != since)
    }

    fn close(
        &mut self,
        id: &WebhookId,
        reason: CloseReason,
        by: Author,
        now: Now,
        events: &mut Vec<Event>,
    ) {
        let Some(opening) = self.opening.take() else {
            return;
        };
        let after = match self.opened_by_us {
            Some(at) if at >= self.opened => Some(now.since(self.opened)),
            _ => opening.since.map(|since| seconds_between(since, now.unix)),
        };
        events.push(Event::Closed {
            webhook: id.clone(),
            after,
            reason,
        });
        match by {
            Author::Us => self.closed_by_us = Some(now.tick),
            Author::Other => self.closed_by_other = Some(now.tick),
        }
        if opening.is_manual() {
            self.by_hand_until = Some(now.tick);
        }
        let is_for_a_person = opening.is_manual() && self.opened_by_us >= Some(self.opened);
        if by == Author::Other && (self.is_ours || is_for_a_person) {
            self.outage.revert_loop.note_revert(now, &opening);
        }
        self.is_ours = false;
    }

    fn open(
        &mut self,
        id: &WebhookId,
        opening: Opening,
        by: Author,
        now: Now,
        events: &mut Vec<Event>,
    ) {
        let before = self.opening.as_ref();
        if before.is_some_and(Opening::is_manual) {
            self.by_hand_until = Some(now.tick);
        }
        self.is_ours = match by {
            Author::Us => !opening.is_manual(),
            Author::Other => self.is_ours && before.is_some_and(|before| before.is_like(&opening)),
        };
        if let Some(change) = change(before, &opening) {
            if change == Change::Opened {
                self.opened = now.tick;
            }
            if change == Change::Opened && by == Author::Us {
                self.opened_by_us = Some(now.tick);
            }
            if matches!(change, Change::Opened | Change::Widened | Change::Rescoped) {
                self.eased = Some(now.tick);
            }
            events.push(Event::Changed {
                webhook: id.clone(),
                change,
                now: opening.clone(),
                by,
            });
        }
        self.opening = Some(opening);
    }
}

/// `None` for a renewal or an acknowledgement.
fn change(before: Option<&Opening>, after: &Opening) -> Option<Change> {
    let Some(before) = before else {
        return Some(Change::Opened);
    };
    let same_remedy = before.remedy() == after.remedy();
    if after.is_manual() && (before.until() != after.until() || !same_remedy) {
        return Some(Change::Opened);
    }
    if !same_remedy {
        return Some(if after.is_full_bypass() {
            Change::Widened
        } else {
            Change::Narrowed
        });
    }
    if !after.is_manual() && before.holder != after.holder {
        return Some(Change::TookOver {
            from: before.holder.clone(),
        });
    }
    (before.extent != after.extent).then_some(Change::Rescoped)
}
