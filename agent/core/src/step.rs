//! One step: the stages of the core, in order.

use std::collections::BTreeSet;

use crate::diagnosis::diagnose::diagnose;
use crate::model::{Address, Gather, Pause, Policy, Situation, Source, Tick, Timers};
use crate::opening::next::{Judged, Next};
use crate::opening::{guard, ledger, lifecycle, recovery, restart, uncordon};
use crate::outage::proof;
use crate::outage::scale_down::{self, ScaleDownPhase, ScaleDownStatus};
use crate::outage::state::State;
use crate::outage::streak::Health;
use crate::outage::track::OutageTimers;
use crate::plan::event::{Condition, Event, SkipReason};
use crate::plan::write::Write;
use crate::reads;
use crate::reconcile::{Wanted, admit, reconcile};
use crate::status::finding::{self, Finding};
use crate::status::{conditions, controllers};
use crate::timing::{SETTLE, START_UP};

#[derive(Debug, Default)]
pub struct Plan {
    /// To be made in this order.
    pub writes: Vec<Write>,
    /// What the next step needs to have been read.
    pub reads: BTreeSet<Source>,
    /// Something has changed, so those are worth reading again now.
    pub refresh: bool,
    /// Until then, another step on the same world would change nothing.
    pub wake_at: Option<Tick>,
    pub events: Vec<Event>,
    pub conditions: Vec<Condition>,
    /// One for each webhook that is being looked at.
    pub findings: Vec<Finding>,
    /// How many Deployments we have scaled to 0.
    pub stopped: usize,
    pub pause: Option<Pause>,
}

/// Decides what the agent does about the world as it is now.
pub fn step(situation: Situation, state: &mut State) -> Plan {
    let Situation { world, now, .. } = situation;
    state.pause.observe(world, now);
    let pause = state.pause.in_force(now).cloned();
    let policy = &Policy {
        is_paused: pause.is_some(),
        ..situation.policy.clone()
    };
    let situation = Situation {
        policy,
        ..situation
    };

    let mut events = Vec::new();
    let has_ledger_changed = state.observe(situation, &mut events);
    let proven = state.scale_downs.proven(situation);
    let scale_downs = state.scale_downs.observe(proven, situation, &mut events);
    let refresh = has_ledger_changed || !events.is_empty();

    let judge = |diagnosis| Judged {
        next: lifecycle::next(&diagnosis, situation),
        diagnosis,
    };
    let diagnoses = diagnose(situation, state, &scale_downs);
    let judged: Vec<Judged> = diagnoses.into_iter().map(judge).collect();
    let well = well_backends(&judged, now);

    let wanted = Wanted {
        webhooks: &judged,
        scale_downs: &scale_downs,
        ledger: ledger::wanted(&judged, &well, state, situation),
        released: guard::released(&judged, state, situation),
        discards_backups: false,
    };
    let mut writes = reconcile(&wanted, state, situation);
    writes.extend(
        scale_downs
            .iter()
            .filter_map(|status| scale_down::acknowledge(status, situation)),
    );
    let restarts = restart::plan(&judged, state, situation);
    writes.extend(restarts.writes);
    writes.extend(uncordon::write(&judged, situation));

    let lapses = state.enforcement.lapses(world, now);
    let advance = recovery::advance(&judged, state, situation);
    writes.extend(state.requeues.writes());
    events.extend(advance.events);

    let finding = |one| finding::of(one, &state.outages, situation);
    let findings: Vec<Finding> = judged.iter().map(finding).collect();
    let mut conditions = conditions::evidence(&judged, world);
    conditions.extend(conditions::of_webhooks(&judged, &findings, now));
    conditions.extend(
        writes
            .iter()
            .filter_map(|write| conditions::of_upkeep(write, &state.budgets)),
    );
    conditions.extend(advance.conditions);
    conditions.extend(lapses);
    conditions.extend(
        pause
            .iter()
            .map(|pause| Condition::Paused { until: pause.until }),
    );
    conditions.extend(conditions::beyond_our_reach(situation));
    conditions.extend(state.unlisted.observe(world, now));
    conditions.extend(controllers_down(&findings, state, situation));
    conditions.extend(unproven_scale_downs(&scale_downs, state, situation));

    let mut reads = reads::sources(&judged, &scale_downs, situation);
    reads.extend(restarts.sources);
    reads.extend(guard::is_watched(&judged, state, situation).then_some(Source::Guard));

    let writes = admit(&writes, state, situation);
    remember(&judged, &well, state, now);
    let is_stopped = |status: &&ScaleDownStatus| {
        !matches!(
            status.phase,
            ScaleDownPhase::Starting | ScaleDownPhase::Over
        )
    };
    Plan {
        writes,
        reads,
        refresh,
        wake_at: now.wake_at(),
        events,
        conditions,
        findings,
        stopped: scale_downs.iter().filter(is_stopped).count(),
        pause,
    }
}

