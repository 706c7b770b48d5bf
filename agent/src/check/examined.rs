//! All that `check` has learnt, of a cluster or of manifests.

use std::collections::{BTreeMap, BTreeSet};

use unwedge_core::model::{Now, Policy, Timers, WebhookId, World};
use unwedge_core::outage::outages::Outages;
use unwedge_core::status::finding::{Finding, WebhookState};
use unwedge_core::timing::RECENT;

use super::dry_run::tries::Unproved;
use super::kyverno;
use super::metrics::Counts;
use super::other_failures::OtherFailure;
use crate::manual::intent::bounce::Hindrance;
use crate::predict::predict;

#[derive(Default)]
pub struct Examined {
    pub world: World,
    pub outages: Outages,
    /// Empty for manifests, which have no state.
    pub findings: Vec<Finding>,
    pub policies: Vec<kyverno::Policy>,
    /// By webhook name.
    pub counts: BTreeMap<String, Counts>,
    /// For each webhook that is closed, and has endpoints.
    pub tried: BTreeMap<WebhookId, Tried>,
    /// For each that denies with an internal error. Empty where `bounce` would go ahead.
    pub hindrances: BTreeMap<WebhookId, BTreeSet<Hindrance>>,
    pub other_failures: Vec<OtherFailure>,
    /// No agent could open anything.
    pub lacks_rbac: bool,
}

/// What a dry run has made of the reports.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tried {
    Answers,
    DeniesWithError,
    Fails,
    /// Calls are reported to have failed, and nothing shows whether they still do.
    Unproved(Unproved),
    /// Nothing shows how it answers, and nothing says that it fails.
    Unneeded,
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
            // An Event alone is no proof, however recent.
            let is_counted = self
                .counts
                .get(&finding.id.name)
                .is_some_and(|counts| counts.failed_calls > 0);
            let latest = failure.and_then(|failure| failure.latest());
            let credible = latest.filter(|calls| is_counted || calls.seen.namespace.is_none());
            let is_recent = Timers::at(now).within(credible.map(|calls| calls.seen.last), RECENT);
            match self.tried.get(&finding.id) {
                Some(Tried::Fails) => {}
                Some(Tried::Unproved(_)) if is_recent => {}
                Some(Tried::Unproved(_)) => {
                    finding.state = WebhookState::Unknown;
                    continue;
                }
                _ => continue,
            }
            finding.state = WebhookState::Failing;
            finding.calls_fail = true;
            finding.fault = latest.map(|calls| calls.fault);
            finding.failure = failure.cloned();
        }
    }
}
