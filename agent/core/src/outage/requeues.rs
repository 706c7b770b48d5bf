//! The requeues that are asked for and not yet done.

use crate::model::Address;
use crate::plan::event::Event;
use crate::plan::write::{Requeue, Write, WriteError};
use std::collections::BTreeSet;

/// With the back-off between them, that is about three minutes.
const MOST_RESYNC_TRIES: u32 = 10;

#[derive(Debug, Default)]
pub struct RequeueQueue {
    queued: Vec<Queued>,
    /// Those asked for by name since the queue was last empty.
    services: BTreeSet<Address>,
}

#[derive(Debug)]
struct Queued {
    of: Requeue,
    is_blind: bool,
    /// It has not been asked for again since its last try began.
    is_begun: bool,
}

impl RequeueQueue {
    pub fn add(&mut self, of: Requeue, is_blind: bool) {
        if self.queued.is_empty() {
            self.services.clear();
        }
        if let Requeue::Service(address) = &of {
            self.services.insert(address.clone());
        }
        match self.queued.iter_mut().find(|queued| queued.of == of) {
            Some(queued) => {
                queued.is_blind |= is_blind;
                queued.is_begun = false;
            }
            None => self.queued.push(Queued {
                of,
                is_blind,
                is_begun: false,
            }),
        }
    }

    pub fn writes(&self) -> impl Iterator<Item = Write> {
        self.queued.iter().map(|queued| {
            let is_within = |service: &&Address| {
                service.namespace().map(Requeue::Namespace).as_ref() == Some(&queued.of)
            };
            Write::Requeue {
                of: queued.of.clone(),
                is_blind: queued.is_blind,
                skips: self.services.iter().filter(is_within).cloned().collect(),
            }
        })
    }

    pub fn begin(&mut self, of: &Requeue) {
        let own = self.queued.iter_mut().filter(|queued| queued.of == *of);
        own.for_each(|queued| queued.is_begun = true);
    }

    /// `failures` counts the tries in a row that have failed, this one too.
    pub fn finish(
        &mut self,
        of: &Requeue,
        result: &Result<(), WriteError>,
        failures: u32,
    ) -> Option<Event> {
        let is_abandoned = *of == Requeue::Resync && failures >= MOST_RESYNC_TRIES;
        if result.is_ok() || !of.is_retried() || is_abandoned {
            self.queued
                .retain(|queued| queued.of != *of || !queued.is_begun);
        }
        if result.is_err() {
            self.add(Requeue::Cleanup, false);
        }
        let error = result.clone().err().filter(|_| is_abandoned);
        error.map(Event::ResyncAbandoned)
    }
}
