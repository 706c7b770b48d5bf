//! Keeps the history up with what this process has seen. It runs beside the passes, and none waits for it.

use std::rc::Rc;

use tokio::time::{sleep, timeout};
use unwedge_core::{
    event::{Author, Event},
    history::{Act, Chronicle, History},
    model::{Now, World, millis},
    timing::{BUSY_PASS, EVENT_LIMIT, RETRY, SETTLE, SLOW_RETRY},
};
use unwedge_kube::{Api, ApiError, text::clip};

use super::shared::{Shared, retry};
use crate::{
    apply,
    environment::Environment,
    observe,
    permissions::Ability,
    render::{
        events,
        problems::{self, Job},
    },
    resources::history::id,
};

const TEXT_LIMIT: usize = 400;

pub(super) fn record<E: Environment>(
    shared: &Shared<E>,
    event: &Event,
    evidence: &[String],
    world: &World,
    now: Now,
) {
    let mut chronicle = shared.chronicle.borrow_mut();
    let revision = chronicle.revision;
    match event {
        Event::Changed { .. } | Event::Closed { .. } => {
            let evidence: Vec<String> =
                evidence.iter().map(|line| clip(line, TEXT_LIMIT)).collect();
            chronicle.observe(event, &evidence, world, now);
            shared
                .metrics
                .borrow_mut()
                .note_openings(chronicle.spans(), now.unix);
        }
        // The history is of openings.
        Event::Recovered(recovered) if recovered.core_services.is_none() => {}
        _ if event.author() == Author::Other => {}
        _ => chronicle.note(Act {
            at: now.unix_millis(),
            text: clip(&events::line(event, world).text, TEXT_LIMIT),
            restarted: match event {
                Event::PodDeleted { pod, .. } => Some(pod.to_string()),
                _ => None,
            },
        }),
    }
    if chronicle.revision != revision {
        shared.chronicled.notify_one();
    }
}

/// For the agent. Each permission test with news calls it too, and so it looks once for each connection.
pub(super) async fn keep<E: Environment>(shared: Rc<Shared<E>>) {
    loop {
        shared.chronicled.notified().await;
        retry(SLOW_RETRY, async || {
            sleep(BUSY_PASS).await;
            if !shared.has(Ability::History) {
                return Some(());
            }
            let sees_all = shared.metrics.borrow().api_up;
            match store(&shared, sees_all).await {
                Err(ApiError::Conflict { .. }) => None,
                stored => shared.check(Job::History, stored)?.then_some(()),
            }
        })
        .await;
    }
}

/// For a command, which records only if it has changed something.
pub(super) async fn accompany<E: Environment>(shared: Rc<Shared<E>>) {
    loop {
        shared.chronicled.notified().await;
        sleep(BUSY_PASS).await;
        let _ = flush(&shared).await;
    }
}

/// A last short try. Returns whether the history has all that this process did.
pub(super) async fn flush<E: Environment>(shared: &Shared<E>) -> bool {
    if !shared.chronicle.borrow().has_acted {
        return true;
    }
    let stored = retry(RETRY, async || match store(shared, false).await {
        Err(ApiError::Forbidden(_)) => Some(false),
        stored => stored.ok().map(|_| true),
    });
    timeout(EVENT_LIMIT, stored).await.unwrap_or(false)
}

/// Returns whether it is done, as opposed to having to look again at what others have left open.
async fn store<E: Environment>(shared: &Shared<E>, ends_unseen: bool) -> Result<bool, ApiError> {
    let api = shared.env.api();
    let (mut history, version) = observe::history::read(api).await?;
    let now = shared.env.now();
    let (revision, is_done) = {
        let chronicle = shared.chronicle.borrow();
        chronicle.merge_into(&mut history, id);
        let before = now.unix_millis() - millis(SETTLE);
        (
            chronicle.revision,
            ends_unseen && !chronicle.end_unseen(&mut history, before, now),
        )
    };
    let spans = history.episodes.values().flat_map(|episode| &episode.spans);
    shared.metrics.borrow_mut().note_openings(spans, now.unix);
    if history.has_overflowed {
        api.skipped().note(problems::HISTORY_OVERFLOW);
    }
    let changes = history.changes();
    drop(history);
    if !changes.is_empty() {
        apply::history::store(api, version, &changes).await?;
    }
    let mut chronicle = shared.chronicle.borrow_mut();
    if chronicle.revision == revision && ends_unseen {
        chronicle.forget_ended();
    }
    Ok(is_done)
}

/// A history that was read before the world, as an agent would bring it up to date.
pub fn up_to_date(
    mut history: History,
    own: &Chronicle,
    world: &World,
    env: &impl Environment,
) -> History {
    let now = env.now();
    let present = Chronicle::of(world, now);
    own.merge_into(&mut history, id);
    present.merge_into(&mut history, id);
    present.end_unseen(&mut history, i64::MAX, now);
    history
}
