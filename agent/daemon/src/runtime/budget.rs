//! The request budget. All sources share one rate of reads, which is highest just after a change.

use std::cell::Cell;
use std::time::Duration;

use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio::time::{sleep, timeout};
use unwedge_core::model::Tick;
use unwedge_core::plan::write::{Requeue, Write};

use crate::environment::Clock;

/// How long a source holds its turn just after a change.
pub const FASTEST_READ: Duration = Duration::from_millis(400);
/// And how much longer, once nothing has changed for two minutes.
pub const SLOWEST_READ: Duration = Duration::from_secs(15);
/// About as many sources as two dead backends take. Any more wait in line.
const TURNS: usize = 20;
const READS_AT_ONCE: usize = 4;

pub struct RequestBudget {
    last_change: Cell<Tick>,
    change: Notify,
    turns: Semaphore,
    reads: Semaphore,
    /// Services, namespaces and resyncs each have a line of their own, so that a long search delays no recovery.
    requeues: [Semaphore; 3],
}

impl RequestBudget {
    pub fn new(now: Tick) -> Self {
        Self {
            last_change: Cell::new(now),
            change: Notify::new(),
            turns: Semaphore::new(TURNS),
            reads: Semaphore::new(READS_AT_ONCE),
            requeues: [1; 3].map(Semaphore::new),
        }
    }

    pub fn note_change(&self, now: Tick) {
        self.last_change.set(now);
        self.change.notify_waiters();
    }

    pub fn has_changed_since(&self, at: Tick) -> bool {
        self.last_change.get() >= at
    }

    /// To be held while a source is read.
    pub async fn read(&self) -> Option<SemaphorePermit<'_>> {
        self.reads.acquire().await.ok()
    }

    /// To be held while a write is made.
    pub async fn write(&self, write: &Write) -> Option<SemaphorePermit<'_>> {
        let Write::Requeue { of, .. } = write else {
            return None;
        };
        let [services, namespaces, resyncs] = &self.requeues;
        let line = match of {
            Requeue::Service(_) => services,
            Requeue::Namespace(_) => namespaces,
            Requeue::Resync | Requeue::Cleanup => resyncs,
        };
        line.acquire().await.ok()
    }

    /// Waits until a source may be read again, after the read that has just ended. A slow server is asked less often.
    pub async fn turn(&self, clock: &impl Clock, began: Tick, longest_idle: Duration) {
        let took = clock.now().since(began);
        let _turn = self.turns.acquire().await;
        sleep(took.max(FASTEST_READ)).await;
        self.idle(clock, began, longest_idle).await;
    }

    /// Waits for an eighth of the time since the last change. A change after `began` ends the wait.
    pub async fn idle(&self, clock: &impl Clock, began: Tick, longest: Duration) {
        let pause = longest.min(clock.now().since(self.last_change.get()) / 8);
        self.await_change(began, pause).await;
    }

    /// Waits for a change after `began`, but no longer than `pause`.
    pub async fn await_change(&self, began: Tick, pause: Duration) {
        if !self.has_changed_since(began) && !pause.is_zero() {
            let _ = timeout(pause, self.change.notified()).await;
        }
    }
}
