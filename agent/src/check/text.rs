//! `check` for people: the verdict, then each failing backend with the root cause first, then the risks, and
//! the rest in one line.

use crate::report::lapses;
use std::collections::BTreeMap;

use unwedge_core::status::finding::{Finding, WebhookState};
use unwedge_daemon::log::names;
use unwedge_daemon::log::text::{plural, some_of};
use unwedge_daemon::resources::yaml::yaml;

use super::assessment::{Report, Risk, Row};
use super::examined::Examined;
use super::manifests::NotJudged;
use super::paragraph::{BAD, DOUBTFUL, GOOD, PLAIN, Page};
use super::snippets::{Destination, Snippet};
use super::triage::{Case, triage};
use super::{outage_text, table};
use crate::output::{guarded, shell_word};

#[derive(Clone, Copy)]
pub struct View {
    pub is_wide: bool,
    /// Webhooks were named, so even a healthy one gets its paragraph.
    pub is_narrowed: bool,
    pub is_live: bool,
    pub has_colour: bool,
}

pub fn page(report: &Report, examined: &Examined, view: View) -> String {
    let mut page = Page {
        text: String::new(),
        has_colour: view.has_colour,
    };
    let rows: Vec<&Row> = report.webhooks.iter().filter(|row| !row.ignored).collect();
    let is_troubled = |finding: &&Finding| {
        rows.iter()
            .any(|row| row.id == finding.id && row.state.is_trouble())
    };
    let troubled: Vec<&Finding> = examined.findings.iter().filter(is_troubled).collect();
    let cases = triage(&troubled, &examined.world);

    verdict(&mut page, report, &rows, &cases, view);
    outage_text::backends(&mut page, &cases, &rows, examined);
    for failure in report
        .other_failures
        .iter()
        .filter(|failure| !failure.ignored)
    {
        outage_text::other_failure(&mut page, failure);
    }
    let mut others = Vec::new();
    for (backend, rows) in by_backend(&rows) {
        // During an outage, what else might go wrong can wait.
        let is_noteworthy =
            rows.iter().any(|row| is_noteworthy(row, view)) && (cases.is_empty() || view.is_wide);
        // But one that may be failing too cannot.
        if is_noteworthy || view.is_narrowed || rows.iter().any(|row| row.may_fail()) {
            outlook(&mut page, backend, &rows, view);
        } else {
            others.extend(rows.into_iter().filter(|row| !row.state.is_trouble()));
        }
    }
    if view.is_wide && !report.webhooks.is_empty() {
        page.unwrapped("");
        table::lines(&report.webhooks)
            .iter()
            .for_each(|line| page.unwrapped(line));
    }
    if cases.is_empty() || view.is_wide {
        report.fixes.iter().for_each(|fix| snippet(&mut page, fix));
    }
    let notes = notes(report, &others, view);
    if !notes.is_empty() {
        page.unwrapped("");
        notes.iter().for_each(|note| page.note(note));
    }
    page.text
}

