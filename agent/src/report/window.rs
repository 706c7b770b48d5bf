//! Whether a write skipped a webhook.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use unwedge_core::admission::namespaces;

use unwedge_core::admission::request::Admission;
use unwedge_core::admission::rules::{self, Place, Request};
use unwedge_core::admission::writes::has_no_labels;
use unwedge_core::history::{Coverage, Ending, Span};
use unwedge_core::model::{Gather, Labels, NAME_LABEL, Namespace, Remedy, WebhookId, millis};

use super::admitted_write::AdmittedWrite;
use super::exemption::spares;

/// A write this near an opening's start or end may be on either side of it, by another machine's clock.
pub const EDGE: Duration = Duration::from_secs(1);

/// No webhook sees a write to these.
const UNSEEN_GROUP: &str = "admissionregistration.k8s.io";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skip {
    No,
    /// By the clocks it came just outside the opening, or a tenant may have made it up.
    Doubtful,
    /// It depends on a user, labels or a moment that is unknown.
    Maybe,
    Certain,
}

impl Skip {
    fn of(truth: Option<bool>) -> Self {
        match truth {
            Some(true) => Self::Certain,
            Some(false) => Self::No,
            None => Self::Maybe,
        }
    }
}

pub struct Window {
    /// Those without coverage match nothing.
    pub spans: Vec<Span>,
    /// The labels of each namespace, as they are now.
    pub namespaces: BTreeMap<String, Labels>,
}

impl Window {
    /// Says whether a tenant may be able to edit its object.
    pub fn place(&self, write: AdmittedWrite) -> AdmittedWrite {
        let is_recovery = |name: Namespace| {
            let mut exemptions = self
                .spans
                .iter()
                .filter_map(|span| span.key.exemption.as_ref());
            namespaces::is_shared(&name) && !name.is_default()
                || exemptions.any(|one| one.namespaces.contains(&name))
        };
        let is_the_api = write.namespace() == Some("default")
            && write.object.name.as_deref() == Some("kubernetes")
            && matches!(
                &*write.object.resource,
                "services" | "endpoints" | "endpointslices"
            );
        let is_trusted = is_the_api
            || write
                .namespace()
                .and_then(|name| name.parse().ok())
                .is_some_and(is_recovery);
        AdmittedWrite {
            is_tenants: !is_trusted,
            ..write
        }
    }

    /// Whether any span was open at about this time, in Unix microseconds.
    pub fn is_near(&self, from: i64, to: i64) -> bool {
        self.spans
            .iter()
            .any(|span| by_time(span, from, to) != Skip::No)
    }

    /// Whether any of its webhooks has a rule for this group, and for this resource or a part of it.
    pub fn may_cover(&self, group: &str, resource: Option<&str>) -> bool {
        let coverages = self.spans.iter().filter_map(|span| span.coverage.as_ref());
        let names_it = |pattern: &String| {
            resource.is_none_or(|resource| [resource, "*"].contains(&rules::split(pattern).0))
        };
        group != UNSEEN_GROUP
            && coverages.flat_map(|coverage| &coverage.rules).any(|rule| {
                rules::lists(&rule.api_groups, group) && rule.resources.iter().any(names_it)
            })
    }

    /// How surely it skipped any webhook. `labels` are the object's, where they are known.
    pub fn skip(&self, write: &AdmittedWrite, labels: Option<&Labels>) -> Skip {
        let skips = self
            .spans
            .iter()
            .map(|span| self.judge(span, write, labels));
        skips.max().unwrap_or(Skip::No)
    }

    pub fn skipped(&self, write: &AdmittedWrite, labels: Option<&Labels>) -> BTreeSet<&WebhookId> {
        let spans = self
            .spans
            .iter()
            .filter(|span| self.judge(span, write, labels) != Skip::No);
        spans.map(|span| &span.key.webhook).gather()
    }

    fn judge(&self, span: &Span, write: &AdmittedWrite, labels: Option<&Labels>) -> Skip {
        let most = if write.may_be_forged() {
            Skip::Doubtful
        } else {
            Skip::Certain
        };
        let in_time = by_time(span, write.from, write.to).min(most);
        match &span.coverage {
            Some(coverage) if in_time != Skip::No && &*write.object.group != UNSEEN_GROUP => {
                in_time.min(self.by_contents(span, coverage, write, labels))
            }
            _ => Skip::No,
        }
    }

    fn by_contents(
        &self,
        span: &Span,
        coverage: &Coverage,
        write: &AdmittedWrite,
        labels: Option<&Labels>,
    ) -> Skip {
        let (resource, none) = (write.resource(), Labels::new());
        let namespace = write.namespace();
        let request = Request {
            operation: write.operation,
            group: &write.object.group,
            version: (coverage.match_policy == "Exact").then_some(&write.version),
            resource: &resource,
            place: namespace.map_or(Place::Cluster, |_| Place::AnyNamespace),
        };
        if !coverage
            .rules
            .iter()
            .any(|rule| rules::rule_matches(rule, &request))
        {
            return Skip::No;
        }
        let labels = if has_no_labels(&resource) {
            Some(&none)
        } else {
            labels
        };
        let selector = &coverage.object_selector;
        let by_object = match labels {
            _ if selector.is_empty() => Some(true),
            // The options of a connection have no metadata, so no selector picks them.
            _ if write.operation == "CONNECT" => Some(false),
            Some(labels) => Some(rules::selects(selector, labels)),
            None => None,
        };
        let admission = Admission {
            request,
            user: write.writer.user.as_ref(),
            namespace,
            name: write.object.name.as_deref(),
            labels,
        };
        let is_spared = match (span.key.remedy, &span.key.exemption) {
            (Remedy::Drop | Remedy::Delete, _) => Some(true),
            (_, Some(exemption)) => spares(exemption, &admission),
            (_, None) => None,
        };
        let by_namespace =
            namespace.map_or(Some(true), |name| self.selects_namespace(coverage, name));
        let truths = [
            is_spared,
            by_object,
            by_namespace,
            admission.meets(&coverage.match_conditions),
        ];
        truths
            .into_iter()
            .map(Skip::of)
            .fold(Skip::Certain, Skip::min)
    }

    /// Of a namespace that is gone, only the name is known.
    fn selects_namespace(&self, coverage: &Coverage, name: &str) -> Option<bool> {
        let selector = &coverage.namespace_selector;
        if let Some(labels) = self.namespaces.get(name) {
            return Some(rules::selects(selector, labels));
        }
        let labels = Labels::from([(NAME_LABEL.into(), name.into())]);
        selector
            .keys()
            .all(|key| key == NAME_LABEL)
            .then(|| rules::selects(selector, &labels))
    }
}

fn by_time(span: &Span, from: i64, to: i64) -> Skip {
    let (from, to) = (from / 1000, to / 1000);
    let end = span.end.map_or(i64::MAX, |end| end.at);
    let is_end_known = span.end.is_none_or(|end| end.why != Ending::Unseen);
    if from >= span.start && to <= end && is_end_known {
        Skip::Certain
    } else if to >= span.start && from <= end {
        Skip::Maybe
    } else if to >= span.start.saturating_sub(millis(EDGE))
        && from <= end.saturating_add(millis(EDGE))
    {
        Skip::Doubtful
    } else {
        Skip::No
    }
}
