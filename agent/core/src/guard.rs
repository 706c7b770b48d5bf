//! Whose reverts the guard should refuse.
//!
//! The guard is an admission policy, which unlike a webhook does apply to webhook configurations. It is
//! made only for a backend's own ServiceAccounts, after they have undone an opening. It does nothing to a
//! configuration that is closed, and anyone removes it once it has no opening to hold.

use crate::{
    contest::Defence,
    event::Restraint,
    intent::Intent,
    lifecycle::{Judged, Next},
    memory::Memory,
    model::Namespace,
    situation::Situation,
    timing::{GUARD_IDLE, RBAC_READ, TAKEOVER},
    write::Write,
};

pub(crate) fn write(judged: &[Judged], memory: &Memory, situation: Situation) -> Option<Write> {
    let guard = memory.guard.current(situation.world)?;
    if !guard.is_writable() {
        return None;
    }
    let present = guard.owners();
    let mut owners = present.clone();
    owners.retain(|owner, _| !has_served(owner, judged, memory, situation));
    for one in judged.iter().filter(|one| is_wanted_for(one)) {
        if let Some(home) = &one.diagnosis.home
            && let Some(accounts) = one.diagnosis.owners(situation.world)
        {
            owners.entry(home.clone()).or_default().extend(accounts);
        }
    }
    for one in judged
        .iter()
        .filter(|one| one.diagnosis.timers.contest.gives_way())
    {
        owners.retain(|owner, _| one.diagnosis.home.as_ref() != Some(owner));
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
    let contest = &one.diagnosis.timers.contest;
    let is_about_to_open = match one.next {
        Next::Leave(Restraint::AwaitsGuard) | Next::Open(_) | Next::Hold(_) => true,
        Next::Leave(Restraint::Contested) => !contest.was_guarded,
        _ => false,
    };
    contest.defence == Defence::Wanted && is_about_to_open
}

fn has_served(owner: &Namespace, judged: &[Judged], memory: &Memory, situation: Situation) -> bool {
    let Situation { intent, now, .. } = situation;
    let mut own = judged
        .iter()
        .map(|one| &one.diagnosis)
        .filter(|one| one.home.as_ref() == Some(owner));
    if own.clone().any(|one| one.is_open()) {
        return false;
    }
    let needed = memory.guard.last_needed(owner);
    match intent {
        Intent::Close(close) if close.everything => true,
        Intent::Pause(_) => false,
        Intent::Open(_) | Intent::Close(_) => own.any(|one| intent.names(&one.id)),
        // Whoever made it may be about to open.
        Intent::Heal => {
            own.any(|one| one.track.closed_by_us >= needed) || now.has_lasted(needed, GUARD_IDLE)
        }
    }
}

/// Whether an agent should be reading it. Whoever made one may have died, so it looks now and then.
pub(crate) fn is_watched(judged: &[Judged], memory: &Memory, situation: Situation) -> bool {
    let Situation { world, now, .. } = situation;
    let read = memory.guard.last_read;
    let may_have_one = |Judged { diagnosis, .. }: &Judged| {
        diagnosis.timers.contest.has_begun(now) || Some(diagnosis.track.changed) > read
    };
    world.guard().is_some_and(|guard| guard.exists())
        || memory.guard.is_unsettled()
        // A request that its sender gave up on may still create it.
        || now.within(memory.guard.last_active, TAKEOVER)
        || !now.within(read, RBAC_READ)
        || judged.iter().any(may_have_one)
}