fn verdict(page: &mut Page, report: &Report, rows: &[&Row], cases: &[Case], view: View) {
    let count = |test: fn(&Row) -> bool| rows.iter().filter(|row| test(row)).count();
    let (total, at_risk) = (
        plural(report.webhooks.len(), "webhook"),
        count(Row::is_at_risk),
    );
    let (open, troubled) = (
        count(|row| row.state == WebhookState::Open),
        count(|row| row.state.is_trouble()),
    );
    let waiting: usize = cases.iter().map(|case| case.consequences.len()).sum();
    let others = report
        .other_failures
        .iter()
        .filter(|failure| failure.certain && !failure.ignored);
    let others = some_of(others.map(|failure| format!("{} {}", failure.kind, failure.name)));
    let also = if others.is_empty() {
        String::new()
    } else {
        format!(" Also: {others}.")
    };
    let unknown = count(Row::may_fail);
    let not_judged = report.not_judged.iter().filter(|one| !one.ignored);
    let not_judged = some_of(not_judged.map(|one| &one.name));
    let now = match (view.is_live, report.other_failures.is_empty()) {
        (false, _) => "",
        (true, true) => "Nothing is seen to fail. ",
        (true, false) => "Only what is ignored is seen to fail. ",
    };
    match cases.first() {
        Some(_) if open == troubled => {
            page.heading(BAD, &format!("OPEN: {open} of {total}.{also}"))
        }
        Some(worst) if waiting > 0 => {
            let waiting = plural(waiting, "other backend");
            page.heading(
                BAD,
                &format!(
                    "FAILING: {troubled} of {total}. Start with {}; it holds up {waiting}.{also}",
                    worst.backend
                ),
            )
        }
        Some(_) => page.heading(
            BAD,
            &format!("FAILING: {} of {total}.{also}", troubled - open),
        ),
        None if !others.is_empty() => page.heading(BAD, &format!("FAILING: {others}.")),
        None if !report.stopped.is_empty() => {
            page.heading(BAD, "STOPPED: a backend has been scaled to 0.")
        }
        None if !report.unenforced.is_empty() => {
            let names = report
                .unenforced
                .iter()
                .map(|lapse| &lapse.configuration.name);
            page.heading(BAD, &format!("NOT ENFORCED: {}.", some_of(names)))
        }
        None if at_risk == 0 && !not_judged.is_empty() => {
            page.heading(DOUBTFUL, &format!("NOT JUDGED: {not_judged}."))
        }
        None if report.webhooks.is_empty() => {
            page.heading(GOOD, "OK: there are no admission webhooks.")
        }
        None if unknown > 0 => page.heading(
            DOUBTFUL,
            &format!(
                "UNKNOWN: calls to {unknown} of {total} are reported to have failed, and may still."
            ),
        ),
        None if at_risk > 0 => {
            page.heading(DOUBTFUL, &format!("AT RISK: {at_risk} of {total}. {now}"))
        }
        None => page.heading(GOOD, &format!("OK: no risk is found in {total}. {now}")),
    }
}

/// The worst first.
fn by_backend<'a>(rows: &[&'a Row]) -> impl Iterator<Item = (&'a str, Vec<&'a Row>)> {
    let mut by_name: BTreeMap<&str, Vec<&Row>> = BTreeMap::new();
    for row in rows {
        by_name.entry(&row.backend).or_default().push(row);
    }
    let (deadlocked, rest): (Vec<_>, Vec<_>) = by_name
        .into_iter()
        .partition(|(_, rows)| rows.iter().any(|row| row.would_deadlock()));
    let (at_risk, rest): (Vec<_>, Vec<_>) = rest
        .into_iter()
        .partition(|(_, rows)| rows.iter().any(|row| row.is_at_risk()));
    deadlocked.into_iter().chain(at_risk).chain(rest)
}

/// Its YAML starts at the margin, so that it can be copied as it stands.
fn snippet(
    page: &mut Page,
    Snippet {
        kind,
        name,
        content,
    }: &Snippet,
) {
    let heading = match kind {
        Destination::Values => format!("Merge this into {name}'s Helm values."),
        Destination::Policy => format!("Merge this into {name}."),
    };
    page.heading(
        PLAIN,
        &format!("{heading} Its lists keep what is in them now."),
    );
    page.unwrapped("");
    let text = yaml(std::slice::from_ref(content)).unwrap_or_default();
    text.lines().for_each(|line| page.unwrapped(line));
}

fn is_noteworthy(row: &Row, view: View) -> bool {
    let has_stopped_denying = row
        .denials
        .as_ref()
        .is_some_and(|denials| denials.stopped.is_some());
    let is_in_doubt = view.is_live && row.state == WebhookState::Unknown
        || view.is_wide && row.cold_start_unknown.is_some();
    row.expires_soon
        || row.cold_start.is_some()
        || row.drain.is_some()
        || has_stopped_denying
        || is_in_doubt
}

