//! Runs a person's command: pass after pass, until the cluster shows all that was asked.

use crate::exit::CommandError;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;
use unwedge_core::model::Address;

use serde_json::Value;
use tokio::time::{sleep, timeout};
use unwedge_core::model::{Namespace, Now, Pacer, Policy, User};
use unwedge_core::plan::event::{Author, Change, Condition, Event};
use unwedge_core::plan::write::{Requeue, Write};
use unwedge_core::status::finding::Finding;
use unwedge_core::step::Plan;
use unwedge_core::timing::RETRY;
use unwedge_daemon::apply;
use unwedge_daemon::environment::Environment;
use unwedge_daemon::log::events::{self, Recorder};
use unwedge_daemon::log::{conditions, problems};
use unwedge_daemon::runtime::history_writer;
use unwedge_daemon::runtime::retry::{POLL, retry};
use unwedge_daemon::runtime::shared::{FINAL_WRITES, Shared, Task};
use unwedge_kube::{Api, ApiError};

use super::progress::Failure;
use super::text as words;
use crate::manual::intent::{Intent, SelectError};
use crate::manual::progress::{Awaited, Pending, Progress};
use crate::manual::step::Stepper;
use crate::review;
use crate::session::Session;

/// How long a command waits for its writes and for pods to end: twice a pod's default grace period.
pub const COMMAND_LIMIT: Duration = Duration::from_secs(60);

pub struct Command<E> {
    pub session: Session<E>,
    /// How often it has opened a webhook.
    pub openings: usize,
    env: Rc<E>,
    stepper: Stepper,
    /// The person's Kubernetes user, once it is known.
    user: Rc<RefCell<Option<User>>>,
    tasks: Vec<Task>,
    recorder: Recorder,
    /// Events are kept until the end, when the cluster is likeliest to take them.
    unsent: Vec<Value>,
    last_wait: String,
    said: BTreeSet<Condition>,
}

pub enum Unfinished {
    Api(ApiError),
    Failed(Failure),
    TimedOut(Pending),
}

impl<E: Environment> Command<E> {
    pub fn new(env: Rc<E>, recovery_namespaces: Vec<Namespace>) -> Self {
        let session = Session::new(env.clone(), Policy::by_hand(recovery_namespaces), false);
        Self {
            tasks: vec![Task::spawn(keep_history(session.driver.shared.clone()))],
            session,
            env,
            openings: 0,
            stepper: Stepper::default(),
            user: Rc::default(),
            recorder: Recorder::new(""),
            unsent: Vec::new(),
            last_wait: String::new(),
            said: BTreeSet::new(),
        }
    }

    /// Finds out who the person is. Without a certificate that takes a request which a dead webhook can hold
    /// up, so nothing waits for it.
    pub fn identify(&mut self) {
        let (env, user) = (self.env.clone(), self.user.clone());
        user.replace(review::subject(env.api()));
        if self.user().is_some() {
            return;
        }
        self.tasks.push(Task::spawn(async move {
            let found = retry(RETRY, async || match review::user(env.api(), None).await {
                Err(error) if error.is_transient() => Err(error.into()),
                answer => Ok(answer.unwrap_or_default()),
            });
            user.replace(found.await);
        }));
    }

    pub fn user(&self) -> Option<User> {
        self.user.borrow().clone()
    }

    /// What the first step of an intent would find, once all that it needs has been read.
    pub async fn dry_run(&mut self, intent: &Intent) -> Vec<Finding> {
        loop {
            let (plan, _) = self.step(intent);
            if !self.session.add(&plan.reads).await {
                return plan.findings;
            }
        }
    }

