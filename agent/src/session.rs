//! How a command reads the cluster: with the agent's own driver, but on demand.

use std::cell::Ref;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use unwedge_core::history::HistoryBuffer;
use unwedge_core::model::{Kind, LiteMap, Policy, Source, Tick, World};
use unwedge_core::outage::budgets::Budgets;
use unwedge_daemon::environment::Environment;
use unwedge_daemon::runtime::driver::Driver;
use unwedge_daemon::runtime::shared::Shared;
use unwedge_daemon::runtime::sources::{self, ReadError};
use unwedge_kube::ApiError;

const READS_AT_ONCE: usize = 8;

pub struct Session<E> {
    pub driver: Driver<E>,
    sources: BTreeSet<Source>,
    /// Why the last read of a source failed, and when the server will take the next.
    errors: LiteMap<Source, (ReadError, Tick)>,
}

impl<E: Environment> Session<E> {
    /// `dials` says whether backends may be probed from here.
    pub fn new(env: Rc<E>, policy: Policy, dials: bool) -> Self {
        Self {
            driver: Driver::new(Shared::new(env, dials), policy, Budgets::starting_full()),
            sources: BTreeSet::new(),
            errors: LiteMap::new(),
        }
    }

    pub fn by_hand(env: Rc<E>) -> Self {
        Self::new(env, Policy::by_hand(Vec::new()), false)
    }

    pub fn world(&self) -> Ref<'_, World> {
        self.driver.world()
    }

    pub fn policy(&self) -> &Policy {
        &self.driver.policy
    }

    pub fn history_buffer(&self) -> HistoryBuffer {
        self.driver.shared.history_buffer.borrow().clone()
    }

    /// Why the API server did not give this source, if it was asked and did not.
    pub fn error_of(&self, source: &Source) -> Option<&ApiError> {
        match self.errors.get(source)? {
            (ReadError::Api(error), _) => Some(error),
            (ReadError::Maps(_), _) => None,
        }
    }

    pub fn errors(&self) -> impl Iterator<Item = (&Source, &ApiError)> {
        self.errors
            .keys()
            .filter_map(|source| Some((source, self.error_of(source)?)))
    }

    /// Reads the configurations, and then what `wanted` asks for, until it asks for nothing new.
    pub async fn survey(
        &mut self,
        wanted: impl Fn(&Policy, &World) -> BTreeSet<Source>,
    ) -> Result<(), ApiError> {
        self.list().await?;
        match sources::read_labelled(&self.driver.shared).await {
            // Someone who may only edit webhooks cannot have scaled anything down.
            Ok(()) | Err(ApiError::Forbidden(_)) => {}
            Err(error) => return Err(error),
        }
        self.keep(BTreeSet::new());
        loop {
            let wanted = wanted(self.policy(), &self.world());
            if !self.add(&wanted).await {
                return Ok(());
            }
        }
    }

    /// Reads those that are new. Returns whether there were any.
    pub async fn add(&mut self, wanted: &BTreeSet<Source>) -> bool {
        let new = wanted - &self.sources;
        self.read(&new).await;
        self.sources.extend(new.iter().cloned());
        !new.is_empty()
    }

    /// Makes these the sources, and forgets all others. Returns whether any is new.
    pub fn keep(&mut self, wanted: BTreeSet<Source>) -> bool {
        for source in self.sources.difference(&wanted) {
            self.driver.shared.world.borrow_mut().forget(source);
            self.errors.remove(source);
        }
        let has_new = !wanted.is_subset(&self.sources);
        self.sources = wanted;
        has_new
    }

    /// Reads the configurations and the sources again.
    pub async fn refresh(&mut self) -> Result<(), ApiError> {
        self.list().await?;
        let now = self.driver.shared.env.now().tick;
        let mut due = self.sources.clone();
        due.retain(|source| {
            // These are long lists, and rarely change while a command runs.
            let is_read_once =
                matches!(source, Source::Grants | Source::Host(_) | Source::Rules(..));
            let is_deferred = self.errors.get(source).is_some_and(|(_, next)| now < *next);
            !(is_deferred || is_read_once && self.world().has_read(source))
        });
        self.read(&due).await;
        Ok(())
    }

    async fn list(&self) -> Result<(), ApiError> {
        self.driver.shared.stale.replace(Kind::ALL.into());
        self.driver.list().await
    }

    async fn read(&mut self, wanted: &BTreeSet<Source>) {
        let shared = &self.driver.shared;
        // A probe needs its backend.
        let (probes, others): (Vec<&Source>, _) = wanted
            .iter()
            .partition(|source| matches!(source, Source::Probe(_)));
        for batch in [others, probes] {
            let read = |source| async move { (source, sources::read(shared, source).await) };
            let mut reads = stream::iter(batch)
                .map(read)
                .buffer_unordered(READS_AT_ONCE);
            while let Some((source, result)) = reads.next().await {
                self.errors.remove(source);
                let Err(error) = result else { continue };
                let pause = match &error {
                    ReadError::Api(error) => error.retry_after(),
                    ReadError::Maps(_) => Duration::ZERO,
                };
                self.errors
                    .insert(source.clone(), (error, shared.env.now().tick.plus(pause)));
            }
        }
    }
}
