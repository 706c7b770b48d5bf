//! The three questions: is a webhook failing, is it blocking, and is it stuck?
//!
//! Only a webhook that something points at is diagnosed, so a healthy cluster costs nothing. Evidence
//! nominates, and only our own probe decides. A [`Diagnosis`] changes nothing: the timers that it has
//! advanced are stored by the step.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{
    attempts::Setback,
    blocking::{
        exemption::Exemption,
        namespaces,
        vital::{Blocked, VitalWrite},
    },
    event::Cycle,
    intent::Intent,
    memory::Memory,
    model::{
        Address, Backend, Failure, Namespace, Now, Placed, Probe, Route, Target, Tick, WebhookId,
        World, seconds_between,
    },
    phase::{Opening, Phase},
    proof,
    situation::Situation,
    stops::{StopPhase, StopStatus, has_ended},
    streak::{Health, Streak},
    timing::{CONTEST, LOOKBACK, RELAPSE, SETTLE, SILENCE, SKEW, STILL_FAILING},
    track::{OutageTimers, Track},
    write::{Object, Purpose},
};

/// What is known of one webhook, apart from the others.
pub struct Facts<'a> {
    pub id: WebhookId,
    pub placed: Placed<'a>,
    pub track: Track,
    /// The latest failed call to this webhook, or to another on its backend.
    pub failure: Option<&'a Failure>,
    pub backend: Option<&'a Backend>,
    pub probe: Option<&'a Probe>,
    /// Whether the namespaces that it is judged by have been read.
    pub is_surveyed: bool,
    /// `None` until everything needed for a diagnosis has been observed.
    pub streak: Option<Streak>,
    /// Where the stop of its backend stands, if there is one.
    pub stop: Option<StopPhase>,
    /// The last try to open its configuration, if that failed.
    pub setback: Option<Setback>,
    pub is_backing_off: bool,
    /// Since when the pods that a person is stopping have been gone.
    pub all_stopped_since: Option<Tick>,
}

pub struct Diagnosis<'a> {
    facts: Facts<'a>,
    pub exemption: Exemption,
    pub blocks: Option<VitalWrite>,
    pub cycle: Option<Cycle>,
    pub is_stuck: bool,
    pub wide: Wide,
    pub timers: OutageTimers,
}

impl<'a> std::ops::Deref for Diagnosis<'a> {
    type Target = Facts<'a>;

    fn deref(&self) -> &Facts<'a> {
        &self.facts
    }
}

/// How much is left of the one automatic drop or delete that an outage is allowed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wide {
    Unused,
    Since(i64),
    Spent,
}

impl<'a> Facts<'a> {
    pub fn address(&self) -> &'a Address {
        &self.placed.webhook.target.address
    }

    pub fn opening(&self) -> Option<&Opening> {
        self.track.phase.opening()
    }

    pub fn is_open(&self) -> bool {
        self.opening().is_some()
    }

    pub fn is_open_by_hand(&self) -> bool {
        self.opening().is_some_and(Opening::is_manual)
    }

    pub fn is(&self, health: Health) -> bool {
        self.streak.is_some_and(|streak| streak.health == health)
    }

    /// A call has failed, or the write that scales its backend back is about to.
    pub fn is_nominated(&self) -> bool {
        self.failure.is_some() || self.stop == Some(StopPhase::Due)
    }

    pub fn is_orphaned(&self) -> bool {
        self.backend.is_some_and(Backend::is_gone)
    }

    pub fn lacks_endpoints(&self) -> bool {
        self.backend.is_some_and(Backend::lacks_endpoints)
    }

    /// Its Service may yet get an endpoint, and has not been seen with one.
    pub fn awaits_endpoints(&self) -> bool {
        self.backend.is_none() || self.lacks_endpoints() && !self.is_orphaned()
    }

    pub fn failed_within(&self, window: Duration, now: Now) -> bool {
        now.within(self.failure.map(|failure| failure.calls.last), window)
    }

    /// A fail-open webhook does harm only by making callers wait.
    pub fn obstructs(&self, now: Now) -> bool {
        if self.placed.webhook.fails_closed() || self.probe == Some(&Probe::Hangs) {
            return true;
        }
        let timed_out = self.failure.and_then(|failure| failure.logged_timeout);
        !self.is(Health::Down) && now.within(timed_out, STILL_FAILING)
    }

    /// The backend serves again, as far as this node can tell.
    pub fn answers(&self, now: Now) -> bool {
        self.streak.is_some_and(|streak| match streak.health {
            Health::Up => streak.length() >= SETTLE,
            Health::Unknown => streak.length() >= SETTLE && !self.failed_within(SILENCE, now),
            Health::Down => false,
        })
    }

    fn blocks_others(&self) -> bool {
        self.is(Health::Down)
            && (self.is_open() || self.failure.is_some() && self.placed.webhook.fails_closed())
    }
}

