//! What the operator allows.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Glob, Namespace, Placed, Remedy, WebhookId};

#[derive(Clone, Debug)]
pub struct Policy {
    pub remedy: Remedy,
    pub hold: Duration,
    pub drop_after: Option<Duration>,
    pub max_drop: Duration,
    pub protect: Vec<Glob>,
    pub recovery_namespaces: Vec<Namespace>,
    pub uncordon: bool,
    /// Replace crash-looping pods once what they lacked is back.
    pub restarts: bool,
    /// Set by each step, from the ledger.
    pub is_paused: bool,
    /// Set by each step of a command. They are diagnosed whether or not a call has failed.
    pub chosen: BTreeSet<WebhookId>,
    /// The node that this agent runs on.
    pub node: String,
    /// When that node booted, in Unix seconds.
    pub booted: Option<i64>,
}

impl Policy {
    /// For a command, which opens nothing of its own accord.
    pub fn by_hand(recovery_namespaces: Vec<Namespace>) -> Self {
        Self {
            remedy: Remedy::None,
            hold: Duration::MAX,
            drop_after: None,
            max_drop: Duration::ZERO,
            protect: Vec::new(),
            recovery_namespaces,
            uncordon: false,
            restarts: false,
            is_paused: false,
            chosen: BTreeSet::new(),
            node: String::new(),
            booted: None,
        }
    }

    pub fn protects(&self, placed: Placed) -> bool {
        placed.config.forbids_opening || self.protect.iter().any(|glob| placed.is_named(glob))
    }

    pub fn may_open(&self) -> bool {
        self.remedy != Remedy::None && !self.is_paused
    }

    pub fn allows_full_bypass(&self) -> bool {
        self.may_open() && (self.remedy.is_full_bypass() || self.drop_after.is_some())
    }
}
