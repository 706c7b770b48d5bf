//! From the first opening to "recovered": when to wake controllers, and when to say that it is over.
//!
//! While an opening of ours has not helped yet, its backend's controllers are nudged at doubling
//! intervals. Everything else is swept when the backends answer, and again after closing. It has recovered
//! when the API and DNS Services have backends too.

use std::collections::BTreeSet;

use crate::{
    attempts::{Attempts, Backoff},
    blocking::{blockage, namespaces, needs::State},
    diagnose::Diagnosis,
    event::{Condition, Event, Recovered, Service},
    gather::Gather,
    intent::Intent,
    lifecycle::{Judged, Next},
    model::{Address, CoreService, Namespace, Route, Tick, World},
    phase::Opening,
    situation::Situation,
    stops::StopPhase,
    streak::Health,
    timing::{GIVE_UP, NUDGE, PROBE_INTERVAL, SERVICES_DUE, SETTLE},
};

/// The nudges of the first half minute go to every backend.
const WHOLE_ROUNDS: u32 = 7;
/// Later ones seldom help, and go to this many, in turn.
const MOST_IN_A_ROUND: usize = 10;

/// `blind` means that the webhook also blocked the writes that would show what is stuck.
#[derive(Clone, Debug, PartialEq)]
pub enum Nudge {
    /// These backends' Services first, then everything in the recovery namespaces.
    Recovery {
        backends: BTreeSet<Address>,
        namespaces: BTreeSet<Namespace>,
        blind: bool,
    },
    /// Whatever is still stuck, in any namespace.
    Sweep { blind: bool },
}

#[derive(Debug, Default)]
pub struct Recovery(Option<Underway>);

#[derive(Debug, Default)]
struct Underway {
    began: Tick,
    backends: BTreeSet<Address>,
    blind: bool,
    /// When one of its openings last came to let more through.
    eased: Option<Tick>,
    nudges: Backoff,
    next_nudge: Tick,
    closed: Option<Tick>,
    is_swept: bool,
    /// How many needs were missing at the last sweep before closing.
    swept_with: Option<usize>,
}

#[derive(Default)]
pub(crate) struct Advance {
    pub nudge: Option<Nudge>,
    pub event: Option<Event>,
    pub condition: Option<Condition>,
}

