//! One engine in its cluster, and what its scenarios share.

use std::path::Path;
use std::time::{Duration, Instant};

use lab::agent::Agent;
use lab::cluster::{API, DNS, SHOP};
use lab::disaster::Address;
use lab::objects::{self, VALIDATING};
use lab::{Lab, wait};
use serde_json::Value;

use crate::Files;
use crate::products::Product;

pub struct Trial<'a> {
    pub lab: Lab,
    pub product: &'a Product,
    pub files: &'a Files,
}

impl Trial<'_> {
    pub fn configuration(&self) -> Value {
        let named = objects::configuration(VALIDATING, self.product.configuration, &[]);
        self.lab.admin.current(&named).unwrap()
    }

    /// Returns how long it took until the policy answered and every Service was back.
    pub fn heals(&self, began: Instant) -> Duration {
        wait::until("the policy to answer", || self.lab.policy_answers());
        self.lab
            .wait_for_services(&[API, DNS, SHOP, self.product.service]);
        began.elapsed()
    }

    pub fn assert_closed_as(&self, before: &Value) {
        wait::until("nothing of ours to be left", || {
            let left = self.lab.kubectl(&["get", "-o=json", "mutatingwebhookconfigurations,validatingwebhookconfigurations,validatingadmissionpolicies"]);
            !left.exits(0).stdout.contains("unwedge/")
        });
        assert_eq!(self.configuration()["webhooks"], before["webhooks"]);
    }

    /// Timed from the API server's first failed call.
    pub fn heals_from_boot(
        &mut self,
        snapshot: &Path,
        address: Address,
        before: &Value,
    ) -> (Duration, Agent) {
        self.lab.recover_from(snapshot, address);
        let (intruder, agent) = (self.lab.intruder(), self.lab.agent(&[]));
        self.lab.plane.start();
        let took = self.heals(self.lab.first_failed_call());
        agent.logs("recovered", &[]);
        self.assert_closed_as(before);
        print!("{}", agent.log());
        assert_eq!(agent.count("down"), 0, "it waited for the hold");
        intruder.assert_kept_out();
        (took, agent)
    }

    pub fn agent_heals(&self, before: &Value) -> Duration {
        let (intruder, began, mut agent) =
            (self.lab.intruder(), Instant::now(), self.lab.agent(&[]));
        let took = self.heals(began);
        agent.logs("recovered", &[]);
        self.assert_closed_as(before);
        print!("{}", agent.log());
        intruder.assert_kept_out();
        // Killed, it might not have ended its entry in the history, which the next outage would then join.
        agent.terminate();
        took
    }
}
