//! The three questions: is a webhook failing, is it blocking, and is it stuck?

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use super::{
    Policy,
    expression::Exemption,
    memory::{Health, Memory, Streak, Timers, elapsed, keep_since},
    rules::Write,
    vital::{Blocked, SYSTEM_NAMESPACES, is_draining},
};
use crate::model::*;

/// A longer gap between two probes breaks a streak.
const PROBE_GAP: Duration = Duration::from_secs(15);
/// How long probes must pass before a backend counts as back.
pub(super) const SETTLE: Duration = Duration::from_secs(5);
/// How long no call may fail before a backend that cannot be probed counts as back.
const SILENCE: Duration = Duration::from_secs(120);
/// A webhook that fails again this soon after closing needs no hold.
const RELAPSE: Duration = Duration::from_secs(300);
/// Calls count as still failing for this long. The API server retries its own endpoints every 10 s.
pub(super) const STILL_FAILING: Duration = Duration::from_secs(15);

/// One webhook, and what is known of it.
pub(super) struct Case<'a> {
    pub id: WebhookId,
    pub config: &'a Rc<Configuration>,
    pub webhook: &'a Webhook,
    /// Set when the configuration is deleted and `config` is the original in this backup.
    pub backup: Option<&'a Backup>,
    /// The latest failed call to this webhook, or to another on its backend.
    pub failure: Option<&'a Failure>,
    pub backend: Option<&'a Backend>,
    pub probe: Option<&'a Probe>,
    /// `None` until everything needed for a diagnosis has been observed.
    pub streak: Option<Streak>,
    pub exemption: Exemption,
    pub blocks: Option<Write<'a>>,
    pub cycle: Option<Cycle<'a>>,
    pub stuck: bool,
    pub timers: Timers,
}

#[derive(Clone, Copy)]
pub(super) enum Cycle<'a> {
    /// The backend has no endpoints, and needs this write to get one.
    Backend(Write<'a>),
    /// `default/kubernetes` has none, and a backend may need the API to answer at all.
    Api,
}

impl Case<'_> {
    pub fn address(&self) -> &Address {
        &self.webhook.target.address
    }

    /// The object that carries its record.
    pub fn carrier(&self) -> &Configuration {
        self.backup.map_or(self.config, |backup| &backup.vault)
    }

    pub fn opening(&self) -> Option<&Opening> {
        self.carrier().opening(self.webhook)
    }

    pub fn is_open(&self) -> bool {
        self.backup.is_some() || self.webhook.condition().is_some()
    }

    pub fn is(&self, health: Health) -> bool {
        self.streak.is_some_and(|streak| streak.health == health)
    }

    pub fn is_orphaned(&self) -> bool {
        self.backend
            .is_some_and(|backend| backend.wiring == Wiring::ServiceMissing)
    }

    pub fn failed_within(&self, window: Duration, now: Now) -> bool {
        now.within(self.failure.map(|failure| failure.calls.last), window)
    }

    /// A fail-open webhook does harm only by making callers wait.
    pub fn obstructs(&self, now: Now) -> bool {
        let logged_timeout = now.within(
            self.failure.and_then(|failure| failure.logged_timeout),
            STILL_FAILING,
        );
        self.webhook.fails_closed()
            || self
                .probe
                .is_some_and(|probe| probe.answer == Answer::Hangs)
            || !self.is(Health::Down) && logged_timeout
    }

    /// The backend serves again, as far as this node can tell.
    pub fn answers(&self, now: Now) -> bool {
        self.streak.is_some_and(|streak| match streak.health {
            Health::Up => streak.length() >= SETTLE,
            Health::Unknown => streak.length() >= SETTLE && !self.failed_within(SILENCE, now),
            Health::Down => false,
        })
    }
}

