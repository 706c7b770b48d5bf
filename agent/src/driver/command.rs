//! A command: passes with a person's intent, until the cluster shows all that was asked.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use futures_util::{StreamExt, stream};
use serde_json::Value;
use tokio::time::{sleep, timeout};
use unwedge_core::{
    attempts::{Attempts, Backoff},
    event::{Author, Condition, Event},
    finding::Finding,
    history::Chronicle,
    intent::Intent,
    model::{Kind, Now, Source, User, World},
    policy::Policy,
    progress::{Awaited, Failure, Pending},
    recovery::Nudges,
    timing::{COMMAND_LIMIT, COMMAND_POLL, EVENT_LIMIT, RETRY},
};
use unwedge_kube::{Api, ApiError};

use super::{
    executor::Driver,
    historian,
    nudges::Queue,
    shared::{Shared, Task, retry},
    sources::{self, ReadError},
};
use crate::{
    apply,
    environment::Environment,
    render::{
        commands as words, conditions,
        events::{self, Recorder},
        problems,
    },
};

const READS_AT_ONCE: usize = 8;

pub struct Command<E> {
    pub driver: Driver<E>,
    watched: BTreeSet<Source>,
    /// Why each source that could not be read the last time could not.
    errors: BTreeMap<Source, ReadError>,
    output: Output<E>,
    /// The person's Kubernetes user, once it is known.
    user: Rc<RefCell<Option<User>>>,
    tasks: Vec<Task>,
}

struct Output<E> {
    env: Rc<E>,
    shared: Rc<Shared<E>>,
    recorder: Recorder,
    /// Kept until the end, when the cluster is likeliest to take them.
    unsent: Vec<Value>,
    last_wait: String,
    said: BTreeSet<Condition>,
}

#[derive(Debug)]
pub enum Unfinished {
    Api(ApiError),
    Failed(Failure),
    TimedOut(Pending),
}

impl<E: Environment> Command<E> {
    pub fn new(env: Rc<E>, policy: Policy, dials: bool) -> Self {
        let shared = Shared::new(env.clone(), dials);
        Self {
            user: Rc::default(),
            tasks: vec![Task::spawn(historian::accompany(shared.clone()))],
            driver: Driver::new(shared.clone(), policy, Attempts::starting_full()),
            watched: BTreeSet::new(),
            errors: BTreeMap::new(),
            output: Output {
                env,
                shared,
                recorder: Recorder::new(""),
                unsent: Vec::new(),
                last_wait: String::new(),
                said: BTreeSet::new(),
            },
        }
    }

    /// Finds out who the person is. Without a certificate that takes a request which a dead webhook can hold
    /// up, so nothing waits for it.
    pub fn identify(&mut self) {
        let (shared, user) = (self.driver.shared.clone(), self.user.clone());
        let subject = shared
            .env
            .api()
            .connection()
            .and_then(|connection| connection.subject);
        user.replace(subject.map(|(name, groups)| User { name, groups }));
        if self.user().is_some() {
            return;
        }
        self.tasks.push(Task::spawn(async move {
            let found = retry(RETRY, async || {
                match apply::review::own_user(shared.env.api()).await {
                    Err(error) if error.is_transient() => None,
                    answer => Some(answer.unwrap_or_default()),
                }
            });
            user.replace(found.await);
        }));
    }

    pub fn user(&self) -> Option<User> {
        self.user.borrow().clone()
    }

    pub fn chronicle(&self) -> Chronicle {
        self.driver.shared.chronicle.borrow().clone()
    }

    /// What the first step of an intent would find, with all that it wants read. It writes nothing.
    pub async fn rehearse(&mut self, intent: &Intent) -> Vec<Finding> {
        loop {
            let plan = self.driver.step(intent);
            let new = &plan.watch - &self.watched;
            if new.is_empty() {
                return plan.findings;
            }
            self.read(&new).await;
            self.watched.extend(new);
        }
    }

    /// Reads the configurations, and then what `wanted` asks for, until it asks for nothing new.
    pub async fn survey(
        &mut self,
        wanted: impl Fn(&Policy, &World) -> BTreeSet<Source>,
    ) -> Result<(), ApiError> {
        self.list().await?;
        match sources::read_labelled(&self.driver.shared).await {
            // Someone who may only edit webhooks cannot have stopped anything.
            Ok(()) | Err(ApiError::Forbidden(_)) => {}
            Err(error) => return Err(error),
        }
        self.watch(BTreeSet::new());
        loop {
            let new = &wanted(self.driver.policy(), &self.driver.world()) - &self.watched;
            if new.is_empty() {
                return Ok(());
            }
            self.read(&new).await;
            self.watched.extend(new);
        }
    }

    /// Why the API server did not give this source, if it was asked and did not.
    pub fn error_of(&self, source: &Source) -> Option<&ApiError> {
        match self.errors.get(source)? {
            ReadError::Api(error) => Some(error),
            ReadError::Maps(_) => None,
        }
    }

    pub fn errors(&self) -> impl Iterator<Item = (&Source, &ApiError)> {
        self.errors
            .keys()
            .filter_map(|source| Some((source, self.error_of(source)?)))
    }

