//! The agent: one pass after another, with the intent to heal.

use std::{cell::Cell, collections::BTreeSet, convert::Infallible, net::SocketAddr, rc::Rc};

use tokio::time::{sleep, timeout};
use unwedge_core::{
    attempts::{Attempts, Backoff},
    drill,
    intent::Intent,
    model::{Kind, Tick},
    policy::Policy,
    timing::{BUSY_PASS, IDLE_PASS, RECONNECT, RELIST, SETTLE, SHORTEST_PASS, SLOW_RETRY},
};
use unwedge_kube::{Api, ApiError};

use super::{
    executor::Driver,
    heartbeat, historian, nudges,
    reporter::Reporter,
    self_test::{self, Passed},
    shared::{Shared, Task, retry},
    sources::Sources,
    watches,
};
use crate::{
    environment::Environment,
    permissions::Ability,
    render::{
        line::LogFormat,
        problems::{self, Job},
    },
};

const REST_PER_THOUGHT: u32 = 200;

pub struct Agent<E> {
    driver: Driver<E>,
    reporter: Reporter<E>,
    sources: Sources<E>,
    nudges: Rc<nudges::Queue>,
    /// These begin afresh with each connection, because the server may have been restored meanwhile.
    watches: Vec<Task>,
    self_test: Option<Task>,
    self_test_news: Rc<Cell<Option<Passed>>>,
    /// The optional permissions that it has last said to lack.
    lacks: Vec<(Ability, String)>,
    lifelong_tasks: Vec<Task>,
    /// Since when every pass has written.
    writing_since: Option<Tick>,
}

/// When the next pass is due if nothing wakes it.
enum Due {
    /// To see what our writes did.
    Now,
    Soon,
    Eventually,
}

impl<E: Environment> Agent<E> {
    pub fn start(
        env: Rc<E>,
        policy: Policy,
        format: LogFormat,
        metrics: Option<SocketAddr>,
    ) -> Self {
        let shared = Shared::new(env.clone(), true);
        let nudges = Rc::<nudges::Queue>::default();
        let mut tasks = vec![
            Task::spawn(watches::log(shared.clone())),
            Task::spawn(heartbeat::repeat(shared.clone(), policy.clone())),
            Task::spawn(nudges::keep_recovering(shared.clone(), nudges.clone())),
            Task::spawn(nudges::keep_sweeping(shared.clone(), nudges.clone())),
        ];
        tasks.extend(metrics.map(|address| Task::spawn(serve_metrics(shared.clone(), address))));
        if policy.may_open() {
            tasks.push(Task::spawn(historian::keep(shared.clone())));
        }
        shared.metrics.borrow_mut().is_shadow = !policy.may_open();
        let mut reporter = Reporter::new(shared.clone(), format, &policy.node);
        reporter.say(problems::starting(
            &policy,
            env.api().connection(),
            env.now().unix,
        ));
        self_test::warn_of_expiry(&shared);
        Self {
            sources: Sources::new(shared.clone()),
            driver: Driver::new(shared, policy, Attempts::starting_empty(env.now())),
            reporter,
            nudges,
            watches: Vec::new(),
            self_test: None,
            self_test_news: Rc::default(),
            lacks: Vec::new(),
            lifelong_tasks: tasks,
            writing_since: None,
        }
    }

    pub async fn run(&mut self) -> Infallible {
        let shared = self.driver.shared.clone();
        // Apart, because a server that has just come up forbids everything until it has loaded RBAC, and
        // that moment must not inherit the long pauses of the outage before it.
        let (mut reconnect, mut relist) = (Backoff::default(), Backoff::default());
        loop {
            let began = shared.env.now().tick;
            if let Err(error) = self.driver.list().await {
                self.cope_with(&error);
                let is_cheap = matches!(error, ApiError::Connect { .. } | ApiError::Credentials(_));
                let pause = if is_cheap {
                    reconnect.advance(RECONNECT)
                } else {
                    relist.advance(RELIST)
                };
                sleep(pause).await;
                continue;
            }
            (reconnect, relist) = Default::default();
            self.connect();
            let listed = shared.env.now().tick;
            let longest = match self.pass().await {
                Due::Now => continue,
                Due::Soon => BUSY_PASS,
                Due::Eventually => IDLE_PASS,
            };
            let now = shared.env.now();
            // However often it is woken, the loop leaves the server and the other tasks as much time as it took.
            sleep(now.since(began).clamp(SHORTEST_PASS, BUSY_PASS)).await;
            // A pass over many open webhooks is dear, so while nothing changes they take a small share of the time.
            let in_proportion = (now.since(listed) * REST_PER_THOUGHT).min(SETTLE);
            shared.rest(began, shared.lull().min(in_proportion)).await;
            if shared.stale.borrow().is_empty() {
                let _ = timeout(longest, shared.wake.notified()).await;
            }
        }
    }

    /// Closing now would put a deadlock back in the middle of a reboot.
    pub async fn stop(mut self) {
        self.reporter.say(problems::stopping());
        self.lifelong_tasks.clear();
        let Driver { shared, policy, .. } = &self.driver;
        tokio::join!(
            heartbeat::sign_off(shared, policy),
            historian::flush(shared)
        );
    }

    async fn pass(&mut self) -> Due {
        let mut plan = self.driver.step(&Intent::Heal);
        self.sources.watch(std::mem::take(&mut plan.watch));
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
        self.nudges.add(std::mem::take(&mut plan.nudges));
        let writes = std::mem::take(&mut plan.writes);
        let confirmed = self.driver.execute(writes).await;
        let has_written = confirmed.is_some();
        self.reporter.events(&confirmed.unwrap_or_default());
        let now = self.driver.shared.env.now();
        self.writing_since = now.true_since(has_written, self.writing_since);
        let is_busy = plan.is_busy;
        // After a write the findings are out of date, which is better than none if the writes never end.
        if !has_written || now.has_lasted(self.writing_since, IDLE_PASS) {
            self.reporter.conclude(plan, &notices);
        }
        if has_written {
            Due::Now
        } else if is_busy || self.reporter.is_outdated() {
            Due::Soon
        } else {
            Due::Eventually
        }
    }

    fn note_drill(&self) {
        let shared = &self.driver.shared;
        let seen = drill::sighting(
            shared.drilled.borrow().as_ref(),
            &self.driver.world(),
            &self.driver.memory.outages,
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
            self.driver.memory.note_disconnection();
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
        None
    })
    .await
}
