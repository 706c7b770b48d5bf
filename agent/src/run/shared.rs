//! What the main loop and its background tasks share. They all run on one thread.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    time::Duration,
};

use tokio::{
    sync::Notify,
    task::{AbortHandle, spawn_local},
    time::{sleep, timeout},
};

use super::clock;
use crate::{
    decide::{Level, Notice, Policy, Watch, backoff},
    kube::{ApiError, Client},
    model::{Tick, World},
    observe::evidence::{self, Evidence, Origin},
    report::metrics::Metrics,
};

pub struct Shared {
    pub client: Client,
    pub policy: Policy,
    pub world: RefCell<World>,
    pub watch: RefCell<Watch>,
    pub metrics: Rc<RefCell<Metrics>>,
    /// Standing conditions of the background tasks, by task.
    pub conditions: RefCell<BTreeMap<&'static str, Notice>>,
    /// Asks the main loop for another pass.
    pub wake: Notify,
    /// A request was forbidden, so the permissions are worth testing again.
    pub forbidden: Notify,
    stirred: Cell<Tick>,
    stir: Notify,
}

/// A background task that ends when this is dropped.
pub struct Task(AbortHandle);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + 'static) -> Self {
        Self(spawn_local(work).abort_handle())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Shared {
    pub fn new(client: Client, policy: Policy) -> Rc<Self> {
        Rc::new(Self {
            client,
            policy,
            world: RefCell::default(),
            watch: RefCell::default(),
            metrics: Rc::default(),
            conditions: RefCell::default(),
            wake: Notify::new(),
            forbidden: Notify::new(),
            stirred: Cell::default(),
            stir: Notify::new(),
        })
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        self.wake.notify_one();
        change(&mut self.world.borrow_mut())
    }

    pub fn note(&self, evidence: Evidence, origin: Origin, at: Tick) {
        if evidence::note(
            &mut self.world.borrow_mut(),
            evidence,
            origin,
            at,
            clock::now(),
        ) {
            self.wake.notify_one();
        }
    }

    pub fn set_condition(&self, task: &'static str, condition: Option<(Level, String)>) {
        let mut conditions = self.conditions.borrow_mut();
        let before = match condition {
            Some((level, text)) => conditions.insert(task, Notice::new(level, task, text)),
            None => conditions.remove(task),
        };
        if before.is_some() != conditions.contains_key(task) {
            self.wake.notify_one();
        }
    }

    /// Reports how a task's request went. A refusal is left to the permission test, which names all that
    /// is missing at once, and a lost connection to the main loop.
    pub fn check<T>(&self, task: &'static str, result: Result<T, ApiError>) -> Option<T> {
        let problem = match &result {
            Err(error) if error.code() == Some(403) => {
                self.forbidden.notify_one();
                None
            }
            Err(error @ (ApiError::Status { .. } | ApiError::Reply(_) | ApiError::Timeout)) => {
                Some(error)
            }
            _ => None,
        };
        self.set_condition(
            task,
            problem.map(|error| (Level::Warn, format!("cannot {task}: {error}; retrying"))),
        );
        result.ok()
    }

    /// Something has changed, so the cluster is worth reading again, and often for a while.
    pub fn stir(&self) {
        self.stirred.set(clock::now().tick);
        self.stir.notify_waiters();
    }

    pub async fn stirring(&self) {
        self.stir.notified().await;
    }

    /// Waits between two reads that began at `began`: briefly after a change, longer the longer nothing happens.
    pub async fn pace(&self, began: Tick) {
        const QUICKEST: Duration = Duration::from_millis(400);
        const SLOWEST: Duration = Duration::from_secs(15);
        // A slow server is asked less often.
        sleep(QUICKEST.max(clock::now().since(began))).await;
        if self.stirred.get() < began {
            let calm = clock::now().since(self.stirred.get());
            let _ = timeout((calm / 8).min(SLOWEST), self.stirring()).await;
        }
    }
}

/// Waits longer after each failure in a row.
#[derive(Default)]
pub struct Backoff(u32);

impl Backoff {
    pub async fn wait(&mut self, longest: Duration) {
        self.0 = self.0.saturating_add(1);
        sleep(backoff(Duration::from_millis(250), self.0, longest)).await;
    }
}
