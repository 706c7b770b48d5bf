//! The next state of one webhook.
//!
//! ```text
//!            stuck                 --drop-after
//!   closed --------> exempted <-----------------> dropped or deleted
//!     ^                 |     --max-drop, --for         |
//!     +-----------------+-------------------------------+
//!          the backend answers, or the owner reverts
//! ```

use std::time::Duration;

use super::{
    Policy,
    diagnose::{Case, SETTLE},
    expression::DROP,
    memory::{Health, elapsed},
};
use crate::model::{Now, Opening, Remedy, Stored, Webhook, Wiring, World, seconds_between};

const BEAT: Duration = Duration::from_secs(30);
const TAKEOVER: Duration = Duration::from_secs(120);
/// How long an opening past its time may wait for the observations that would narrow it.
const OVERTIME: Duration = Duration::from_secs(15);
/// Clocks of two nodes may differ by this many seconds.
const SKEW: i64 = 60;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Verdict {
    /// Closed, and staying so.
    Leave(Restraint),
    Open(Opening),
    /// Open, and ours to keep open as this.
    Hold(Opening),
    /// Open, and not ours to change now.
    Respect,
    Close,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Restraint {
    Unobserved,
    Answers,
    NoFailedCall,
    FailsOpen,
    NothingVital,
    Protected,
    NotYetStuck,
    RemedyNone,
    Refused(String),
    Contested,
}

pub(super) fn judge(case: &Case, policy: &Policy, world: &World, now: Now) -> Verdict {
    if case.is_open() {
        judge_open(case, policy, world, now)
    } else {
        judge_closed(case, policy, now)
    }
}

fn judge_closed(case: &Case, policy: &Policy, now: Now) -> Verdict {
    let refusal = case
        .timers
        .refusal
        .as_ref()
        .filter(|refusal| now.since(refusal.at) < refusal.pause);
    Verdict::Leave(if case.streak.is_none() {
        Restraint::Unobserved
    } else if !case.is(Health::Down)
        && !case.stuck
        && (case.cycle.is_none() || case.failure.is_none())
    {
        Restraint::Answers
    } else if case.failure.is_none() {
        Restraint::NoFailedCall
    } else if !case.obstructs(now) {
        Restraint::FailsOpen
    } else if case.blocks.is_none() {
        Restraint::NothingVital
    } else if policy.protects(case.config, case.webhook) {
        Restraint::Protected
    } else if !case.stuck {
        Restraint::NotYetStuck
    } else if policy.remedy == Remedy::None {
        Restraint::RemedyNone
    } else if case.config.record == Stored::Newer {
        Restraint::Refused("a later release of unwedge manages it".into())
    } else if let Some(refusal) = refusal {
        Restraint::Refused(refusal.why.clone())
    } else if case.timers.must_wait_for_owner(now) {
        Restraint::Contested
    } else {
        return Verdict::Open(first_opening(case, policy, now));
    })
}

fn first_opening(case: &Case, policy: &Policy, now: Now) -> Opening {
    let spent = elapsed(case.timers.wide_since, policy.max_drop, now) || policy.max_drop.is_zero();
    // Deleting would take a protected neighbour, or someone's manual opening, along.
    let must_stay =
        |other: &Webhook| other.condition().is_some() || policy.protects(case.config, other);
    let entangled = policy.remedy == Remedy::Delete && case.config.webhooks.iter().any(must_stay);
    let remedy = if spent || entangled || case.is_orphaned() {
        Remedy::Exempt
    } else {
        policy.remedy
    };
    let wide_since = (remedy.is_wide() || spent).then_some(now.unix);
    Opening {
        wide_since,
        ..Opening::new(remedy, &policy.node, now)
    }
}

fn judge_open(case: &Case, policy: &Policy, world: &World, now: Now) -> Verdict {
    if case.carrier().record == Stored::Newer {
        return Verdict::Respect;
    }
    let current = current_opening(case, now);
    if current.until.is_some() && !is_over(case, &current, policy, Duration::ZERO, now) {
        // Signing it tells the command that an agent will end it.
        let unsigned = current.holder.is_empty();
        return if unsigned {
            Verdict::Hold(Opening {
                holder: policy.node.clone(),
                ..current
            })
        } else {
            Verdict::Respect
        };
    }
    let unchanged_since = case.timers.unchanged.as_ref().map(|(_, since)| *since);
    if current.until.is_none()
        && !may_take(&current, policy, elapsed(unchanged_since, TAKEOVER, now))
    {
        return Verdict::Respect;
    }

    let over = is_over(case, &current, policy, Duration::ZERO, now);
    if case.streak.is_none() {
        let give_up = is_over(case, &current, policy, OVERTIME, now)
            && elapsed(case.timers.open_since, OVERTIME, now);
        return if give_up {
            Verdict::Close
        } else {
            Verdict::Respect
        };
    }
    let published = case
        .backend
        .is_some_and(|backend| !backend.lacks_endpoints())
        && world
            .cluster
            .as_ref()
            .is_some_and(|cluster| cluster.api.ready > 0);
    let manual_and_needless =
        current.until.is_some() && (case.is(Health::Up) || case.blocks.is_none());
    let protected = policy.protects(case.config, case.webhook);
    if case.answers(now) && published
        || manual_and_needless
        || protected
        || elapsed(case.timers.harmless_since, SETTLE, now)
    {
        return Verdict::Close;
    }
    if policy.remedy == Remedy::None {
        return if over {
            Verdict::Close
        } else {
            Verdict::Respect
        };
    }

    let mut next = Opening {
        holder: policy.node.clone(),
        until: None,
        ..current.clone()
    };
    let may_be_wide = policy.remedy.is_wide() || policy.drop_after.is_some();
    if over || current.remedy.is_wide() && (!may_be_wide || case.is_orphaned()) {
        next.remedy = Remedy::Exempt;
        next.wide_since.get_or_insert(now.unix);
    } else if should_widen(case, &current, policy, world, now) {
        next.remedy = Remedy::Drop;
        next.wide_since = Some(now.unix);
    }
    if elapsed(unchanged_since, BEAT, now) {
        next.beat = next.beat.wrapping_add(1);
    }
    Verdict::Hold(next)
}

fn may_take(opening: &Opening, policy: &Policy, abandoned: bool) -> bool {
    opening.holder == policy.node || opening.holder.is_empty() || abandoned
}

/// Whether this agent may remove a backup whose original exists.
pub(super) fn may_discard(
    opening: Option<&Opening>,
    policy: &Policy,
    unchanged_for: Duration,
) -> bool {
    opening.is_none_or(|opening| opening.until.is_none() && may_take(opening, policy, false))
        || unchanged_for >= TAKEOVER
}

/// The condition is the state; the record only explains it, and may be missing or out of date.
pub(super) fn current_opening(case: &Case, now: Now) -> Opening {
    let remedy = match case.webhook.condition() {
        _ if case.backup.is_some() => Remedy::Delete,
        Some(DROP) => Remedy::Drop,
        _ => Remedy::Exempt,
    };
    case.opening()
        .map_or(Opening::new(remedy, "", now), |opening| Opening {
            remedy,
            ..opening.clone()
        })
}

/// Whether a manual or wide opening is `grace` past its time by either clock. The wall clock carries the
/// limit across restarts, and our own timer carries it across a wall clock that jumps back.
fn is_over(case: &Case, opening: &Opening, policy: &Policy, grace: Duration, now: Now) -> bool {
    if let Some(until) = opening.until {
        return now.unix >= until && seconds_between(until, now.unix) >= grace
            || elapsed(
                case.timers.open_since,
                seconds_between(opening.since, until).saturating_add(grace),
                now,
            );
    }
    let limit = policy.max_drop + grace;
    opening.remedy.is_wide()
        && (elapsed(case.timers.wide_since, limit, now)
            || opening.wide_since.is_none_or(|since| {
                seconds_between(since, now.unix) >= limit || since > now.unix.saturating_add(SKEW)
            }))
}

fn should_widen(case: &Case, opening: &Opening, policy: &Policy, world: &World, now: Now) -> bool {
    let could_start = case.backend.is_some_and(|backend| match backend.wiring {
        Wiring::Host { .. } => true,
        Wiring::ClusterIp(_) => {
            !backend.ready.is_empty() || backend.replicas.is_some_and(|replicas| replicas > 0)
        }
        Wiring::Unusable(_) | Wiring::ServiceMissing => false,
    });
    policy
        .drop_after
        .is_some_and(|after| elapsed(case.timers.open_since, after, now))
        && opening.wide_since.is_none()
        && case.timers.wide_since.is_none()
        && case.is(Health::Down)
        && could_start
        && world
            .cluster
            .as_ref()
            .is_some_and(|cluster| cluster.nodes.any_schedulable)
}