    /// `patience` is for the cluster to follow. Our own reads and writes get some more.
    pub async fn pursue(&mut self, intent: &Intent, patience: Duration) -> Result<(), Unfinished> {
        let env = self.output.env.clone();
        let began = env.now().tick;
        let mut backoff = Backoff::default();
        loop {
            let outcome = self.pass(intent).await;
            let waited = env.now().since(began);
            match outcome {
                Ok(None) => continue,
                Ok(Some(pending)) if pending.is_empty() => return Ok(()),
                Ok(Some(pending)) => {
                    let is_on_us = pending
                        .iter()
                        .any(|awaited| matches!(awaited, Awaited::Read(_) | Awaited::Write(_)));
                    if waited >= patience + COMMAND_LIMIT || waited >= patience && !is_on_us {
                        return Err(Unfinished::TimedOut(pending));
                    }
                    if is_on_us {
                        backoff = Backoff::default();
                    } else if !pending.contains(&Awaited::Agent) {
                        self.output.waiting(words::waiting(&pending));
                    }
                }
                Err(Unfinished::Api(error))
                    if error.is_transient() && waited < patience.max(COMMAND_LIMIT) =>
                {
                    self.output.waiting(words::waiting_for_server(&error));
                }
                Err(unfinished) => return Err(unfinished),
            }
            sleep(backoff.advance(COMMAND_POLL)).await;
        }
    }

    /// `None` if there is more to see at once: it has written, or needs something read for the first time.
    async fn pass(&mut self, intent: &Intent) -> Result<Option<Pending>, Unfinished> {
        self.list().await.map_err(Unfinished::Api)?;
        let mut sources = self.watched.clone();
        // These are long lists, which a command does not outlive.
        sources.retain(|source| {
            !matches!(source, Source::Grants | Source::Host(_) | Source::Rules(..))
                || !self.driver.world().has_read(source)
        });
        self.read(&sources).await;
        let plan = self.driver.step(intent);
        for event in &plan.events {
            let now = self.output.env.now();
            self.output.event(event, &self.driver.world(), now);
        }
        for condition in &plan.conditions {
            self.output.condition(condition);
        }
        let pending = plan.progress.map_err(Unfinished::Failed)?;
        for awaited in &pending {
            if let Awaited::Read(source) = awaited
                && let Some(error) = self.error_of(source)
            {
                return Err(Unfinished::Api(error.clone()));
            }
        }
        let has_new_sources = !plan.watch.is_subset(&self.watched);
        self.watch(plan.watch);
        let confirmed = self.driver.execute(plan.writes).await;
        let has_written = confirmed.is_some();
        for (event, at) in confirmed.iter().flatten() {
            self.output.event(event, &self.driver.world(), *at);
        }
        // It only saves time, so the command goes on without it.
        if let Err(error) = self.nudge(plan.nudges).await {
            self.output
                .env
                .api()
                .skipped()
                .note(&problems::unwoken(&error));
        }
        Ok((!has_written && !has_new_sources).then_some(pending))
    }

    pub async fn nudge(&self, nudges: Nudges) -> Result<(), ApiError> {
        let queue = Queue::default();
        queue.add(nudges);
        queue.work_off(&*self.output.env).await
    }

    /// A command cannot wait for Events or the history to work again, so each gets one short try.
    pub async fn finish(mut self) {
        self.tasks.clear();
        let Output {
            env,
            shared,
            unsent,
            ..
        } = self.output;
        if let Some(user) = self.user.take() {
            shared.chronicle.borrow_mut().sign(&user.name);
        }
        let send_all = async {
            for event in &unsent {
                apply::event::send(env.api(), event).await?;
            }
            Ok::<(), ApiError>(())
        };
        let (sent, is_recorded) =
            tokio::join!(timeout(EVENT_LIMIT, send_all), historian::flush(&shared));
        if !matches!(sent, Ok(Ok(()))) {
            env.line(words::NO_EVENTS);
        }
        if !is_recorded {
            env.line(words::NO_HISTORY);
        }
        let skipped = env.api().skipped().take();
        env.lines(skipped.iter().map(|what| problems::skipped(what).text));
    }

    async fn list(&self) -> Result<(), ApiError> {
        self.driver.shared.stale.replace(Kind::ALL.into());
        self.driver.list().await
    }

    fn watch(&mut self, wanted: BTreeSet<Source>) {
        for source in self.watched.difference(&wanted) {
            self.driver.shared.world.borrow_mut().forget(source);
            self.errors.remove(source);
        }
        self.watched = wanted;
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
                match result {
                    Ok(()) => self.errors.remove(source),
                    Err(error) => self.errors.insert(source.clone(), error),
                };
            }
        }
    }
}

impl<E: Environment> Output<E> {
    fn event(&mut self, event: &Event, world: &World, at: Now) {
        historian::record(&self.shared, event, &[], world, at);
        if event.author() == Author::Us {
            self.env.line(&events::line(event, world).text);
            self.unsent.extend(self.recorder.record(event, world, at));
        }
    }

    fn condition(&mut self, condition: &Condition) {
        if let Some(text) = conditions::for_a_person(condition)
            && self.said.insert(condition.clone())
        {
            self.env.line(&text);
        }
    }

    fn waiting(&mut self, line: String) {
        if line != self.last_wait {
            self.env.line(&line);
            self.last_wait = line;
        }
    }
}
