//! The time limits of a drop, a delete and a person's opening.

use super::facts::Facts;
use crate::model::{Extent, Opening, Probe, Situation, Timers, seconds_between, unix_after};
use crate::outage::scale_down::has_ended;
use crate::timing::SKEW;

/// How much is left of the one automatic drop or delete that an outage is allowed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FullBypass {
    Unused,
    Since(i64),
    Spent,
}

/// The record, the ledger and our own memory each know of it, and an owner can erase only the first.
pub fn of(facts: &Facts, situation: Situation) -> FullBypass {
    let Situation {
        policy, world, now, ..
    } = situation;
    let remembered = &facts.track.outage;
    let outage = world.ledger().outage(&facts.id);
    let automatic = facts.opening().filter(|opening| !opening.is_manual());
    let is_narrowed = automatic
        .is_some_and(|opening| !opening.is_full_bypass() && opening.full_bypass_since.is_some());
    if is_narrowed || remembered.is_full_bypass_spent || outage.is_some_and(|outage| outage.spent) {
        return FullBypass::Spent;
    }
    if automatic.is_some_and(|opening| has_done_its_work(opening, facts, situation)) {
        return FullBypass::Spent;
    }
    let known = [
        automatic.and_then(|opening| opening.full_bypass_since),
        outage.and_then(|outage| outage.full_bypass_since),
        remembered.full_bypass_since.map(|since| since.unix),
    ];
    let Some(since) = known.into_iter().flatten().min() else {
        let is_unexplained = automatic.is_some_and(Opening::is_full_bypass);
        let is_forbidden = policy.allows_full_bypass() && policy.max_drop.is_zero();
        return if is_unexplained || is_forbidden {
            FullBypass::Spent
        } else {
            FullBypass::Unused
        };
    };
    // The wall clock carries the limit across restarts, and our own timer across a clock that jumps back.
    let is_over = policy.max_drop.is_zero()
        || now.has_reached_unix(unix_after(since, policy.max_drop))
        || seconds_between(now.unix, since) > SKEW
        || now.has_lasted(
            remembered.full_bypass_since.map(|since| since.tick),
            policy.max_drop,
        );
    if is_over {
        FullBypass::Spent
    } else {
        FullBypass::Since(since)
    }
}

/// Whatever is still needed, an exemption lets through.
fn has_done_its_work(opening: &Opening, facts: &Facts, situation: Situation) -> bool {
    let Situation { world, now, .. } = situation;
    if facts.streak.is_none() || facts.lacks_endpoints() {
        return false;
    }
    match opening.extent {
        Extent::Exempt(_) => false,
        Extent::Drop => facts.answers(now),
        // A backend with a new CA fails the probe until it has a configuration to write that CA into.
        Extent::Delete => {
            let speaks_tls = matches!(
                facts.probe,
                Some(
                    Probe::Passed { .. } | Probe::BadCertificate(_) | Probe::WantsClientCertificate
                )
            );
            speaks_tls
                && world
                    .cluster()
                    .is_some_and(|cluster| cluster.keeps_conditions)
        }
    }
}

/// Whether a manual opening or a full bypass is past its time.
pub fn is_overdue(facts: &Facts, full_bypass: FullBypass, now: &Timers) -> bool {
    let Some(opening) = facts.opening() else {
        return false;
    };
    match opening.until() {
        Some(until) => has_ended(
            opening.asked.or(opening.since).unwrap_or(until),
            until,
            facts.track.opened,
            now,
        ),
        None => opening.is_full_bypass() && full_bypass == FullBypass::Spent,
    }
}
