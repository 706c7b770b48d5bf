//! Sends what the agent has to say to its log, its metrics and Kubernetes Events.

use std::rc::Rc;
use unwedge_core::history::Grounds;
use unwedge_kube::text::clip;

use serde_json::Value;
use tokio::sync::mpsc;
use unwedge_core::model::{LiteMap, Now, Policy, Tick, Timers, WebhookId, World, millis};
use unwedge_core::opening::next::Next;
use unwedge_core::outage::drill;
use unwedge_core::plan::event::{Author, Change, Event};
use unwedge_core::step::Plan;
use unwedge_core::timing::RETRY;
use unwedge_kube::{Api, ApiError};

use super::history_writer;
use super::shared::{Shared, Task};
use crate::apply;
use crate::environment::Environment;
use crate::log::conditions;
use crate::log::events::{self, Recorder};
use crate::log::journal::{Journal, Notice, Status, Subject};
use crate::log::line::{Line, LogFormat};
use crate::log::problems::{self, Job};
use crate::runtime::retry::retry;
use crate::runtime::self_test::WARM_UP;

const UNSENT_EVENTS: usize = 128;

pub struct Reporter<E> {
    shared: Rc<Shared<E>>,
    format: LogFormat,
    node: String,
    started: Tick,
    journal: Journal,
    recorder: Recorder,
    /// What the last step had against each webhook that it is opening.
    evidence: LiteMap<WebhookId, Grounds>,
    outbox: mpsc::Sender<Value>,
    _sender: Task,
}

impl<E: Environment> Reporter<E> {
    pub fn new(shared: Rc<Shared<E>>, format: LogFormat, node: &str) -> Self {
        let (outbox, unsent) = mpsc::channel(UNSENT_EVENTS);
        shared.history_buffer.borrow_mut().sign(node);
        Self {
            _sender: Task::spawn(send_events(shared.clone(), unsent)),
            started: shared.env.now().tick,
            shared,
            format,
            node: node.to_owned(),
            journal: Journal::default(),
            recorder: Recorder::new(node),
            evidence: LiteMap::new(),
            outbox,
        }
    }

    pub fn say(&mut self, line: Line) {
        self.journal.say(line);
        self.flush();
    }

    /// Each comes with when it happened.
    pub fn events(&mut self, all: &[(Event, Now)]) {
        let shared = self.shared.clone();
        let world = shared.world.borrow();
        for line in events::lines(all.iter().map(|(event, _)| event), &world) {
            self.say(line);
        }
        for (event, at) in all {
            self.record(event, &world, *at);
        }
    }

    fn record(&mut self, event: &Event, world: &World, at: Now) {
        let evidence = match event {
            Event::Changed { webhook, .. } => self.evidence.get(webhook),
            _ => None,
        };
        history_writer::record(&self.shared, event, evidence, world, at);
        if let Some(recorded) = self.recorder.record(event, world, at)
            && self.outbox.try_send(recorded).is_err()
        {
            self.shared
                .env
                .api()
                .skipped()
                .note(problems::EVENT_OVERFLOW);
        }
        let mut metrics = self.shared.metrics.borrow_mut();
        match event {
            _ if event.author() != Author::Us => {}
            Event::Closed { webhook, .. } if webhook.configuration == drill::NAME => {
                metrics.drills += 1
            }
            Event::Changed { webhook, .. } if webhook.configuration == drill::NAME => {}
            Event::Changed {
                change: Change::Opened,
                ..
            } => metrics.openings += 1,
            Event::Closed { .. } => metrics.closings += 1,
            Event::Recovered(recovered) => self.journal.note_end(&recovered.backend, world),
            _ => {}
        }
    }

    /// Says what a step has found, before its writes are made.
    pub fn begin(&mut self, plan: &Plan, policy: &Policy) -> Vec<Notice> {
        let shared = self.shared.clone();
        let (world, now) = (shared.world.borrow(), shared.env.now());
        self.events(&Vec::from_iter(
            plan.events.iter().map(|event| (event.clone(), now)),
        ));
        self.note_evidence(plan, policy, &world, now);
        let mut notices = Vec::new();
        for condition in &plan.conditions {
            if let Some(line) = conditions::line(condition, &plan.findings, policy, &world) {
                notices.push(Notice {
                    subject: Subject::Condition(condition.identity()),
                    cause: conditions::cause(condition, &plan.findings),
                    line,
                });
            }
        }
        self.notice(notices)
    }

