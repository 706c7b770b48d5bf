//! What a driver and its background tasks share, and the one way in which they try again.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use tokio::{
    sync::Notify,
    task::{AbortHandle, spawn_local},
    time::{sleep, timeout},
};
use unwedge_core::{
    attempts::Backoff,
    history::Chronicle,
    model::{Drilled, Kind, Observed, Tick, World},
    timing::{FASTEST_READ, SLOWEST_READ, Schedule},
};
use unwedge_kube::ApiError;

use crate::{
    environment::Environment,
    observe::{
        evidence::Evidence,
        sightings::{self, Origin},
    },
    permissions::{Ability, Missing},
    render::{
        line::Line,
        metrics::Metrics,
        problems::{self, Job},
    },
};

pub struct Shared<E> {
    pub env: Rc<E>,
    /// Whether backends may be dialled from here.
    pub dials: bool,
    pub world: RefCell<World>,
    /// The kinds of configuration whose list may have changed.
    pub stale: RefCell<BTreeSet<Kind>>,
    pub metrics: RefCell<Metrics>,
    pub problems: RefCell<BTreeMap<Job, Line>>,
    /// The result of the last permission test.
    pub missing: RefCell<Option<Missing>>,
    pub drilled: RefCell<Option<Drilled>>,
    /// One of those two has changed, so the Lease is worth renewing.
    pub has_news: Notify,
    pub chronicle: RefCell<Chronicle>,
    /// The history may be behind it.
    pub chronicled: Notify,
    /// Asks for another pass.
    pub wake: Notify,
    /// A request was forbidden, so the permissions are worth testing again.
    pub forbidden: Notify,
    /// The world has changed.
    pub updated: Notify,
    /// By how much each source is read less often, because there are so many.
    pub crowding: Cell<u32>,
    refreshed: Cell<Tick>,
    refresh: Notify,
}

/// A background task that ends when this is dropped.
pub struct Task(AbortHandle);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + 'static) -> Self {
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

/// Tries until it works, and pauses longer after each failure.
pub async fn retry<T>(schedule: Schedule, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let mut backoff = Backoff::default();
    loop {
        if let Some(value) = attempt().await {
            return value;
        }
        sleep(backoff.advance(schedule)).await;
    }
}

impl<E: Environment> Shared<E> {
    pub fn new(env: Rc<E>, dials: bool) -> Rc<Self> {
        Rc::new(Self {
            refreshed: Cell::new(env.now().tick),
            env,
            dials,
            world: RefCell::default(),
            stale: RefCell::new(Kind::ALL.into()),
            metrics: RefCell::default(),
            problems: RefCell::default(),
            missing: RefCell::default(),
            drilled: RefCell::default(),
            has_news: Notify::new(),
            chronicle: RefCell::default(),
            chronicled: Notify::new(),
            wake: Notify::new(),
            forbidden: Notify::new(),
            updated: Notify::new(),
            refresh: Notify::new(),
            crowding: Cell::new(1),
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
        let is_known = before
            .as_ref()
            .is_some_and(|before| before.value == value && before.at > self.refreshed.get());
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
        if sightings::note(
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
    pub fn check<T>(&self, job: Job, result: Result<T, ApiError>) -> Option<T> {
        let problem = match &result {
            Err(ApiError::Forbidden(_)) => {
                self.forbidden.notify_one();
                None
            }
            Err(error) if !error.is_disconnection() => Some(problems::failed(job, error)),
            _ => None,
        };
        self.set_problem(job, problem);
        result.ok()
    }

    /// Something has changed, so the cluster is worth reading again, and often for a while.
    pub fn refresh(&self) {
        self.refreshed.set(self.env.now().tick);
        self.refresh.notify_waiters();
    }

    /// Waits after a read that began at `began`: briefly after a change, longer the longer nothing happens.
    /// One of a crowd waits `crowding` times as long.
    pub async fn pace(&self, began: Tick, crowding: u32) {
        // A slow server is asked less often.
        sleep((FASTEST_READ * crowding).max(self.env.now().since(began))).await;
        self.rest(began, self.lull().min(SLOWEST_READ) * crowding)
            .await;
    }

    /// An eighth of the time for which nothing has changed.
    pub fn lull(&self) -> Duration {
        self.env.now().since(self.refreshed.get()) / 8
    }

    /// Waits this long, unless something changes or has changed since `began`.
    pub async fn rest(&self, began: Tick, pause: Duration) {
        if self.refreshed.get() < began && !pause.is_zero() {
            let _ = timeout(pause, self.refresh.notified()).await;
        }
    }
}
