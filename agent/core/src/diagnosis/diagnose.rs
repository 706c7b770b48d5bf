//! The three questions: is a webhook failing, what does it block, and is it stuck?
//!
//! A report only makes the agent look, and its own probe decides. Each need that the webhook blocks has a
//! grade, which says how long the probe must have failed. A [`Diagnosis`] changes nothing: the timers that
//! it has advanced are stored by the step.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use super::facts::{self, Facts};
use super::full_bypass::{self, FullBypass};
use super::grading;
use crate::admission::blockage::{self, Blockage};
use crate::admission::compiled::Compiler;
use crate::admission::dependencies::{Dead, Group, GroupNeeds, Groups};
use crate::admission::grade::{Blocked, Grade};
use crate::admission::lacks::NeedState;
use crate::admission::needs::{self, Need};
use crate::admission::rules::Match;
use crate::admission::{components, namespaces, sources};
use crate::model::{
    Address, Compiled, Exemption, Extent, Gather, GuardState, Namespace, Now, Power, Probe,
    Situation, Source, Timers,
};
use crate::outage::cluster_services::ORDER;
use crate::outage::revert_loop::Guarded;
use crate::outage::scale_down::ScaleDownStatus;
use crate::outage::state::State;
use crate::outage::streak::Health;
use crate::outage::track::OutageTimers;
use crate::plan::write::{Object, Purpose, WriteError};
use crate::timing::{FRESH, GUARD_DELAY, PATIENCE, REVERT_WINDOW, SETTLE};

pub struct Diagnosis<'a> {
    facts: Facts<'a>,
    /// What shows its backend's needs.
    pub sources: BTreeSet<Source>,
    /// Whether all that has been read.
    pub is_explained: bool,
    /// The exemption that its backend calls for.
    pub needed: Compiled,
    /// The one that it has, if any, with all that is needed as well.
    pub extended: Option<Compiled>,
    /// What it blocks with a grade, the best first.
    pub blocked: Vec<Blocked>,
    /// The best of those that it is time to open it for.
    pub due: Option<Blocked>,
    /// The needs that it blocks and that are not met yet, whether or not their writes are due.
    pub unmet: Vec<Need>,
    /// It covers something that its backend might write in its own namespace.
    pub covers_own_writes: bool,
    /// The guard can be made for it, and has been called for.
    pub wants_guard: bool,
    pub full_bypass: FullBypass,
    pub timers: OutageTimers,
}

impl<'a> std::ops::Deref for Diagnosis<'a> {
    type Target = Facts<'a>;

    fn deref(&self) -> &Facts<'a> {
        &self.facts
    }
}

impl Diagnosis<'_> {
    pub fn missing(&self) -> Option<Need> {
        self.unmet.first().copied()
    }

    pub fn grade(&self) -> Option<Grade> {
        Some(self.blocked.first()?.grade)
    }

    pub fn is_stuck(&self) -> bool {
        self.due.is_some()
    }

    /// Only the probe or the API server can show that its backend fails.
    pub fn deadlock(&self) -> Option<&Blocked> {
        let is_failing = self.is(Health::Down) || self.calls_fail;
        let best = self.blocked.first();
        best.filter(|best| is_failing && best.grade.is_deadlock())
    }

    /// An opening now would only be reverted again.
    pub fn awaits_guard(&self, now: &Timers) -> bool {
        self.wants_guard && !now.has_lasted(self.guarded_since, GUARD_DELAY)
    }
}

pub fn diagnose<'a>(
    situation: Situation<'a>,
    state: &State,
    scale_downs: &[ScaleDownStatus],
) -> Vec<Diagnosis<'a>> {
    let all = facts::gather(situation, state, scale_downs);
    let dead = dead_backends(&all, situation);
    let trusted = namespaces::trusted(&situation.policy.recovery_namespaces, situation.world);
    let groups = Groups::of(&dead, Match::Certain, situation.world);
    let dependency_group = |group| DependencyGroup::of(group, &dead, &trusted);
    let dependency_groups: Vec<DependencyGroup> = groups.all.iter().map(dependency_group).collect();
    let mut compiler = Compiler::default();
    let mut diagnoses = Vec::with_capacity(all.len());
    for facts in all {
        let number = groups.number_of(facts.address());
        let dependency_group = number.and_then(|number| dependency_groups.get(number));
        diagnoses.push(examine(
            facts,
            dependency_group,
            &trusted,
            &mut compiler,
            state,
            situation,
        ));
    }
    diagnoses
}

fn dead_backends<'a>(all: &[Facts<'a>], situation: Situation<'a>) -> BTreeMap<Address, Dead<'a>> {
    let world = situation.world;
    let mut dead = BTreeMap::new();
    for facts in all.iter().filter(|facts| facts.is_dead(situation)) {
        let Some(backend_namespace) = &facts.backend_namespace else {
            continue;
        };
        let backend = dead.entry(facts.address().clone()).or_insert_with(|| Dead {
            backend_namespace: backend_namespace.clone(),
            requirements: needs::in_backend_namespace(
                backend_namespace,
                facts.serving,
                facts.symptoms,
                world,
            ),
            webhooks: Vec::new(),
            least: NeedState::MayBeMissing,
        });
        // An exemption that is made already stays as it is while the backend starts.
        if facts.is_open() || facts.is_chosen {
            backend.least = NeedState::Pending;
        }
        backend.webhooks.push(facts.placed.webhook);
    }
    dead
}

