//! What is known of each webhook that something points at. A healthy cluster has none, and costs nothing.

use std::{collections::BTreeSet, rc::Rc, time::Duration};

use crate::{
    attempts::Setback,
    blocking::{
        lacks::{Lacks, State},
        namespaces,
        needs::Symptoms,
    },
    causes,
    gather::Gather,
    intent::Intent,
    memory::Memory,
    model::{
        Address, Backend, Calls, Failure, Fault, Kind, Namespace, NodeState, Now, Placed, Pod,
        Probe, Route, Source, Tick, WebhookId, World,
    },
    outage::{Phase, Status},
    phase::Opening,
    proof,
    situation::Situation,
    stops::{StopPhase, StopStatus},
    streak::{Health, Streak},
    timing::{RECENT, SETTLE, SILENCE, STILL_FAILING},
    track::Track,
    write::{Object, Purpose},
};

/// What is known of one webhook, apart from the others.
pub struct Facts<'a> {
    pub id: WebhookId,
    pub placed: Placed<'a>,
    pub track: Track,
    /// Of its backend.
    pub outage: Status,
    /// What stands against this webhook.
    pub own_failure: Option<Rc<Failure>>,
    /// The same for the webhook of its backend that failed last.
    pub failure: Option<Rc<Failure>>,
    /// The API server proves that calls to its backend fail, and no failed probe explains that.
    pub calls_fail: bool,
    pub symptoms: Symptoms,
    /// A mutating webhook that we have opened may have kept every call from reaching it.
    pub may_be_hidden: bool,
    /// What its `clientConfig` names.
    pub backend: Option<&'a Backend>,
    /// The Service that answers there. It differs for a `url` or an ExternalName.
    pub serving: Option<&'a Backend>,
    /// That Service's pods, where they are being read.
    pub pods: Option<&'a [Pod]>,
    /// Its namespace, if that may be exempted.
    pub home: Option<Namespace>,
    /// Whether that Service has been looked for.
    pub is_tied: bool,
    pub probe: Option<&'a Probe>,
    /// Whether the namespaces that it is judged by have been read too.
    pub is_surveyed: bool,
    /// `None` until everything needed for a diagnosis has been observed.
    pub streak: Option<Streak>,
    /// Where the stop of its backend stands, if there is one.
    pub stop: Option<StopPhase>,
    /// The last try to open its configuration, if that failed.
    pub setback: Option<Setback>,
    pub is_backing_off: bool,
    /// Since when the guard has refused the reverts of its backend.
    pub guarded_since: Option<Tick>,
    /// Since when the pods that a person is stopping have been gone.
    pub all_stopped_since: Option<Tick>,
}

impl<'a> Facts<'a> {
    pub fn address(&self) -> &'a Address {
        self.placed.webhook.address()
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

    /// A call has failed, or is about to: one that was hidden, or the write that scales its backend back.
    pub fn is_nominated(&self) -> bool {
        self.failure.is_some() || self.is_hidden() || self.stop == Some(StopPhase::Due)
    }

    pub fn is_down_and_nominated(&self) -> bool {
        self.is(Health::Down) && self.is_nominated()
    }

    fn is_hidden(&self) -> bool {
        self.may_be_hidden && self.is(Health::Down) && !self.is_orphaned()
    }

    pub fn is_orphaned(&self) -> bool {
        self.backend.is_some_and(Backend::is_gone)
    }

    pub fn lacks_endpoints(&self) -> bool {
        self.serving.is_some_and(Backend::lacks_endpoints)
    }

    /// Its Service may yet get an endpoint, and has not been seen with one.
    pub fn awaits_endpoints(&self) -> bool {
        self.backend.is_none() || !self.is_tied || self.lacks_endpoints() && !self.is_orphaned()
    }

    pub fn failed_within(&self, window: Duration, now: Now) -> bool {
        let latest = self.failure.as_ref().and_then(|failure| failure.latest());
        now.within(latest.map(|calls| calls.seen.last), window)
    }

    /// Whether these calls still fail, although the probe does not.
    pub fn is_current(&self, calls: &Calls, now: Now) -> bool {
        let Some(streak) = self.streak.filter(|streak| streak.health != Health::Down) else {
            return false;
        };
        let waited = match calls.fault {
            Fault::Hang => self.placed.webhook.timeout(),
            _ => Duration::ZERO,
        };
        let began = calls.seen.last.minus(waited);
        let is_seen_by_probe = streak.health == Health::Up && !calls.fault.eludes_the_probe();
        let explained_until = is_seen_by_probe
            .then(|| streak.since())
            .max(self.outage.last_down);
        // A backend that was never down gives no sign of its return, so its last failure stands for longer.
        let window = match self.outage.phase {
            Phase::Suspected if calls.fault.eludes_the_probe() => RECENT,
            _ => STILL_FAILING + waited,
        };
        now.since(calls.seen.last) < window
            && explained_until.is_none_or(|until| began > until.plus(SETTLE))
    }

