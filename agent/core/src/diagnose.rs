//! The three questions: is a webhook failing, is it blocking, and is it stuck?
//!
//! Evidence nominates, and only our own probe decides. A cycle is an unmet need of the backend whose write
//! the webhook blocks, and is stuck at once. Whatever else it blocks waits for the hold. A [`Diagnosis`]
//! changes nothing: the timers that it has advanced are stored by the step.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use crate::{
    blocking::{
        blockage::{self, Blockage},
        exemption::Exemption,
        namespaces,
        needs::{self, Need, State},
        rules::Match,
        spelling::{Spelled, Spellings},
        waiting::{Dead, Group, GroupNeeds, Groups},
        writes::VitalWrite,
    },
    causes,
    contest::{Defence, Guarded},
    facts::{self, Facts},
    foundations::ORDER,
    gather::Gather,
    memory::Memory,
    model::{Address, Namespace, Now, Target},
    situation::Situation,
    stops::StopStatus,
    streak::Health,
    timing::{CONTEST, GUARD_DELAY, RELAPSE, SETTLE, STILL_FAILING},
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
    /// The needs that it blocks or may block, met or not.
    pub needs: BTreeSet<Need>,
    /// The write that best stands for them.
    pub blocks: Option<VitalWrite>,
    /// Those that are unmet, the worst first.
    pub unmet: Vec<(Need, State)>,
    pub cycle: Option<Blockage>,
    pub is_stuck: bool,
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
    /// A need that it blocks and that is not met at all.
    pub fn missing(&self) -> Option<Need> {
        let (need, state) = self.unmet.first()?;
        (*state == State::Missing).then_some(*need)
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

    // The first failing mutating webhook hides all later ones, so a backend's webhooks open together.
    let stuck: BTreeSet<&Target> = diagnoses
        .iter()
        .filter(|one| one.is_stuck)
        .map(|one| &one.placed.webhook.target)
        .gather();
    let stuck_backends: BTreeSet<&Address> = stuck.iter().map(|target| &target.address).gather();
    for one in &mut diagnoses {
        one.is_stuck |= stuck.contains(&one.placed.webhook.target);
        one.is_stuck |= one.is(Health::Down) && stuck_backends.contains(one.address());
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
            requirements: needs::at_home(home, facts.serving, facts.symptoms(world), world),
            webhooks: Vec::new(),
        });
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
    let cycle = cycle(&facts, &blockages);
    let clearest = blockages
        .iter()
        .rev()
        .max_by_key(|one| (one.certainty, one.state));
    let blocks = cycle.as_ref().or(clearest).map(|one| one.write.clone());
    let mut unmet: Vec<_> = blockages.iter().map(|one| (one.need, one.state)).collect();
    unmet.retain(|(_, state)| *state != State::Met);
    unmet.sort_by_key(|(_, state)| std::cmp::Reverse(*state));
    let sources = causes::needs(facts.placed.webhook, policy, world);
    let is_explained = sources.iter().all(|source| world.has_read(source));
    let wide = wide::of(&facts, situation);

    let mut timers = facts.track.outage.clone();
    timers.cycle_since = now.true_since(cycle.is_some(), timers.cycle_since);
    let is_harmless = facts.streak.is_some() && is_explained && blocks.is_none();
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
        needs: blockages.iter().map(|one| one.need).gather(),
        blocks,
        unmet,
        cycle,
        is_stuck: false,
        wants_guard: timers.contest.defence == Defence::Wanted
            && can_guard(&facts, memory, situation),
        wide,
        timers,
        facts,
    };
    diagnosis.is_stuck = is_stuck(&diagnosis, policy.hold, now);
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
    let symptoms = facts.symptoms(world);
    let mut requirements = Vec::new();
    if let Some(home) = &facts.home {
        requirements.extend(needs::at_home(home, facts.serving, symptoms, world));
    }
    requirements.extend(needs::of_cluster(facts.serving, symptoms, trusted, world));
    let mut blockages = blockage::all(webhook, &requirements, world);
    if let Some(company) = company {
        blockages.extend(company.needs.blocked_by(webhook, world));
    }
    blockages
}

/// A tenant can make calls to a backend that answers seem to fail, and some pod is always short somewhere.
/// So beside such a backend only a need that is wholly missing counts, and not one that we have closed on.
fn cycle(facts: &Facts, blockages: &[Blockage]) -> Option<Blockage> {
    let last_failure = facts.failure.map(|failure| failure.calls.last);
    let least = if facts.is(Health::Down) {
        State::Short
    } else if last_failure >= facts.track.closed_by_us {
        State::Missing
    } else {
        return None;
    };
    facts.backend?;
    let cycles = blockages.iter().filter(|one| one.is_cycle(least));
    cycles.min_by_key(|one| one.need.is_presumed()).cloned()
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

fn is_stuck(diagnosis: &Diagnosis, hold: Duration, now: Now) -> bool {
    let Some(streak) = diagnosis.streak else {
        return false;
    };
    if !diagnosis.is_nominated() || diagnosis.blocks.is_none() || !diagnosis.obstructs(now) {
        return false;
    }
    let is_cycle = diagnosis.cycle.is_some();
    let is_relapse = now.within(diagnosis.track.closed_by_us, RELAPSE);
    if streak.health == Health::Down {
        return streak.probes >= 2 && (is_cycle || is_relapse || streak.length() >= hold);
    }
    let has_lasted = now.has_lasted(diagnosis.timers.cycle_since, hold);
    (is_cycle && is_relapse || has_lasted) && diagnosis.failed_within(STILL_FAILING, now)
}

/// Only for whoever answers for the opening, since another node may not reach the backend at all.
fn guarded(facts: &Facts, memory: &Memory, now: Now) -> Option<Guarded> {
    facts.guarded_since?;
    let restored = memory.foundations.last_restored(&ORDER).map(|at| at.tick);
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
