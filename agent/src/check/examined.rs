//! All that `check` has learnt, of a cluster or of manifests.

use std::collections::{BTreeMap, BTreeSet};

use unwedge_core::model::{Namespace, Now, Policy, Timers, WebhookId, World};
use unwedge_core::outage::outages::Outages;
use unwedge_core::status::finding::{Finding, WebhookState};
use unwedge_core::timing::RECENT;

use crate::manual::intent::bounce::Hindrance;
use crate::predict::predict;

#[derive(Default)]
pub struct Examined {
    pub world: World,
    pub outages: Outages,
    /// Empty for manifests, which have no state.
    pub findings: Vec<Finding>,
    /// The namespaces of all that looks like a CNI.
    pub guessed: Vec<Namespace>,
    /// Denials since the API server started, by webhook name.
    pub denial_counts: BTreeMap<String, usize>,
    /// For each webhook against which there was a report.
    pub tried: BTreeMap<WebhookId, Tried>,
    /// For each that denies with an internal error. Empty where `bounce` would go ahead.
    pub hindrances: BTreeMap<WebhookId, BTreeSet<Hindrance>>,
}

/// What a dry run has made of the reports.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tried {
    Answers,
    DeniesWithError,
    Fails,
    /// No dry run could be made, or none reached it.
    Untried {
        has_failed: bool,
    },
}

impl Examined {
    /// The agent's findings, corrected by what the dry runs have shown and a probe cannot.
    pub fn conclude(&mut self, policy: &Policy, now: Now) {
        self.findings = predict(policy, &mut self.world, self.outages.clone(), now);
        for finding in self
            .findings
            .iter_mut()
            .filter(|finding| !finding.state.is_trouble())
        {
            let placed = self.world.webhook(&finding.id);
            let failure = placed.and_then(|placed| self.outages.against(placed));
            // An Event is no proof, however recent.
            let attested = failure.and_then(|failure| failure.attested());
            let is_recent = Timers::at(now).within(attested.map(|calls| calls.seen.last), RECENT);
            match self.tried.get(&finding.id) {
                Some(Tried::Fails) => {}
                Some(Tried::Untried { has_failed: true }) if is_recent => {}
                Some(Tried::Untried { has_failed: true }) => {
                    finding.state = WebhookState::Unknown;
                    continue;
                }
                _ => continue,
            }
            finding.state = WebhookState::Failing;
            finding.calls_fail = true;
            finding.fault = attested.map(|calls| calls.fault);
            finding.failure = failure.cloned();
        }
    }
}
