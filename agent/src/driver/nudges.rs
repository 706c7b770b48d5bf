//! Carries out the core's nudges: finds what is asleep, and wakes it at a pace that controllers can take.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc, time::Duration};

use tokio::{sync::watch, time::sleep};
use unwedge_core::{
    gather::Gather,
    model::{Address, Namespace},
    recovery::Nudge,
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

/// Does each nudge that is sent, and gives it up as soon as there is a newer one.
pub async fn in_background<E: Environment>(
    shared: Rc<Shared<E>>,
    mut wanted: watch::Receiver<Option<Nudge>>,
) {
    let env = &*shared.env;
    let swept = RefCell::default();
    // A crash, or an error, between the two writes of a nudge leaves its annotation on a Service.
    let mut may_have_leftovers = true;
    loop {
        let remove_leftovers = retry(SLOW_RETRY, async || {
            sleep(SLOW_RETRY.first).await;
            let leftovers = shared.check(Job::Nudges, stuck::leftovers(env.api()).await)?;
            shared.check(
                Job::Nudges,
                Nudger::new(env).wake_all(&leftovers, SWEEP_INTERVAL).await,
            )
        });
        tokio::select! {
            biased;
            changed = wanted.changed() => if changed.is_err() { return },
            () = remove_leftovers, if may_have_leftovers => {
                may_have_leftovers = false;
                continue;
            }
        }
        let Some(nudge) = wanted.borrow_and_update().clone() else {
            continue;
        };
        let nudger = Nudger {
            env,
            newer: Some(&wanted),
            swept: Some(&swept),
        };
        let mut tries_left = if matches!(nudge, Nudge::Sweep { .. }) {
            SWEEP_TRIES
        } else {
            1
        };
        retry(SLOW_RETRY, async || {
            let result = nudger.perform(&nudge).await;
            let has_failed = result.is_err();
            // While a backend is down, its webhook refuses some of the other kind as a matter of course.
            if matches!(nudge, Nudge::Sweep { .. }) {
                shared.check(Job::Nudges, result);
            }
            may_have_leftovers |= has_failed;
            tries_left -= 1;
            (!has_failed || tries_left == 0 || nudger.is_superseded()).then_some(())
        })
        .await;
        shared.set_problem(Job::Nudges, None);
    }
}

pub struct Nudger<'a, E> {
    env: &'a E,
    newer: Option<&'a watch::Receiver<Option<Nudge>>>,
    /// What sweeps that were cut short have woken.
    swept: Option<&'a RefCell<BTreeSet<Sleeper>>>,
}

impl<'a, E: Environment> Nudger<'a, E> {
    pub fn new(env: &'a E) -> Self {
        Self {
            env,
            newer: None,
            swept: None,
        }
    }

    fn is_superseded(&self) -> bool {
        self.newer
            .is_some_and(|wanted| wanted.has_changed().unwrap_or(true))
    }

    /// The error is the last one met.
    pub async fn perform(&self, nudge: &Nudge) -> Result<(), ApiError> {
        match nudge {
            Nudge::Recovery {
                backends,
                namespaces,
                blind,
            } => self.recover(backends, namespaces, *blind).await,
            Nudge::Sweep { blind } => self.sweep(*blind).await,
        }
    }

    async fn recover(
        &self,
        backends: &BTreeSet<Address>,
        namespaces: &BTreeSet<Namespace>,
        blind: bool,
    ) -> Result<(), ApiError> {
        let api = self.env.api();
        let own: BTreeSet<Sleeper> = backends.iter().filter_map(stuck::service_of).gather();
        // These are the point of it, so no newer nudge cuts them short.
        let mut result = Self::new(self.env).wake_all(&own, Duration::ZERO).await;
        let first: BTreeSet<_> = backends.iter().filter_map(Address::namespace).gather();
        for namespace in namespaces
            .intersection(&first)
            .chain(namespaces.difference(&first))
        {
            match stuck::in_namespace(api, namespace, blind).await {
                Ok(sleepers) => {
                    let others = sleepers.iter().filter(|sleeper| !own.contains(sleeper));
                    result = self.wake_all(others, Duration::ZERO).await.and(result);
                }
                Err(error) if error.is_disconnection() => return Err(error),
                // One namespace must not keep the others asleep.
                Err(error) => {
                    api.skipped().note(&problems::unsearched(namespace, &error));
                    result = Err(error);
                }
            }
            if self.is_superseded() {
                break;
            }
        }
        result
    }

    /// Services that are down come first, then workloads, then what only may be stuck. Whatever an unfinished
    /// sweep has woken goes last, so that a backend that flaps cannot keep the rest waiting.
    async fn sweep(&self, blind: bool) -> Result<(), ApiError> {
        let api = self.env.api();
        let own = RefCell::default();
        let swept = self.swept.unwrap_or(&own);
        let (mut again, mut result) = (BTreeSet::new(), Ok(()));
        let earlier = swept.borrow().clone();
        for is_certain in [true, false] {
            let sleepers = match (is_certain, blind) {
                (true, _) => stuck::stuck(api).await?,
                (false, true) => stuck::everything(api).await?,
                (false, false) => stuck::stale_services(api).await?,
            };
            again.extend(sleepers.iter().filter(|one| earlier.contains(one)).cloned());
            let fresh = sleepers
                .iter()
                .filter(|one| swept.borrow_mut().insert((*one).clone()));
            result = self.wake_all(fresh, SWEEP_INTERVAL).await.and(result);
            if self.is_superseded() {
                return result;
            }
        }
        // Some may have been left after an error, and the next try goes on with those.
        if result.is_ok() {
            swept.take();
        }
        self.wake_all(&again, SWEEP_INTERVAL).await.and(result)
    }

    async fn wake_all(
        &self,
        sleepers: impl IntoIterator<Item = &Sleeper>,
        gap: Duration,
    ) -> Result<(), ApiError> {
        let mut result = Ok(());
        let mut sleepers = sleepers.into_iter();
        while !self.is_superseded()
            && let Some(sleeper) = sleepers.next()
        {
            let pause = sleep(gap);
            match apply::nudge::wake(self.env.api(), sleeper, self.env.now().tick).await {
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
}
