//! Carries out the core's nudges: finds what is asleep, and wakes it at a pace that controllers can take.
//!
//! The agent has one task for recoveries and one for sweeps, so that no outage holds up another's end.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeSet, VecDeque},
    rc::Rc,
    time::Duration,
};

use tokio::{sync::Notify, time::sleep};
use unwedge_core::{
    model::{Address, Namespace},
    recovery::Nudges,
    timing::{SLOW_RETRY, SWEEP_INTERVAL},
};
use unwedge_kube::{Api, ApiError};

use super::shared::{Shared, retry};
use crate::{
    apply,
    environment::Environment,
    observe::stuck,
    render::problems::{self, Job},
    resources::objects::Sleeper,
};

/// The core repeats the other kind of nudge itself.
const SWEEP_TRIES: usize = 5;

/// The nudges that have been asked for, and not begun.
#[derive(Default)]
pub struct Queue {
    services: RefCell<BTreeSet<Sleeper>>,
    /// Each with whether to wake even what looks well.
    namespaces: RefCell<VecDeque<(Namespace, bool)>>,
    has_recovery: Notify,
    /// With the same.
    sweep: Cell<Option<bool>>,
    /// A crash, or an error, between the two writes of a nudge leaves its annotation on a Service.
    is_tidy: Cell<bool>,
    /// One of those two has changed.
    has_tidying: Notify,
    /// What sweeps that were cut short have woken.
    swept: RefCell<BTreeSet<Sleeper>>,
}

impl Queue {
    pub fn add(&self, nudges: Nudges) {
        if nudges.sweep {
            self.sweep.set(self.sweep.get().max(Some(nudges.is_blind)));
            self.has_tidying.notify_one();
        }
        if nudges.backends.is_empty() {
            return;
        }
        let services = nudges.backends.iter().filter_map(stuck::service_of);
        self.services.borrow_mut().extend(services);
        let homes = nudges.backends.iter().filter_map(Address::namespace);
        let homes = homes.filter(|home| nudges.namespaces.contains(home));
        let mut waiting = self.namespaces.borrow_mut();
        for namespace in homes.chain(nudges.namespaces.iter().cloned()) {
            let entry = (namespace, nudges.is_blind);
            if !waiting.contains(&entry) {
                waiting.push_back(entry);
            }
        }
        self.has_recovery.notify_one();
    }

    /// For a command. The error is the last one met.
    pub async fn work_off(&self, env: &impl Environment) -> Result<(), ApiError> {
        let recovered = self.recover(env).await;
        match self.sweep.take() {
            Some(is_blind) => self.sweep(env, is_blind).await.and(recovered),
            None => recovered,
        }
    }

    /// Backends' own Services go first. Those that are asked for again take turns with the namespaces.
    async fn recover(&self, env: &impl Environment) -> Result<(), ApiError> {
        let (mut woken, mut result) = (BTreeSet::new(), Ok(()));
        loop {
            let asked = self.services.take().into_iter();
            let (mut again, mut services): (BTreeSet<_>, BTreeSet<_>) =
                asked.partition(|service| woken.contains(service));
            services.extend(again.pop_first());
            self.services.replace(again);
            result = wake_all(env, &services, Duration::ZERO).await.and(result);
            woken.extend(services);
            let Some((namespace, is_blind)) = self.namespaces.borrow_mut().pop_front() else {
                if self.services.borrow().is_empty() {
                    return result;
                }
                continue;
            };
            match stuck::in_namespace(env.api(), &namespace, is_blind).await {
                Ok(sleepers) => {
                    let others = sleepers.difference(&woken);
                    result = wake_all(env, others, Duration::ZERO).await.and(result);
                }
                Err(error) if error.is_disconnection() => {
                    self.namespaces.take();
                    return Err(error);
                }
                // One namespace must not keep the others asleep.
                Err(error) => {
                    let what = problems::unsearched(&namespace, &error);
                    env.api().skipped().note(&what);
                    result = Err(error);
                }
            }
        }
    }

