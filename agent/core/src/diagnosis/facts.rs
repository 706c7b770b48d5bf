//! What is known of each webhook that something points at. A healthy cluster has none, and costs nothing.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use crate::admission::lacks::{Lacks, NeedState};
use crate::admission::needs::Symptoms;
use crate::admission::{blockage, namespaces, sources};
use crate::model::{
    Address, Backend, Calls, Failure, Fault, Gather, Kind, Namespace, NodeState, Opening, Placed,
    Pod, Probe, Remedy, Route, Situation, Source, Tick, Timers, WebhookId, World,
};
use crate::outage::budgets::LastError;
use crate::outage::outages::{Phase, Status};
use crate::outage::proof;
use crate::outage::scale_down::{ScaleDownPhase, ScaleDownStatus};
use crate::outage::state::State;
use crate::outage::streak::{Health, Streak};
use crate::outage::track::Track;
use crate::plan::write::{Object, Purpose};
use crate::timing::{FRESH, RECENT, SETTLE};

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
    pub backend_namespace: Option<Namespace>,
    /// Whether that Service has been looked for.
    pub is_tied: bool,
    pub probe: Option<&'a Probe>,
    /// Whether the namespaces that it is judged by have been read too.
    pub is_surveyed: bool,
    /// `None` until everything needed for a diagnosis has been observed.
    pub streak: Option<Streak>,
    /// Where the stop of its backend stands, if there is one.
    pub scale_down: Option<ScaleDownPhase>,
    /// The last try to open its configuration, if that failed.
    pub last_error: Option<LastError>,
    pub is_backing_off: bool,
    /// Since when the guard has refused the reverts of its backend.
    pub guarded_since: Option<Tick>,
    /// A person has named it.
    pub is_chosen: bool,
    /// The fail-open webhooks that are in trouble could together make a caller give up.
    outlasts_callers: bool,
}