/// Diagnoses every webhook that is nominated, open or observed, and advances the timers.
pub(super) fn diagnose<'a>(
    policy: &Policy,
    memory: &mut Memory,
    world: &'a World,
    now: Now,
) -> Vec<Case<'a>> {
    let mut cases = gather(memory, world, now);
    let mut streaks = BTreeMap::new();
    for case in &mut cases {
        case.timers
            .observe(case.is_open(), case.opening().cloned().as_ref(), now);
        let observed = world.cluster.is_some()
            && namespaces_to_read(&policy.recovery_namespaces, [case.address()])
                .iter()
                .all(|name| world.namespaces.contains_key(name));
        let streak = extend_streak(memory.streaks.get(&case.webhook.target), case, now);
        streaks.extend(streak.map(|streak| (case.webhook.target.clone(), streak)));
        case.streak = streak.filter(|_| observed);
    }
    memory.streaks = streaks;

    let needs = dependencies(&cases, world);
    for case in &mut cases {
        let mut namespaces =
            recovery_namespaces(&policy.recovery_namespaces, world, case.address());
        namespaces.extend(
            case.address()
                .namespace()
                .and_then(|own| needs.get(&own))
                .into_iter()
                .flatten()
                .cloned(),
        );
        let blocked = Blocked {
            webhook: case.webhook,
            world,
        };
        case.blocks = blocked.any_vital(&namespaces);
        case.cycle = cycle(case, blocked, &namespaces);
        case.exemption = Exemption {
            namespaces,
            drain: is_draining(world),
            uncordon: policy.uncordon,
        };
        keep_since(&mut case.timers.cycle_since, case.cycle.is_some(), now);
        keep_since(
            &mut case.timers.harmless_since,
            case.streak.is_some() && case.blocks.is_none(),
            now,
        );
        case.stuck = is_stuck(case, policy, now);
    }

    // The first failing mutating webhook hides all later ones, so a backend's webhooks open together.
    let stuck: BTreeSet<&Address> = cases
        .iter()
        .filter(|case| case.stuck)
        .map(|case| &case.webhook.target.address)
        .collect();
    let failing_anyway: BTreeSet<&Target> = cases
        .iter()
        .filter(|case| case.stuck)
        .map(|case| &case.webhook.target)
        .collect();
    for case in &mut cases {
        let shares_fate = case.is(Health::Down) || failing_anyway.contains(&case.webhook.target);
        case.stuck |= shares_fate && stuck.contains(case.address());
    }
    cases
}

fn gather<'a>(memory: &Memory, world: &'a World, now: Now) -> Vec<Case<'a>> {
    let all = world
        .all_configurations()
        .flat_map(|(config, backup)| config.webhooks.iter().map(move |w| (config, w, backup)));
    let own_failure = |webhook: &Webhook| {
        let cleared = memory.cleared.get(&webhook.target.address);
        let current =
            |f: &&Failure| now.since(f.calls.last) < LOOKBACK && Some(&f.calls.last) > cleared;
        world.failures.get(&webhook.name).filter(current)
    };
    let mut nominated: BTreeMap<&Address, &Failure> = BTreeMap::new();
    for (_, webhook, _) in all.clone() {
        if let Some(failure) = own_failure(webhook) {
            let latest = nominated.entry(&webhook.target.address).or_insert(failure);
            *latest = std::cmp::max_by_key(*latest, failure, |failure| failure.calls.last);
        }
    }

    all.filter_map(|(config, webhook, backup)| {
        let failure = nominated.get(&webhook.target.address).copied();
        let backend = world.backends.get(&webhook.target.address);
        let open = backup.is_some() || webhook.condition().is_some();
        (failure.is_some() || backend.is_some() || open).then(|| {
            let id = config.id(webhook);
            Case {
                timers: memory.webhooks.get(&id).cloned().unwrap_or_default(),
                id,
                config,
                webhook,
                backup,
                failure,
                backend,
                probe: backend.and_then(|backend| backend.probes.get(&webhook.target.ca_bundle)),
                streak: None,
                exemption: Exemption::default(),
                blocks: None,
                cycle: None,
                stuck: false,
            }
        })
    })
    .collect()
}

fn extend_streak(previous: Option<&Streak>, case: &Case, now: Now) -> Option<Streak> {
    let probe = case.probe.filter(|probe| now.since(probe.at) < PROBE_GAP)?;
    let server_agrees = now.within(
        case.failure
            .and_then(|failure| failure.logged_certificate_error),
        LOOKBACK,
    );
    let health = match probe.answer {
        Answer::Up => Health::Up,
        Answer::Down | Answer::Hangs => Health::Down,
        // Go accepts certificates that rustls does not.
        Answer::BadCertificate if server_agrees => Health::Down,
        Answer::BadCertificate | Answer::Unknown => Health::Unknown,
    };
    let unbroken = |streak: &&Streak| streak.health == health && now.since(streak.last) < PROBE_GAP;
    Some(match previous.filter(unbroken) {
        Some(streak) if streak.last == probe.at => *streak,
        Some(streak) => Streak {
            last: probe.at,
            probes: streak.probes.saturating_add(1),
            ..*streak
        },
        None => Streak {
            health,
            first: probe.at,
            last: probe.at,
            probes: 1,
        },
    })
}

