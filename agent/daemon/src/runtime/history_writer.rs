//! Keeps the history up with what this process has seen. It runs beside the passes, and none waits for it.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use unwedge_core::history::{Act, Grounds, HistoryBuffer};
use unwedge_core::model::{Now, World, millis};
use unwedge_core::plan::event::{Author, Event};
use unwedge_core::timing::{RETRY, SETTLE, SLOW_RETRY};
use unwedge_kube::text::clip;
use unwedge_kube::{Api, ApiError};

use super::shared::Shared;
use crate::environment::Environment;
use crate::log::events;
use crate::log::problems::{self, Job};
use crate::permissions::Ability;
use crate::resources::history::id;
use crate::runtime::retry::{Retry, retry};
use crate::runtime::shared::FINAL_WRITES;
use crate::{apply, observe};

pub const TEXT_LIMIT: usize = 400;
/// Changes within this time share a write.
pub const BATCH: Duration = Duration::from_millis(500);

pub fn record<E: Environment>(
    shared: &Shared<E>,
    event: &Event,
    grounds: Option<&Grounds>,
    world: &World,
    now: Now,
) {
    edit(shared, |history_buffer| match event {
        Event::Changed { .. } | Event::Closed { .. } => {
            history_buffer.observe(event, grounds, world, now);
            shared
                .metrics
                .borrow_mut()
                .note_openings(history_buffer.spans(), now.unix);
        }
        // The history is of openings.
        Event::Recovered(recovered) if recovered.core_services.is_none() => {}
        _ if event.author() == Author::Other => {}
        _ => {
            let mut act = Act {
                at: now.unix_millis(),
                text: clip(&events::line(event, world).text, TEXT_LIMIT),
                restarted: None,
                recovered: None,
                by: None,
            };
            let about = match event {
                Event::Recovered(recovered) => {
                    act.recovered.insert(recovered.backend.to_string()).clone()
                }
                Event::PodDeleted { pod, .. } => {
                    act.restarted = Some(pod.to_string());
                    format!("{}/", pod.namespace)
                }
                Event::Stopped { deployment, .. } | Event::ScaledBack { deployment, .. } => {
                    format!("{}/", deployment.namespace)
                }
                Event::Guarded { owner, .. } | Event::Unguarded { owner, .. } => {
                    format!("{owner}/")
                }
                _ => String::new(),
            };
            history_buffer.note(act, about);
        }
    });
}

/// Wakes the writer if that has changed anything.
pub fn edit<E: Environment>(shared: &Shared<E>, change: impl FnOnce(&mut HistoryBuffer)) {
    let mut history_buffer = shared.history_buffer.borrow_mut();
    let revision = history_buffer.revision;
    history_buffer.is_server_time = shared.env.api().clock_offset().is_some();
    change(&mut history_buffer);
    if history_buffer.revision != revision {
        shared.history_changed.notify_one();
    }
}

/// For the agent. Each permission test with news calls it too, and so it looks once for each connection.
pub async fn keep<E: Environment>(shared: Rc<Shared<E>>) {
    loop {
        shared.history_changed.notified().await;
        retry(SLOW_RETRY, async || {
            sleep(BATCH).await;
            if !shared.has(Ability::History) {
                return Ok(());
            }
            let sees_all = shared.metrics.borrow().api_up;
            match store(&shared, sees_all).await {
                Err(ApiError::Conflict { .. }) => Err(Retry::default()),
                stored => shared
                    .check(Job::History, stored)?
                    .then_some(())
                    .ok_or_else(Retry::default),
            }
        })
        .await;
    }
}

/// A last short try. Returns whether the history has all that this process did.
pub async fn flush<E: Environment>(shared: &Shared<E>) -> bool {
    if !shared.history_buffer.borrow().has_acted {
        return true;
    }
    let stored = retry(RETRY, async || match store(shared, false).await {
        Err(ApiError::Forbidden(_)) => Ok(false),
        stored => stored.map(|_| true).map_err(Retry::from),
    });
    timeout(FINAL_WRITES, stored).await.unwrap_or(false)
}

/// Returns whether it is done, as opposed to having to look again at what others have left open.
async fn store<E: Environment>(shared: &Shared<E>, ends_unseen: bool) -> Result<bool, ApiError> {
    let api = shared.env.api();
    let (mut history, version) = observe::history::read(api).await?;
    let now = shared.env.now();
    let (revision, is_done) = {
        let mut history_buffer = shared.history_buffer.borrow_mut();
        let before = now.unix_millis() - millis(SETTLE);
        // First, or a new outage would join an entry that a killed agent has left open.
        if ends_unseen {
            history_buffer.end_unseen(&mut history, before, now);
        }
        history_buffer.merge_into(&mut history, id);
        if ends_unseen {
            let world = shared.world.borrow();
            history.end_lapses(&world, before, now.unix_millis());
            history
                .open_lapses()
                .for_each(|lapse| history_buffer.adopt(lapse, &world));
        }
        (
            history_buffer.revision,
            ends_unseen && history_buffer.accounts_for(&history),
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
    let mut history_buffer = shared.history_buffer.borrow_mut();
    if history_buffer.revision == revision && ends_unseen {
        history_buffer.forget_ended();
    }
    Ok(is_done)
}