/// The backends whose outage, if they had one, is over.
pub fn well_backends<'a>(judged: &[Judged<'a>], now: &Timers) -> BTreeSet<&'a Address> {
    let mut well: BTreeSet<&Address> = judged.iter().map(|one| one.diagnosis.address()).gather();
    for Judged { diagnosis, next } in judged {
        if *next != Next::Leave(SkipReason::Answers)
            || !diagnosis.answers(now)
            || diagnosis.failed_within(SETTLE, now)
        {
            well.remove(diagnosis.address());
        }
    }
    well
}

/// Their Leases lapse at every boot, so without a cause that must have lasted.
fn controllers_down(
    findings: &[Finding],
    state: &mut State,
    situation: Situation,
) -> Option<Condition> {
    let Situation { world, now, .. } = situation;
    state.leaderless_since = now.true_since(world.is_leaderless(), state.leaderless_since);
    let down = controllers::down(findings, world)?;
    (down.cause.is_some() || now.has_lasted(state.leaderless_since, START_UP))
        .then_some(Condition::ControllersDown(down))
}

/// A mark and its proof are read apart, so a mark must be without one for a while.
fn unproven_scale_downs(
    scale_downs: &[ScaleDownStatus],
    state: &mut State,
    situation: Situation,
) -> Option<Condition> {
    let now = situation.now;
    let proven: Vec<_> = scale_downs
        .iter()
        .map(|status| status.scale_down.clone())
        .collect();
    let unproven = proof::unproven(&proven, situation.world);
    state.unproven_since = now.true_since(!unproven.is_empty(), state.unproven_since);
    now.has_lasted(state.unproven_since, SETTLE)
        .then_some(Condition::UnprovenScaleDowns(unproven))
}

/// Stores the timers, and resets those of the backends that are well.
pub fn remember(judged: &[Judged], well: &BTreeSet<&Address>, state: &mut State, now: &Timers) {
    for Judged { diagnosis, .. } in judged {
        if diagnosis.is(Health::Down) || diagnosis.is_open() || diagnosis.scale_down.is_some() {
            state.enforcement.note_trouble(diagnosis.placed, now);
        }
        let timers = if well.contains(diagnosis.address()) {
            OutageTimers::default()
        } else {
            diagnosis.timers.clone()
        };
        let outage = state.outages.of(diagnosis.address());
        // The diagnosis went by these as they were, so it may come out otherwise at once.
        if timers != diagnosis.track.outage
            || outage.map(|outage| outage.status).unwrap_or_default() != diagnosis.outage
        {
            now.wake_by(now.tick);
        }
        *state.tracks.timers_mut(&diagnosis.id) = timers;
    }
    let diagnosed: BTreeSet<_> = judged.iter().map(|one| &one.diagnosis.id).gather();
    state.tracks.prune(|id| diagnosed.contains(id), now);
}