    /// Services that are down come first, then workloads, then what only may be stuck. A newer sweep cuts it
    /// short, and takes what it has woken last, so that a backend that flaps cannot keep the rest waiting.
    async fn sweep(&self, env: &impl Environment, is_blind: bool) -> Result<(), ApiError> {
        let api = env.api();
        let is_latest = |_: &&Sleeper| self.sweep.get().is_none();
        let (mut again, mut result) = (BTreeSet::new(), Ok(()));
        let earlier = self.swept.borrow().clone();
        for is_certain in [true, false] {
            let sleepers = match (is_certain, is_blind) {
                (true, _) => stuck::stuck(api).await?,
                (false, true) => stuck::everything(api).await?,
                (false, false) => stuck::stale_services(api).await?,
            };
            again.extend(sleepers.intersection(&earlier).cloned());
            let fresh = sleepers
                .iter()
                .take_while(is_latest)
                .filter(|one| self.swept.borrow_mut().insert((*one).clone()));
            result = wake_all(env, fresh, SWEEP_INTERVAL).await.and(result);
            if let Some(is_next_blind) = self.sweep.get() {
                self.sweep.set(Some(is_next_blind || is_blind));
                return result;
            }
        }
        // Some may have been left after an error, and the next try goes on with those.
        if result.is_ok() {
            self.swept.take();
        }
        let again = again.iter().take_while(is_latest);
        wake_all(env, again, SWEEP_INTERVAL).await.and(result)
    }
}

pub async fn keep_recovering<E: Environment>(shared: Rc<Shared<E>>, queue: Rc<Queue>) {
    loop {
        queue.has_recovery.notified().await;
        // While a backend is down, its webhook refuses some of these as a matter of course.
        if queue.recover(&*shared.env).await.is_err() {
            queue.is_tidy.set(false);
            queue.has_tidying.notify_one();
        }
    }
}

pub async fn keep_sweeping<E: Environment>(shared: Rc<Shared<E>>, queue: Rc<Queue>) {
    let env = &*shared.env;
    loop {
        if let Some(is_blind) = queue.sweep.take() {
            let mut tries_left = SWEEP_TRIES;
            retry(SLOW_RETRY, async || {
                let swept = shared.check(Job::Nudges, queue.sweep(env, is_blind).await);
                queue.is_tidy.set(queue.is_tidy.get() && swept.is_some());
                tries_left -= 1;
                let is_over = swept.is_some() || tries_left == 0 || queue.sweep.get().is_some();
                is_over.then_some(())
            })
            .await;
            shared.set_problem(Job::Nudges, None);
        }
        let remove_leftovers = retry(SLOW_RETRY, async || {
            sleep(SLOW_RETRY.first).await;
            let leftovers = shared.check(Job::Nudges, stuck::leftovers(env.api()).await)?;
            shared.check(Job::Nudges, wake_all(env, &leftovers, SWEEP_INTERVAL).await)
        });
        tokio::select! {
            biased;
            () = queue.has_tidying.notified() => {}
            () = remove_leftovers, if !queue.is_tidy.get() => queue.is_tidy.set(true),
        }
    }
}

/// The error is the last one met.
async fn wake_all(
    env: &impl Environment,
    sleepers: impl IntoIterator<Item = &Sleeper>,
    gap: Duration,
) -> Result<(), ApiError> {
    let mut result = Ok(());
    for sleeper in sleepers {
        let pause = sleep(gap);
        match apply::nudge::wake(env.api(), sleeper, env.now().tick).await {
            // Gone, or denied by a policy: neither will change.
            Ok(()) | Err(ApiError::NotFound(_) | ApiError::Refused { .. }) => {}
            // The others may still go through.
            Err(error @ (ApiError::Forbidden(_) | ApiError::Status { code: 500, .. })) => {
                result = Err(error)
            }
            Err(error) => return Err(error),
        }
        pause.await;
    }
    result
}