/// A dead backend and those that it waits for.
struct DependencyGroup<'a> {
    needs: GroupNeeds<'a>,
    /// Theirs, and the trusted ones.
    namespaces: Rc<BTreeSet<Namespace>>,
}

impl<'a> DependencyGroup<'a> {
    fn of(
        group: &Group<'a>,
        dead: &'a BTreeMap<Address, Dead>,
        trusted: &BTreeSet<Namespace>,
    ) -> Self {
        let backend_namespaces = group
            .iter()
            .filter_map(|one| Some(&dead.get(*one)?.backend_namespace));
        Self {
            needs: GroupNeeds::of(group, dead),
            namespaces: Rc::new(trusted.iter().chain(backend_namespaces).cloned().gather()),
        }
    }
}

fn examine<'a>(
    facts: Facts<'a>,
    dependency_group: Option<&DependencyGroup>,
    trusted: &BTreeSet<Namespace>,
    compiler: &mut Compiler,
    state: &State,
    situation: Situation,
) -> Diagnosis<'a> {
    let Situation {
        policy, world, now, ..
    } = situation;
    let blockages = blockages(&facts, dependency_group, trusted, situation);
    let mut blocked = Vec::new();
    if facts.obstructs(now) {
        blocked = grading::all(&blockages, &facts, world, now);
    }
    let is_unmet = |one: &&Blockage| match one.state {
        NeedState::Met | NeedState::Unknown => false,
        NeedState::Pending | NeedState::Missing => true,
        // These are seen not to work, whichever write they wait for.
        NeedState::MayBeMissing => matches!(one.need, Need::Network | Need::Dns),
    };
    let unmet = blockages.iter().filter(is_unmet).map(|one| one.need);
    let sources = sources::needs(facts.placed.webhook, policy, world);
    let is_explained = sources.iter().all(|source| world.has_read(source));
    let full_bypass = full_bypass::of(&facts, situation);

    let mut timers = facts.track.outage.clone();
    // An opening that has met one need stays for those that come next, but not for a backend that stays down.
    let has_waited = now.has_lasted(facts.track.opened, PATIENCE) && !facts.is(Health::Up);
    let is_harmless = facts.streak.is_some()
        && is_explained
        && blocked.is_empty()
        && (blockages.is_empty() || facts.is_open() && has_waited && facts.scale_down.is_none());
    timers.harmless_since = now.true_since(is_harmless, timers.harmless_since);
    timers.overdue_since = now.true_since(
        full_bypass::is_overdue(&facts, full_bypass, now),
        timers.overdue_since,
    );
    timers.published_since = now.true_since(
        (facts.is_open() || facts.is(Health::Down)) && !facts.lacks_endpoints(),
        timers.published_since,
    );
    timers.is_full_bypass_spent = full_bypass == FullBypass::Spent;
    if let FullBypass::Since(unix) = full_bypass {
        timers
            .full_bypass_since
            .get_or_insert(Now { unix, ..**now });
    }
    if facts.is_open() && now.has_lasted(facts.track.opened, REVERT_WINDOW) {
        timers.revert_loop.is_on = false;
    }
    timers.revert_loop.follow(guarded(&facts, state, now), now);

    let needed = compiler.compile(exemption(
        &facts,
        dependency_group,
        trusted,
        &blockages,
        situation,
    ));
    let extended = match facts.opening().map(|opening| &opening.extent) {
        Some(Extent::Exempt(present)) => compiler.extend(present, &needed),
        _ => None,
    };
    let mut diagnosis = Diagnosis {
        sources,
        is_explained,
        extended,
        needed,
        blocked,
        due: None,
        unmet: unmet.collect(),
        covers_own_writes: blockages.iter().any(|one| one.need == Need::StartUp),
        wants_guard: timers.revert_loop.guard_state == GuardState::Wanted
            && can_guard(&facts, state, situation),
        full_bypass,
        timers,
        facts,
    };
    let is_deadlocked = diagnosis.deadlock().is_some();
    let since = &mut diagnosis.timers.deadlocked_since;
    *since = now.true_since(is_deadlocked, *since);
    let mut graded = diagnosis.blocked.iter();
    diagnosis.due = graded
        .find(|one| is_due(one.grade, &diagnosis, policy.hold, now))
        .cloned();
    diagnosis
}

