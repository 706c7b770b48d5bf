//! One pass after another: read the configurations, step the core, carry out its plan, and report.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc, time::Duration};

use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};

use super::{
    Options, chores, clock,
    errands::Errands,
    inspectors::Inspectors,
    listeners, self_test,
    shared::{Backoff, Shared, Task},
};
use crate::{
    apply::{self, event},
    decide::{self, Action, Finding, Level, Memory, Notice, Nudge, Outcome, Transition, Watch},
    kube::{
        ApiError, Client, Request,
        configurations::{self, Listing},
    },
    model::Kind,
    report::{self, journal::Journal, log::LogFormat},
    text::plural,
};

/// Changes that arrive within this time share a pass.
const SHORTEST_GAP: Duration = Duration::from_millis(25);
const BUSY_GAP: Duration = Duration::from_millis(500);
const IDLE_GAP: Duration = Duration::from_secs(30);
const UNSENT_EVENTS: usize = 128;

pub struct Agent {
    shared: Rc<Shared>,
    memory: Memory,
    journal: Journal,
    format: LogFormat,
    inspectors: Inspectors,
    errands: Errands,
    /// The kinds whose list may have changed.
    stale: Rc<RefCell<BTreeSet<Kind>>>,
    nudges: watch::Sender<Option<Nudge>>,
    events: mpsc::Sender<Request>,
    events_made: usize,
    greetings: (mpsc::Sender<String>, mpsc::Receiver<String>),
    /// These begin afresh with each connection, because the server may have been restored meanwhile.
    listeners: Vec<Task>,
    access_test: Option<Task>,
    _lifelong_tasks: Vec<Task>,
}

impl Agent {
    pub fn start(options: Options) -> Self {
        let Options {
            policy,
            metrics_addr,
            log_format,
            source,
            node,
        } = options;
        let shared = Shared::new(Client::new(source), node.adopt(policy));
        let (nudges, wanted_nudges) = watch::channel(None);
        let (events, outbox) = mpsc::channel(UNSENT_EVENTS);
        let mut tasks = vec![
            Task::spawn(listeners::follow_log(shared.clone(), node.pod_logs)),
            Task::spawn(chores::nudge(shared.clone(), wanted_nudges)),
            Task::spawn(chores::send_events(shared.clone(), outbox)),
        ];
        tasks.extend(
            metrics_addr.map(|address| Task::spawn(chores::serve_metrics(shared.clone(), address))),
        );
        let mut agent = Self {
            inspectors: Inspectors::new(shared.clone(), node.maps),
            errands: Errands::default(),
            shared,
            memory: Memory::default(),
            journal: Journal::default(),
            format: log_format,
            stale: Rc::new(RefCell::new(Kind::ALL.into())),
            nudges,
            events,
            events_made: 0,
            greetings: mpsc::channel(1),
            listeners: Vec::new(),
            access_test: None,
            _lifelong_tasks: tasks,
        };
        agent.introduce();
        agent
    }

    fn introduce(&mut self) {
        let policy = &self.shared.policy;
        let mut text = format!(
            "unwedge {} on {}, remedy {}",
            env!("CARGO_PKG_VERSION"),
            policy.node,
            policy.remedy.word()
        );
        text.extend(
            self_test::warn_of_expiry(&self.shared)
                .map(|left| format!(", credential valid for {left}")),
        );
        text.extend(
            self.shared
                .client
                .access()
                .ok()
                .map(|access| format!("; waiting for {}", access.server.authority)),
        );
        self.log(Level::Info, text);
    }

