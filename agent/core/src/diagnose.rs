//! The three questions: is a webhook failing, what does it block, and is it stuck?
//!
//! A report only makes the agent look, and its own probe decides. Each need that the webhook blocks has a
//! grade, which says how long the probe must have failed. A [`Diagnosis`] changes nothing: the timers that
//! it has advanced are stored by the step.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use crate::{
    blocking::{
        blockage::{self, Blockage},
        exemption::Exemption,
        grade::{Blocked, Grade},
        lacks::State,
        namespaces,
        needs::{self, Need},
        rules::Match,
        spelling::{Spelled, Spellings},
        waiting::{Dead, Group, GroupNeeds, Groups},
    },
    causes,
    contest::{Defence, Guarded},
    facts::{self, Facts},
    foundations::ORDER,
    gather::Gather,
    grading,
    memory::Memory,
    model::{Address, Namespace, Now, Probe},
    situation::Situation,
    stops::StopStatus,
    streak::Health,
    timing::{CONTEST, GUARD_DELAY, PATIENCE, SETTLE, STILL_FAILING},
    track::OutageTimers,
    wide::{self, Wide},
    write::{Object, Purpose, WriteError},
};

pub struct Diagnosis<'a> {
    facts: Facts<'a>,
    /// Whether all that shows its backend's needs has been read.
    pub is_explained: bool,
    /// The exemption that its backend calls for.
    pub needed: Rc<Spelled>,
    /// The one that it has, if any.
    pub present: Option<Rc<Spelled>>,
    /// That with all that is needed as well.
    pub extended: Option<Rc<Spelled>>,
    /// What it blocks with a grade, the best first.
    pub blocked: Vec<Blocked>,
    /// The best of those that it is time to open it for.
    pub due: Option<Blocked>,
    /// The needs that it blocks and that are not met yet, whether or not their writes are due.
    pub unmet: Vec<Need>,
    /// The guard can be made for it, and has been called for.
    pub wants_guard: bool,
    pub wide: Wide,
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
    pub fn awaits_guard(&self, now: Now) -> bool {
        self.wants_guard && !now.has_lasted(self.guarded_since, GUARD_DELAY)
    }
}

pub(crate) fn diagnose<'a>(
    situation: Situation<'a>,
    memory: &Memory,
    stops: &[StopStatus],
) -> Vec<Diagnosis<'a>> {
    let all = facts::gather(situation, memory, stops);
    let dead = dead_backends(&all, situation);
    let trusted = namespaces::trusted(&situation.policy.recovery_namespaces, situation.world);
    let groups = Groups::of(&dead, Match::Certain, situation.world);
    let company = |group| Company::of(group, &dead, &trusted);
    let companies: Vec<Company> = groups.all.iter().map(company).collect();
    let mut spellings = Spellings::default();
    let mut diagnoses = Vec::with_capacity(all.len());
    for facts in all {
        let number = groups.number_of(facts.address());
        let company = number.and_then(|number| companies.get(number));
        diagnoses.push(examine(
            facts,
            company,
            &trusted,
            &mut spellings,
            memory,
            situation,
        ));
    }
    diagnoses
}

fn dead_backends<'a>(all: &[Facts<'a>], situation: Situation<'a>) -> BTreeMap<Address, Dead<'a>> {
    let world = situation.world;
    let mut dead = BTreeMap::new();
    for facts in all.iter().filter(|facts| facts.is_dead(situation)) {
        let Some(home) = &facts.home else { continue };
        let backend = dead.entry(facts.address().clone()).or_insert_with(|| Dead {
            home: home.clone(),
            requirements: needs::at_home(home, facts.serving, facts.symptoms, world),
            webhooks: Vec::new(),
            least: State::MayBeMissing,
        });
        // An exemption that is made already stays as it is while the backend starts.
        if facts.is_open() || situation.intent.names(&facts.id) {
            backend.least = State::Pending;
        }
        backend.webhooks.push(facts.placed.webhook);
    }
    dead
}

/// A dead backend and those that it waits for.
struct Company<'a> {
    needs: GroupNeeds<'a>,
    /// Theirs, and the trusted ones.
    namespaces: Rc<BTreeSet<Namespace>>,
}

impl<'a> Company<'a> {
    fn of(
        group: &Group<'a>,
        dead: &'a BTreeMap<Address, Dead>,
        trusted: &BTreeSet<Namespace>,
    ) -> Self {
        let homes = group.iter().filter_map(|one| Some(&dead.get(*one)?.home));
        Self {
            needs: GroupNeeds::of(group, dead),
            namespaces: Rc::new(trusted.iter().chain(homes).cloned().gather()),
        }
    }
}

