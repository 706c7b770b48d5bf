//! Background work that a slow or dead webhook may hold up, and that the main loop must not wait for.

use std::{net::SocketAddr, rc::Rc, time::Duration};

use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
};

use super::shared::{Backoff, Shared};
use crate::{
    apply::{event, nudge},
    decide::{Level, Nudge},
    kube::Request,
    report::metrics,
};

const HOUR: Duration = Duration::from_secs(3600);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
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
        let Some(next) = wanted.borrow_and_update().clone() else {
            continue;
        };
        let superseded = || wanted.has_changed().unwrap_or(true);
        let mut pause = Backoff::default();
        let is_sweep = matches!(next, Nudge::Everywhere { .. });
        for _ in 0..SWEEP_ATTEMPTS {
            let failed = nudge::perform(&shared.client, &next, superseded)
                .await
                .is_err();
            may_have_leftovers |= failed;
            // The core repeats the other kind itself.
            if !failed || superseded() || !is_sweep {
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
            Some((
                Level::Warn,
                format!("cannot serve metrics on {address}: {error}; retrying"),
            )),
        );
        backoff.wait(LONGEST_RETRY).await;
    }
}
