//! One pass: list, step, and make the plan's writes in order.

use std::{
    cell::{Ref, RefCell},
    rc::Rc,
};

use unwedge_core::{
    Plan, Situation,
    attempts::Attempts,
    event::Event,
    intent::Intent,
    memory::Memory,
    model::{Kind, Now, World},
    policy::Policy,
    timing::LONGEST_WRITING,
    write::{Object, Write, WriteError},
};
use unwedge_kube::ApiError;

use super::shared::{Shared, Task};
use crate::{
    apply, environment::Environment, observe::configurations::Listing,
    resources::configurations::LEDGER_KIND,
};

pub struct Driver<E> {
    pub(super) shared: Rc<Shared<E>>,
    pub(super) policy: Policy,
    pub(super) memory: Memory,
    /// Writes that pass through admission, where a hanging webhook can hold them.
    in_flight: Vec<Task>,
    landed: Rc<RefCell<Vec<Landed>>>,
}

struct Landed {
    write: Write,
    result: Result<(), WriteError>,
    at: Now,
}

impl<E: Environment> Driver<E> {
    pub(super) fn new(shared: Rc<Shared<E>>, policy: Policy, attempts: Attempts) -> Self {
        Self {
            shared,
            policy,
            memory: Memory::new(attempts),
            in_flight: Vec::new(),
            landed: Rc::default(),
        }
    }

    pub fn world(&self) -> Ref<'_, World> {
        self.shared.world.borrow()
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Lists each kind of configuration that may have changed.
    pub(super) async fn list(&self) -> Result<(), ApiError> {
        let shared = &self.shared;
        for kind in shared.stale.take() {
            match Listing::read(shared.env.api(), kind).await {
                Ok(listing) => listing.store(&mut shared.world.borrow_mut(), shared.env.now().tick),
                Err(error) => {
                    shared.stale.replace(Kind::ALL.into());
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    pub(super) fn step(&mut self, intent: &Intent) -> Plan {
        self.in_flight.retain(Task::is_running);
        let mut events = Vec::new();
        for Landed { write, result, at } in self.landed.take() {
            events.extend(self.memory.learn(&write, &result, at));
        }
        let (mut world, now) = (self.shared.world.borrow_mut(), self.shared.env.now());
        self.memory.outages.collect(&mut world, now);
        let situation = Situation {
            policy: &self.policy,
            intent,
            world: &world,
            now,
        };
        let mut plan = unwedge_core::step(situation, &mut self.memory);
        plan.events.splice(..0, events);
        plan
    }

    /// Returns what the replies confirmed. `None` if no configuration was written to.
    pub(super) async fn execute(&mut self, writes: Vec<Write>) -> Option<Vec<(Event, Now)>> {
        let mut confirmed = None;
        let mut all_went_through = true;
        let began = self.shared.env.now().tick;
        for write in writes {
            let is_late = self.shared.env.now().since(began) >= LONGEST_WRITING;
            if is_late && matches!(write, Write::Configuration { .. }) {
                all_went_through = false;
                continue;
            }
            if write.needs_openings() && !all_went_through {
                continue;
            }
            self.memory.begin(&write, self.shared.env.now());
            if write.passes_admission() {
                self.launch(write);
                continue;
            }
            let result = apply::perform(self.shared.env.api(), &write).await;
            all_went_through &= result.is_ok() || write.object() == Object::Guard;
            match write.object() {
                Object::Guard => self.shared.refresh(),
                Object::Configuration(id) => _ = self.shared.stale.borrow_mut().insert(id.kind),
                _ => _ = self.shared.stale.borrow_mut().insert(LEDGER_KIND),
            }
            let (now, confirmed) = (
                self.shared.env.now(),
                confirmed.get_or_insert_with(Vec::new),
            );
            for event in self.memory.learn(&write, &result, now) {
                confirmed.push((event, now));
                self.shared.refresh();
            }
        }
        confirmed
    }

    fn launch(&mut self, write: Write) {
        let shared = self.shared.clone();
        let landed = self.landed.clone();
        self.in_flight.push(Task::spawn(async move {
            let result = apply::perform(shared.env.api(), &write).await;
            landed.borrow_mut().push(Landed {
                write,
                result,
                at: shared.env.now(),
            });
            shared.refresh();
            shared.wake.notify_one();
        }));
    }
}
