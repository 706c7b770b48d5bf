//! What the agent asked of the API servers, from their own audit logs.

use std::collections::BTreeMap;

use serde_json::Value;
use unwedge_daemon::observe::permissions::SELF_TEST_NAME;
use unwedge_kube::text::parse_rfc3339_micros;

use crate::api::text;
use crate::tools::read;
use crate::{Lab, wait};

#[derive(Debug)]
pub struct Call {
    pub verb: String,
    /// With its subresource.
    pub resource: String,
    pub uri: String,
    pub code: u64,
    pub ended: bool,
}

impl Call {
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch") && !self.uri.contains("dryRun=All")
    }

    pub fn is_self_test(&self) -> bool {
        self.uri.contains(SELF_TEST_NAME)
    }
}

impl Lab {
    pub fn agent_calls(&self) -> Vec<Call> {
        let (offset, began) = self.audited_from;
        let log = self.audit_logs();
        // An earlier scenario's watch may end in this one.
        let is_of_this_scenario = |entry: &Value| {
            parse_rfc3339_micros(text(entry, "/requestReceivedTimestamp")) >= Some(began)
        };
        let entries = log[offset..]
            .lines()
            .filter(|line| line.contains(r#""username":"unwedge""#))
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(is_of_this_scenario);
        let call = |entry: Value| Call {
            verb: text(&entry, "/verb").into(),
            resource: format!(
                "{}/{}",
                text(&entry, "/objectRef/resource"),
                text(&entry, "/objectRef/subresource")
            )
            .trim_end_matches('/')
            .into(),
            uri: text(&entry, "/requestURI").into(),
            ended: entry["stage"] == "ResponseComplete",
            code: entry["responseStatus"]["code"].as_u64().unwrap_or(0),
        };
        // A watch is logged when it starts and again when it ends.
        let mut calls = BTreeMap::new();
        calls.extend(entries.map(|entry| (text(&entry, "/auditID").to_owned(), call(entry))));
        calls.into_values().collect()
    }

    /// Has `run` or `check` read the first node's audit log.
    /// The flag for a copy of the audit log that reaches past this moment.
    pub fn audit_log_so_far(&self) -> String {
        let marker = format!("marker-{:x}", fastrand::u64(..));
        self.admin
            .get(&format!("/api/v1/namespaces/{marker}"))
            .unwrap_err();
        let log = wait::some("the audit log", || {
            Some(read(self.plane.hosts[0].directory.join("audit.log")))
                .filter(|log| log.matches(&marker).count() > 1)
        });
        let copy = crate::tools::write(
            self.directory.join("copy.log"),
            &log[..=log.rfind('\n').unwrap()],
        );
        format!("--audit-log={}", copy.display())
    }

    pub fn audit_flag(&self) -> String {
        format!(
            "--audit-log={}",
            self.plane.hosts[0].directory.join("audit.log").display()
        )
    }

    fn audit_logs(&self) -> String {
        let hosts = self.plane.hosts.iter();
        hosts
            .map(|host| read(host.directory.join("audit.log")))
            .collect()
    }

    pub(crate) fn forget_calls(&mut self) {
        let micros = time::OffsetDateTime::now_utc().unix_timestamp_nanos() / 1000;
        self.audited_from = (self.audit_logs().len(), micros.try_into().unwrap());
    }

    /// All but those to its Lease and the history.
    pub fn agent_writes(&self) -> Vec<Call> {
        self.agent_calls()
            .into_iter()
            .filter(|call| call.is_write() && !matches!(&*call.resource, "leases" | "configmaps"))
            .collect()
    }

    /// Waits until an agent that is looking at some trouble has read the cluster's state several more times,
    /// which takes longer than a hold of two seconds.
    pub fn let_agent_reconsider(&self) {
        let rounds = || {
            self.agent_calls()
                .iter()
                .filter(|call| call.uri == "/readyz")
                .count()
        };
        let before = rounds();
        wait::until("the agent to look again", || rounds() >= before + 7);
    }

    #[track_caller]
    pub fn assert_agent_wrote_nothing(&self) {
        let writes = self.agent_writes();
        assert!(writes.is_empty(), "{writes:?}");
    }
}