impl<'a> Facts<'a> {
    pub fn address(&self) -> &'a Address {
        self.placed.webhook.address()
    }

    pub fn opening(&self) -> Option<&Opening> {
        self.track.opening.as_ref()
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
    pub fn is_suspected(&self) -> bool {
        self.failure.is_some() || self.is_hidden() || self.scale_down == Some(ScaleDownPhase::Due)
    }

    pub fn is_down_and_suspected(&self) -> bool {
        self.is(Health::Down) && self.is_suspected()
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

    pub fn streak_has_lasted(&self, duration: Duration, now: &Timers) -> bool {
        self.streak
            .is_some_and(|streak| streak.has_lasted(duration, now))
    }

    pub fn failed_within(&self, window: Duration, now: &Timers) -> bool {
        let latest = self.failure.as_ref().and_then(|failure| failure.latest());
        now.within(latest.map(|calls| calls.seen.last), window)
    }

    /// Whether these calls still fail, although the probe does not.
    pub fn is_current(&self, calls: &Calls, now: &Timers) -> bool {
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
            .max(self.outage.down_until);
        // A backend that was never down gives no sign of its return, so its last failure stands for longer.
        let window = match self.outage.phase {
            Phase::Suspected if calls.fault.eludes_the_probe() => RECENT,
            _ => FRESH + waited,
        };
        now.within(calls.seen.last, window)
            && explained_until.is_none_or(|until| began > until.plus(SETTLE))
    }

    /// A fail-open webhook does harm only by making callers wait until they give up.
    pub fn obstructs(&self, now: &Timers) -> bool {
        if self.placed.webhook.fails_closed() {
            return true;
        }
        let attested = self.own_failure.as_ref().and_then(|own| own.attested());
        let hang = attested.filter(|calls| calls.fault == Fault::Hang);
        let timed_out = hang.map(|calls| calls.seen.last);
        let hangs = self.probe == Some(&Probe::Hangs)
            || !self.is(Health::Down) && now.within(timed_out, FRESH);
        hangs && self.outlasts_callers
    }

    /// The backend serves again, as far as this node can tell.
    pub fn answers(&self, now: &Timers) -> bool {
        self.streak.is_some_and(|streak| match streak.health {
            Health::Up => streak.has_lasted(SETTLE, now),
            Health::Unknown => streak.has_lasted(SETTLE, now) && !self.failed_within(RECENT, now),
            Health::Down => false,
        })
    }

    pub fn is_back(&self, now: &Timers) -> bool {
        self.answers(now) && !self.lacks_endpoints() && !self.calls_fail
    }

    /// It is down, and known to be in the way of others.
    pub fn is_dead(&self, situation: Situation) -> bool {
        let is_in_the_way = self.failure.is_some() && self.obstructs(situation.now);
        self.is(Health::Down)
            && (is_in_the_way || self.is_hidden() || self.is_open() || self.is_chosen)
    }

    /// The backend's ServiceAccounts: all of a namespace that is its alone, else those that its pods run as.
    pub fn owners(&self, world: &World) -> Option<BTreeSet<String>> {
        let backend_namespace = self.backend_namespace.as_ref()?;
        if !namespaces::is_shared(backend_namespace) {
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
        let Situation { policy, world, .. } = situation;
        let is_down = self.is(Health::Down);
        let is_failing = is_down || self.lacks_endpoints() || self.calls_fail;
        let serving = self.serving.filter(|_| is_failing);
        let mut lacks = serving.map_or_else(Lacks::default, |one| Lacks::of_service(one, world));
        if is_down && let Some(Probe::ExpiredCertificate(_) | Probe::NoCertificate(_)) = self.probe
        {
            lacks.certificate = NeedState::Missing;
        }
        // The CNI fills a node's maps once that node has joined.
        if self.is_unrouted(world) && world.node(&policy.node) == Some(NodeState::Unregistered) {
            lacks.node = NeedState::Missing;
        }
        Symptoms {
            is_failing,
            lacks,
            is_stopped: matches!(
                self.scale_down,
                Some(ScaleDownPhase::Wanted | ScaleDownPhase::Stopped | ScaleDownPhase::Due)
            ),
            is_leaderless: world.is_leaderless(),
        }
    }
}

pub fn gather<'a>(
    situation: Situation<'a>,
    state: &State,
    scale_downs: &[ScaleDownStatus],
) -> Vec<Facts<'a>> {
    let Situation { policy, world, now } = situation;
    let hiding_since = world
        .webhooks()
        .filter(|placed| placed.config.id.kind == Kind::Mutating && placed.is_open())
        .filter_map(|placed| state.tracks.get(&placed.id()).opened_by_us)
        .max()
        .filter(|_| policy.remedy != Remedy::None);
    let is_in_trouble =
        |placed: &Placed| placed.is_open() || state.outages.of(placed.webhook.address()).is_some();
    let fail_open = world
        .webhooks()
        .filter(|placed| !placed.webhook.fails_closed());
    let outlasts_callers = blockage::outlast_callers(fail_open.filter(is_in_trouble));
    let mut all = Vec::new();
    for placed in world.webhooks() {
        let target = placed.webhook.target();
        let id = placed.id();
        let outage = state.outages.of(&target.address);
        let backend = world.backend(&target.address);
        let is_chosen = policy.chosen.contains(&id);
        let scale_down = scale_down_phase(placed, is_chosen, scale_downs, situation);
        // All are looked at briefly. One that is found down stays in view, however long the openings take.
        let was_down = state
            .streaks
            .get(target)
            .is_some_and(|streak| streak.health == Health::Down);
        let may_be_hidden = placed.webhook.fails_closed()
            && (now.within(hiding_since, FRESH) || hiding_since.is_some() && was_down);
        let is_pointed_at = outage.is_some()
            || may_be_hidden
            || backend.is_some()
            || scale_down.is_some()
            || placed.is_open()
            || is_chosen
            || world.ledger().outage(&id).is_some();
        if !is_pointed_at {
            continue;
        }
        let has_read = |source: Source| world.has_read(&source);
        let is_tied = sources::ties(&target.address, world)
            .into_iter()
            .all(has_read);
        let is_surveyed = sources::survey(&target.address, policy, world)
            .into_iter()
            .all(has_read);
        let serving = world.serving(&target.address);
        let backend_namespace =
            namespaces::backend_namespace(&policy.recovery_namespaces, world, &target.address);
        // A person decides for themselves that it is stuck, so a command need not read the nodes.
        let is_observed = is_surveyed && (world.cluster.is_some() || is_chosen);
        let object = Object::Configuration(id.parent());
        let mut facts = Facts {
            track: state.tracks.get(&id),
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
            guarded_since: backend_namespace
                .as_ref()
                .and_then(|backend_namespace| state.guard.in_force_since(backend_namespace)),
            backend_namespace,
            is_tied,
            probe: world.probes.get(target).map(|probe| &probe.value),
            is_surveyed,
            streak: if is_observed {
                state.streaks.get(target).copied()
            } else {
                None
            },
            scale_down,
            last_error: state.budgets.last_error(&object, Purpose::Open).cloned(),
            is_backing_off: state.budgets.is_backing_off(&object, Purpose::Open, now),
            is_chosen,
            outlasts_callers,
        };
        let failures = outage.into_iter().flat_map(|outage| outage.failures());
        let mut proved = failures.filter_map(|failure| failure.proved.as_ref());
        facts.calls_fail = proved.any(|calls| facts.is_current(calls, now));
        facts.symptoms = facts.find_symptoms(situation);
        all.push(facts);
    }
    all
}

fn scale_down_phase(
    placed: Placed,
    is_chosen: bool,
    scale_downs: &[ScaleDownStatus],
    situation: Situation,
) -> Option<ScaleDownPhase> {
    // Commit f9d99e9's scale-downs are found only by looking beside its openings.
    if !is_chosen
        && let Some((namespace, _)) = proof::manual_opening(placed, situation.policy)
        && !situation.world.deployments.contains_key(&namespace)
    {
        return Some(ScaleDownPhase::Unread);
    }
    let phases = scale_downs
        .iter()
        .filter(|status| status.concerns(placed))
        .map(|status| status.phase);
    phases.filter(|phase| *phase != ScaleDownPhase::Over).min()
}
