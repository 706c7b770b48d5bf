//! The admission policy that holds openings against their owners, as it is stored.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::names::Namespace;
use super::stored::Stored;

/// The name of the policy, and of its binding.
pub const GUARD_NAME: &str = "unwedge-guard";
pub const GUARD_ANNOTATION: &str = "unwedge/guard";

/// The ServiceAccounts that may not take an opening away. No names stand for all of that namespace's.
pub type Owners = BTreeMap<Namespace, BTreeSet<String>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GuardRecord {
    pub version: u32,
    pub owners: Owners,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Guard {
    pub policy: Option<GuardPolicy>,
    /// The binding exists. Neither does anything without the other.
    pub is_bound: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GuardPolicy {
    pub uid: String,
    pub resource_version: String,
    pub record: Stored<GuardRecord>,
}

impl Guard {
    pub fn exists(&self) -> bool {
        self.policy.is_some() || self.is_bound
    }

    pub fn owners(&self) -> Owners {
        let record = self
            .policy
            .as_ref()
            .and_then(|policy| policy.record.valid());
        record
            .map(|record| record.owners.clone())
            .unwrap_or_default()
    }

    /// The owners that it holds back now.
    pub fn in_force(&self) -> Vec<Namespace> {
        self.owners()
            .into_keys()
            .filter(|_| self.is_bound)
            .collect()
    }

    pub fn is_writable(&self) -> bool {
        let is_later = |policy: &GuardPolicy| policy.record == Stored::Newer;
        !self.policy.as_ref().is_some_and(is_later)
    }
}

/// Whether a backend is to be held by the guard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum GuardState {
    #[default]
    Unneeded,
    Wanted,
    /// Its backend has not come up behind the guard, and may be waiting for a write of its own.
    Lifting,
    /// Its backend has exited behind the guard, so there is none for the rest of this outage.
    Abandoned,
}