pub(crate) fn diagnose<'a>(
    situation: Situation<'a>,
    memory: &Memory,
    stops: &[StopStatus],
) -> Vec<Diagnosis<'a>> {
    let all = gather(situation, memory, stops);
    let is_chosen_and_down =
        |facts: &Facts| situation.intent.names(&facts.id) && facts.is(Health::Down);
    let dead = all
        .iter()
        .filter(|facts| facts.blocks_others() || is_chosen_and_down(facts));
    let dependencies =
        namespaces::dependencies(situation.world, dead.map(|facts| facts.placed.webhook));
    let mut diagnoses: Vec<Diagnosis> = all
        .into_iter()
        .map(|facts| examine(facts, &dependencies, situation))
        .collect();

    // The first failing mutating webhook hides all later ones, so a backend's webhooks open together.
    let stuck: BTreeSet<&Target> = diagnoses
        .iter()
        .filter(|one| one.is_stuck)
        .map(|one| &one.placed.webhook.target)
        .collect();
    let stuck_backends: BTreeSet<&Address> = stuck.iter().map(|target| &target.address).collect();
    for one in &mut diagnoses {
        one.is_stuck |= stuck.contains(&one.placed.webhook.target);
        one.is_stuck |= one.is(Health::Down) && stuck_backends.contains(one.address());
    }
    diagnoses
}

fn gather<'a>(situation: Situation<'a>, memory: &Memory, stops: &[StopStatus]) -> Vec<Facts<'a>> {
    let Situation {
        policy,
        intent,
        world,
        now,
    } = situation;
    let failures = latest_failures(world, memory, now);
    let mut all = Vec::new();
    for placed in world.webhooks() {
        let target = &placed.webhook.target;
        let id = placed.id();
        let failure = failures.get(&target.address).copied();
        let backend = world.backend(&target.address);
        let stop = stop_phase(placed, stops, situation);
        let is_pointed_at = failure.is_some()
            || backend.is_some()
            || stop.is_some()
            || placed.is_open()
            || intent.names(&id)
            || world.ledger().outage(&id).is_some();
        if !is_pointed_at {
            continue;
        }
        let is_surveyed = namespaces::to_read(&policy.recovery_namespaces, &target.address)
            .all(|name| world.namespaces.contains_key(&name));
        // A person decides for themselves that it is stuck, so a command need not read the nodes.
        let is_observed = is_surveyed && (world.cluster.is_some() || intent.is_by_hand());
        let object = Object::Configuration(id.parent());
        all.push(Facts {
            track: memory.tracks.get(&id),
            id,
            placed,
            failure,
            backend,
            probe: world.probes.get(target).map(|probe| &probe.value),
            is_surveyed,
            streak: if is_observed {
                memory.streaks.get(target).copied()
            } else {
                None
            },
            stop,
            setback: memory.attempts.setback(&object, Purpose::Open).cloned(),
            is_backing_off: memory.attempts.is_backing_off(&object, Purpose::Open, now),
            all_stopped_since: memory.all_stopped_since,
        });
    }
    all
}

/// The latest failed call that still nominates each backend.
fn latest_failures<'a>(
    world: &'a World,
    memory: &Memory,
    now: Now,
) -> BTreeMap<&'a Address, &'a Failure> {
    let mut latest: BTreeMap<&Address, &Failure> = BTreeMap::new();
    for Placed { webhook, .. } in world.webhooks() {
        let address = &webhook.target.address;
        let Some(failure) = world.failures.get(&webhook.name) else {
            continue;
        };
        let last = Some(failure.calls.last);
        let known = latest.get(address).map(|known| known.calls.last);
        if now.within(last, LOOKBACK) && last > memory.cleared.get(address).copied() && last > known
        {
            latest.insert(address, failure);
        }
    }
    latest
}

fn stop_phase(placed: Placed, stops: &[StopStatus], situation: Situation) -> Option<StopPhase> {
    // The first release's stops are found only by looking beside its openings.
    if let Intent::Heal = situation.intent
        && let Some((namespace, _)) = proof::manual_opening(placed, situation.policy)
        && !situation.world.deployments.contains_key(&namespace)
    {
        return Some(StopPhase::Unread);
    }
    let phases = stops
        .iter()
        .filter(|status| status.concerns(placed))
        .map(|status| status.phase);
    phases.filter(|phase| *phase != StopPhase::Over).min()
}

