//! The state of one webhook, read from the cluster alone.
//!
//! The match condition, or the backup, is the state. The record only explains it, and may be missing or
//! out of date.

use std::rc::Rc;

use super::{Attribution, Compiled, DROP, Entry, Exemption, Placed, Record, Remedy, Stored};

#[derive(Clone, Debug, PartialEq)]
pub struct Opening {
    pub extent: Extent,
    pub holder: Holder,
    /// Goes up while the holder runs.
    pub renewals: u64,
    /// `None` where the record is lost.
    pub since: Option<i64>,
    /// When a person took over one that was open already.
    pub asked: Option<i64>,
    /// When an automatic drop or delete began. On an exemption it says that no other may begin.
    pub full_bypass_since: Option<i64>,
    /// Empty unless a person asked for it.
    pub attribution: Attribution,
}

/// Who skips the webhook.
#[derive(Clone, Debug, PartialEq)]
pub enum Extent {
    Exempt(Compiled),
    Drop,
    Delete,
}

/// Who may change an opening.
#[derive(Clone, Debug, PartialEq)]
pub enum Holder {
    /// Its record is lost, so any agent may take it.
    Nobody,
    /// The agent on this node.
    Agent(String),
    Person {
        until: i64,
        /// The node whose agent has signed, to say that one is there to end it.
        acknowledged_by: Option<String>,
    },
    /// Its record is of a later format, so nobody here.
    LaterRelease,
}

/// A webhook that was deleted along with a neighbour has no entry, and shares the neighbour's.
pub fn deletion_entry<'a>(record: &'a Record, webhook: &str) -> Option<&'a Entry> {
    record
        .webhooks
        .get(webhook)
        .or(record.webhooks.values().next())
}

impl Extent {
    fn of_condition(expression: &Rc<str>, entry: Option<&Entry>) -> Self {
        match &**expression {
            DROP => Self::Drop,
            _ => Self::Exempt(Compiled {
                expression: expression.clone(),
                recorded: entry.and_then(|entry| entry.exemption.clone()),
            }),
        }
    }

    /// The expression of our match condition.
    pub fn condition(&self) -> Option<Rc<str>> {
        match self {
            Self::Exempt(compiled) => Some(compiled.expression.clone()),
            Self::Drop => Some(DROP.into()),
            Self::Delete => None,
        }
    }
}

impl Opening {
    /// `None` if the webhook is closed.
    pub fn of(placed: Placed) -> Option<Self> {
        let name = &placed.webhook.name;
        let record = &placed.annotated_object().record;
        let (extent, entry) = if placed.backup.is_some() {
            let entry = record
                .valid()
                .and_then(|record| deletion_entry(record, name));
            (Extent::Delete, entry)
        } else {
            let expression = placed.webhook.condition()?;
            let entry = record.valid().and_then(|record| record.webhooks.get(name));
            (Extent::of_condition(expression, entry), entry)
        };
        Some(match entry {
            Some(entry) => Self::explained(extent, entry),
            None => Self {
                extent,
                holder: if *record == Stored::Newer {
                    Holder::LaterRelease
                } else {
                    Holder::Nobody
                },
                renewals: 0,
                since: None,
                asked: None,
                full_bypass_since: None,
                attribution: Attribution::default(),
            },
        })
    }

    pub fn explained(extent: Extent, entry: &Entry) -> Self {
        let node = Some(entry.holder.clone()).filter(|node| !node.is_empty());
        let holder = match (entry.until, node) {
            (Some(until), acknowledged_by) => Holder::Person {
                until,
                acknowledged_by,
            },
            (None, Some(node)) => Holder::Agent(node),
            (None, None) => Holder::Nobody,
        };
        Self {
            extent,
            holder,
            renewals: entry.renewals,
            since: Some(entry.since),
            asked: entry.asked,
            full_bypass_since: entry.full_bypass_since,
            attribution: entry.attribution.clone(),
        }
    }

    /// From its entry alone. `None` if that does not say what it lets through.
    pub fn recorded(entry: &Entry) -> Option<Self> {
        let extent = match entry.remedy {
            Remedy::Delete => Extent::Delete,
            Remedy::Drop => Extent::Drop,
            Remedy::Exempt | Remedy::None => Extent::Exempt(Compiled {
                expression: entry.exemption.as_ref()?.expression().into(),
                recorded: entry.exemption.clone(),
            }),
        };
        Some(Self::explained(extent, entry))
    }

    /// As it is stored. An opening whose record is lost is dated `now`.
    pub fn entry(&self, now: i64) -> Entry {
        let holder = match &self.holder {
            Holder::Agent(node) => node.clone(),
            Holder::Person {
                acknowledged_by, ..
            } => acknowledged_by.clone().unwrap_or_default(),
            Holder::Nobody | Holder::LaterRelease => String::new(),
        };
        Entry {
            remedy: self.remedy(),
            exemption: match &self.extent {
                Extent::Exempt(compiled) => compiled.recorded.clone(),
                Extent::Drop | Extent::Delete => None,
            },
            holder,
            renewals: self.renewals,
            since: self.since.unwrap_or(now),
            until: self.until(),
            asked: self.asked,
            full_bypass_since: self.full_bypass_since,
            attribution: self.attribution.clone(),
        }
    }

    pub fn remedy(&self) -> Remedy {
        match self.extent {
            Extent::Exempt(_) => Remedy::Exempt,
            Extent::Drop => Remedy::Drop,
            Extent::Delete => Remedy::Delete,
        }
    }

    /// `None` for a drop, a deletion, or an expression that no release has written.
    pub fn exemption(&self) -> Option<Exemption> {
        match &self.extent {
            Extent::Exempt(compiled) => compiled.exemption().map(Rc::unwrap_or_clone),
            Extent::Drop | Extent::Delete => None,
        }
    }

    pub fn is_full_bypass(&self) -> bool {
        self.remedy().is_full_bypass()
    }

    /// The end of a person's opening.
    pub fn until(&self) -> Option<i64> {
        match self.holder {
            Holder::Person { until, .. } => Some(until),
            _ => None,
        }
    }

    pub fn is_manual(&self) -> bool {
        matches!(self.holder, Holder::Person { .. })
    }

    pub fn is_held_by(&self, node: &str) -> bool {
        matches!(&self.holder, Holder::Agent(holder) if holder == node)
    }

    /// Whether the two differ in nothing but their renewals.
    pub fn is_like(&self, other: &Self) -> bool {
        let same_holder = match (self.until(), other.until()) {
            (Some(until), Some(other)) => until == other,
            _ => self.holder == other.holder,
        };
        same_holder && self.extent == other.extent
    }
}
