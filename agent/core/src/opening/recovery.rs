//! Moves each outage on: when to requeue controllers, what it waits for, and when to say that it is over.
//!
//! While an opening of ours has not helped yet, its backend's controllers are requeued at doubling
//! intervals. A resync requeues everything else when the backend answers, and again at the end. An outage
//! that nothing was opened for is only watched.

use std::collections::{BTreeMap, BTreeSet};

use super::next::{Judged, Next};
use super::requeue;
use crate::admission::lacks;
use crate::admission::needs::Need;
use crate::diagnosis::diagnose::Diagnosis;
use crate::model::{Address, Backend, Opening, Route, Situation, Tick, World};
use crate::outage::enforcement::Enforcement;
use crate::outage::outages::{Outage, Phase, Requeues};
use crate::outage::requeues::RequeueQueue;
use crate::outage::state::State;
use crate::outage::streak::Health;
use crate::plan::event::{Condition, Event, Recovered, Service};
use crate::plan::write::Requeue;
use crate::timing::{GIVE_UP, PROBE_INTERVAL, RECENT, SETTLE, START_UP};

/// What the outages have to say after one step.
#[derive(Default)]
pub struct Advance {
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

pub fn advance(judged: &[Judged], state: &mut State, situation: Situation) -> Advance {
    let now = situation.now;
    let mut by_backend: BTreeMap<&Address, Webhooks> = BTreeMap::new();
    for one in judged {
        let (diagnosis, backend) = (&one.diagnosis, one.diagnosis.address());
        let webhooks = by_backend.entry(backend).or_insert(Webhooks::of(backend));
        webhooks.all.push(diagnosis);
        let is_ours = is_ours_to_help(one, situation);
        webhooks.ours.extend(is_ours.then_some(diagnosis));
        if is_ours || diagnosis.is_down_and_suspected() {
            state.outages.begin(backend);
        }
    }
    let mut advance = Advance::default();
    let State {
        outages,
        requeues: queue,
        budgets,
        enforcement,
        ..
    } = state;
    outages.0.retain(|backend, outage| {
        let none = Webhooks::of(backend);
        let webhooks = by_backend.get(backend).unwrap_or(&none);
        enter_phase(outage, webhooks, situation);
        // Delay the first requeue after start-up, so that a crash loop cannot flood the API server.
        let may_requeue =
            || webhooks.any(|one| one.track.opened_by_us.is_some()) || budgets.has_first_token(now);
        if outage.status.phase == Phase::Open && may_requeue() {
            let requeues = &mut outage.requeues;
            if !requeue::backend(requeues, &webhooks.ours, queue, situation) {
                resync_early(requeues, webhooks, queue);
            }
        }
        advance.follow(outage, webhooks, enforcement, queue, situation)
    });
    advance
}

fn is_ours_to_help(one: &Judged, situation: Situation) -> bool {
    let diagnosis = &one.diagnosis;
    if diagnosis.is_open_by_hand() {
        return requeue::could_come_up(diagnosis) && situation.policy.may_open();
    }
    // A requeue may still slip through an opening that its owner has reverted at once.
    matches!(one.next, Next::Hold(_))
        || situation
            .now
            .within(diagnosis.track.opened_by_us, PROBE_INTERVAL)
            && diagnosis.track.by_hand_until < diagnosis.track.opened_by_us
}

/// Other writes pass as soon as the backend answers, so they need not wait for the end. A backend that passes
/// the probe may answer only once a need is met, so each need that is met brings another resync.
fn resync_early(requeues: &mut Requeues, webhooks: &Webhooks, queue: &mut RequeueQueue) {
    let is_up = webhooks.any(|one| one.is(Health::Up) && !one.lacks_endpoints());
    // A resync would send tenants' pods past the webhook.
    let is_full_bypass = webhooks.any(|one| one.opening().is_some_and(Opening::is_full_bypass));
    let unmet = webhooks.unmet().len();
    let is_progress = requeues.unmet_at_resync.is_none_or(|before| unmet < before);
    if is_up && !is_full_bypass && is_progress {
        requeues.unmet_at_resync = Some(unmet);
        queue.add(Requeue::Resync, false);
    }
}

fn enter_phase(outage: &mut Outage, webhooks: &Webhooks, situation: Situation) {
    let (status, now) = (&mut outage.status, situation.now.tick);
    let next = match status.phase {
        _ if !webhooks.ours.is_empty() => Phase::Open,
        Phase::Open => Phase::Closed(now),
        Phase::Suspected if webhooks.any(|one| one.is_down_and_suspected()) => Phase::Down,
        same => same,
    };
    if status.phase == Phase::Suspected && next != Phase::Suspected {
        status.since = now;
    }
    status.phase = next;
    if webhooks.any(|one| one.is(Health::Down)) {
        status.down_until = Some(Tick::MAX);
    } else {
        status.down_until = status.down_until.min(Some(now));
    }
    status.was_deadlocked |= webhooks.any(|one| one.deadlock().is_some());
}

impl Advance {
    /// Returns whether the outage goes on.
    fn follow(
        &mut self,
        outage: &mut Outage,
        webhooks: &Webhooks,
        enforcement: &Enforcement,
        queue: &mut RequeueQueue,
        situation: Situation,
    ) -> bool {
        let now = situation.now;
        let has_evidence = outage.latest().is_some();
        let lapses = || enforcement.lapses_of(webhooks.backend, situation.world);
        match outage.status.phase {
            Phase::Open => {
                self.conditions.extend(waiting(webhooks, situation));
                true
            }

            Phase::Well | Phase::Suspected => has_evidence && !is_cleared(webhooks, situation),
            Phase::Down if is_back(webhooks, situation) => {
                self.recover(outage, webhooks, &lapses(), situation);
                false
            }
            Phase::Down => {
                !webhooks.all.is_empty() && has_evidence
                    || webhooks.any(|one| one.is_open() || one.is_suspected())
            }
            Phase::Closed(at) => {
                let is_followed = now.within(at, GIVE_UP)
                    || has_evidence && webhooks.any(|one| one.is(Health::Down));
                let is_overdue = now.has_lasted(at, START_UP);
                !self.finish(outage, webhooks, &lapses(), queue, is_overdue, situation)
                    && is_followed
            }
        }
    }

    /// For an outage whose openings have ended. Returns whether it has recovered.
    fn finish(
        &mut self,
        outage: &mut Outage,
        webhooks: &Webhooks,
        lapses: &[Condition],
        queue: &mut RequeueQueue,
        is_overdue: bool,
        situation: Situation,
    ) -> bool {
        let world = situation.world;
        // Its owner is about to fill it again, and a resync before then would let tenants' pods in past it.
        let is_emptied = |lapse: &Condition| matches!(lapse, Condition::Unenforced { is_deleted, .. } if !is_deleted);
        if lapses.iter().any(is_emptied) && !is_overdue {
            return false;
        }
        let requeues = &mut outage.requeues;
        resync_early(requeues, webhooks, queue);
        let is_back = is_back(webhooks, situation);
        let is_over = is_back || webhooks.all.is_empty();
        if is_over && !requeues.has_final_resync {
            queue.add(Requeue::Resync, requeues.is_blind);
        }
        requeues.has_final_resync = is_over;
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
            took: now.since(outage.began()),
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
            calls.fault.eludes_the_probe() && now.within(calls.seen.last, RECENT)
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
