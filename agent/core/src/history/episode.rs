//! One opening in the history, as it is stored; see docs/formats.md. Times are Unix milliseconds.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::model::{
    Attribution, Exemption, Gather, MatchCondition, Namespace, OPEN, Remedy, Rule, Selector,
    Webhook, WebhookId,
};
use crate::outage::drill;
use crate::plan::write::CloseReason;

/// One command's opening, or the agents' in one incident, with every time that it was undone and made again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Episode {
    pub version: u32,
    /// `by` is a person's user, or an agent's node.
    pub attribution: Attribution,
    pub evidence: Vec<String>,
    pub spans: Vec<Span>,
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
}

impl Episode {
    pub fn start(&self) -> i64 {
        self.spans
            .iter()
            .map(|span| span.start)
            .min()
            .unwrap_or_default()
    }

    /// `None` while any of it is open.
    pub fn end(&self) -> Option<End> {
        let ends: Option<Vec<End>> = self.spans.iter().map(|span| span.end).collect();
        ends?.into_iter().max_by_key(|end| end.at)
    }

    pub fn is_manual(&self) -> bool {
        self.spans.first().is_some_and(|span| span.key.is_manual)
    }

    pub fn is_drill(&self) -> bool {
        self.spans.iter().all(|span| span.key.is_drill())
    }

    /// The widest that it came to.
    pub fn remedy(&self) -> Remedy {
        let was_used = |remedy: &Remedy| self.spans.iter().any(|span| span.key.remedy == *remedy);
        [Remedy::Delete, Remedy::Drop]
            .into_iter()
            .find(was_used)
            .unwrap_or(Remedy::Exempt)
    }

    pub fn webhooks(&self) -> BTreeSet<&WebhookId> {
        self.spans.iter().map(|span| &span.key.webhook).gather()
    }

    pub fn namespaces(&self) -> BTreeSet<Namespace> {
        let exemptions = self
            .spans
            .iter()
            .filter_map(|span| span.key.exemption.as_ref());
        exemptions.flat_map(Exemption::reached).gather()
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
