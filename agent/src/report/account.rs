//! The result: each write with its verdict, and what could not be seen. Texts are for display only.

use std::rc::Rc;

use super::admitted_write::AdmittedWrite;
use super::tally::Counted;

#[derive(Debug, Default)]
pub struct Account {
    /// In order of time.
    pub entries: Vec<Item>,
    pub counted: Counted,
    pub gaps: Vec<Gap>,
}

#[derive(Debug)]
pub struct Item {
    pub write: AdmittedWrite,
    /// False if it may have been sent to the webhook, or not have matched it.
    pub is_certain: bool,
    /// Shared by the writes to one object.
    pub outcome: Rc<Outcome>,
}

#[derive(Debug)]
pub struct Outcome {
    pub verdict: Verdict,
    /// The names of those that were skipped.
    pub webhooks: Vec<String>,
    /// A controller would make the object again.
    pub has_controller: bool,
    /// Whom the server took its dry runs for.
    pub replayed_as: Option<String>,
    /// That was not the writer.
    pub has_stand_in: bool,
    /// Some webhook might deny it, whatever another has made of it.
    pub is_in_doubt: bool,
}

/// The worst first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Denied(String),
    Mutated {
        fields: Vec<String>,
        by_update: bool,
    },
    Unknown(Doubt),
    Gone,
    Allowed,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// The webhook of this name would not see a dry run, or not answer it.
    StillOpen(String),
    Removed(String),
    Down(String),
    /// Its rules, selectors or conditions no longer take the object in.
    Unmatched(String),
    Unproved {
        webhook: String,
        why: Unproved,
        /// What came of asking it directly.
        and: String,
    },
    Failed(String),
    /// It left nothing to send again, as an `exec` or an eviction does.
    NotReplayable,
    /// It made one of several objects.
    Nameless,
}

/// Why a dry run does not show what one webhook makes of an object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unproved {
    Failed(String),
    FailsOpen,
    MayNotMatch,
    OtherUser,
    /// These fields, by whoever's doing. Empty if the server did not show the object.
    Changed(Vec<String>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Gap {
    NoAuditLog {
        /// Tenants skipped a webhook too, and can edit what their objects show.
        is_needed: bool,
    },
    UnreadLines {
        file: String,
        count: usize,
        first: usize,
    },
    /// The logs reach from and to these Unix times, which is not the whole opening.
    ShortLogs {
        from: i64,
        to: i64,
    },
    /// One API server's log has nothing between these Unix times.
    Hole {
        from: i64,
        to: i64,
    },
    /// They lack the very write that opened it.
    OpeningNotLogged,
    /// They lack this many writes that the objects show.
    NotLogged(usize),
    FewerLogs {
        servers: usize,
        seen: usize,
    },
    Unlisted {
        resource: String,
        cause: String,
    },
    /// The rules that the webhook of this name had are not known. Its present ones stand in, if it exists.
    UnknownRules(String),
    UnseenEnd,
    NotOver,
    /// The webhook of this name ceased to exist, and nobody recorded for how long.
    UnrecordedLapse(String),
    /// The times are by a clock that may have been wrong.
    UnprovedClock,
    /// This many may not have happened in the opening, and nothing objects to them now.
    LeftOut(usize),
    /// This many left nothing to try, or were overwritten by a later one.
    NothingToTry(usize),
}

impl Item {
    pub fn is_routine(&self) -> bool {
        let is_settled = match self.outcome.verdict {
            Verdict::Allowed => true,
            _ if self.outcome.verdict.objects() => false,
            _ => !self.write.needs_a_trial(),
        };
        self.write.is_routine() && is_settled
    }
}

impl Doubt {
    /// No second try, with whatever rights, would settle it.
    pub fn left_nothing_to_try(&self) -> bool {
        matches!(self, Self::NotReplayable | Self::Nameless)
    }
}

impl Verdict {
    pub fn objects(&self) -> bool {
        matches!(self, Self::Denied(_) | Self::Mutated { .. })
    }
}

impl Account {
    /// `None` if nothing is seen to be denied, and that does not rule it out.
    pub fn is_any_denied(&self) -> Option<bool> {
        if self
            .entries
            .iter()
            .any(|entry| matches!(entry.outcome.verdict, Verdict::Denied(_)))
        {
            return Some(true);
        }
        let is_harmless =
            |gap: &Gap| matches!(gap, Gap::NoAuditLog { is_needed: false } | Gap::LeftOut(_));
        let is_settled = !self.entries.iter().any(|entry| entry.outcome.is_in_doubt)
            && self.gaps.iter().all(is_harmless)
            && self.counted.others + self.counted.churn == 0;
        is_settled.then_some(false)
    }
}
