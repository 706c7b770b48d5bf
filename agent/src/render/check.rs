//! `check` for people: a table, then a paragraph for each webhook that needs one.

use unwedge_core::finding::State;

use super::{
    assessment::{Report, Risk, Row},
    names,
    output::table,
    text::{plural, some_of},
};

pub fn lines(report: &Report) -> Vec<String> {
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
    ];
    let mut lines = if report.webhooks.is_empty() {
        vec!["There are no admission webhooks.".to_owned()]
    } else {
        table(heading, report.webhooks.iter().map(cells))
    };
    for row in &report.webhooks {
        let remarks = remarks(row);
        if !remarks.is_empty() {
            lines.push(String::new());
            lines.push(format!(
                "{} ({} {})",
                row.id.name,
                names::kind(row.id.kind),
                row.id.configuration
            ));
            lines.extend(remarks.iter().map(|remark| format!("  {remark}")));
        }
    }
    let notes = notes(report);
    if !notes.is_empty() {
        lines.push(String::new());
        lines.extend(notes);
    }
    lines
}

fn notes(report: &Report) -> Vec<String> {
    let mut notes = Vec::new();
    for stopped in &report.stopped {
        notes.push(format!(
            "Stopped: deployment {} (was {}) until {}. Undo: unwedge close --all",
            stopped.deployment, stopped.replicas, stopped.until
        ));
    }
    for wanted in &report.recovery_namespaces {
        notes.push(format!(
            "Consider --recovery-namespace {}, if no tenant can write there: {}.",
            wanted.namespace, wanted.reason
        ));
    }
    if let Some(kyverno) = &report.kyverno {
        let names = if kyverno.not_ready > 0 {
            format!(" ({})", kyverno.not_ready_names.join(", "))
        } else {
            String::new()
        };
        notes.push(format!(
            "Kyverno policies: {}, of which {} not Ready{names}.",
            kyverno.policies, kyverno.not_ready
        ));
    }
    if !report.probed && !report.webhooks.is_empty() {
        notes.push(
            "Backends were not probed (see --probe), so states go by endpoint readiness.".into(),
        );
    }
    notes.extend(
        report
            .warnings
            .iter()
            .map(|warning| format!("Warning: {warning}")),
    );
    notes
}

fn cells(row: &Row) -> [String; 9] {
    let verdict = |risk: &Option<Risk>, word: &str| match risk {
        Some(risk) if risk.certain => word.to_owned(),
        Some(_) => format!("{word}?"),
        // Nothing is known of what a backend outside the cluster needs.
        None if row.ready_replicas.is_none() => "unknown".to_owned(),
        None => "safe".to_owned(),
    };
    let expiry = [&row.certificate_expiry, &row.ca_bundle_expiry]
        .into_iter()
        .flatten()
        .min();
    [
        names::kind(row.id.kind).into(),
        row.id.configuration.clone(),
        row.id.name.clone(),
        row.failure_policy.clone(),
        names::state(row.state).into(),
        row.ready_replicas
            .map_or("-".into(), |ready| ready.to_string()),
        verdict(&row.cold_start, "deadlock"),
        verdict(&row.drain, "blocked"),
        expiry
            .and_then(|time| time.split('T').next())
            .unwrap_or("-")
            .into(),
    ]
}

fn remarks(row: &Row) -> Vec<String> {
    let mut remarks = Vec::new();
    if row.state != State::Healthy {
        remarks.push(format!("{}: {}", names::state(row.state), row.reason));
    }
    remarks.extend(
        row.agent_would
            .map(|what| format!("the agent would: {what}")),
    );
    for (when, risk) in [
        ("a cold start", &row.cold_start),
        ("a drain of its node", &row.drain),
    ] {
        if let Some(Risk {
            write,
            certain,
            fix,
        }) = risk
        {
            remarks.push(format!(
                "{when} {} stop at: {write}. Fix: {fix}",
                if *certain { "would" } else { "may" }
            ));
        }
    }
    if let (Some(node), Some(ready @ 2..)) = (&row.shared_node, row.ready_replicas) {
        remarks.push(format!("all {ready} ready replicas are on {node}"));
    }
    if row.expires_soon {
        let dates = [
            ("certificate", &row.certificate_expiry),
            ("caBundle", &row.ca_bundle_expiry),
        ];
        remarks.push(format!(
            "expires within 30 days: {}",
            some_of(
                dates
                    .iter()
                    .filter_map(|(what, date)| Some(format!("{what} {}", date.as_ref()?)))
            )
        ));
    }
    if let Some(denials) = &row.denials {
        let latest = denials
            .latest
            .as_ref()
            .map(|text| format!("; the latest: {text}"))
            .unwrap_or_default();
        remarks.push(format!("{}{latest}", plural(denials.count, "denial")));
        remarks.push(format!(
            "if these are faults and not policy: unwedge bounce {}",
            row.id.configuration
        ));
    }
    remarks
}
