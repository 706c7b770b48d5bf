//! Moves each outage on: when to wake controllers, what it waits for, and when to say that it is over.
//!
//! While an opening of ours has not helped yet, its backend's controllers are nudged at doubling
//! intervals. Everything else is swept when the backend answers, and again at the end. An outage that
//! nothing was opened for is only watched.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    attempts::Backoff,
    blocking::{blockage, grade::Grade, lacks, needs::Need},
    diagnose::Diagnosis,
    event::{Condition, Event, Recovered, Service},
    intent::Intent,
    lifecycle::{Judged, Next},
    memory::Memory,
    model::{Address, Backend, Namespace, Route, World},
    outage::{Outage, Phase, Requeues},
    phase::Opening,
    situation::Situation,
    stops::StopPhase,
    streak::Health,
    timing::{GIVE_UP, NUDGE, PROBE_INTERVAL, RECENT, SERVICES_DUE, SETTLE},
};

/// After the first half minute, only a backend that is seen to lack something is nudged.
const EAGER_NUDGES: u32 = 7;

/// Whom to wake. `is_blind` means that a webhook also blocked the writes that would show what is stuck.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Nudges {
    /// Their Services go first.
    pub backends: BTreeSet<Address>,
    /// Then everything in these.
    pub namespaces: BTreeSet<Namespace>,
    /// Whatever is still stuck, in any namespace.
    pub sweep: bool,
    pub is_blind: bool,
}

#[derive(Default)]
pub(crate) struct Advance {
    pub nudges: Nudges,
    pub events: Vec<Event>,
    pub conditions: Vec<Condition>,
}

/// The webhooks of one backend.
struct Webhooks<'a> {
    backend: &'a Address,
    all: Vec<&'a Diagnosis<'a>>,
    /// Those whose openings this process answers for.
    ours: Vec<&'a Diagnosis<'a>>,
}

impl<'a> Webhooks<'a> {
    fn of(backend: &'a Address) -> Self {
        Self {
            backend,
            all: Vec::new(),
            ours: Vec::new(),
        }
    }

    fn any(&self, test: impl Fn(&Diagnosis) -> bool) -> bool {
        self.all.iter().any(|one| test(one))
    }

    fn all(&self, test: impl Fn(&Diagnosis) -> bool) -> bool {
        self.all.iter().all(|one| test(one))
    }

    fn unmet(&self) -> BTreeSet<Need> {
        let mut unmet = BTreeSet::new();
        unmet.extend(self.all.iter().flat_map(|one| &one.unmet));
        unmet
    }
}

pub(crate) fn advance(judged: &[Judged], memory: &mut Memory, situation: Situation) -> Advance {
    let now = situation.now;
    let mut by_backend: BTreeMap<&Address, Webhooks> = BTreeMap::new();
    for one in judged {
        let (diagnosis, backend) = (&one.diagnosis, one.diagnosis.address());
        let webhooks = by_backend.entry(backend).or_insert(Webhooks::of(backend));
        webhooks.all.push(diagnosis);
        let is_ours = is_ours_to_help(one, situation);
        webhooks.ours.extend(is_ours.then_some(diagnosis));
        if is_ours || diagnosis.is_down_and_nominated() {
            memory.outages.begin(backend);
        }
    }
    let mut advance = Advance::default();
    let has_earned = memory.attempts.has_earned(now);
    let enforcement = &memory.enforcement;
    memory.outages.0.retain(|backend, outage| {
        let none = Webhooks::of(backend);
        let webhooks = by_backend.get(backend).unwrap_or(&none);
        enter_phase(outage, webhooks, situation);
        let lapses = enforcement.lapses_of(backend, situation.world);
        advance.follow(outage, webhooks, &lapses, has_earned, situation)
    });
    advance
}

fn is_ours_to_help(one: &Judged, situation: Situation) -> bool {
    let Situation {
        policy,
        intent,
        now,
        ..
    } = situation;
    let diagnosis = &one.diagnosis;
    let could_come_up = diagnosis.is_open_by_hand()
        && diagnosis.is(Health::Down)
        && matches!(diagnosis.stop, None | Some(StopPhase::Starting));
    match intent {
        Intent::Open(_) | Intent::Close(_) | Intent::Pause(_) => {
            could_come_up && intent.names(&diagnosis.id)
        }
        Intent::Heal if diagnosis.is_open_by_hand() => could_come_up && policy.may_open(),
        // A nudge may still slip through an opening that its owner has reverted at once.
        Intent::Heal => {
            matches!(one.next, Next::Hold(_))
                || now.within(diagnosis.track.opened_by_us, PROBE_INTERVAL)
        }
    }
}

