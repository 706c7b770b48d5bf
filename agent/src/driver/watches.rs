//! The tasks that wait for trouble. On a healthy cluster they are all that runs.

use std::{cell::Cell, convert::Infallible, rc::Rc, time::Duration};

use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use unwedge_core::{
    model::{Kind, Tick},
    timing::{BUSY_PASS, EVENT_BACKLOG, LOG_READ, LOG_SCAN, RETRY, SLOW_RETRY, WATCH},
};
use unwedge_kube::{Api, ApiError, Request, Stream};

use super::{
    shared::{Shared, retry},
    sources,
};
use crate::{
    environment::Environment,
    observe::{deployments, events},
    render::problems::{self, Job},
    resources::configurations::list_path,
};

pub async fn log<E: Environment>(shared: Rc<Shared<E>>) {
    let mut scanned = None;
    loop {
        let now = shared.env.now();
        if !now.within(scanned, LOG_SCAN) {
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
                shared.check(Job::Deployments, sources::read_labelled(&shared).await)
            })
            .await;
            sleep(BUSY_PASS).await;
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
        if shared.check(Job::Watch, bounded(listen).await).is_none() {
            changed();
        }
    })
    .await;
}

/// Opens one watch after another. One that ends early counts as a failure.
async fn keep_watching<E: Environment>(shared: &Shared<E>, mut watch: impl AsyncFnMut()) {
    loop {
        retry(RETRY, async || {
            let began = shared.env.now().tick;
            watch().await;
            (shared.env.now().since(began) > RETRY.longest).then_some(())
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
        let Some(version) = shared.check(Job::Events, events::current_version(api).await) else {
            return;
        };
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
        if shared.check(Job::Events, ended).is_none() {
            coverage.is_unbroken.set(false);
        }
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
            Some(now.tick)
        });
        coverage.backlog_read.set(Some(read_at.await));
        coverage.is_unbroken.set(true);
    }
    std::future::pending().await
}
