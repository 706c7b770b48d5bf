//! One opening in the history, as it is stored; see docs/reference.md. Times are Unix milliseconds.

use serde::{Deserialize, Serialize};

use crate::model::{
    Attribution, ConfigurationId, Exemption, MatchCondition, OPEN, Remedy, Rule, Selector, Webhook,
    WebhookId,
};
use crate::outage::drill;
use crate::plan::write::CloseReason;

/// One command's opening, or the agents' in one outage, with every time that it was undone and made again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Episode {
    pub version: u32,
    /// `by` is a person's user, or an agent's node.
    pub attribution: Attribution,
    pub evidence: Vec<String>,
    pub spans: Vec<Span>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lapses: Vec<Lapse>,
    pub acts: Vec<Act>,
}

/// The time for which one webhook was open in one way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Span {
    pub key: SpanKey,
    pub start: i64,
    /// The start is the word of whoever made the change.
    pub is_exact: bool,
    pub end: Option<End>,
    /// `None` where it is too large to keep.
    pub coverage: Option<Coverage>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend: Option<String>,
    /// The first failed call of its outage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub down_since: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closed_by: Option<String>,
    /// Its times are by the API server's clock.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_server_time: bool,
}

/// The time for which someone else had a configuration emptied or deleted, so that it enforced nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lapse {
    pub configuration: ConfigurationId,
    pub backend: String,
    pub is_deleted: bool,
    pub start: i64,
    pub end: Option<i64>,
    /// Otherwise it was found to be back, and may have been for some time.
    pub is_end_seen: bool,
    /// A person has said that it is not meant to come back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_dismissed: bool,
    /// The name of each, and what it had covered.
    pub webhooks: Vec<(String, Option<Coverage>)>,
}

/// What all who see a span agree on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SpanKey {
    pub webhook: WebhookId,
    /// From its record, in seconds.
    pub since: i64,
    pub is_manual: bool,
    pub remedy: Remedy,
    pub exemption: Option<Exemption>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub at: i64,
    pub why: Ending,
    /// Someone else closed it while its backend was still down.
    #[serde(
        default,
        skip_serializing_if = "std::ops::Not::not",
        rename = "isRevert"
    )]
    pub is_revert: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    BackendAnswers,
    NeedStaysUnmet,
    NothingVital,
    Protected,
    TimeUp,
    Requested,
    WithNeighbour,
    Elsewhere,
    Removed,
    /// It stayed open, in another way.
    Changed,
    /// It was found closed, so it may have ended much earlier.
    #[serde(other)]
    Unseen,
}

/// Which requests a webhook was to see. Its owner may change that afterwards.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Coverage {
    pub rules: Vec<Rule>,
    pub match_policy: String,
    pub namespace_selector: Selector,
    pub object_selector: Selector,
    pub match_conditions: Vec<MatchCondition>,
}

/// Something else that was done in the course of an opening.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Act {
    pub at: i64,
    pub text: String,
    /// The pod that it deleted.
    pub restarted: Option<String>,
    /// The backend whose outage it ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recovered: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

impl Episode {
    pub fn opened(&self) -> i64 {
        self.spans
            .iter()
            .map(|span| span.start)
            .min()
            .unwrap_or_default()
    }

    /// Whether this backend's outage was over at some moment between these two.
    pub(super) fn has_recovered(&self, backend: Option<&String>, from: i64, to: i64) -> bool {
        let ends_it = |act: &&Act| act.recovered.is_some() && act.recovered.as_ref() == backend;
        self.acts
            .iter()
            .filter(ends_it)
            .any(|act| (from..=to).contains(&act.at))
    }

    pub fn is_manual(&self) -> bool {
        self.spans.first().is_some_and(|span| span.key.is_manual)
    }

    pub fn is_drill(&self) -> bool {
        self.spans.iter().all(|span| span.key.is_drill())
    }
}

impl End {
    pub fn new(at: i64, why: Ending) -> Self {
        Self {
            at,
            why,
            is_revert: false,
        }
    }
}

impl Lapse {
    pub(super) fn overlaps(&self, from: i64, to: Option<i64>) -> bool {
        to.is_none_or(|to| self.start <= to) && self.end.is_none_or(|end| from <= end)
    }
}

impl SpanKey {
    pub fn is_drill(&self) -> bool {
        self.webhook.configuration == drill::NAME
    }

    /// Spans that follow each other often have one long list of namespaces, which is then kept once.
    pub(super) fn share_with(&mut self, other: Option<&Self>) {
        if let Some(other) = other.filter(|other| other.exemption == self.exemption) {
            self.exemption.clone_from(&other.exemption);
        }
    }
}

impl Coverage {
    pub fn of(webhook: &Webhook) -> Self {
        let mut match_conditions = webhook.match_conditions.clone();
        match_conditions.retain(|condition| condition.name != OPEN);
        Self {
            rules: webhook.rules.clone(),
            match_policy: webhook.match_policy.clone(),
            namespace_selector: webhook.namespace_selector.clone(),
            object_selector: webhook.object_selector.clone(),
            match_conditions,
        }
    }
}

impl From<CloseReason> for Ending {
    fn from(reason: CloseReason) -> Self {
        match reason {
            CloseReason::BackendAnswers => Self::BackendAnswers,
            CloseReason::NeedStaysUnmet(_) => Self::NeedStaysUnmet,
            CloseReason::NothingVital => Self::NothingVital,
            CloseReason::Protected => Self::Protected,
            CloseReason::TimeUp => Self::TimeUp,
            CloseReason::Requested => Self::Requested,
            CloseReason::WithNeighbour => Self::WithNeighbour,
            CloseReason::Elsewhere | CloseReason::Reverted => Self::Elsewhere,
            CloseReason::Removed => Self::Removed,
        }
    }
}