fn enter_phase(outage: &mut Outage, webhooks: &Webhooks, situation: Situation) {
    let (status, now) = (&mut outage.status, situation.now.tick);
    let next = match status.phase {
        _ if !webhooks.ours.is_empty() => Phase::Open,
        Phase::Open => Phase::Closed(now),
        Phase::Suspected if webhooks.any(|one| one.is_down_and_nominated()) => Phase::Down,
        same => same,
    };
    if status.phase == Phase::Suspected {
        status.since = now;
    }
    status.phase = next;
    if webhooks.any(|one| one.is(Health::Down)) {
        status.last_down = Some(now);
    }
    status.was_deadlocked |= webhooks.any(|one| one.deadlock().is_some());
}

impl Advance {
    /// Returns whether the outage goes on.
    fn follow(
        &mut self,
        outage: &mut Outage,
        webhooks: &Webhooks,
        lapses: &[Condition],
        has_earned: bool,
        situation: Situation,
    ) -> bool {
        let now = situation.now;
        let has_evidence = outage.latest().is_some();
        match outage.status.phase {
            Phase::Open => {
                // Nudges are writes too, so a process that has opened nothing waits until it has earned one.
                if has_earned || webhooks.any(|one| one.track.opened_by_us.is_some()) {
                    self.help(&mut outage.requeues, webhooks, situation);
                }
                self.conditions.extend(waiting(webhooks, situation));
                true
            }
            _ if situation.intent.is_by_hand() => true,
            Phase::Well | Phase::Suspected => has_evidence && !is_cleared(webhooks, situation),
            Phase::Down if is_back(webhooks, situation) => {
                self.recover(outage, webhooks, lapses, situation);
                false
            }
            Phase::Down => {
                !webhooks.all.is_empty() && has_evidence
                    || webhooks.any(|one| one.is_open() || one.is_nominated())
            }
            Phase::Closed(at) => {
                let is_followed = now.since(at) < GIVE_UP
                    || has_evidence && webhooks.any(|one| one.is(Health::Down));
                let is_overdue = now.since(at) >= SERVICES_DUE;
                !self.finish(outage, webhooks, lapses, is_overdue, situation) && is_followed
            }
        }
    }

    fn help(&mut self, requeues: &mut Requeues, webhooks: &Webhooks, situation: Situation) {
        let Situation { world, now, .. } = situation;
        let ours = || webhooks.ours.iter();
        requeues.is_blind |= ours().any(|one| blockage::hides_trouble(one.placed.webhook));
        requeues.is_swept = false;
        let eased = ours().filter_map(|one| one.track.eased).max();
        if eased > requeues.eased {
            requeues.eased = eased;
            requeues.backoff = Backoff::default();
            requeues.next = now.tick;
        }
        let tries = requeues.backoff.tries();
        if tries > 0 {
            self.sweep_early(requeues, webhooks, situation);
        }
        let is_waiting = ours().any(|one| !one.is(Health::Up) || !one.unmet.is_empty());
        let lacks_something = ours().any(|one| one.grade() > Some(Grade::ControlPlane));
        let is_due = now.tick >= requeues.next && (tries < EAGER_NUDGES || lacks_something);
        if tries > 0 && !(is_waiting && is_due) {
            return;
        }
        requeues.next = now.tick.plus(requeues.backoff.advance(NUDGE));
        let nudges = &mut self.nudges;
        nudges.backends.insert(world.service_of(webhooks.backend));
        let mut exemptions: Vec<_> = ours().map(|one| &one.needed.exemption).collect();
        exemptions.dedup();
        let reached = exemptions.iter().flat_map(|one| one.reached());
        nudges.namespaces.extend(reached);
        nudges.is_blind |= requeues.is_blind;
    }

    /// Everyone else need not wait for the end: their writes pass as soon as the backend answers. One that
    /// passes the probe may answer only once a need is met, so each such step earns another sweep.
    fn sweep_early(&mut self, requeues: &mut Requeues, webhooks: &Webhooks, situation: Situation) {
        let is_up = webhooks.any(|one| one.is(Health::Up) && !one.lacks_endpoints());
        // It would wake tenants' pods past the webhook.
        let is_wide = webhooks.any(|one| one.opening().is_some_and(Opening::is_wide));
        let unmet = webhooks.unmet().len();
        let is_progress = requeues.swept_with.is_none_or(|before| unmet < before);
        if is_up && !is_wide && is_progress && !situation.intent.is_by_hand() {
            requeues.swept_with = Some(unmet);
            self.nudges.sweep = true;
        }
    }

