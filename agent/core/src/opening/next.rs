//! The next phase of one webhook, and the reason for it.
//!
//! The agent's rules are in [`super::lifecycle`], and a command brings its own. Whoever asks, a record of a later
//! release is never touched, a protected webhook is never opened, and nothing closes without a
//! [`CloseReason`].

use crate::diagnosis::diagnose::Diagnosis;
use crate::model::{Extent, Opening, Placed, Stored, World};
use crate::plan::event::SkipReason;
use crate::plan::write::CloseReason;

#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    /// Closed, and staying so.
    Leave(SkipReason),
    Open(Opening),
    /// Open, and to be kept open as this.
    Hold(Opening),
    /// Open, and not ours to change now.
    Respect,
    /// Open, and we would change it, but another agent with our node name holds it.
    Yield,
    Close(CloseReason),
}

impl Next {
    /// The opening that we want it to have.
    pub fn wanted(&self) -> Option<&Opening> {
        match self {
            Self::Open(opening) | Self::Hold(opening) => Some(opening),
            _ => None,
        }
    }
}

pub struct Judged<'a> {
    pub diagnosis: Diagnosis<'a>,
    pub next: Next,
}

/// Nobody changes what a later release has opened, or brings back a configuration that was uninstalled.
pub fn may_change(diagnosis: &Diagnosis, world: &World) -> bool {
    let placed = diagnosis.placed;
    let is_later = diagnosis.is_open() && placed.annotated_object().record == Stored::Newer;
    !is_later && (placed.backup.is_none() || is_installed(placed, world))
}

/// A configuration whose Services are all gone was uninstalled, and re-creating it would be a new outage.
pub fn is_installed(placed: Placed, world: &World) -> bool {
    let mut backends = placed
        .config
        .webhooks
        .iter()
        .filter_map(|webhook| world.backend(webhook.address()));
    backends.any(|backend| !backend.is_gone())
}

/// A person's exemption, with what its backend has come to need as well. It only grows, so agents with
/// different flags cannot disagree about it for long.
pub fn extended(opening: &Opening, diagnosis: &Diagnosis) -> Opening {
    let mut extended = opening.clone();
    if let Some(both) = &diagnosis.extended {
        extended.extent = Extent::Exempt(both.clone());
    }
    extended
}
