//! Which dead backends wait for each other, and what a webhook blocks of those that its own waits for.

use std::collections::{BTreeMap, BTreeSet};

use super::blockage::{self, Blockage};
use super::lacks::NeedState;
use super::needs::{Requirement, Writes};
use super::rules::Match;
use crate::model::{Address, Namespace, Webhook, World};

/// A dead backend whose namespace can be exempted.
pub struct Dead<'a> {
    pub backend_namespace: Namespace,
    /// What it needs there.
    pub requirements: Vec<Requirement<'a>>,
    pub webhooks: Vec<&'a Webhook>,
    /// It waits for the needs that are at least this far from met.
    pub least: NeedState,
}

impl Dead<'_> {
    /// That a backend writes "any kind" is a guess, on which no namespace may be exempted.
    fn waits_for(&self, other: &Self, least: Match, world: &World) -> bool {
        let mut unmet = self.requirements.iter().filter(|requirement| {
            requirement.state >= self.least && matches!(requirement.writes, Writes::Listed(_))
        });
        unmet.any(|requirement| {
            other
                .webhooks
                .iter()
                .filter_map(|webhook| blockage::find(webhook, requirement, world))
                .any(|blockage| blockage.certainty >= least)
        })
    }
}

/// A dead backend and all that it waits for, directly or through each other.
pub type Group<'a> = BTreeSet<&'a Address>;

/// The group of each dead backend. Those that wait for each other share one.
#[derive(Default)]
pub struct Groups<'a> {
    pub all: Vec<Group<'a>>,
    numbers: BTreeMap<&'a Address, usize>,
}

impl<'a> Groups<'a> {
    /// A backend waits for another that blocks it at least this certainly.
    pub fn of(dead: &'a BTreeMap<Address, Dead>, least: Match, world: &World) -> Self {
        let mut groups = Self::default();
        for (address, backend) in dead {
            let rest = dead
                .iter()
                .filter(|(other, _)| !std::ptr::eq(*other, address));
            let number = groups.place((address, backend), rest.collect(), least, world);
            groups.numbers.insert(address, number);
        }
        groups
    }

    /// Where a backend's group is in [`Self::all`].
    pub fn number_of(&self, backend: &Address) -> Option<usize> {
        self.numbers.get(backend).copied()
    }

    pub fn group_of(&self, backend: &Address) -> Option<&Group<'a>> {
        self.all.get(self.number_of(backend)?)
    }

    fn place(
        &mut self,
        (start, backend): (&'a Address, &Dead),
        mut rest: Vec<(&'a Address, &Dead)>,
        least: Match,
        world: &World,
    ) -> usize {
        let mut group = Group::from([start]);
        let mut pending = vec![backend];
        while let Some(waiting) = pending.pop() {
            for (address, other) in
                rest.extract_if(.., |(_, other)| waiting.waits_for(other, least, world))
            {
                match self.number_of(address).zip(self.group_of(address)) {
                    Some((number, theirs)) if theirs.contains(start) => return number,
                    Some((_, theirs)) => group.extend(theirs),
                    None => {
                        group.insert(address);
                        pending.push(other);
                    }
                }
            }
        }
        self.all.push(group);
        self.all.len() - 1
    }
}

/// What the backends of a group need. Requirements that differ only in whose they are stand together.
pub struct GroupNeeds<'a>(Vec<Vec<(&'a Address, &'a Requirement<'a>)>>);

impl<'a> GroupNeeds<'a> {
    pub fn of(group: &Group<'a>, dead: &'a BTreeMap<Address, Dead>) -> Self {
        let sort = |one: &Requirement| (one.need, one.state, one.writes);
        let mut sorted: Vec<Vec<(&Address, &Requirement)>> = Vec::new();
        for (address, backend) in group.iter().filter_map(|one| dead.get_key_value(*one)) {
            for requirement in &backend.requirements {
                let is_alike = |alike: &&mut Vec<(_, &Requirement)>| {
                    alike.first().map(|(_, first)| sort(first)) == Some(sort(requirement))
                };
                match sorted.iter_mut().find(is_alike) {
                    Some(alike) => alike.push((address, requirement)),
                    None => sorted.push(vec![(address, requirement)]),
                }
            }
        }
        Self(sorted)
    }

    /// What a webhook blocks of the other backends: of each sort of requirement, the most certain one.
    pub fn blocked_by(&self, webhook: &Webhook, world: &World) -> Vec<Blockage> {
        let most_certain = |alike: &Vec<(&Address, &Requirement)>| {
            let (_, first) = alike.first()?;
            if !blockage::may_block(webhook, first.writes) {
                return None;
            }
            let mut best: Option<Blockage> = None;
            for (address, requirement) in alike {
                let certainty = best.as_ref().map(|best| best.certainty);
                if certainty == Some(Match::Certain) {
                    break;
                }
                if *address != webhook.address()
                    && let Some(found) = blockage::find(webhook, requirement, world)
                    && Some(found.certainty) > certainty
                {
                    let of = Some((*address).clone());
                    best = Some(Blockage { of, ..found });
                }
            }
            best
        };
        self.0.iter().filter_map(most_certain).collect()
    }
}
