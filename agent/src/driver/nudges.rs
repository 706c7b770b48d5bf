//! Carries out the core's nudges: finds what is asleep, and wakes it at a pace that controllers can take.

use std::{collections::BTreeSet, rc::Rc, time::Duration};

use tokio::{sync::watch, time::sleep};
use unwedge_core::{
    gather::Gather,
    model::{Address, Namespace},
    recovery::Nudge,
    timing::{SLOW_RETRY, SWEEP_INTERVAL},
};
use unwedge_kube::ApiError;

use super::shared::retry;
use crate::{apply, environment::Environment, observe::stuck, resources::objects::Sleeper};

/// The core repeats the other kind of nudge itself.
const SWEEP_TRIES: usize = 5;

/// Does each nudge that is sent, and gives it up as soon as there is a newer one.
pub async fn in_background<E: Environment>(env: Rc<E>, mut wanted: watch::Receiver<Option<Nudge>>) {
    // A crash, or an error, between the two writes of a nudge leaves its annotation on a Service.
    let mut may_have_leftovers = true;
    loop {
        let remove_leftovers = retry(SLOW_RETRY, async || {
            sleep(SLOW_RETRY.first).await;
            let leftovers = stuck::leftovers(env.api()).await.ok()?;
            Nudger::new(&*env)
                .wake_all(&leftovers, SWEEP_INTERVAL)
                .await
                .ok()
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
            env: &*env,
            newer: Some(&wanted),
        };
        let mut tries_left = if matches!(nudge, Nudge::Sweep { .. }) {
            SWEEP_TRIES
        } else {
            1
        };
        retry(SLOW_RETRY, async || {
            let has_failed = nudger.perform(&nudge).await.is_err();
            may_have_leftovers |= has_failed;
            tries_left -= 1;
            (!has_failed || tries_left == 0 || nudger.is_superseded()).then_some(())
        })
        .await;
    }
}

pub struct Nudger<'a, E> {
    env: &'a E,
    newer: Option<&'a watch::Receiver<Option<Nudge>>>,
}

impl<'a, E: Environment> Nudger<'a, E> {
    pub fn new(env: &'a E) -> Self {
        Self { env, newer: None }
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
        let own: Vec<Sleeper> = backends.iter().filter_map(stuck::service_of).collect();
        // These are the point of it, so no newer nudge cuts them short.
        let mut result = Self::new(self.env).wake_all(&own, Duration::ZERO).await;
        let first: BTreeSet<_> = backends.iter().filter_map(Address::namespace).gather();
        for namespace in namespaces
            .intersection(&first)
            .chain(namespaces.difference(&first))
        {
            let namespace = Some(namespace.as_str());
            let mut sleepers = stuck::workloads(api, namespace, blind).await?;
            sleepers.extend(stuck::services(api, namespace, |_| true).await?);
            sleepers.retain(|sleeper| !own.contains(sleeper));
            result = self.wake_all(&sleepers, Duration::ZERO).await.and(result);
            if self.is_superseded() {
                break;
            }
        }
        result
    }

    async fn sweep(&self, blind: bool) -> Result<(), ApiError> {
        let api = self.env.api();
        let certain = stuck::stuck(api).await?;
        let result = self.wake_all(&certain, SWEEP_INTERVAL).await;
        let mut suspect = if blind {
            stuck::everything(api).await?
        } else {
            stuck::stale_services(api).await?
        };
        for woken in &certain {
            suspect.remove(woken);
        }
        self.wake_all(&suspect, SWEEP_INTERVAL).await.and(result)
    }

    async fn wake_all(
        &self,
        sleepers: impl IntoIterator<Item = &Sleeper>,
        gap: Duration,
    ) -> Result<(), ApiError> {
        let mut result = Ok(());
        for sleeper in sleepers {
            if self.is_superseded() {
                break;
            }
            match apply::nudge::wake(self.env.api(), sleeper, self.env.now().tick).await {
                // Gone, or denied by a policy: neither will change.
                Ok(()) | Err(ApiError::NotFound(_) | ApiError::Refused { .. }) => {}
                // The others may still go through.
                Err(error @ (ApiError::Forbidden(_) | ApiError::Status { code: 500, .. })) => {
                    result = Err(error)
                }
                Err(error) => return Err(error),
            }
            sleep(gap).await;
        }
        result
    }
}