fn examine<'a>(
    facts: Facts<'a>,
    company: Option<&Company>,
    trusted: &BTreeSet<Namespace>,
    spellings: &mut Spellings,
    memory: &Memory,
    situation: Situation,
) -> Diagnosis<'a> {
    let Situation {
        policy, world, now, ..
    } = situation;
    let blockages = blockages(&facts, company, trusted, situation);
    let mut blocked = Vec::new();
    if facts.obstructs(now) {
        blocked = grading::all(&blockages, &facts, world, now);
    }
    let is_unmet = |one: &&Blockage| match one.state {
        State::Met | State::Unknown => false,
        State::Pending | State::Missing => true,
        // These are seen not to work, whichever write they wait for.
        State::MayBeMissing => matches!(one.need, Need::Network | Need::Dns),
    };
    let unmet = blockages.iter().filter(is_unmet).map(|one| one.need);
    let sources = causes::needs(facts.placed.webhook, policy, world);
    let is_explained = sources.iter().all(|source| world.has_read(source));
    let wide = wide::of(&facts, situation);

    let mut timers = facts.track.outage.clone();
    // An opening that has met one need stays for those that come next, but not for a backend that stays down.
    let has_waited = now.since(facts.track.opened) >= PATIENCE && !facts.is(Health::Up);
    let is_harmless = facts.streak.is_some()
        && is_explained
        && blocked.is_empty()
        && (blockages.is_empty() || facts.is_open() && has_waited && facts.stop.is_none());
    timers.harmless_since = now.true_since(is_harmless, timers.harmless_since);
    timers.overdue_since =
        now.true_since(wide::is_overdue(&facts, wide, now), timers.overdue_since);
    timers.is_wide_spent = wide == Wide::Spent;
    if let Wide::Since(unix) = wide {
        timers.wide_since.get_or_insert(Now { unix, ..now });
    }
    if facts.is_open() && now.since(facts.track.opened) >= CONTEST {
        timers.contest.is_on = false;
    }
    timers.contest.follow(guarded(&facts, memory, now), now);

    let needed = spellings.spell(exemption(&facts, company, trusted, &blockages, situation));
    let condition = facts
        .opening()
        .and_then(|opening| opening.extent.condition());
    let present = condition.and_then(|condition| spellings.read(&condition));
    let mut diagnosis = Diagnosis {
        is_explained,
        extended: present
            .as_ref()
            .map(|present| spellings.union(present, &needed)),
        needed,
        present,
        blocked,
        due: None,
        unmet: unmet.collect(),
        wants_guard: timers.contest.defence == Defence::Wanted
            && can_guard(&facts, memory, situation),
        wide,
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
    company: Option<&Company>,
    trusted: &BTreeSet<Namespace>,
    situation: Situation,
) -> Vec<Blockage> {
    let world = situation.world;
    let webhook = facts.placed.webhook;
    let symptoms = facts.symptoms;
    let mut requirements = Vec::new();
    if let Some(home) = &facts.home {
        requirements.extend(needs::at_home(home, facts.serving, symptoms, world));
    }
    // It is no surer that its backend waits for another than that it lacks anything at all.
    let surest = requirements.iter().map(|one| one.state).max();
    requirements.extend(needs::of_cluster(symptoms, trusted, world));
    let mut blockages = blockage::all(webhook, &requirements, world);
    for mut of_another in company.map_or(Vec::new(), |one| one.needs.blocked_by(webhook, world)) {
        of_another.state = of_another.state.min(surest.unwrap_or_default());
        of_another.is_reported &= of_another.state == State::Missing;
        blockages.push(of_another);
    }
    blockages
}

fn exemption(
    facts: &Facts,
    company: Option<&Company>,
    trusted: &BTreeSet<Namespace>,
    blockages: &[Blockage],
    situation: Situation,
) -> Exemption {
    let recovery = match company {
        Some(company) => company.namespaces.clone(),
        None => Rc::new(trusted.iter().chain(&facts.home).cloned().gather()),
    };
    let cnis: BTreeSet<Namespace> = blockages.iter().filter_map(|one| one.cni.clone()).gather();
    let network = &cnis - &recovery;
    let mut operators = BTreeSet::new();
    if blockage::may_match_custom_cluster_kinds(facts.placed.webhook) {
        operators.extend(facts.home.iter().chain(&cnis).cloned());
        operators.retain(|namespace| !namespaces::is_shared(namespace));
    }
    Exemption {
        namespaces: recovery,
        network,
        operators,
        drain: situation.world.is_draining() || situation.intent.is_by_hand(),
        uncordon: situation.policy.uncordon,
    }
}

fn is_due(grade: Grade, diagnosis: &Diagnosis, hold: Duration, now: Now) -> bool {
    let Some(streak) = diagnosis.streak.filter(|_| diagnosis.is_nominated()) else {
        return false;
    };
    // The probe cannot confirm that calls fail, so the API server must say so throughout the hold.
    if streak.health != Health::Down {
        return grade.is_deadlock() && now.has_lasted(diagnosis.timers.deadlocked_since, hold);
    }
    let own = diagnosis.own_failure.as_ref().and_then(|own| own.latest());
    let calls_still_fail = match (grade, diagnosis.probe) {
        (Grade::Possible, _) => now.within(own.map(|calls| calls.seen.last), STILL_FAILING),
        // The server may have come to accept a certificate that the probe does not.
        (_, Some(Probe::BadCertificate(_))) => diagnosis.failed_within(STILL_FAILING, now),
        _ => true,
    };
    // A read that never ends must not keep a deadlock standing.
    let is_read = diagnosis.is_explained || streak.length() >= SETTLE;
    streak.probes >= 2 && streak.length() >= grade.wait(hold) && calls_still_fail && is_read
}

/// Only for whoever answers for the opening, since another node may not reach the backend at all.
fn guarded(facts: &Facts, memory: &Memory, now: Now) -> Option<Guarded> {
    facts.guarded_since?;
    let restored = memory.foundations.last_restored(&ORDER);
    let is_in_charge = facts.track.is_ours || facts.is_open_by_hand();
    let exits = facts.pods.map(|pods| {
        pods.iter()
            .map(|pod| pod.exits)
            .fold(0, u32::saturating_add)
    });
    Some(Guarded {
        has_foundations: is_in_charge
            && !memory.foundations.is_awaited(&ORDER, now)
            && !now.within(restored, SETTLE),
        is_back: !facts.lacks_endpoints() && !facts.is(Health::Down),
        exits,
    })
}

fn can_guard(facts: &Facts, memory: &Memory, situation: Situation) -> bool {
    let world = situation.world;
    let setback = memory.attempts.setback(&Object::Guard, Purpose::Upkeep);
    facts.owners(world).is_some()
        && world.guard().is_some_and(|guard| guard.is_writable())
        && setback.is_none_or(|setback| setback.error == WriteError::Conflict)
}