    /// `patience` is for the cluster to follow. Our own reads and writes get some more.
    pub async fn pursue(&mut self, intent: &Intent, patience: Duration) -> Result<(), Unfinished> {
        let began = self.env.now().tick;
        let mut pacer = Pacer::default();
        loop {
            let outcome = self.pass(intent).await;
            let waited = self.env.now().since(began);
            let mut retry_after = Duration::ZERO;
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
                        pacer = Pacer::default();
                    } else if !pending.contains(&Awaited::Agent) {
                        self.say_waiting(words::waiting(&pending));
                    }
                }
                Err(Unfinished::Api(error))
                    if error.is_transient() && waited < patience.max(COMMAND_LIMIT) =>
                {
                    self.say_waiting(words::waiting_for_server(&error));
                    retry_after = error.retry_after();
                }
                Err(unfinished) => return Err(unfinished),
            }
            sleep(pacer.pause(POLL, retry_after)).await;
        }
    }

    /// `None` if there is more to see at once: it has written, or needs something read for the first time.
    async fn pass(&mut self, intent: &Intent) -> Result<Option<Pending>, Unfinished> {
        self.session.refresh().await.map_err(Unfinished::Api)?;
        let (plan, progress) = self.step(intent);
        for event in &plan.events {
            self.record(event, self.env.now());
        }
        for condition in &plan.conditions {
            if let Some(text) = conditions::for_a_person(condition)
                && self.said.insert(condition.clone())
            {
                self.env.line(&text);
            }
        }
        let pending = progress.map_err(Unfinished::Failed)?;
        for awaited in &pending {
            if let Awaited::Read(source) = awaited
                && let Some(error) = self.session.error_of(source)
            {
                return Err(Unfinished::Api(error.clone()));
            }
        }
        let has_new_sources = self.session.keep(plan.reads);
        let is_requeue = |write: &Write| matches!(write, Write::Requeue { .. });
        let (requeues, writes): (Vec<Write>, _) = plan.writes.into_iter().partition(is_requeue);
        let confirmed = self.session.driver.execute(writes).await;
        for (event, at) in confirmed.iter().flatten() {
            self.record(event, *at);
        }
        // A command may end at any pass, so it does not leave these to the background.
        for write in requeues {
            // They only save time, so it goes on without them.
            if let Write::Requeue {
                of,
                is_blind,
                skips,
            } = write
                && let Err(error) = self.requeue(&of, is_blind, &skips).await
            {
                self.env
                    .api()
                    .skipped()
                    .note(&words::requeues_skipped(&error));
            }
        }
        Ok((confirmed.is_none() && !has_new_sources).then_some(pending))
    }

    fn step(&mut self, intent: &Intent) -> (Plan, Progress) {
        let mut progress = Ok(Pending::new());
        let plan = self.session.driver.step(|situation, state| {
            let plan;
            (plan, progress) = self.stepper.step(intent, situation, state);
            plan
        });
        (plan, progress)
    }

    pub async fn requeue(
        &self,
        of: &Requeue,
        is_blind: bool,
        skips: &[Address],
    ) -> Result<(), ApiError> {
        apply::requeue::perform(&*self.env, of, is_blind, skips, &RefCell::default()).await
    }

    /// A command cannot wait for Events or the history to work again, so each gets one short try.
    pub async fn finish(mut self) {
        self.tasks.clear();
        let (env, shared) = (&self.env, &self.session.driver.shared);
        if let Some(user) = self.user.take() {
            shared.history_buffer.borrow_mut().sign(&user.name);
        }
        let send_all = async {
            for event in &self.unsent {
                apply::event::send(env.api(), event).await?;
            }
            Ok::<(), ApiError>(())
        };
        let (sent, is_recorded) = tokio::join!(
            timeout(FINAL_WRITES, send_all),
            history_writer::flush(shared)
        );
        if !matches!(sent, Ok(Ok(()))) {
            env.line(words::NO_EVENTS);
        }
        if !is_recorded {
            env.line(words::NO_HISTORY);
        }
        let skipped = env.api().skipped().take();
        env.lines(skipped.iter().map(|what| problems::skipped(what).text));
    }

    fn record(&mut self, event: &Event, at: Now) {
        let world = &self.session.world();
        if let Some(user) = self.user() {
            self.session
                .driver
                .shared
                .history_buffer
                .borrow_mut()
                .sign(&user.name);
        }
        history_writer::record(&self.session.driver.shared, event, None, world, at);
        if event.author() == Author::Us {
            self.openings += usize::from(matches!(
                event,
                Event::Changed {
                    change: Change::Opened,
                    ..
                }
            ));
            self.env.line(&events::line(event, world).text);
            self.unsent.extend(self.recorder.record(event, world, at));
        }
    }

    fn say_waiting(&mut self, line: String) {
        if line != self.last_wait {
            self.env.line(&line);
            self.last_wait = line;
        }
    }
}

impl CommandError {
    pub fn of_selection(error: &SelectError, session: &Session<impl Environment>) -> Self {
        if let SelectError::Unread(source) = error
            && let Some(cause) = session.error_of(source)
        {
            return Self::failed(cause);
        }
        let message = words::select_error(error, &session.world());
        match error {
            SelectError::SharedNamespace(_) => Self::Usage(message),
            _ => Self::Failed(message),
        }
    }

    pub fn of_unfinished(unfinished: Unfinished, gave_up: impl FnOnce(&Pending) -> String) -> Self {
        Self::Failed(match unfinished {
            Unfinished::Api(error) => error.to_string(),
            Unfinished::Failed(failure) => words::failure(&failure),
            Unfinished::TimedOut(pending) => gave_up(&pending),
        })
    }
}

/// A command records only if it has changed something.
async fn keep_history<E: Environment>(shared: Rc<Shared<E>>) {
    loop {
        shared.history_changed.notified().await;
        sleep(history_writer::BATCH).await;
        let _ = history_writer::flush(&shared).await;
    }
}