fn examine<'a>(
    facts: Facts<'a>,
    dependencies: &BTreeMap<Namespace, BTreeSet<Namespace>>,
    situation: Situation,
) -> Diagnosis<'a> {
    let Situation {
        policy,
        intent,
        world,
        now,
    } = situation;
    let mut recovery = namespaces::for_backend(&policy.recovery_namespaces, world, facts.address());
    if let Some(awaited) = facts
        .address()
        .namespace()
        .and_then(|own| dependencies.get(&own))
    {
        recovery.extend(awaited.iter().cloned());
    }
    let blocked = Blocked {
        webhook: facts.placed.webhook,
        world,
    };
    let scaling = facts.stop.and_then(|_| blocked.own_scaling(&recovery));
    let blocks = blocked.any_vital(&recovery).or(scaling.clone());
    let cycle = cycle(&facts, blocked.own_revival(&recovery).or(scaling), blocked);
    let wide = wide(&facts, situation);

    let mut timers = facts.track.outage.clone();
    timers.cycle_since = now.true_since(cycle.is_some(), timers.cycle_since);
    timers.harmless_since = now.true_since(
        facts.streak.is_some() && blocks.is_none(),
        timers.harmless_since,
    );
    timers.overdue_since = now.true_since(is_overdue(&facts, wide, now), timers.overdue_since);
    timers.is_wide_spent = wide == Wide::Spent;
    if let Wide::Since(unix) = wide {
        timers.wide_since.get_or_insert(Now { unix, ..now });
    }
    if facts.is_open() && now.since(facts.track.opened) >= CONTEST {
        timers.contest.is_on = false;
    }

    let mut diagnosis = Diagnosis {
        facts,
        exemption: Exemption {
            namespaces: recovery,
            drain: world.is_draining() || intent.is_by_hand(),
            uncordon: policy.uncordon,
        },
        blocks,
        cycle,
        is_stuck: false,
        wide,
        timers,
    };
    diagnosis.is_stuck = is_stuck(&diagnosis, policy.hold, now);
    diagnosis
}

/// `revival` is a write that the webhook blocks, and that its backend needs to get an endpoint.
fn cycle(facts: &Facts, revival: Option<VitalWrite>, blocked: Blocked) -> Option<Cycle> {
    let world = blocked.world;
    let backend = facts.backend?;
    // A probe that gets through proves that the maps are not what routes it.
    let is_unrouted =
        facts.is(Health::Down) && world.route(backend.cluster_ip()) == Some(Route::Backends(0));
    if let Some(write) = revival
        && (backend.lacks_endpoints() || is_unrouted)
    {
        return Some(Cycle::Backend(write));
    }
    (world.cluster()?.api.ready == 0 && blocked.api_endpoints().is_some()).then_some(Cycle::Api)
}

fn is_stuck(diagnosis: &Diagnosis, hold: Duration, now: Now) -> bool {
    let Some(streak) = diagnosis.streak else {
        return false;
    };
    if !diagnosis.is_nominated() || diagnosis.blocks.is_none() || !diagnosis.obstructs(now) {
        return false;
    }
    if streak.health != Health::Down {
        return now.has_lasted(diagnosis.timers.cycle_since, hold)
            && diagnosis.failed_within(STILL_FAILING, now);
    }
    let is_cycle = matches!(diagnosis.cycle, Some(Cycle::Backend(_)));
    let is_relapse = now.within(diagnosis.track.closed_by_us, RELAPSE);
    streak.probes >= 2 && (is_cycle || is_relapse || streak.length() >= hold)
}

/// The record, the ledger and our own memory each know of it, and an owner can erase only the first.
fn wide(facts: &Facts, situation: Situation) -> Wide {
    let Situation {
        policy, world, now, ..
    } = situation;
    let remembered = &facts.track.outage;
    let outage = world.ledger().outage(&facts.id);
    let automatic = facts.opening().filter(|opening| !opening.is_manual());
    let is_narrowed =
        automatic.is_some_and(|opening| !opening.is_wide() && opening.wide_since.is_some());
    if is_narrowed || remembered.is_wide_spent || outage.is_some_and(|outage| outage.spent) {
        return Wide::Spent;
    }
    let known = [
        automatic.and_then(|opening| opening.wide_since),
        outage.and_then(|outage| outage.wide_since),
        remembered.wide_since.map(|since| since.unix),
    ];
    let Some(since) = known.into_iter().flatten().min() else {
        let is_unexplained = automatic.is_some_and(Opening::is_wide);
        let is_forbidden = policy.may_open_wide() && policy.max_drop.is_zero();
        return if is_unexplained || is_forbidden {
            Wide::Spent
        } else {
            Wide::Unused
        };
    };
    // The wall clock carries the limit across restarts, and our own timer across a clock that jumps back.
    let is_over = seconds_between(since, now.unix) >= policy.max_drop
        || seconds_between(now.unix, since) > SKEW
        || now.has_lasted(
            remembered.wide_since.map(|since| since.tick),
            policy.max_drop,
        );
    if is_over {
        Wide::Spent
    } else {
        Wide::Since(since)
    }
}

/// Whether a manual or wide opening is past its time.
fn is_overdue(facts: &Facts, wide: Wide, now: Now) -> bool {
    let Phase::Open(opening) = &facts.track.phase else {
        return false;
    };
    match opening.until() {
        Some(until) => has_ended(
            opening.since.unwrap_or(until),
            until,
            facts.track.opened,
            now,
        ),
        None => opening.is_wide() && wide == Wide::Spent,
    }
}
