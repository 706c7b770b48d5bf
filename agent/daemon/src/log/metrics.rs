//! Prometheus metrics.

use std::fmt::{Display, Write};

use unwedge_core::history::Span;
use unwedge_core::status::finding::Finding;

use super::names;
use super::text::escape;

#[derive(Default)]
pub struct Metrics {
    pub api_up: bool,
    pub permissions_ok: Option<bool>,
    pub optional_permissions_missing: Option<usize>,
    pub credential_expiry: Option<i64>,
    pub is_renewal_overdue: bool,
    pub webhooks: usize,
    pub stopped: usize,
    pub findings: Vec<Finding>,
    pub openings: u64,
    pub closings: u64,
    pub drills: u64,
    pub is_shadow: bool,
    pub paused_until: Option<i64>,
    last_opening: Option<i64>,
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn family(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (String, impl Display)>,
    ) {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let _ = writeln!(
            self.0,
            "# HELP unwedge_{name} {help}\n# TYPE unwedge_{name} {kind}"
        );
        for (labels, value) in samples {
            let _ = writeln!(self.0, "unwedge_{name}{labels} {value}");
        }
    }

    fn plain(&mut self, name: &str, help: &str, value: Option<impl Display>) {
        self.family(name, help, value.map(|value| (String::new(), value)));
    }
}

impl Metrics {
    pub fn note_openings<'a>(&mut self, spans: impl Iterator<Item = &'a Span>, now: i64) {
        let incidents = spans.filter(|span| !span.key.is_drill());
        let latest = incidents
            .map(|span| span.end.map_or(span.start, |end| end.at) / 1000)
            .max();
        self.last_opening = self.last_opening.max(latest.map(|latest| latest.min(now)));
    }

    pub fn page(&self) -> String {
        let mut page = Page::default();
        let version = format!("{{version=\"{}\"}}", env!("CARGO_PKG_VERSION"));
        page.family("build_info", "The agent's version.", [(version, 1)]);
        page.plain(
            "api_up",
            "Whether the agent can read the API server.",
            Some(u8::from(self.api_up)),
        );
        page.plain(
            "permissions_ok",
            "Whether the last permission test passed.",
            self.permissions_ok.map(u8::from),
        );
        page.plain(
            "optional_permissions_missing",
            "Permissions that the agent lacks, and heals less or more slowly without.",
            self.optional_permissions_missing,
        );
        page.plain(
            "credential_expiry_timestamp_seconds",
            "When the credential expires.",
            self.credential_expiry,
        );
        page.plain(
            "credential_renewal_overdue",
            "Whether the credential should have been replaced by now.",
            Some(u8::from(self.is_renewal_overdue)),
        );
        page.plain(
            "drills_total",
            "Canaries that this agent closed. They count as neither openings nor closings.",
            Some(self.drills),
        );
        page.plain(
            "shadow",
            "Whether the agent runs under --remedy none.",
            Some(u8::from(self.is_shadow)),
        );
        page.plain(
            "paused_until_timestamp_seconds",
            "When the pause ends, or 0.",
            Some(self.paused_until.unwrap_or(0)),
        );
        page.plain(
            "last_opening_timestamp_seconds",
            "When anyone last opened or closed a webhook, or 0. Drills do not count.",
            Some(self.last_opening.unwrap_or(0)),
        );
        page.plain("webhooks", "Webhooks in the cluster.", Some(self.webhooks));
        page.plain(
            "stopped_deployments",
            "Deployments that unwedge has scaled to 0.",
            Some(self.stopped),
        );
        page.plain(
            "openings_total",
            "Webhooks that this agent opened.",
            Some(self.openings),
        );
        page.plain(
            "closings_total",
            "Webhooks that this agent closed.",
            Some(self.closings),
        );

        let troubled = self
            .findings
            .iter()
            .filter(|finding| finding.state.is_trouble());
        let states =
            troubled.map(|finding| (labels(finding, "state", names::state(finding.state)), 1));
        page.family(
            "webhook_state",
            "1 for each webhook that is not well.",
            states,
        );
        let openings = self.findings.iter().filter_map(|finding| {
            let opening = finding.opening.as_ref()?;
            Some((
                labels(finding, "remedy", names::remedy(opening.remedy())),
                opening.since?,
            ))
        });
        page.family(
            "webhook_opened_timestamp_seconds",
            "When each open webhook was opened.",
            openings,
        );
        page.0
    }
}

fn labels(finding: &Finding, key: &str, value: &str) -> String {
    let quote = |text: &str| escape(text).replace('\\', "\\\\").replace('"', "\\\"");
    let id = &finding.id;
    format!(
        "{{kind=\"{}\",configuration=\"{}\",name=\"{}\",{key}=\"{value}\"}}",
        names::kind(id.kind),
        quote(&id.configuration),
        quote(&id.name)
    )
}
