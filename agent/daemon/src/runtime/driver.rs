//! One pass: list, step, and make the plan's writes in order.

use std::cell::{Ref, RefCell};
use std::rc::Rc;
use std::time::Duration;

use unwedge_core::model::{Kind, Now, Policy, Situation, Timers, World};
use unwedge_core::outage::budgets::Budgets;
use unwedge_core::outage::state::State;
use unwedge_core::plan::event::Event;
use unwedge_core::plan::write::{Object, Write, WriteError};
use unwedge_core::step::Plan;
use unwedge_kube::ApiError;

use super::history_writer;
use super::shared::{Shared, Task};
use crate::apply;
use crate::environment::Environment;
use crate::observe::configurations::Listing;
use crate::resources::configurations::LEDGER_KIND;

/// After this long, a pass leaves the remaining configurations to the next, so that probe streaks stay unbroken.
const LONGEST_WRITING: Duration = Duration::from_secs(5);

pub struct Driver<E> {
    pub shared: Rc<Shared<E>>,
    pub policy: Policy,
    pub state: State,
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
    pub fn new(shared: Rc<Shared<E>>, policy: Policy, budgets: Budgets) -> Self {
        Self {
            shared,
            policy,
            state: State::new(budgets),
            in_flight: Vec::new(),
            landed: Rc::default(),
        }
    }

    pub fn world(&self) -> Ref<'_, World> {
        self.shared.world.borrow()
    }

    /// Lists each kind of configuration that may have changed.
    pub async fn list(&self) -> Result<(), ApiError> {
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

    /// Learns how earlier writes have ended, and lets `decide` make the next plan.
    pub fn step(&mut self, decide: impl FnOnce(Situation, &mut State) -> Plan) -> Plan {
        self.in_flight.retain(Task::is_running);
        let mut events = Vec::new();
        for Landed { write, result, at } in self.landed.take() {
            events.extend(self.state.learn(&write, &result, at));
        }
        let mut world = self.shared.world.borrow_mut();
        let now = &Timers::at(self.shared.env.now());
        self.state.outages.collect(&mut world, now);
        let situation = Situation {
            policy: &self.policy,
            world: &world,
            now,
        };
        let mut plan = decide(situation, &mut self.state);
        plan.events.splice(..0, events);
        history_writer::edit(&self.shared, |history_buffer| {
            history_buffer.follow(&self.state.enforcement, &world, **now)
        });
        plan
    }

    /// Returns what the replies confirmed. `None` if no configuration was written to.
    pub async fn execute(&mut self, writes: Vec<Write>) -> Option<Vec<(Event, Now)>> {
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
            self.state.begin(&write, self.shared.env.now());
            if write.passes_admission() {
                self.launch(write);
                continue;
            }
            let result = perform(&self.shared, &write).await;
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
            for event in self.state.learn(&write, &result, now) {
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
            let result = perform(&shared, &write).await;
            match (&write, &result) {
                (Write::Requeue { .. }, Err(WriteError::Forbidden(_))) => {
                    shared.forbidden.notify_one()
                }
                (Write::Requeue { .. }, _) => {}
                _ => shared.refresh(),
            }
            landed.borrow_mut().push(Landed {
                write,
                result,
                at: shared.env.now(),
            });
            shared.wake.notify_one();
        }));
    }
}

/// Boxed, so that a task is small while it waits in line.
async fn perform(shared: &Shared<impl Environment>, write: &Write) -> Result<(), WriteError> {
    let _permit = shared.budget.write(write).await;
    Box::pin(apply::perform(&*shared.env, write, &shared.resynced)).await
}