impl Recovery {
    pub(crate) fn is_underway(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn involves(&self, backend: &Address) -> bool {
        self.0
            .as_ref()
            .is_some_and(|underway| underway.backends.contains(backend))
    }

    pub(crate) fn advance(
        &mut self,
        judged: &[Judged],
        lapses: &[Condition],
        attempts: &Attempts,
        situation: Situation,
    ) -> Advance {
        let now = situation.now;
        let ours: Vec<&Diagnosis> = judged
            .iter()
            .filter(|one| is_ours_to_help(one, situation))
            .map(|one| &one.diagnosis)
            .collect();
        if !ours.is_empty() {
            let underway = self.0.get_or_insert_with(|| Underway {
                began: now.tick,
                ..Underway::default()
            });
            return Advance {
                nudge: underway.help(&ours, attempts, situation),
                ..Advance::default()
            };
        }
        let Some(underway) = self.0.as_mut().filter(|_| !situation.intent.is_by_hand()) else {
            return Advance::default();
        };
        let advance = underway.finish(judged, lapses, situation);
        if advance.event.is_some() || now.has_lasted(underway.closed, GIVE_UP) {
            self.0 = None;
        }
        advance
    }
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

impl Underway {
    fn help(
        &mut self,
        ours: &[&Diagnosis],
        attempts: &Attempts,
        situation: Situation,
    ) -> Option<Nudge> {
        let Situation { world, now, .. } = situation;
        let backends: BTreeSet<Address> = ours.iter().map(|one| one.address().clone()).gather();
        self.backends.extend(backends.iter().cloned());
        self.blind |= ours
            .iter()
            .any(|one| blockage::hides_trouble(one.placed.webhook));
        self.closed = None;
        self.is_swept = false;
        let eased = ours.iter().filter_map(|one| one.track.eased).max();
        if eased > self.eased {
            self.eased = eased;
            self.nudges = Backoff::default();
            self.next_nudge = now.tick;
        }

        // Nudges are writes too, so a life that has opened nothing waits until it has earned one.
        let may_write =
            attempts.has_earned(now) || ours.iter().any(|one| one.track.opened_by_us.is_some());
        if may_write && self.nudges.tries() > 0 && self.is_due_an_early_sweep(ours, situation) {
            // A newer nudge would cut it short.
            self.next_nudge = self.next_nudge.max(now.tick.plus(SETTLE));
            return Some(Nudge::Sweep { blind: false });
        }
        let dns = world.cluster().and_then(|cluster| cluster.dns.as_ref());
        let is_stuck = State::of_service(dns) == State::Missing
            || ours
                .iter()
                .any(|one| !one.is(Health::Up) || !one.unmet.is_empty());
        let is_due = self.nudges.tries() == 0 || is_stuck && now.tick >= self.next_nudge;
        if !may_write || !is_due {
            return None;
        }
        self.next_nudge = now.tick.plus(self.nudges.advance(NUDGE));
        let mut exemptions: Vec<_> = ours.iter().map(|one| &one.needed.exemption).collect();
        exemptions.dedup();
        let mut namespaces: BTreeSet<_> = exemptions.iter().flat_map(|one| one.reached()).gather();
        let all: BTreeSet<_> = backends.iter().map(|one| world.service_of(one)).gather();
        let backends = self.whose_turn(&all);
        let homes = |backends: &BTreeSet<Address>| -> BTreeSet<Namespace> {
            backends.iter().filter_map(Address::namespace).gather()
        };
        let passed_over = &homes(&all) - &homes(&backends);
        namespaces.retain(|one| !passed_over.contains(one) || namespaces::is_shared(one));
        Some(Nudge::Recovery {
            backends,
            namespaces,
            blind: self.blind,
        })
    }

    fn whose_turn(&self, backends: &BTreeSet<Address>) -> BTreeSet<Address> {
        let Some(round) = self.nudges.tries().checked_sub(WHOLE_ROUNDS + 1) else {
            return backends.clone();
        };
        let first = (round as usize * MOST_IN_A_ROUND) % backends.len().max(1);
        let in_turn = backends.iter().cycle().skip(first);
        in_turn.take(MOST_IN_A_ROUND).cloned().gather()
    }

    /// Everyone else need not wait for the closing: their writes pass as soon as the backends answer. One
    /// that passes the probe may answer only once a missing need is met, so each such step earns another.
    fn is_due_an_early_sweep(&mut self, ours: &[&Diagnosis], situation: Situation) -> bool {
        let all_answer = ours
            .iter()
            .all(|one| one.is(Health::Up) && !one.lacks_endpoints());
        // It would wake tenants' pods past the webhook.
        let is_wide = ours
            .iter()
            .any(|one| one.opening().is_some_and(Opening::is_wide));
        let missing: BTreeSet<&(_, _)> = ours
            .iter()
            .flat_map(|one| &one.unmet)
            .filter(|(_, state)| *state == State::Missing)
            .gather();
        let is_progress = self.swept_with.is_none_or(|before| missing.len() < before);
        if situation.intent.is_by_hand() || !all_answer || is_wide || !is_progress {
            return false;
        }
        self.swept_with = Some(missing.len());
        true
    }

    fn finish(&mut self, judged: &[Judged], lapses: &[Condition], situation: Situation) -> Advance {
        let Situation { world, now, .. } = situation;
        let mut advance = Advance::default();
        self.closed.get_or_insert(now.tick);
        // Its owner is about to fill it again, and a sweep before then would wake tenants' pods past it.
        let is_emptied = |lapse: &Condition| {
            matches!(
                lapse,
                Condition::Unenforced {
                    is_deleted: false,
                    ..
                }
            )
        };
        if lapses.iter().any(is_emptied) && !now.has_lasted(self.closed, SERVICES_DUE) {
            return advance;
        }
        let is_back = |one: &Diagnosis| {
            (!one.is_open() || one.is_open_by_hand())
                && one.streak.is_some()
                && !one.is(Health::Down)
        };
        let diagnoses = judged.iter().map(|one| &one.diagnosis);
        if !diagnoses
            .clone()
            .filter(|one| self.backends.contains(one.address()))
            .all(is_back)
        {
            return advance;
        }
        if !self.is_swept {
            self.is_swept = true;
            advance.nudge = Some(Nudge::Sweep { blind: self.blind });
        }
        let Some(cluster) = world.cluster() else {
            return advance;
        };
        let api = serving(world, &cluster.api);
        let dns = cluster.dns.as_ref().map(|dns| serving(world, dns));
        if api > 0 && dns != Some(0) {
            let still_open = diagnoses.filter(|one| one.is_open()).count();
            advance.event = Some(Event::Recovered(Recovered {
                took: now.since(self.began),
                api,
                dns,
                backends: self.endpoints(world),
                still_open,
                unenforced: lapses.len(),
            }));
        } else if now.has_lasted(self.closed, SERVICES_DUE) {
            advance.condition = Some(Condition::NotRecovered(if api == 0 {
                Service::Api
            } else {
                Service::Dns
            }));
        }
        advance
    }

    fn endpoints(&self, world: &World) -> Vec<(Address, usize)> {
        let count = |address: &Address| {
            Some((
                world.service_of(address),
                world.serving(address)?.ready.len(),
            ))
        };
        self.backends.iter().filter_map(count).collect()
    }
}

/// The backends of a Service that both the API and, where there are any, the BPF maps agree on.
fn serving(world: &World, service: &CoreService) -> usize {
    match world.route(service.address) {
        Some(Route::Backends(count)) => service.ready.min(count.into()),
        Some(Route::NotProgrammed) => 0,
        Some(Route::Proxied) | None => service.ready,
    }
}