    pub async fn run(&mut self) {
        let mut backoff = Backoff::default();
        loop {
            let began = clock::now().tick;
            if let Err(error) = self.read_configurations().await {
                self.report_unreadable(&error);
                // A refused connection costs the server nothing, and it may stay up for only a minute.
                let cheap = matches!(error, ApiError::Connect { .. } | ApiError::Credentials(_));
                backoff
                    .wait(Duration::from_secs(if cheap { 1 } else { 8 }))
                    .await;
                continue;
            }
            backoff = Backoff::default();
            let busy = self.pass().await;
            // However often it is woken, the loop leaves the server and the other tasks as much time as it took.
            sleep(clock::now().since(began).clamp(SHORTEST_GAP, BUSY_GAP)).await;
            if self.stale.borrow().is_empty() {
                let _ = timeout(
                    if busy { BUSY_GAP } else { IDLE_GAP },
                    self.shared.wake.notified(),
                )
                .await;
            }
        }
    }

    async fn read_configurations(&mut self) -> Result<(), ApiError> {
        for kind in self.stale.take() {
            let listing = Listing::read(&self.shared.client, kind)
                .await
                .inspect_err(|_| _ = self.stale.replace(Kind::ALL.into()))?;
            listing.store(&mut self.shared.world.borrow_mut());
        }
        if self.listeners.is_empty() {
            self.connect();
        }
        Ok(())
    }

    fn connect(&mut self) {
        let shared = &self.shared;
        let doorbell = |kind| {
            let (shared, stale) = (shared.clone(), self.stale.clone());
            Task::spawn(async move {
                let ring = || {
                    stale.borrow_mut().insert(kind);
                    shared.wake.notify_one();
                };
                listeners::doorbell(&shared, Request::get(configurations::list_path(kind)), ring)
                    .await;
            })
        };
        let mut tasks = Vec::from(Kind::ALL.map(doorbell));
        tasks.push(Task::spawn(listeners::follow_events(shared.clone())));
        tasks.push(Task::spawn(listeners::follow_stopped(shared.clone())));
        self.listeners = tasks;
        self.test_access();
    }

    fn test_access(&mut self) {
        self.access_test.get_or_insert_with(|| {
            Task::spawn(self_test::repeat(
                self.shared.clone(),
                self.greetings.0.clone(),
            ))
        });
    }

    fn report_unreadable(&mut self, error: &ApiError) {
        let (level, text) = match error {
            ApiError::Connect { .. } | ApiError::Broken(_) => {
                (Level::Info, format!("waiting for the API server: {error}"))
            }
            ApiError::Credentials(_) | ApiError::Unauthorized | ApiError::Tls { .. } => {
                (Level::Error, format!("{error}; retrying"))
            }
            _ => (
                Level::Warn,
                format!("cannot list webhook configurations: {error}; retrying"),
            ),
        };
        let key = match error {
            ApiError::Credentials(cause) => cause.clone(),
            ApiError::Connect { .. } | ApiError::Broken(_) => "disconnected".into(),
            _ => format!("{:?}", std::mem::discriminant(error)),
        };
        let mut notices = vec![Notice::new(level, key, text)];
        if error.code() == Some(403) {
            // The permission test names all that is missing in one line.
            notices.clear();
            self.test_access();
        } else if !matches!(
            error,
            ApiError::Status { .. } | ApiError::Timeout | ApiError::Reply(_)
        ) {
            (self.listeners, self.access_test) = (Vec::new(), None);
            self.inspectors.observe(Watch::default());
            self.shared.world.borrow_mut().stopped.clear();
        }
        self.shared.metrics.borrow_mut().api_up = false;
        notices.extend(self.shared.conditions.borrow().values().cloned());
        self.journal.notice(&notices, clock::now());
        self.conclude(None, &notices);
    }

