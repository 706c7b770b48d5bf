//! Orders failing backends so that each root cause stands above what waits for it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use unwedge_core::admission::needs::Need;
use unwedge_core::admission::rules::Match;
use unwedge_core::model::{Address, Placed, World};
use unwedge_core::outage::streak::Health;
use unwedge_core::status::finding::{Finding, WebhookState};

use super::risk::{self, Deadlocks};

/// A backend with a webhook that is not well.
pub struct Case<'a> {
    pub backend: &'a Address,
    /// The one that says most first.
    pub findings: Vec<&'a Finding>,
    /// The backends that it waits for and that wait for it.
    pub partners: Vec<&'a Address>,
    /// Those that are down only because it is.
    pub consequences: Vec<Case<'a>>,
}

impl Case<'_> {
    pub fn is_deadlocked(&self) -> bool {
        let first = self.findings.first();
        first.is_some_and(|finding| finding.deadlock().is_some()) || !self.partners.is_empty()
    }

    fn is_down(&self) -> bool {
        self.findings
            .iter()
            .any(|finding| finding.health == Some(Health::Down))
    }

    /// It blocks something that every backend needs.
    fn blocks_everyone(&self) -> bool {
        let mut needs = self
            .findings
            .iter()
            .filter_map(|finding| Some(finding.deadlock()?.blockage.need));
        needs.any(|need| {
            matches!(
                need,
                Need::Node | Need::Server | Need::Network | Need::Api | Need::Dns
            )
        })
    }
}

/// The worst first.
pub fn triage<'a>(findings: &[&'a Finding], world: &World) -> Vec<Case<'a>> {
    let mut by_backend: BTreeMap<&Address, Case> = BTreeMap::new();
    for finding in findings {
        let backend = &finding.backend;
        let case = by_backend.entry(backend).or_insert_with(|| Case {
            backend,
            findings: Vec::new(),
            partners: Vec::new(),
            consequences: Vec::new(),
        });
        let place = case
            .findings
            .partition_point(|other| telling(other) >= telling(finding));
        case.findings.insert(place, finding);
    }
    let blocks = |placed: Placed| {
        let is_it = |finding: &&&Finding| finding.id == placed.id();
        findings
            .iter()
            .find(is_it)
            .is_some_and(|one| one.health == Some(Health::Down) && one.opening.is_none())
    };
    let dead = risk::backends(blocks, world);
    let deadlocks = Deadlocks::of(&dead, Match::Certain, world);
    let waits_for = |one: &Address, other: &Address| {
        let other = world.service_of(other);
        deadlocks
            .awaited_by(&world.service_of(one))
            .any(|awaited| *awaited == other)
    };
    let all: Vec<&Address> = by_backend.keys().copied().collect();
    let mut ranked = BTreeMap::new();
    for (backend, mut case) in by_backend {
        let waiting: Vec<&Address> = all
            .iter()
            .copied()
            .filter(|other| waits_for(other, backend))
            .collect();
        let is_held_up = case.findings.iter().any(|one| one.deadlock().is_some());
        case.partners = waiting
            .iter()
            .copied()
            .filter(|other| is_held_up && waits_for(backend, other))
            .collect();
        let is_deadlocked = case.is_deadlocked();
        let telling = case.findings.first().map(|finding| telling(finding));
        let rank = (
            is_deadlocked,
            case.blocks_everyone(),
            waiting.len(),
            telling,
        );
        ranked.insert((Reverse(rank), backend), case);
    }
    let mut roots: Vec<Case> = Vec::new();
    for ((Reverse((is_deadlocked, ..)), backend), case) in ranked {
        let explains = |root: &&mut Case| {
            let is_closed = root
                .findings
                .iter()
                .any(|finding| finding.opening.is_none());
            is_closed && (waits_for(backend, root.backend) || root.blocks_everyone())
        };
        let is_merely_down = case.is_down()
            && case
                .findings
                .iter()
                .all(|finding| finding.state == WebhookState::Failing);
        match roots.iter_mut().find(explains) {
            Some(root) if is_merely_down && !is_deadlocked => root.consequences.push(case),
            _ => roots.push(case),
        }
    }
    roots
}

fn telling(finding: &Finding) -> [bool; 5] {
    [
        finding.deadlock().is_some(),
        finding.state == WebhookState::Open,
        finding.blocked.is_some(),
        finding.refuses_writes,
        finding.failure.is_some(),
    ]
}