    /// It is kept until the webhook is open, which a write whose reply was lost shows only later.
    fn note_evidence(&mut self, plan: &Plan, policy: &Policy, world: &World, now: Now) {
        let mut earlier = std::mem::take(&mut self.evidence);
        for finding in &plan.findings {
            let lines = match finding.next {
                Next::Open(_) => {
                    let lines = conditions::against(finding, plan, policy, world);
                    Some(Grounds {
                        evidence: lines
                            .iter()
                            .map(|line| clip(line, history_writer::TEXT_LIMIT))
                            .collect(),
                        down_since: finding
                            .down_since
                            .map(|since| now.unix_millis() - millis(now.since(since))),
                    })
                }
                Next::Leave(_) => earlier.remove(&finding.id),
                _ => None,
            };
            if let Some(lines) = lines {
                self.evidence.insert(finding.id.clone(), lines);
            }
        }
    }

    /// Takes a step's findings as the present state.
    pub fn conclude(&mut self, plan: Plan, notices: &[Notice], now: &Timers) {
        let is_blind = self
            .shared
            .problems
            .borrow()
            .keys()
            .any(|job| job.is_for_seeing());
        self.journal.conclude(
            Status::of(&plan.findings, &plan.conditions, is_blind),
            notices,
            now,
        );
        self.flush();
        let mut metrics = self.shared.metrics.borrow_mut();
        metrics.api_up = true;
        metrics.webhooks = self.shared.world.borrow().webhooks().count();
        metrics.stopped = plan.stopped;
        metrics.paused_until = plan.pause.map(|pause| pause.until);
        metrics.findings = plan.findings;
    }

    pub fn unreadable(&mut self, error: &ApiError) {
        let mut notices = Vec::new();
        // The self-test names all that is missing in one line.
        if !matches!(error, ApiError::Forbidden(_)) {
            let (cause, line) =
                problems::unreadable(error, self.shared.env.now().since(self.started) < WARM_UP);
            notices.push(Notice {
                subject: Subject::Unreadable(cause),
                cause: None,
                line,
            });
        }
        let notices = self.notice(notices);
        self.journal.conclude(
            Status::unreadable(),
            &notices,
            &Timers::at(self.shared.env.now()),
        );
        self.flush();
        self.shared.metrics.borrow_mut().api_up = false;
    }

    /// Adds the background jobs' problems, and prints what is new.
    fn notice(&mut self, mut notices: Vec<Notice>) -> Vec<Notice> {
        for (job, line) in self.shared.problems.borrow().iter() {
            notices.push(Notice {
                subject: Subject::Job(*job),
                cause: None,
                line: line.clone(),
            });
        }
        if let Some(line) = self
            .shared
            .env
            .api()
            .clock_offset()
            .and_then(problems::wrong_clock)
        {
            notices.push(Notice {
                subject: Subject::Clock,
                cause: None,
                line,
            });
        }
        for what in self.shared.env.api().skipped().take() {
            notices.push(Notice {
                line: problems::skipped(&what),
                subject: Subject::Skipped(what),
                cause: None,
            });
        }
        self.journal.notice(&notices, self.shared.env.now());
        self.flush();
        notices
    }

    fn flush(&mut self) {
        let env = &self.shared.env;
        for line in self.journal.take() {
            // The agent's work matters more than its log.
            let _ = env.write(&self.format.format(&line, &self.node, env.now().unix));
        }
    }
}

/// Sends Events in order, each as soon as the cluster takes Events again.
async fn send_events<E: Environment>(shared: Rc<Shared<E>>, mut unsent: mpsc::Receiver<Value>) {
    while let Some(event) = unsent.recv().await {
        retry(RETRY, async || {
            let error = apply::event::send(shared.env.api(), &event).await.err();
            // The main loop reports a lost connection.
            let news = error.as_ref().filter(|error| !error.is_disconnection());
            shared.set_problem(
                Job::OwnEvents,
                news.map(|error| problems::failed(Job::OwnEvents, error)),
            );
            match error {
                // One that is refused would be refused again, and hold up the rest.
                None | Some(ApiError::Refused { .. }) => Ok(()),
                Some(error) => Err(error.into()),
            }
        })
        .await;
    }
}