    /// A fail-open webhook does harm only by making callers wait.
    pub fn obstructs(&self, now: Now) -> bool {
        if self.placed.webhook.fails_closed() || self.probe == Some(&Probe::Hangs) {
            return true;
        }
        let attested = self.own_failure.as_ref().and_then(|own| own.attested());
        let hang = attested.filter(|calls| calls.fault == Fault::Hang);
        let timed_out = hang.map(|calls| calls.seen.last);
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

    pub fn is_back(&self, now: Now) -> bool {
        self.answers(now) && !self.lacks_endpoints() && !self.calls_fail
    }

    /// It is down, and known to be in the way of others.
    pub fn is_dead(&self, situation: Situation) -> bool {
        let is_in_the_way = self.failure.is_some() && self.obstructs(situation.now);
        self.is(Health::Down)
            && (is_in_the_way
                || self.is_hidden()
                || self.is_open()
                || situation.intent.names(&self.id))
    }

    /// The backend's ServiceAccounts: all of a namespace that is its alone, else those that its pods run as.
    pub fn owners(&self, world: &World) -> Option<BTreeSet<String>> {
        let home = self.home.as_ref()?;
        if !namespaces::is_shared(home) {
            return Some(BTreeSet::new());
        }
        let workloads = world.makers_of(self.serving?.pods.as_ref()?).found()?;
        let accounts = workloads.iter().map(|workload| workload.account.clone());
        (!workloads.is_empty()).then(|| accounts.gather())
    }

    /// Its endpoints are in the API, and not in this node's maps. A probe that gets through proves that the
    /// maps are not what routes it.
    pub fn is_unrouted(&self, world: &World) -> bool {
        let route = world.route(self.serving.and_then(Backend::cluster_ip));
        self.is(Health::Down) && !self.lacks_endpoints() && route == Some(Route::Backends(0))
    }

    fn find_symptoms(&self, situation: Situation) -> Symptoms {
        let Situation {
            policy, world, now, ..
        } = situation;
        let is_down = self.is(Health::Down);
        let is_failing = is_down || self.lacks_endpoints() || self.calls_fail;
        let serving = self.serving.filter(|_| is_failing);
        let mut lacks = serving.map_or_else(Lacks::default, |one| Lacks::of_service(one, world));
        if is_down && let Some(Probe::ExpiredCertificate(_) | Probe::NoCertificate(_)) = self.probe
        {
            lacks.certificate = State::Missing;
        }
        // The CNI fills a node's maps once that node has joined.
        if self.is_unrouted(world) && world.node(&policy.node) == Some(NodeState::Unregistered) {
            lacks.node = State::Missing;
        }
        Symptoms {
            is_failing,
            lacks,
            is_stopped: self.stop.is_some_and(|stop| stop != StopPhase::Unread),
            is_leaderless: world.leaders().each().any(|end| *end < now.unix),
        }
    }
}

pub fn gather<'a>(
    situation: Situation<'a>,
    memory: &Memory,
    stops: &[StopStatus],
) -> Vec<Facts<'a>> {
    let Situation {
        policy,
        intent,
        world,
        now,
    } = situation;
    let hiding_since = world
        .webhooks()
        .filter(|placed| placed.config.id.kind == Kind::Mutating && placed.is_open())
        .filter_map(|placed| memory.tracks.get(&placed.id()).opened_by_us)
        .max()
        .filter(|_| !intent.is_by_hand());
    let mut all = Vec::new();
    for placed in world.webhooks() {
        let target = placed.webhook.target();
        let id = placed.id();
        let outage = memory.outages.of(&target.address);
        let backend = world.backend(&target.address);
        let stop = stop_phase(placed, stops, situation);
        // All are looked at briefly. One that is found down stays in view, however long the openings take.
        let was_down = memory
            .streaks
            .get(target)
            .is_some_and(|streak| streak.health == Health::Down);
        let may_be_hidden = placed.webhook.fails_closed()
            && (now.within(hiding_since, STILL_FAILING) || hiding_since.is_some() && was_down);
        let is_pointed_at = outage.is_some()
            || may_be_hidden
            || backend.is_some()
            || stop.is_some()
            || placed.is_open()
            || intent.names(&id)
            || world.ledger().outage(&id).is_some();
        if !is_pointed_at {
            continue;
        }
        let has_read = |source: Source| world.has_read(&source);
        let is_tied = causes::ties(&target.address, world)
            .into_iter()
            .all(has_read);
        let is_surveyed = causes::survey(&target.address, policy, world)
            .into_iter()
            .all(has_read);
        let serving = world.serving(&target.address);
        let home = namespaces::home(&policy.recovery_namespaces, world, &target.address);
        // A person decides for themselves that it is stuck, so a command need not read the nodes.
        let is_observed = is_surveyed && (world.cluster.is_some() || intent.is_by_hand());
        let object = Object::Configuration(id.parent());
        let mut facts = Facts {
            track: memory.tracks.get(&id),
            outage: outage.map(|outage| outage.status).unwrap_or_default(),
            own_failure: outage.and_then(|outage| outage.against(&id)).cloned(),
            failure: outage.and_then(|outage| outage.latest()).cloned(),
            calls_fail: false,
            symptoms: Symptoms::default(),
            id,
            placed,
            may_be_hidden,
            backend,
            serving,
            pods: serving
                .and_then(|backend| Some(&world.pods_of(backend.pods.as_ref()?).found()?[..])),
            guarded_since: home
                .as_ref()
                .and_then(|home| memory.guard.in_force_since(home)),
            home,
            is_tied,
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
        };
        let failures = outage.into_iter().flat_map(|outage| outage.failures());
        let mut proved = failures.filter_map(|failure| failure.proved.as_ref());
        facts.calls_fail = proved.any(|calls| facts.is_current(calls, now));
        facts.symptoms = facts.find_symptoms(situation);
        all.push(facts);
    }
    all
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
