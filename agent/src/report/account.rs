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
    Failed(String),
    /// It left nothing to send again, as an `exec` or an eviction does.
    NotReplayable,
    /// It made one of several objects.
    Nameless,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Gap {
    NoAuditLog,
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
    /// This many came just outside the opening, and pass now.
    NearEdge(usize),
}

impl Item {
    pub fn is_routine(&self) -> bool {
        self.write.is_routine() && !self.outcome.verdict.objects()
    }
}

impl Verdict {
    pub fn objects(&self) -> bool {
        matches!(self, Self::Denied(_) | Self::Mutated { .. })
    }
}

impl Account {
    /// `None` if nothing is seen to be denied, and something that went through could not be tried.
    pub fn is_any_denied(&self) -> Option<bool> {
        let mut verdicts = self.entries.iter().map(|entry| &entry.outcome.verdict);
        if verdicts
            .clone()
            .any(|verdict| matches!(verdict, Verdict::Denied(_)))
        {
            return Some(true);
        }
        let is_untried = |verdict: &Verdict| matches!(verdict, Verdict::Unknown(doubt) if !matches!(doubt, Doubt::NotReplayable | Doubt::Nameless));
        let is_unseen = |gap: &Gap| matches!(gap, Gap::Unlisted { .. } | Gap::UnknownRules(_));
        let has_tried_all = !verdicts.any(is_untried)
            && !self.gaps.iter().any(is_unseen)
            && self.counted.others == 0;
        has_tried_all.then_some(false)
    }
}
