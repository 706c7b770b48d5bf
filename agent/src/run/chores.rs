//! Background work that a slow or dead webhook may hold up, and that the main loop must not wait for.

use std::{net::SocketAddr, rc::Rc, time::Duration};

use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
    time::{sleep, timeout},
};

use super::{
    clock,
    shared::{Backoff, Shared},
};
use crate::{
    apply::{event, nudge},
    decide::{Level, Nudge},
    kube::{Api, ApiError, Request, permissions, tls},
    model::seconds_between,
    report::metrics,
    text::{plural, rfc3339, span},
};

const HOUR: Duration = Duration::from_secs(3600);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
const EXPIRY_WARNING_SECONDS: i64 = 30 * 86_400;
const SWEEP_ATTEMPTS: usize = 5;

pub async fn nudge(shared: Rc<Shared>, mut wanted: watch::Receiver<Option<Nudge>>) {
    // A crash, or an error, between the two writes of a nudge leaves its annotation on a Service.
    let (mut may_have_leftovers, mut backoff) = (true, Backoff::default());
    loop {
        tokio::select! {
            biased;
            changed = wanted.changed() => if changed.is_err() { return },
            removed = async {
                backoff.wait(HOUR).await;
                nudge::remove_leftovers(&shared.client).await
            }, if may_have_leftovers => {
                may_have_leftovers = removed.is_err();
                continue;
            }
        }
        let Some(next) = wanted.borrow_and_update().clone() else { continue };
        let superseded = || wanted.has_changed().unwrap_or(true);
        let mut pause = Backoff::default();
        // The core repeats the other kind itself.
        for _ in 0..if next == Nudge::Everywhere { SWEEP_ATTEMPTS } else { 1 } {
            let failed = nudge::perform(&shared.client, &next, superseded).await.is_err();
            may_have_leftovers |= failed;
            if !failed || superseded() || next != Nudge::Everywhere {
                break;
            }
            pause.wait(LONGEST_RETRY).await;
        }
        backoff = Backoff::default();
    }
}

/// Sends Events in order, each as soon as the cluster takes Events again.
pub async fn send_events(shared: Rc<Shared>, mut outbox: mpsc::Receiver<Request>) {
    while let Some(request) = outbox.recv().await {
        let mut backoff = Backoff::default();
        while event::send(&shared.client, request.clone()).await.is_err() {
            backoff.wait(Duration::from_secs(15)).await;
        }
    }
}

pub async fn serve_metrics(shared: Rc<Shared>, address: SocketAddr) {
    let mut backoff = Backoff::default();
    loop {
        let Err(error) = async {
            let listener = TcpListener::bind(address).await?;
            shared.set_condition("metrics", None);
            metrics::serve(listener, &shared.metrics).await
        }
        .await;
        shared.set_condition(
            "metrics",
            Some((Level::Warn, format!("cannot serve metrics on {address}: {error}; retrying"))),
        );
        backoff.wait(LONGEST_RETRY).await;
    }
}

/// Tests the permissions and the credential's dates now, hourly, and whenever a request is forbidden.
/// The first result comes with a greeting.
pub async fn test_access(shared: Rc<Shared>, greeting: mpsc::Sender<String>) {
    let (mut backoff, mut greeted) = (Backoff::default(), false);
    loop {
        warn_of_expiry(&shared);
        let Some((version, missing)) = shared.check("test the permissions", access(&shared).await) else {
            backoff.wait(LONGEST_RETRY).await;
            continue;
        };
        shared.metrics.borrow_mut().permissions_ok = Some(missing.is_empty());
        let text = format!(
            "permissions missing: {}. Next: apply the RBAC that came with this agent's patch or manifests",
            missing.join(", ")
        );
        shared.set_condition("permissions", (!missing.is_empty()).then_some((Level::Error, text)));
        if !missing.is_empty() {
            greeted = false;
            sleep(Duration::from_secs(3)).await;
            backoff.wait(LONGEST_RETRY).await;
            continue;
        }
        if !std::mem::replace(&mut greeted, true) {
            let _ = greeting.try_send(format!("API server {version}; permissions ok"));
            shared.wake.notify_one();
        }
        sleep(LONGEST_RETRY).await;
        let _ = timeout(HOUR - LONGEST_RETRY, shared.forbidden.notified()).await;
    }
}

async fn access(shared: &Shared) -> Result<(String, Vec<String>), ApiError> {
    let missing = permissions::missing(&shared.client, shared.policy.uncordon).await?;
    let version: serde_json::Value = shared.client.send(Request::get("/version")).await.unwrap_or_default();
    Ok((crate::text::clip(version["gitVersion"].as_str().unwrap_or("of unknown version"), 40), missing))
}

/// Returns the credential's remaining life in words.
pub fn warn_of_expiry(shared: &Shared) -> Option<String> {
    let expiry = shared.client.access().ok().as_ref().and_then(tls::credential_expiry);
    shared.metrics.borrow_mut().credential_expiry = expiry;
    let now = clock::now().unix;
    let left = |expiry: i64| match expiry.saturating_sub(now) / 86_400 {
        0 => span(seconds_between(now, expiry)),
        days => plural(days.try_into().unwrap_or(0), "day"),
    };
    let soon = expiry.filter(|expiry| (0..EXPIRY_WARNING_SECONDS).contains(&expiry.saturating_sub(now)));
    let warning = |expiry| {
        format!(
            "the credential expires in {}, on {}. Next: mint a new one with unwedge talos-patch",
            left(expiry),
            rfc3339(expiry)
        )
    };
    shared.set_condition("credential", soon.map(|expiry| (Level::Warn, warning(expiry))));
    expiry.filter(|expiry| *expiry > now).map(left)
}