fn cycle<'a>(
    case: &Case,
    blocked: Blocked<'a>,
    namespaces: &BTreeSet<Namespace>,
) -> Option<Cycle<'a>> {
    let (backend, cluster) = (case.backend?, blocked.world.cluster.as_ref()?);
    // A probe that gets through proves that the maps are not what routes it.
    let unrouted = case.is(Health::Down)
        && blocked.world.route(backend.cluster_ip()) == Some(Route::Backends(0));
    let revival = blocked
        .own_revival(namespaces)
        .filter(|_| backend.lacks_endpoints() || unrouted);
    revival.map(Cycle::Backend).or(blocked
        .api_endpoints()
        .filter(|_| cluster.api.ready == 0)
        .map(|_| Cycle::Api))
}

fn is_stuck(case: &Case, policy: &Policy, now: Now) -> bool {
    let Some(streak) = case
        .streak
        .filter(|_| case.failure.is_some() && case.blocks.is_some())
    else {
        return false;
    };
    let held = match streak.health {
        Health::Down => {
            let no_hold = matches!(case.cycle, Some(Cycle::Backend(_)))
                || now.within(case.timers.closed, RELAPSE);
            streak.probes >= 2 && (no_hold || streak.length() >= policy.hold)
        }
        Health::Up | Health::Unknown => {
            elapsed(case.timers.cycle_since, policy.hold, now)
                && case.failed_within(STILL_FAILING, now)
        }
    };
    held && case.obstructs(now)
}

/// Every namespace whose labels a diagnosis of these backends depends on.
pub fn namespaces_to_read<'a>(
    flagged: &[Namespace],
    backends: impl IntoIterator<Item = &'a Address>,
) -> BTreeSet<Namespace> {
    let own = backends.into_iter().filter_map(Address::namespace);
    trusted_namespaces(flagged)
        .chain("default".parse())
        .chain(own)
        .collect()
}

fn trusted_namespaces(flagged: &[Namespace]) -> impl Iterator<Item = Namespace> {
    SYSTEM_NAMESPACES
        .iter()
        .filter_map(|name| name.parse().ok())
        .chain(flagged.iter().cloned())
}

pub fn recovery_namespaces(
    flagged: &[Namespace],
    world: &World,
    address: &Address,
) -> BTreeSet<Namespace> {
    trusted_namespaces(flagged)
        .chain(private_namespace(world, address))
        .collect()
}

/// The backend's namespace, unless tenants share it or could create it.
fn private_namespace(world: &World, address: &Address) -> Option<Namespace> {
    let exists = |name: &Namespace| world.namespaces.get(name).is_some_and(Option::is_some);
    address
        .namespace()
        .filter(|name| name.as_str() != "default" && exists(name))
}

/// For the namespace of each dead backend, those of the dead backends that it waits for, directly or not.
fn dependencies(cases: &[Case], world: &World) -> BTreeMap<Namespace, BTreeSet<Namespace>> {
    let dead = cases
        .iter()
        .filter(|case| case.is(Health::Down) && (case.failure.is_some() || case.is_open()));
    let mut webhooks: BTreeMap<Namespace, Vec<Blocked>> = BTreeMap::new();
    for case in dead.filter(|case| case.webhook.fails_closed() || case.is_open()) {
        if let Some(namespace) = private_namespace(world, case.address()) {
            webhooks.entry(namespace).or_default().push(Blocked {
                webhook: case.webhook,
                world,
            });
        }
    }
    let blockers = |waiting: &Namespace| -> Vec<&Namespace> {
        let blocks = |hooks: &[Blocked]| {
            hooks
                .iter()
                .any(|hook| hook.workloads_in(waiting.as_str()).is_some())
        };
        webhooks
            .iter()
            .filter(|(_, hooks)| blocks(hooks))
            .map(|(namespace, _)| namespace)
            .collect()
    };
    let direct: BTreeMap<&Namespace, Vec<&Namespace>> =
        webhooks.keys().map(|name| (name, blockers(name))).collect();
    let reachable = |start: &Namespace| {
        let (mut seen, mut pending) = (BTreeSet::new(), vec![start]);
        while let Some(namespace) = pending.pop() {
            pending.extend(
                direct
                    .get(namespace)
                    .into_iter()
                    .flatten()
                    .filter(|next| seen.insert(**next)),
            );
        }
        seen.into_iter().cloned().collect()
    };
    webhooks
        .keys()
        .map(|name| (name.clone(), reachable(name)))
        .collect()
}
