//! One step: the stages of the core, in order.

use std::collections::BTreeSet;

use crate::{
    conditions,
    diagnose::diagnose,
    event::{Condition, Event, Restraint},
    finding::{self, Finding},
    gather::Gather,
    guard, ledger,
    lifecycle::{self, Judged, Next},
    memory::Memory,
    model::{Address, Now, Pause, Source},
    policy::Policy,
    progress::{self, Failure, Pending},
    proof, reconcile,
    recovery::{self, Nudges},
    restart,
    situation::Situation,
    stops::{self, StopPhase, StopStatus},
    streak::Health,
    timing::SETTLE,
    track::OutageTimers,
    uncordon, watch,
    write::Write,
};

#[derive(Debug)]
pub struct Plan {
    /// To be made in this order.
    pub writes: Vec<Write>,
    pub nudges: Nudges,
    pub watch: BTreeSet<Source>,
    /// Something has changed, so what is watched is worth reading again now.
    pub refresh: bool,
    /// Timers are running, so another step is due soon even if nothing changes.
    pub is_busy: bool,
    pub events: Vec<Event>,
    pub conditions: Vec<Condition>,
    /// One for each webhook that is being looked at.
    pub findings: Vec<Finding>,
    /// How many Deployments we have stopped.
    pub stopped: usize,
    pub pause: Option<Pause>,
    pub progress: Result<Pending, Failure>,
}

/// Decides what to do about the world as it is now.
pub fn step(situation: Situation, memory: &mut Memory) -> Plan {
    let Situation { world, now, .. } = situation;
    memory.pause.observe(world, now);
    let pause = memory.pause.in_force(now).cloned();
    let policy = &Policy {
        is_paused: pause.is_some(),
        ..situation.policy.clone()
    };
    let situation = Situation {
        policy,
        ..situation
    };
    let news = memory.observe(situation);
    let stops = news.stops;
    let judge = |diagnosis| Judged {
        next: lifecycle::next(&diagnosis, situation),
        diagnosis,
    };
    let diagnoses = diagnose(situation, memory, &stops);
    let judged: Vec<Judged> = diagnoses.into_iter().map(judge).collect();
    let well = well_backends(&judged, now);

    let mut wanted = Vec::from_iter(ledger::write(&judged, &stops, &well, memory, situation));
    wanted.extend(guard::write(&judged, memory, situation));
    wanted.extend(reconcile::configurations(&judged, memory, situation));
    wanted.extend(
        stops
            .iter()
            .filter_map(|status| stops::write(status, situation)),
    );
    let restarts = restart::plan(&judged, memory, situation);
    wanted.extend(restarts.writes);
    wanted.extend(uncordon::write(&judged, situation));

    let lapses = memory.enforcement.lapses(world, now);
    let advance = recovery::advance(&judged, memory, situation);
    let findings: Vec<Finding> = judged
        .iter()
        .map(|one| finding::of(one, &memory.outages, situation))
        .collect();
    let mut conditions = conditions::evidence(&judged, world);
    conditions.extend(conditions::of_webhooks(&judged, &findings));
    conditions.extend(
        wanted
            .iter()
            .filter_map(|write| conditions::of_upkeep(write, &memory.attempts)),
    );
    conditions.extend(advance.conditions);
    conditions.extend(lapses);
    conditions.extend(
        pause
            .as_ref()
            .map(|pause| Condition::Paused { until: pause.until }),
    );
    conditions.extend(conditions::beyond_our_reach(situation));
    conditions.extend(unproven_stops(&stops, memory, situation));

    let mut watch = watch::sources(&judged, &stops, situation);
    watch.extend(restarts.sources);
    if guard::is_watched(&judged, memory, situation) {
        watch.insert(Source::Guard);
    }
    let is_busy = watch.iter().any(|source| *source != Source::Grants)
        || !wanted.is_empty()
        || memory.outages.statuses().next().is_some()
        || world.ledger.is_some() && world.unreadable_ledger().is_none()
        || !world.backups.is_empty()
        || now.within(memory.unproven_since, SETTLE);
    let is_stopped =
        |status: &&StopStatus| !matches!(status.phase, StopPhase::Starting | StopPhase::Over);
    let plan = Plan {
        writes: reconcile::admit(&wanted, &judged, memory, situation),
        nudges: advance.nudges,
        watch,
        refresh: news.has_ledger_changed || !news.events.is_empty(),
        is_busy,
        events: news.events.into_iter().chain(advance.events).collect(),
        conditions,
        findings,
        stopped: stops.iter().filter(is_stopped).count(),
        pause,
        progress: progress::of(&judged, &stops, &wanted, &memory.attempts, situation),
    };
    remember(&judged, &well, memory, now);
    plan
}

/// The backends whose outage, if they had one, is over.
fn well_backends<'a>(judged: &[Judged<'a>], now: Now) -> BTreeSet<&'a Address> {
    let mut well: BTreeSet<&Address> = judged.iter().map(|one| one.diagnosis.address()).gather();
    for Judged { diagnosis, next } in judged {
        if *next != Next::Leave(Restraint::Answers)
            || !diagnosis.answers(now)
            || diagnosis.failed_within(SETTLE, now)
        {
            well.remove(diagnosis.address());
        }
    }
    well
}

/// A mark and its proof are read apart, so a mark must be without one for a while.
fn unproven_stops(
    stops: &[StopStatus],
    memory: &mut Memory,
    situation: Situation,
) -> Option<Condition> {
    let now = situation.now;
    let proven: Vec<_> = stops.iter().map(|status| status.stop.clone()).collect();
    let unproven = proof::unproven(&proven, situation.world);
    memory.unproven_since = now.true_since(!unproven.is_empty(), memory.unproven_since);
    now.has_lasted(memory.unproven_since, SETTLE)
        .then_some(Condition::UnprovenStops(unproven))
}

/// Stores the timers, and resets those of the backends that are well.
fn remember(judged: &[Judged], well: &BTreeSet<&Address>, memory: &mut Memory, now: Now) {
    for Judged { diagnosis, .. } in judged {
        if diagnosis.is(Health::Down) || diagnosis.is_open() || diagnosis.stop.is_some() {
            memory.enforcement.note_trouble(diagnosis.placed, now);
        }
        let timers = memory.tracks.timers_mut(&diagnosis.id);
        *timers = if well.contains(diagnosis.address()) {
            OutageTimers::default()
        } else {
            diagnosis.timers.clone()
        };
    }
    let diagnosed: BTreeSet<_> = judged.iter().map(|one| &one.diagnosis.id).gather();
    memory.tracks.prune(|id| diagnosed.contains(id), now);
}