    /// For an outage whose openings have ended. Returns whether it has recovered.
    fn finish(
        &mut self,
        outage: &mut Outage,
        webhooks: &Webhooks,
        lapses: &[Condition],
        is_overdue: bool,
        situation: Situation,
    ) -> bool {
        let world = situation.world;
        // Its owner is about to fill it again, and a sweep before then would wake tenants' pods past it.
        let is_emptied = |lapse: &Condition| matches!(lapse, Condition::Unenforced { is_deleted, .. } if !is_deleted);
        if lapses.iter().any(is_emptied) && !is_overdue {
            return false;
        }
        let requeues = &mut outage.requeues;
        self.sweep_early(requeues, webhooks, situation);
        let is_back = is_back(webhooks, situation);
        if is_back || webhooks.all.is_empty() {
            self.nudges.sweep |= !requeues.is_swept;
            self.nudges.is_blind |= !requeues.is_swept && requeues.is_blind;
        }
        requeues.is_swept = is_back || webhooks.all.is_empty();
        let Some((api, dns)) = core_services(world).filter(|_| is_back) else {
            self.conditions.extend(waiting(webhooks, situation));
            return false;
        };
        if api == 0 || dns == Some(0) {
            let service = if api == 0 { Service::Api } else { Service::Dns };
            self.conditions
                .extend(is_overdue.then_some(Condition::NotRecovered(service)));
            return false;
        }
        if webhooks.any(|one| one.guarded_since.is_some()) && !is_overdue {
            return false;
        }
        self.recover(outage, webhooks, lapses, situation);
        true
    }

    fn recover(
        &mut self,
        outage: &Outage,
        webhooks: &Webhooks,
        lapses: &[Condition],
        situation: Situation,
    ) {
        let Situation { world, now, .. } = situation;
        let serving = world.serving(webhooks.backend);
        self.events.push(Event::Recovered(Recovered {
            backend: webhooks.backend.clone(),
            took: now.since(outage.status.since),
            core_services: core_services(world).filter(|_| outage.status.was_opened()),
            endpoints: serving.map_or(0, |backend| backend.ready.len()),
            still_open: world.webhooks().filter(|one| one.is_open()).count(),
            unenforced: lapses.len(),
        }));
    }
}

/// It has endpoints and answers, and no agent holds a webhook of it open.
fn is_back(webhooks: &Webhooks, situation: Situation) -> bool {
    let is_back =
        |one: &Diagnosis| (!one.is_open() || one.is_open_by_hand()) && one.is_back(situation.now);
    !webhooks.all.is_empty() && webhooks.all(is_back)
}

/// No probe has agreed with the reports. Those that it could not have met are followed for longer, since a
/// caller may be slow to try again.
fn is_cleared(webhooks: &Webhooks, situation: Situation) -> bool {
    let now = situation.now;
    webhooks.all(|one| {
        let failure = one.own_failure.as_ref();
        let attested = failure.and_then(|failure| failure.attested());
        let may_go_on = attested.is_some_and(|calls| {
            calls.fault.eludes_the_probe() && now.since(calls.seen.last) < RECENT
        });
        let last = failure.and_then(|failure| failure.last_report());
        one.answers(now) && !now.within(last, SETTLE) && !may_go_on
    })
}

/// Once an opening has had a moment to work.
fn waiting(webhooks: &Webhooks, situation: Situation) -> Option<Condition> {
    let eased = webhooks.all.iter().filter_map(|one| one.track.eased).max();
    let is_elsewhere = |need: &Need| matches!(need, Need::Network | Need::Api | Need::Dns);
    let unmet = webhooks.unmet();
    let need = unmet.get(&Need::Api).copied();
    let need = need.or(unmet.into_iter().find(is_elsewhere));
    let is_waiting = need.is_some() || webhooks.any(|one| one.is(Health::Down));
    (is_waiting && situation.now.has_lasted(eased, SETTLE)).then(|| Condition::Waiting {
        backend: webhooks.backend.clone(),
        need,
    })
}

/// How many backends the API and DNS have. There may be no DNS.
fn core_services(world: &World) -> Option<(usize, Option<usize>)> {
    let cluster = world.cluster()?;
    let api = routed(&cluster.api, cluster.is_api_published(), world);
    let dns = cluster.dns.as_ref();
    let dns = dns.map(|dns| routed(dns, lacks::is_served(dns, world), world));
    Some((api, dns))
}

/// The backends of a Service that both the API and, where there are any, the BPF maps agree on.
fn routed(service: &Backend, is_up_to_date: bool, world: &World) -> usize {
    match world.route(service.cluster_ip()) {
        _ if !is_up_to_date => 0,
        Some(Route::Backends(count)) => service.ready.len().min(count.into()),
        Some(Route::NotProgrammed) => 0,
        Some(Route::Proxied) | None => service.ready.len(),
    }
}
