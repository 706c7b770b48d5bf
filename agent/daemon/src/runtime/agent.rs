//! The agent: one pass after another, each when something changes or a deadline comes.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use unwedge_core::model::{Kind, Pacer, Policy, Tick, Timers};
use unwedge_core::outage::budgets::Budgets;
use unwedge_core::outage::drill;
use unwedge_core::plan::write::Requeue;
use unwedge_core::step::step;
use unwedge_core::timing::{Backoff, PROBE_INTERVAL, SETTLE, SLOW_RETRY};
use unwedge_kube::{Api, ApiError};

use super::driver::Driver;
use super::reporter::Reporter;
use super::self_test::{self, Passed};
use super::shared::{Shared, Task};
use super::sources::Sources;
use super::{heartbeat, history_writer, watches};
use crate::environment::Environment;
use crate::log::line::LogFormat;
use crate::log::problems::{self, Job};
use crate::permissions::Ability;
use crate::runtime::retry::{POLL, Retry, retry};

/// Changes that arrive within this time share a pass.
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
/// A jump of the wall clock moves deadlines, and is noticed within this time.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const RELIST: Backoff = Backoff::millis(250, 8000);
/// While nothing changes, the agent idles for up to this many times as long as a pass takes.
const IDLE_FACTOR: u32 = 200;

pub struct Agent<E> {
    driver: Driver<E>,
    reporter: Reporter<E>,
    sources: Sources<E>,

    /// These begin afresh with each connection, because the server may have been restored meanwhile.
    watches: Vec<Task>,
    self_test: Option<Task>,
    self_test_news: Rc<Cell<Option<Passed>>>,
    /// The optional permissions that it has last said to lack.
    lacks: Vec<(Ability, String)>,
    background_tasks: Vec<Task>,
    /// Since when every pass has written.
    writing_since: Option<Tick>,
}

impl<E: Environment> Agent<E> {
    pub fn start(
        env: Rc<E>,
        policy: Policy,
        format: LogFormat,
        metrics: Option<SocketAddr>,
    ) -> Self {
        let shared = Shared::new(env.clone(), true);

        let mut tasks = vec![
            Task::spawn(watches::log(shared.clone())),
            Task::spawn(heartbeat::repeat(shared.clone(), policy.clone())),
        ];
        tasks.extend(metrics.map(|address| Task::spawn(serve_metrics(shared.clone(), address))));
        if policy.may_open() {
            tasks.push(Task::spawn(history_writer::keep(shared.clone())));
        }
        shared.metrics.borrow_mut().is_shadow = !policy.may_open();
        let mut reporter = Reporter::new(shared.clone(), format, &policy.node);
        reporter.say(problems::starting(
            &policy,
            env.api().connection(),
            env.now().unix,
        ));
        self_test::warn_of_expiry(&shared);
        let mut driver = Driver::new(shared.clone(), policy, Budgets::starting_empty(env.now()));
        // An earlier process may have crashed in the middle of a requeue.
        driver.state.requeues.add(Requeue::Cleanup, false);
        Self {
            sources: Sources::new(shared),
            driver,
            reporter,
            watches: Vec::new(),
            self_test: None,
            self_test_news: Rc::default(),
            lacks: Vec::new(),
            background_tasks: tasks,
            writing_since: None,
        }
    }

    pub async fn run(&mut self) -> Infallible {
        let shared = self.driver.shared.clone();
        // Two pacers, because a server that has just come up forbids everything until it has loaded RBAC. That
        // moment must not inherit the long pauses of the outage before it.
        let (mut reconnect, mut relist) = (Pacer::default(), Pacer::default());
        loop {
            let began = shared.env.now().tick;
            if let Err(error) = self.driver.list().await {
                self.cope_with(&error);
                let pause = match error {
                    ApiError::Connect { .. } | ApiError::Credentials(_) => {
                        reconnect.pause(POLL, Duration::ZERO)
                    }
                    _ => relist.pause(RELIST, error.retry_after()),
                };
                sleep(pause).await;
                continue;
            }
            (reconnect, relist) = Default::default();
            self.connect();
            let listed = shared.env.now().tick;
            let Some(wake_at) = self.pass().await else {
                continue;
            };
            // Rate-limit passes, to bound CPU and lists.
            let now = shared.env.now();
            sleep(now.since(began).clamp(SHORTEST_PAUSE, PROBE_INTERVAL)).await;
            let longest_idle = SETTLE.min(now.since(listed) * IDLE_FACTOR);
            shared.budget.idle(&*shared.env, began, longest_idle).await;
            if shared.stale.borrow().is_empty() {
                let _ = timeout(wake_at.since(shared.env.now().tick), shared.wake.notified()).await;
            }
        }
    }

