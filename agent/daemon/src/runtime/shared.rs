//! What a driver and its background tasks share.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::{AbortHandle, spawn_local};
use unwedge_core::history::HistoryBuffer;
use unwedge_core::model::{Drilled, Kind, LiteMap, Observed, Tick, World};
use unwedge_kube::ApiError;

use crate::environment::Environment;
use crate::log::line::Line;
use crate::log::metrics::Metrics;
use crate::log::problems::{self, Job};
use crate::observe::evidence::Evidence;
use crate::observe::observations::{self, Origin};
use crate::observe::stuck::StuckObjects;
use crate::permissions::{Ability, Missing};
use crate::runtime::budget::RequestBudget;

/// A process that is ending cannot wait longer for its Events, its history or its Lease to be written.
pub const FINAL_WRITES: Duration = Duration::from_secs(3);

pub struct Shared<E> {
    pub env: Rc<E>,
    /// Whether backends may be dialled from here.
    pub dials: bool,
    pub world: RefCell<World>,
    /// The kinds of configuration whose list may have changed.
    pub stale: RefCell<BTreeSet<Kind>>,
    pub metrics: RefCell<Metrics>,
    pub problems: RefCell<LiteMap<Job, Line>>,
    /// The result of the last permission test.
    pub missing: RefCell<Option<Missing>>,
    pub drilled: RefCell<Option<Drilled>>,
    /// One of those two has changed, so the Lease is worth renewing.
    pub has_news: Notify,
    pub history_buffer: RefCell<HistoryBuffer>,
    /// The history may be behind it.
    pub history_changed: Notify,
    /// Asks for another pass.
    pub wake: Notify,
    /// A request was forbidden, so the permissions are worth testing again.
    pub forbidden: Notify,
    /// The world has changed.
    pub updated: Notify,
    pub budget: RequestBudget,
    /// What the present resync has tried so far.
    pub resynced: RefCell<StuckObjects>,
}

/// A background task that ends when this is dropped.
pub struct Task(AbortHandle);

impl Task {
    /// Boxed, so that the binary holds tokio's code for a task once.
    pub fn spawn(work: impl Future<Output = ()> + 'static) -> Self {
        let work: Pin<Box<dyn Future<Output = ()>>> = Box::pin(work);
        Self(spawn_local(work).abort_handle())
    }

    pub fn is_running(&self) -> bool {
        !self.0.is_finished()
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl<E: Environment> Shared<E> {
    pub fn new(env: Rc<E>, dials: bool) -> Rc<Self> {
        Rc::new(Self {
            budget: RequestBudget::new(env.now().tick),
            env,
            dials,
            world: RefCell::default(),
            stale: RefCell::new(Kind::ALL.into()),
            metrics: RefCell::default(),
            problems: RefCell::default(),
            missing: RefCell::default(),
            drilled: RefCell::default(),
            has_news: Notify::new(),
            history_buffer: RefCell::default(),
            history_changed: Notify::new(),
            wake: Notify::new(),
            forbidden: Notify::new(),
            updated: Notify::new(),
            resynced: RefCell::default(),
        })
    }

    /// Stores an observation, and returns the value that it replaces. Only news asks for a pass: a value that
    /// differs, or the first look since a refresh.
    pub fn store<T: Clone + PartialEq>(
        &self,
        at: Tick,
        value: T,
        replace: impl FnOnce(&mut World, Observed<T>) -> Option<Observed<T>>,
    ) -> Option<T> {
        let before = replace(
            &mut self.world.borrow_mut(),
            Observed {
                at,
                value: value.clone(),
            },
        );
        let is_known = before.as_ref().is_some_and(|before| {
            before.value == value && !self.budget.has_changed_since(before.at)
        });
        if !is_known {
            self.wake.notify_one();
            self.updated.notify_waiters();
        }
        Some(before?.value)
    }

    /// Whether the last permission test found nothing missing for it.
    pub fn has(&self, wanted: Ability) -> bool {
        let missing = self.missing.borrow();
        missing.as_ref().is_some_and(|missing| {
            missing
                .optional
                .iter()
                .all(|(ability, _)| *ability != wanted)
        })
    }

    pub fn note(&self, evidence: Evidence, origin: Origin, at: Tick) {
        if observations::note(
            &mut self.world.borrow_mut(),
            evidence,
            origin,
            at,
            self.env.now(),
        ) {
            self.wake.notify_one();
        }
    }

    pub fn set_problem(&self, job: Job, problem: Option<Line>) {
        let mut problems = self.problems.borrow_mut();
        let has_problem = problem.is_some();
        let before = match problem {
            Some(line) => problems.insert(job, line),
            None => problems.remove(&job),
        };
        if before.is_some() != has_problem {
            self.wake.notify_one();
        }
    }

    /// Reports how a job's request went. A missing permission is left to the self-test, which names all
    /// that is missing at once, and a lost connection to the main loop.
    pub fn check<T>(&self, job: Job, result: Result<T, ApiError>) -> Result<T, ApiError> {
        let problem = match &result {
            Err(ApiError::Forbidden(_)) => {
                self.forbidden.notify_one();
                None
            }
            Err(error) if !error.is_disconnection() => Some(problems::failed(job, error)),
            _ => None,
        };
        self.set_problem(job, problem);
        result
    }

    /// Something has changed, so the cluster is worth reading again, and often for a while.
    pub fn refresh(&self) {
        self.budget.note_change(self.env.now().tick);
    }
}
