//! The next phase of one webhook, and the reason for it. docs/architecture.md has the diagram.
//!
//! The agent's rules are in [`agent`], and a person's in [`person`]. Whoever asks, a record of a later
//! release is never touched, a protected webhook is never opened, and nothing closes without a
//! [`CloseReason`].

mod agent;
mod person;

pub(crate) use person::awaits_new_pod;

use crate::{
    diagnose::Diagnosis,
    event::Restraint,
    intent::Intent,
    model::{Placed, Stored, World},
    phase::{Extent, Opening},
    situation::Situation,
    write::CloseReason,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    /// Closed, and staying so.
    Leave(Restraint),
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

pub(crate) fn next(diagnosis: &Diagnosis, situation: Situation) -> Next {
    if diagnosis.is_open() && diagnosis.placed.carrier().record == Stored::Newer {
        return Next::Respect;
    }
    let is_restorable =
        diagnosis.placed.backup.is_none() || is_installed(diagnosis.placed, situation.world);
    match situation.intent {
        Intent::Open(open) => person::open(diagnosis, open, situation),
        _ if !is_restorable => Next::Respect,
        Intent::Close(close) => person::close(diagnosis, close, situation),
        Intent::Pause(_) => person::unchanged(diagnosis, Restraint::NotAsked),
        Intent::Heal => agent::next(diagnosis, situation),
    }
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
fn extended(opening: &Opening, diagnosis: &Diagnosis) -> Opening {
    let mut extended = opening.clone();
    if let Some(both) = &diagnosis.extended {
        extended.extent = Extent::Exempt(both.expression.clone());
    }
    extended
}
