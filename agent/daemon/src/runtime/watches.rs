//! The tasks that wait for trouble. On a healthy cluster they are all that runs.

use std::cell::Cell;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use unwedge_core::model::{Kind, Tick};
use unwedge_core::timing::{RETRY, SLOW_RETRY};
use unwedge_kube::{Api, ApiError, Request, Stream};

use super::shared::Shared;
use super::sources;
use crate::environment::Environment;
use crate::log::problems::{self, Job};
use crate::observe::deployments;
use crate::observe::events::{self, WATCH};
use crate::resources::configurations::list_path;
use crate::runtime::budget::FASTEST_READ;
use crate::runtime::retry::{Retry, retry};

const LOG_READ: Duration = Duration::from_millis(500);
/// Reading all Events again is expensive, so it is done no more often than this.
const EVENT_BACKLOG: Duration = Duration::from_secs(60);

pub async fn log<E: Environment>(shared: Rc<Shared<E>>) {
    let mut scanned = None;
    loop {
        let now = shared.env.now();
        if scanned.is_none_or(|at| now.since(at) >= LOG_READ * 2) {
            scanned = Some(now.tick);
            let problem = shared
                .env
                .scan_log()
                .err()
                .map(|error| problems::failed(Job::Log, &error));
            shared.set_problem(Job::Log, problem);
            let error = shared.env.scan_audit_log().err();
            shared.set_problem(
                Job::AuditLog,
                error.map(|error| problems::failed(Job::AuditLog, &error)),
            );
        }
        if shared
            .env
            .read_log(|evidence, origin, at| shared.note(evidence, origin, at))
        {
            tokio::task::yield_now().await;
        } else {
            sleep(LOG_READ).await;
        }
    }
}

pub async fn configurations<E: Environment>(shared: Rc<Shared<E>>, kind: Kind) {
    let changed = || {
        shared.stale.borrow_mut().insert(kind);
        shared.wake.notify_one();
    };
    changes(&shared, Request::get(list_path(kind)), changed).await;
}

pub async fn labelled_deployments<E: Environment>(shared: Rc<Shared<E>>) {
    let changed = Notify::new();
    let read = async {
        loop {
            changed.notified().await;
            retry(RETRY, async || {
                Ok(shared.check(Job::Deployments, sources::read_labelled(&shared).await)?)
            })
            .await;
            sleep(FASTEST_READ).await;
        }
    };
    tokio::join!(
        changes(&shared, deployments::labelled_list(), || changed
            .notify_one()),
        read
    );
}

/// Calls `changed` whenever a list may have changed. It never resumes from a version, and parses nothing:
/// the list that follows is the truth.
async fn changes<E: Environment>(shared: &Shared<E>, list: Request, changed: impl Fn()) {
    let accept = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1, application/json";
    // Version 0 starts from whatever the server has cached. Without it the server waits for its cache to
    // catch up with etcd, and ends the watch if etcd is too old to report progress.
    let request = Request { accept, ..list }
        .with("resourceVersion", "0")
        .with("watch", "true")
        .with("timeoutSeconds", &WATCH.as_secs().to_string());
    keep_watching(shared, async || {
        let listen = async {
            let mut stream = shared.env.api().stream(request.clone()).await?;
            // For whatever changed while no watch was open.
            changed();
            while stream.next().await?.is_some() {
                changed();
            }
            Ok(())
        };
        shared
            .check(Job::Watch, bounded(listen).await)
            .inspect_err(|_| changed())
    })
    .await;
}

/// Opens one watch after another. One that ends early counts as a failure.
async fn keep_watching<E: Environment>(
    shared: &Shared<E>,
    mut watch: impl AsyncFnMut() -> Result<(), ApiError>,
) {
    loop {
        retry(RETRY, async || {
            let began = shared.env.now().tick;
            let ended = watch().await;
            if shared.env.now().since(began) > RETRY.longest {
                return Ok(());
            }
            Err(ended.err().map(Retry::from).unwrap_or_default())
        })
        .await;
    }
}

/// A server that has not ended a watch on time is gone.
async fn bounded(watch: impl Future<Output = Result<(), ApiError>>) -> Result<(), ApiError> {
    timeout(WATCH + RETRY.longest, watch)
        .await
        .unwrap_or(Err(ApiError::Timeout))
}

/// Which Events have been seen.
#[derive(Default)]
struct Coverage {
    /// All up to this time.
    until: Cell<Option<Tick>>,
    /// And all since, as they came.
    is_unbroken: Cell<bool>,
    backlog_read: Cell<Option<Tick>>,
}

pub async fn events<E: Environment>(shared: Rc<Shared<E>>) {
    let api = shared.env.api();
    let coverage = Coverage::default();
    keep_watching(&shared, async || {
        let version = shared.check(Job::Events, events::current_version(api).await)?;
        let live = events::follow(api, &version, |(seen, origin)| {
            shared.note(seen, origin, shared.env.now().tick)
        });
        let ended = tokio::select! {
            biased;
            ended = bounded(live) => ended,
            never = catch_up(&shared, &coverage) => match never {},
        };
        if coverage.is_unbroken.get() {
            coverage.until.set(Some(shared.env.now().tick));
        }
        shared
            .check(Job::Events, ended)
            .inspect_err(|_| coverage.is_unbroken.set(false))
    })
    .await;
}

/// Reads the stored Events if some may have been missed.
async fn catch_up<E: Environment>(shared: &Shared<E>, coverage: &Coverage) -> Infallible {
    if !coverage.is_unbroken.get() {
        let since_last = coverage
            .backlog_read
            .get()
            .map_or(Duration::MAX, |at| shared.env.now().since(at));
        sleep(EVENT_BACKLOG.saturating_sub(since_last)).await;
        let read_at = retry(SLOW_RETRY, async || {
            let now = shared.env.now();
            let read = events::backlog(shared.env.api(), |seen, origin, last| {
                let at = now.tick_at(last);
                if Some(at) > coverage.until.get() {
                    shared.note(seen, origin, at);
                }
            });
            shared.check(Job::Events, read.await)?;
            Ok(now.tick)
        });
        coverage.backlog_read.set(Some(read_at.await));
        coverage.is_unbroken.set(true);
    }
    std::future::pending().await
}