fn blockages(
    facts: &Facts,
    dependency_group: Option<&DependencyGroup>,
    trusted: &BTreeSet<Namespace>,
    situation: Situation,
) -> Vec<Blockage> {
    let world = situation.world;
    let webhook = facts.placed.webhook;
    let symptoms = facts.symptoms;
    let mut requirements = Vec::new();
    if let Some(backend_namespace) = &facts.backend_namespace {
        requirements.extend(needs::in_backend_namespace(
            backend_namespace,
            facts.serving,
            symptoms,
            world,
        ));
    }
    // It is no surer that its backend waits for another than that it lacks anything at all.
    let surest = requirements.iter().map(|one| one.state).max();
    requirements.extend(needs::of_cluster(symptoms, trusted, world));
    let mut blockages = blockage::all(webhook, &requirements, world);
    for mut of_another in
        dependency_group.map_or(Vec::new(), |one| one.needs.blocked_by(webhook, world))
    {
        of_another.state = of_another.state.min(surest.unwrap_or_default());
        of_another.is_reported &= of_another.state == NeedState::Missing;
        blockages.push(of_another);
    }
    blockages
}

fn exemption(
    facts: &Facts,
    dependency_group: Option<&DependencyGroup>,
    trusted: &BTreeSet<Namespace>,
    blockages: &[Blockage],
    situation: Situation,
) -> Exemption {
    let recovery = match dependency_group {
        Some(dependency_group) => dependency_group.namespaces.clone(),
        None => Rc::new(
            trusted
                .iter()
                .chain(&facts.backend_namespace)
                .cloned()
                .gather(),
        ),
    };
    let blocked = blockages.iter().filter_map(|one| one.component.clone());
    let blocked: BTreeSet<Namespace> = blocked.gather();
    let network = &blocked - &recovery;
    let mut operators = BTreeSet::new();
    if blockage::may_match_custom_cluster_kinds(facts.placed.webhook) {
        operators.extend(facts.backend_namespace.iter().chain(&blocked).cloned());
        operators.retain(|namespace| !namespaces::is_shared(namespace));
    }
    let keeps_it_from_a_node = |one: &Blockage| {
        one.need == Need::Node
            && one.state >= NeedState::MayBeMissing
            && one.write.resource.starts_with("nodes")
    };
    let mut node_writers = BTreeSet::new();
    if blockages.iter().any(keeps_it_from_a_node) {
        for (namespace, name) in components::accounts(Power::WritesNodes, situation.world) {
            // The others may write nodes already.
            if !recovery.contains(namespace) && !network.contains(namespace) {
                node_writers.insert(format!("system:serviceaccount:{namespace}:{name}"));
            }
        }
    }
    Exemption {
        namespaces: recovery,
        node_writers,
        network,
        operators,
        drain: situation.world.is_draining() || facts.is_chosen,
        uncordon: situation.policy.uncordon,
    }
}

fn is_due(grade: Grade, diagnosis: &Diagnosis, hold: Duration, now: &Timers) -> bool {
    let Some(streak) = diagnosis.streak.filter(|_| diagnosis.is_suspected()) else {
        return false;
    };
    // The probe cannot confirm that calls fail, so the API server must say so throughout the hold.
    if streak.health != Health::Down {
        return grade.is_deadlock() && now.has_lasted(diagnosis.timers.deadlocked_since, hold);
    }
    let own = diagnosis.own_failure.as_ref().and_then(|own| own.latest());
    let calls_still_fail = match (grade, diagnosis.probe) {
        (Grade::Possible, _) => now.within(own.map(|calls| calls.seen.last), FRESH),
        // The server may have come to accept a certificate that the probe does not.
        (_, Some(Probe::BadCertificate(_))) => diagnosis.failed_within(FRESH, now),
        _ => true,
    };
    // A read that never ends must not keep a deadlock standing. But what is unread makes anything possible.
    let longest_read = if grade == Grade::Possible {
        PATIENCE
    } else {
        SETTLE
    };
    let is_read = diagnosis.is_explained || streak.has_lasted(longest_read, now);
    streak.has_lasted(grade.wait(hold), now) && calls_still_fail && is_read
}

/// Only for whoever answers for the opening, since another node may not reach the backend at all.
fn guarded(facts: &Facts, state: &State, now: &Timers) -> Option<Guarded> {
    facts.guarded_since?;
    let restored = state.cluster_services.last_restored(&ORDER);
    let is_in_charge = facts.track.is_ours || facts.is_open_by_hand();
    let exits = facts.pods.map(|pods| {
        pods.iter()
            .map(|pod| pod.exits)
            .fold(0, u32::saturating_add)
    });
    Some(Guarded {
        has_cluster_services: is_in_charge
            && !state.cluster_services.is_awaited(&ORDER, now)
            && !now.within(restored, SETTLE),
        is_back: !facts.lacks_endpoints() && !facts.is(Health::Down),
        exits,
    })
}

fn can_guard(facts: &Facts, state: &State, situation: Situation) -> bool {
    let world = situation.world;
    let last_error = state.budgets.last_error(&Object::Guard, Purpose::Upkeep);
    facts.owners(world).is_some()
        && world.guard().is_some_and(|guard| guard.is_writable())
        && last_error.is_none_or(|last_error| last_error.error == WriteError::Conflict)
}