    /// Closing now would put a deadlock back in the middle of a reboot.
    pub async fn stop(mut self) {
        self.reporter.say(problems::stopping());
        self.background_tasks.clear();
        let Driver { shared, policy, .. } = &self.driver;
        tokio::join!(
            heartbeat::sign_off(shared, policy),
            history_writer::flush(shared)
        );
    }

    /// Returns when the next one is due. `None` if it has written, so that there is more to see at once.
    async fn pass(&mut self) -> Option<Tick> {
        let mut plan = self.driver.step(step);
        self.sources.watch(std::mem::take(&mut plan.reads));
        if plan.refresh {
            self.driver.shared.refresh();
        }
        if let Some(Passed {
            server_version,
            lacks,
            is_read_only,
        }) = self.self_test_news.take()
        {
            let line = problems::ready(
                server_version.as_deref(),
                lacks.is_empty(),
                is_read_only,
                &self.driver.world(),
                &plan.findings,
            );
            self.reporter.say(line);
            if lacks != self.lacks && !lacks.is_empty() {
                self.reporter.say(problems::missing_abilities(&lacks));
            }
            self.lacks = lacks;
        }
        self.note_drill();
        let notices = self.reporter.begin(&plan, &self.driver.policy);

        let writes = std::mem::take(&mut plan.writes);
        let confirmed = self.driver.execute(writes).await;
        let has_written = confirmed.is_some();
        self.reporter.events(&confirmed.unwrap_or_default());
        let now = Timers::at(self.driver.shared.env.now());
        self.writing_since = now.true_since(has_written, self.writing_since);
        now.wake_by(plan.wake_at.unwrap_or(Tick::MAX));
        now.wake_by(now.tick.plus(LONGEST_PAUSE));
        // After a write the findings are out of date, which is better than none if the writes never end.
        if !has_written || now.has_lasted(self.writing_since, LONGEST_PAUSE) {
            self.reporter.conclude(plan, &notices, &now);
        }
        now.wake_at().filter(|_| !has_written)
    }

    fn note_drill(&self) {
        let shared = &self.driver.shared;
        let seen = drill::observation(
            shared.drilled.borrow().as_ref(),
            &self.driver.world(),
            &self.driver.state.outages,
        );
        if shared.drilled.replace(seen.clone()) != seen {
            shared.has_news.notify_one();
        }
    }

    fn connect(&mut self) {
        let shared = &self.driver.shared;
        if self.watches.is_empty() {
            self.watches = Kind::ALL
                .map(|kind| Task::spawn(watches::configurations(shared.clone(), kind)))
                .into();
            self.watches
                .push(Task::spawn(watches::events(shared.clone())));
            self.watches
                .push(Task::spawn(watches::labelled_deployments(shared.clone())));
        }
        self.start_self_test();
    }

    fn start_self_test(&mut self) {
        let Driver { shared, policy, .. } = &self.driver;
        let news = &self.self_test_news;
        self.self_test.get_or_insert_with(|| {
            Task::spawn(self_test::repeat(
                shared.clone(),
                policy.clone(),
                news.clone(),
            ))
        });
    }

    fn cope_with(&mut self, error: &ApiError) {
        if let ApiError::Forbidden(_) = error {
            self.start_self_test();
        }
        if error.is_disconnection() {
            self.watches.clear();
            self.self_test = None;
            self.sources.watch(BTreeSet::new());
            self.driver.shared.world.borrow_mut().labelled = None;
            self.driver.state.note_disconnection();
        }
        self.reporter.unreadable(error);
    }
}

async fn serve_metrics<E: Environment>(shared: Rc<Shared<E>>, address: SocketAddr) {
    let source = shared.clone();
    let page = Rc::new(move || source.metrics.borrow().page());
    retry(SLOW_RETRY, async || {
        let listening = || shared.set_problem(Job::Metrics, None);
        let error = shared
            .env
            .serve_metrics(address, page.clone(), listening)
            .await;
        shared.set_problem(Job::Metrics, Some(problems::cannot_serve(address, &error)));
        Err(Retry::default())
    })
    .await
}
