//! One outage for each backend, from the first report against one of its webhooks until it answers again.
//! Its evidence, and what was done about it, end with it.
//!
//! An outage is only memory. Whether a webhook is open is always read from the cluster.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::model::{
    Address, Callee, Calls, Failure, Fault, Pacer, Placed, Tick, Timers, WebhookId, World,
};
use crate::timing::{LOOKBACK, RECENT};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    /// There is no outage.
    #[default]
    Well,
    /// Calls are reported to fail, and no probe has agreed.
    Suspected,
    Down,
    /// This process answers for an opening of one of its webhooks.
    Open,
    /// It did until then.
    Closed(Tick),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Status {
    pub phase: Phase,
    /// When it was first found down or open.
    pub since: Tick,
    /// When it was last down. [`Tick::MAX`] while it is.
    pub down_until: Option<Tick>,
    pub was_deadlocked: bool,
    /// The audit log shows calls of this outage, and so would show the others too.
    pub is_audited: bool,
}

impl Status {
    pub fn was_opened(self) -> bool {
        matches!(self.phase, Phase::Open | Phase::Closed(_))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Outage {
    pub status: Status,
    evidence: Vec<(WebhookId, Rc<Failure>)>,
    pub requeues: Requeues,
}

/// How its controllers have been requeued so far.
#[derive(Clone, Debug, Default)]
pub struct Requeues {
    /// A webhook also blocked the writes that would show what is stuck.
    pub is_blind: bool,
    /// When one of its openings last came to let more through.
    pub eased: Option<Tick>,
    pub pacer: Pacer,
    /// How many needs were unmet at the last resync before its end.
    pub unmet_at_resync: Option<usize>,
    pub has_final_resync: bool,
}

impl Outage {
    pub fn against(&self, webhook: &WebhookId) -> Option<&Rc<Failure>> {
        let (_, failure) = self.evidence.iter().find(|(id, _)| id == webhook)?;
        Some(failure)
    }

    pub fn failures(&self) -> impl Iterator<Item = &Rc<Failure>> {
        self.evidence.iter().map(|(_, failure)| failure)
    }

    /// Its first failed call. The log may hold those of earlier outages too.
    pub fn began(&self) -> Tick {
        let found = self.status.since;
        let is_of_it = |calls: &Calls| found.since(calls.seen.last) < RECENT;
        let own = self
            .failures()
            .filter(|failure| failure.attested().is_some_and(is_of_it));
        own.filter_map(|failure| failure.first)
            .fold(found, Tick::min)
    }

    /// The API server's latest report, or failing that an Event's.
    pub fn latest(&self) -> Option<&Rc<Failure>> {
        self.failures().max_by_key(|failure| {
            let attested = failure.attested().map(|calls| calls.seen.last);
            (attested, failure.last_report())
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Outages(pub BTreeMap<Address, Outage>);

impl Outages {
    pub fn of(&self, backend: &Address) -> Option<&Outage> {
        self.0.get(backend)
    }

    pub fn against(&self, placed: Placed) -> Option<&Rc<Failure>> {
        self.of(placed.webhook.address())?.against(&placed.id())
    }

    /// Takes each failed call out of the world, and gives it to the webhook that it was for. Those for no
    /// known webhook stay.
    pub fn collect(&mut self, world: &mut World, now: &Timers) {
        for (callee, failure) in std::mem::take(&mut world.failures) {
            if !now.within(failure.last_report(), LOOKBACK) {
                continue;
            }
            let called = called(&callee, world);
            let url = |placed: &Placed| placed.webhook.url();
            let is_ambiguous = called.windows(2).any(|two| url(&two[0]) != url(&two[1]));
            for placed in &called {
                let mut failure = failure.clone();
                // Any caller can make a call time out, by giving it less time than the webhook has.
                let is_hang = failure.proved.as_ref().map(|calls| calls.fault) == Some(Fault::Hang);
                if is_ambiguous || is_hang && callee.timeout < Some(placed.webhook.timeout()) {
                    failure.cast_doubt();
                }
                self.note(*placed, failure);
            }
            if called.is_empty() {
                world.failures.insert(callee, failure);
            }
        }
        for outage in self.0.values_mut() {
            let is_open = outage.status.phase == Phase::Open;
            outage
                .evidence
                .retain(|(_, failure)| is_open || now.within(failure.last_report(), LOOKBACK));
        }
    }

    pub fn note(&mut self, placed: Placed, failure: Failure) {
        let outage = self.begin(placed.webhook.address());
        outage.status.is_audited |= failure.audited > 0;
        let id = placed.id();
        match outage.evidence.iter_mut().find(|(known, _)| *known == id) {
            Some((_, known)) => Rc::make_mut(known).merge(failure),
            None => outage.evidence.push((id, Rc::new(failure))),
        }
    }

    /// A call to it has gone through since.
    pub fn acquit(&mut self, placed: Placed) {
        if let Some(outage) = self.0.get_mut(placed.webhook.address()) {
            outage.evidence.retain(|(id, _)| *id != placed.id());
        }
    }

    pub fn begin(&mut self, backend: &Address) -> &mut Outage {
        let outage = self.0.entry(backend.clone()).or_default();
        if outage.status.phase == Phase::Well {
            outage.status.phase = Phase::Suspected;
        }
        outage
    }
}

/// Names repeat, so the URL decides. One that fits none may be from before an edit.
fn called<'a>(callee: &Callee, world: &'a World) -> Vec<Placed<'a>> {
    let namesakes = world
        .webhooks()
        .filter(|placed| placed.webhook.name == callee.webhook);
    let fitting = namesakes.clone();
    let fitting: Vec<Placed> = fitting.filter(|one| callee.may_be(one.webhook)).collect();
    if fitting.is_empty() {
        namesakes.collect()
    } else {
        fitting
    }
}