    /// Returns whether timers are running.
    async fn pass(&mut self) -> bool {
        for (action, outcome) in self.errands.finished() {
            self.record(&action, &outcome);
        }
        let now = clock::now();
        let mut plan = decide::step(
            &self.shared.policy,
            &mut self.memory,
            &self.shared.world.borrow(),
            now,
        );
        let timers_run = !plan.watch.namespaces.is_empty()
            || !plan.actions.is_empty()
            || !plan.notices.is_empty();
        self.inspectors.observe(plan.watch);
        self.greet(&plan.findings);
        plan.notices
            .extend(self.shared.conditions.borrow().values().cloned());
        self.journal.notice(&plan.notices, now);

        let (edits, errands): (Vec<_>, _) = plan
            .actions
            .into_iter()
            .partition(|action| action.configuration().is_some());
        let mut any_done = edits.is_empty();
        for action in &edits {
            let outcome = apply::perform(&self.shared.client, action).await;
            any_done |= outcome == Outcome::Done;
            self.record(action, &outcome);
        }
        self.errands.begin(&self.shared, errands);
        if let Some(nudge) = plan.nudge.filter(|_| any_done) {
            self.nudges.send_replace(Some(nudge));
        }
        self.conclude(Some(&plan.findings), &plan.notices);

        let (mut metrics, world) = (self.shared.metrics.borrow_mut(), self.shared.world.borrow());
        metrics.webhooks = world.all_webhooks().count();
        (metrics.api_up, metrics.stopped, metrics.findings) =
            (true, world.stopped.len(), plan.findings);
        timers_run || !world.backups.is_empty() || self.journal.is_outdated()
    }

    fn greet(&mut self, findings: &[Finding]) {
        let Ok(greeting) = self.greetings.1.try_recv() else {
            return;
        };
        let world = self.shared.world.borrow();
        let fail_closed = world
            .all_webhooks()
            .filter(|(_, webhook)| webhook.fails_closed());
        let open = match findings
            .iter()
            .filter(|finding| finding.opening.is_some())
            .count()
        {
            0 => "none".to_owned(),
            open => open.to_string(),
        };
        self.journal.say(
            Level::Info,
            format!(
                "{greeting}; {}, {open} open",
                plural(fail_closed.count(), "fail-closed webhook")
            ),
        );
    }

    fn record(&mut self, action: &Action, outcome: &Outcome) {
        let now = clock::now();
        self.memory.learn(action, outcome, now);
        self.stale
            .borrow_mut()
            .extend(action.configuration().map(|config| config.kind));
        if *outcome != Outcome::Done {
            return;
        }
        match action {
            Action::ScaleBack(stopped) => {
                self.journal.say(
                    Level::Info,
                    format!(
                        "scaled {stopped} back to {}: its time is up",
                        stopped.saved.replicas
                    ),
                );
            }
            Action::Uncordon(cordon) => {
                self.journal.say(
                    Level::Warn,
                    format!(
                        "uncordoned {0}, which has booted since its cordon. Undo: kubectl cordon {0}",
                        cordon.node
                    ),
                );
                self.shared.stir();
            }
            _ => {}
        }
        for change in action.changes() {
            let (level, text) = report::describe(change, &self.shared.world.borrow());
            let uid = action.configuration().map_or("", |config| &config.uid);
            self.events_made += 1;
            if let Some(request) = event::of(
                change,
                uid,
                &text,
                &self.shared.policy.node,
                now,
                self.events_made,
            ) {
                // The log has it even if the queue is full.
                let _ = self.events.try_send(request);
            }
            let mut metrics = self.shared.metrics.borrow_mut();
            metrics.openings += u64::from(matches!(change.what, Transition::Opened(_)));
            metrics.closings += u64::from(matches!(change.what, Transition::Closed { .. }));
            self.journal.say(level, text);
            self.shared.stir();
        }
        self.flush();
    }

    fn conclude(&mut self, findings: Option<&[Finding]>, notices: &[Notice]) {
        self.journal.conclude(findings, notices, clock::now());
        self.flush();
    }

    pub fn log(&mut self, level: Level, text: String) {
        self.journal.say(level, text);
        self.flush();
    }

    fn flush(&mut self) {
        for (level, text) in self.journal.take() {
            self.format
                .print(level, &text, &self.shared.policy.node, clock::now().unix);
        }
    }
}
