//! Everything that people read. All of it leaves through [`output`], which escapes it.

pub mod journal;
pub mod log;
pub mod metrics;
pub mod output;

use crate::{
    decide::{Change, Level, Transition},
    model::{Remedy, World},
    text::span,
};

/// The sentence for a change that has been made.
pub fn describe(change: &Change, world: &World) -> (Level, String) {
    let (name, undo) = (world.label(&change.id), "Undo: unwedge close --all");
    let fails_open = world
        .all_webhooks()
        .any(|(config, webhook)| !webhook.fails_closed() && config.id(webhook) == change.id);
    let tenants = if fails_open { "sent to it" } else { "refused" };
    match &change.what {
        Transition::Opened(Remedy::Delete) => {
            let config = &change.id.configuration;
            (
                Level::Warn,
                format!(
                    "opened {name} by deleting {config}, after a backup; nothing in it is enforced. {undo}"
                ),
            )
        }
        Transition::Opened(Remedy::Drop) => (
            Level::Warn,
            format!("opened {name} for everyone; it is not enforced. {undo}"),
        ),
        Transition::Opened(_) => (
            Level::Warn,
            format!("opened {name} for recovery writes only; tenants are still {tenants}. {undo}"),
        ),
        Transition::Widened => (
            Level::Warn,
            format!("dropped {name} for everyone, as the exemption has not helped. {undo}"),
        ),
        Transition::Narrowed => (
            Level::Warn,
            format!("narrowed {name} to recovery writes; tenants are {tenants} again"),
        ),
        Transition::TookOver { from } if from.is_empty() => (
            Level::Warn,
            format!("took over {name}, which was open with no holder"),
        ),
        Transition::TookOver { from } => (
            Level::Warn,
            format!("took over {name} from {from}, which has gone silent"),
        ),
        Transition::Closed { after: Some(after) } => {
            (Level::Info, format!("closed {name} after {}", span(*after)))
        }
        Transition::Closed { after: None } => (Level::Info, format!("closed {name}")),
    }
}
