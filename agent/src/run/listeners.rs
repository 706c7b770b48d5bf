//! The tasks that wait for trouble. On a healthy cluster they are all that runs.

use std::{path::PathBuf, rc::Rc, time::Duration};

use tokio::time::{sleep, timeout};

use super::{
    clock,
    shared::{Backoff, Shared},
};
use crate::{
    decide::Level,
    kube::{ApiError, Request},
    model::Tick,
    observe::{events, evidence::Origin, log_files::LogFiles, stopped},
};

const LOG_POLL: Duration = Duration::from_millis(500);
const LOG_RESCAN: Duration = Duration::from_secs(1);
/// The server ends each watch after this many seconds, which also proves that it was alive.
const WATCH_SECONDS: u64 = 300;
const WATCH_LIMIT: Duration = Duration::from_secs(WATCH_SECONDS + 15);
const LONGEST_RETRY: Duration = Duration::from_secs(15);
/// Reading all Events again is expensive, so it is done only after a long gap, and not often.
const BACKLOG_GAP: Duration = Duration::from_secs(60);
/// A tenant can label its own Deployments as stopped.
const MOST_STOPPED: usize = 200;

pub async fn follow_log(shared: Rc<Shared>, root: PathBuf) {
    let (mut files, mut scanned) = (LogFiles::new(root), None);
    loop {
        let now = clock::now();
        if !now.within(scanned, LOG_RESCAN) {
            scanned = Some(now.tick);
            let problem = files
                .rescan(now)
                .err()
                .map(|why| (Level::Info, format!("{why}; going by Events")));
            shared.set_condition("log", problem);
        }
        match files.read(now, |evidence, at| shared.note(evidence, Origin::Log, at)) {
            true => tokio::task::yield_now().await,
            false => sleep(LOG_POLL).await,
        }
    }
}

pub async fn follow_events(shared: Rc<Shared>) {
    let mut backoff = Backoff::default();
    // Events up to `covered` have been seen; `missed` is set while later ones may not have been.
    let (mut covered, mut missed, mut backlog_read): (Option<Tick>, bool, Option<Tick>) =
        (None, true, None);
    loop {
        let began = clock::now();
        let Some(version) =
            shared.check("read Events", events::current_version(&shared.client).await)
        else {
            backoff.wait(LONGEST_RETRY).await;
            continue;
        };
        let live = events::follow(&shared.client, &version, WATCH_SECONDS, |seen| {
            shared.note(seen, Origin::Event(1), clock::now().tick)
        });
        let backlog =
            async {
                let mut backoff = Backoff::default();
                while missed {
                    sleep(BACKLOG_GAP.saturating_sub(
                        backlog_read.map_or(BACKLOG_GAP, |at| clock::now().since(at)),
                    ))
                    .await;
                    let now = clock::now();
                    let read = events::backlog(&shared.client, |seen, count, last| {
                        let at = now.tick_at(last);
                        if Some(at) > covered {
                            shared.note(seen, Origin::Event(count), at);
                        }
                    });
                    match shared.check("read Events", read.await) {
                        Some(()) => (missed, backlog_read) = (false, Some(now.tick)),
                        None => backoff.wait(BACKLOG_GAP).await,
                    }
                }
                std::future::pending().await
            };
        let ended = tokio::select! {
            ended = timeout(WATCH_LIMIT, live) => ended.unwrap_or(Err(ApiError::Timeout)),
            never = backlog => never,
        };
        if !missed {
            covered = Some(clock::now().tick);
        }
        missed |= shared.check("read Events", ended).is_none();
        pause_after_watch(began.tick, &mut backoff).await;
    }
}

/// Calls `ring` whenever a list may have changed. It never resumes from a version, and parses nothing:
/// the list that follows is the truth.
pub async fn doorbell(shared: &Shared, list: Request, ring: impl Fn()) {
    let accept = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1, application/json";
    // Version 0 starts from whatever the server has cached. Without it the server waits for its cache to
    // catch up with etcd, and ends the watch if etcd is too old to report progress.
    let request = Request { accept, ..list }
        .with("resourceVersion", "0")
        .with("watch", "true")
        .with("timeoutSeconds", &WATCH_SECONDS.to_string());
    let mut backoff = Backoff::default();
    loop {
        let began = clock::now().tick;
        let listen = async {
            let mut stream = shared.client.stream(request.clone()).await?;
            // For whatever changed while no watch was open.
            ring();
            while stream.next().await?.is_some() {
                ring();
            }
            Ok(())
        };
        if shared
            .check(
                "watch",
                timeout(WATCH_LIMIT, listen)
                    .await
                    .unwrap_or(Err(ApiError::Timeout)),
            )
            .is_none()
        {
            ring();
        }
        pause_after_watch(began, &mut backoff).await;
    }
}

async fn pause_after_watch(began: Tick, backoff: &mut Backoff) {
    if clock::now().since(began) > LONGEST_RETRY {
        *backoff = Backoff::default();
    }
    backoff.wait(LONGEST_RETRY).await;
}

pub async fn follow_stopped(shared: Rc<Shared>) {
    let changed = tokio::sync::Notify::new();
    let read = async {
        loop {
            changed.notified().await;
            let mut backoff = Backoff::default();
            loop {
                match shared.check(
                    "read Deployments",
                    stopped::read(&shared.client, MOST_STOPPED).await,
                ) {
                    Some(stopped) => break shared.update(|world| world.stopped = stopped),
                    None => backoff.wait(LONGEST_RETRY).await,
                }
            }
            sleep(Duration::from_millis(500)).await;
        }
    };
    tokio::join!(
        doorbell(&shared, stopped::list(), || changed.notify_one()),
        read
    );
}