fn outlook(page: &mut Page, backend: &str, rows: &[&Row], view: View) {
    if rows.iter().any(|row| row.is_at_risk()) {
        page.heading(DOUBTFUL, &format!("{backend}: at risk"));
    } else {
        page.heading(PLAIN, backend);
    }
    if let Some((node, ready @ 2..)) = rows
        .first()
        .and_then(|row| row.shared_node.as_ref().zip(row.ready_replicas))
    {
        page.field(
            "Replicas",
            format!("all {ready} ready replicas are on {node}"),
        );
    }
    for row in rows
        .iter()
        .filter(|row| view.is_narrowed || is_noteworthy(row, view))
    {
        let protected = if row.protected {
            "; protected, so no agent will open it"
        } else {
            ""
        };
        page.field(
            "Webhook",
            format!(
                "{} ({} {}){protected}",
                row.id.name,
                names::kind(row.id.kind),
                row.id.configuration
            ),
        );
        if view.is_live && (view.is_narrowed || row.state == WebhookState::Unknown) {
            page.field(
                "State",
                format!("{}: {}", names::state(row.state), row.reason),
            );
        }
        match (&row.cold_start, &row.cold_start_unknown) {
            (Some(found), _) => risk(page, "Cold start", found, row, view),
            (None, Some(why)) => page.field("Cold start", format!("unknown: {why}")),
            (None, None) => page.field("Cold start", "safe"),
        }
        match &row.drain {
            Some(found)
                if row
                    .cold_start
                    .as_ref()
                    .is_some_and(|cold| cold.write == found.write) =>
            {
                page.field("Drain", "of the node with all its pods: the same")
            }
            Some(found) => risk(page, "Drain", found, row, view),
            None => {}
        }
        for (what, date) in [
            ("certificate", &row.certificate_expiry),
            ("caBundle", &row.ca_bundle_expiry),
        ] {
            date.iter()
                .filter(|_| row.expires_soon)
                .for_each(|date| page.field("Expires", format!("its {what}, on {date}")));
        }
        row.denials
            .iter()
            .flat_map(|denials| &denials.stopped)
            .for_each(|text| page.field("Denials", text));
    }
}

fn risk(page: &mut Page, label: &str, risk: &Risk, row: &Row, view: View) {
    let condition: String = risk
        .condition
        .iter()
        .map(|condition| format!(", {condition}"))
        .collect();
    page.field(
        label,
        format!(
            "{} stop at: {}{condition}",
            if risk.certain {
                "would"
            } else {
                "unknown; it may"
            },
            risk.write
        ),
    );
    if !risk.policies.is_empty() {
        page.field("Policy", some_of(&risk.policies));
    }
    page.field("Fix", &risk.fix);
    match &risk.owner_fix {
        Some(how) => page.field("Where", how),
        None if view.is_wide => {
            let patch = shell_word(&risk.patch.to_string());
            page.unwrapped(&format!(
                "  kubectl patch {} --patch {patch}",
                names::configuration(&row.id.parent())
            ));
        }
        None => {}
    }
}

/// `others` are the webhooks that got no paragraph.
fn notes(report: &Report, others: &[&Row], view: View) -> Vec<String> {
    let mut notes = Vec::from_iter(report.unenforced.iter().map(lapses::line));
    notes.extend(guarded(&report.guarded));
    for NotJudged { name, reason, .. } in report.not_judged.iter().filter(|one| !one.ignored) {
        notes.push(format!("Not judged: {name}: {reason}."));
    }
    for stopped in &report.stopped {
        notes.push(format!(
            "Stopped: deployment {} (was {}) until {}. {}",
            stopped.deployment,
            stopped.replicas,
            stopped.until,
            names::UNDO
        ));
    }
    let count = |test: fn(&Row) -> bool| others.iter().filter(|row| test(row)).count();
    let counts = [
        (count(|row| row.state == WebhookState::Healthy), "healthy"),
        (
            count(|row| row.cold_start.is_none() && row.cold_start_unknown.is_none()),
            "safe in a cold start",
        ),
        (
            count(|row| row.cold_start_unknown.is_some()),
            "unknown in a cold start",
        ),
        (count(Row::is_at_risk), "at risk"),
        (count(|row| row.protected), "protected"),
    ];
    let counts: Vec<String> = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{count} {what}"))
        .collect();
    if !others.is_empty() && !view.is_wide {
        notes.push(format!(
            "{} not shown: {}. See -o wide.",
            plural(others.len(), "webhook"),
            counts.join(", ")
        ));
    }
    let failures = report
        .other_failures
        .iter()
        .filter(|failure| failure.ignored);
    let rows = report.webhooks.iter().filter(|row| row.ignored);
    let not_judged = report.not_judged.iter().filter(|one| one.ignored);
    let mut ignored = rows
        .map(|row| &row.id.name)
        .chain(failures.map(|failure| &failure.name))
        .chain(not_judged.map(|one| &one.name))
        .peekable();
    if ignored.peek().is_some() {
        notes.push(format!("Ignored: {}.", some_of(ignored)));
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
    if view.is_live && !report.probed && !report.webhooks.is_empty() {
        notes.push("Backends were not probed (see --probe): states go by endpoints, reports and any dry runs.".into());
    }
    notes.extend(
        report
            .warnings
            .iter()
            .map(|warning| format!("Warning: {warning}")),
    );
    notes
}
