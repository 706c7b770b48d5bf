//! The table of `check -o wide`: one row for each webhook.

use unwedge_daemon::log::names;

use super::assessment::{Risk, Row};
use crate::output::table;

pub fn lines(rows: &[Row]) -> Vec<String> {
    let heading = [
        "KIND",
        "CONFIGURATION",
        "WEBHOOK",
        "POLICY",
        "STATE",
        "READY",
        "COLD START",
        "DRAIN",
        "EXPIRES",
        "PROTECTED",
    ];
    table(heading, rows.iter().map(cells))
}

fn cells(row: &Row) -> [String; 10] {
    let verdict = |risk: &Option<Risk>, word: &'static str, is_unknown: bool| match risk {
        Some(risk) if risk.certain => word,
        None if !is_unknown => "safe",
        _ => "unknown",
    };
    let expiry = [&row.certificate_expiry, &row.ca_bundle_expiry]
        .into_iter()
        .flatten()
        .min();
    [
        names::kind(row.id.kind),
        &row.id.configuration,
        &row.id.name,
        &row.failure_policy,
        names::state(row.state),
        &row.ready_replicas
            .map_or("-".into(), |ready| ready.to_string()),
        verdict(
            &row.cold_start,
            "deadlock",
            row.cold_start_unknown.is_some(),
        ),
        verdict(
            &row.drain,
            "blocked",
            row.ready_replicas.is_none() && row.failure_policy != "Ignore",
        ),
        expiry
            .and_then(|time| time.split('T').next())
            .unwrap_or("-"),
        if row.protected { "yes" } else { "no" },
    ]
    .map(String::from)
}
