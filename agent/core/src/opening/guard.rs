//! Whose reverts the guard should refuse.
//!
//! The guard is an admission policy, which unlike a webhook does apply to webhook configurations. It is
//! made only for a backend's own ServiceAccounts, after they have undone an opening. It does nothing to a
//! configuration that is closed, and anyone removes it once it has no opening to hold.

use std::collections::BTreeSet;
use std::time::Duration;

use super::next::{Judged, Next};
use crate::diagnosis::diagnose::Diagnosis;
use crate::model::{Gather, Guard, GuardState, Namespace, Situation};
use crate::outage::state::State;
use crate::plan::event::SkipReason;
use crate::plan::write::Write;
use crate::timing::{RARE_READ, TAKEOVER};

/// How long a guard with no opening to hold is kept, since whoever made it may be about to open.
const GUARD_IDLE: Duration = Duration::from_secs(10);

/// `released` are the owners that it need not hold once nothing of theirs is open.
pub fn write(
    judged: &[Judged],
    released: &BTreeSet<Namespace>,
    state: &State,
    situation: Situation,
) -> Option<Write> {
    let guard = state.guard.current(situation.world)?;
    if !guard.is_writable() {
        return None;
    }
    let present = guard.owners();
    let mut owners = present.clone();
    owners.retain(|owner, _| {
        !released.contains(owner) || of_owner(owner, judged).any(|one| one.is_open())
    });
    for one in judged.iter().filter(|one| is_wanted_for(one)) {
        if let Some(backend_namespace) = &one.diagnosis.backend_namespace
            && let Some(accounts) = one.diagnosis.owners(situation.world)
        {
            owners
                .entry(backend_namespace.clone())
                .or_default()
                .extend(accounts);
        }
    }
    for one in judged
        .iter()
        .filter(|one| one.diagnosis.timers.revert_loop.gives_way())
    {
        owners.retain(|owner, _| one.diagnosis.backend_namespace.as_ref() != Some(owner));
    }
    let is_as_wanted = if owners.is_empty() {
        !guard.exists()
    } else {
        owners == present && guard.is_bound
    };
    (!is_as_wanted).then(|| Write::Guard {
        stored: guard.clone(),
        owners,
    })
}

fn is_wanted_for(one: &Judged) -> bool {
    let revert_loop = &one.diagnosis.timers.revert_loop;
    let is_about_to_open = match one.next {
        Next::Leave(SkipReason::AwaitsGuard) | Next::Open(_) | Next::Hold(_) => true,
        Next::Leave(SkipReason::RevertLoop) => !revert_loop.was_guarded,
        _ => false,
    };
    revert_loop.guard_state == GuardState::Wanted && is_about_to_open
}

/// The webhooks whose backends are in this namespace.
pub fn of_owner<'a>(
    owner: &Namespace,
    judged: &'a [Judged],
) -> impl Iterator<Item = &'a Diagnosis<'a>> {
    let all = judged.iter().map(|one| &one.diagnosis);
    all.filter(move |one| one.backend_namespace.as_ref() == Some(owner))
}

/// The owners whose webhooks this agent has closed, or that have had nothing open for a while.
pub fn released(judged: &[Judged], state: &State, situation: Situation) -> BTreeSet<Namespace> {
    let is_released = |owner: &Namespace| {
        let needed = state.guard.last_needed(owner);
        let reverted = of_owner(owner, judged)
            .filter_map(|one| one.track.closed_by_other)
            .max();
        of_owner(owner, judged).any(|one| one.track.closed_by_us >= needed)
            || situation.now.has_lasted(needed.max(reverted), GUARD_IDLE)
    };
    let owners = situation
        .world
        .guard()
        .map(Guard::owners)
        .unwrap_or_default();
    owners.into_keys().filter(is_released).gather()
}

/// Whether an agent should be reading it. Whoever made one may have died, so it looks now and then.
pub fn is_watched(judged: &[Judged], state: &State, situation: Situation) -> bool {
    let Situation { world, now, .. } = situation;
    let read = state.guard.last_read;
    let may_have_one = |Judged { diagnosis, .. }: &Judged| {
        diagnosis.timers.revert_loop.has_begun(now) || Some(diagnosis.track.changed) > read
    };
    world.guard().is_some_and(|guard| guard.exists())
        || state.guard.is_unsettled()
        // A request that its sender gave up on may still create it.
        || now.within(state.guard.last_active, TAKEOVER)
        || !now.within(read, RARE_READ)
        || judged.iter().any(may_have_one)
}
