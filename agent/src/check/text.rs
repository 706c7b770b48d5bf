//! `check` for people: the verdict, then each failing backend with the root cause first, then the risks, and
//! the rest in one line.

use std::collections::BTreeMap;
use std::time::Duration;

use unwedge_core::admission::lacks::Trouble;
use unwedge_core::model::{Fault, World};
use unwedge_core::opening::next::Next;
use unwedge_core::plan::event::SkipReason;
use unwedge_core::status::finding::{Finding, WebhookState};
use unwedge_daemon::log::text::{plural, some_of, span};
use unwedge_daemon::log::{findings, names, story};

use super::assessment::{Report, Risk, Row};
use super::examined::Examined;
use super::paragraph::{BAD, DOUBTFUL, GOOD, PLAIN, Page};
use super::table;
use super::triage::{Case, triage};
use crate::output::shell_word;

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
    for case in &cases {
        trouble(&mut page, case, &cases, &rows, &examined.world);
    }
    let mut others = Vec::new();
    for (backend, rows) in by_backend(&rows) {
        // During an outage, what else might go wrong can wait.
        let is_noteworthy =
            rows.iter().any(|row| is_noteworthy(row, view)) && (cases.is_empty() || view.is_wide);
        if is_noteworthy || view.is_narrowed {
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
    let now = if view.is_live {
        "Nothing is seen to fail. "
    } else {
        ""
    };
    match cases.first() {
        Some(_) if open == troubled => page.heading(BAD, &format!("OPEN: {open} of {total}.")),
        Some(worst) if waiting > 0 => {
            let others = plural(waiting, "other backend");
            page.heading(
                BAD,
                &format!(
                    "FAILING: {troubled} of {total}. Start with {}; it holds up {others}.",
                    worst.backend
                ),
            )
        }
        Some(_) => page.heading(BAD, &format!("FAILING: {} of {total}.", troubled - open)),
        None if !report.stopped.is_empty() => {
            page.heading(BAD, "STOPPED: a backend has been scaled to 0.")
        }
        None if report.webhooks.is_empty() => {
            page.heading(GOOD, "OK: there are no admission webhooks.")
        }
        None if at_risk > 0 => {
            page.heading(DOUBTFUL, &format!("AT RISK: {at_risk} of {total}. {now}"))
        }
        None => page.heading(GOOD, &format!("OK: no risk is found in {total}. {now}")),
    }
}

fn trouble(page: &mut Page, case: &Case, cases: &[Case], rows: &[&Row], world: &World) {
    let row_of = |finding: &Finding| rows.iter().find(|row| row.id == finding.id);
    let Some((finding, row)) = case
        .findings
        .first()
        .and_then(|first| Some((*first, row_of(first)?)))
    else {
        return;
    };
    let is_deadlocked = row.state == WebhookState::Failing && case.is_deadlocked();
    page.heading(
        BAD,
        &format!(
            "{}: {}",
            case.backend,
            if is_deadlocked {
                "deadlock"
            } else {
                names::state(row.state)
            }
        ),
    );
    if let Some(opening) = &finding.opening {
        page.field(
            "Open",
            format!("{}. {}", findings::open(opening), names::UNDO),
        );
    }
    let deadlock = finding.deadlock().filter(|_| finding.opening.is_none());
    let deadlock = deadlock.map(|deadlock| story::deadlock(case.backend, deadlock, world));
    let partners = some_of(case.partners.iter().map(ToString::to_string));
    let mutual = (!partners.is_empty()).then(|| format!("it and {partners} wait for each other"));
    let deadlock = mutual.or(deadlock);
    // A deadlock says that itself.
    let fault = row
        .cause
        .clone()
        .filter(|_| deadlock.is_none() || finding.fault != Some(Fault::NoEndpoints));
    let trouble = finding
        .trouble
        .filter(|one| deadlock.is_none() && *one != Trouble::NoService);
    let trouble = trouble.map(|trouble| names::trouble(trouble).to_owned());
    let causes: Vec<String> = fault.into_iter().chain(trouble).chain(deadlock).collect();
    if !causes.is_empty() {
        page.field("Cause", causes.join("; "));
    }
    let opening = opening_command(case, cases)
        .filter(|_| finding.opening.is_none() && (is_deadlocked || finding.deadlock().is_some()));
    match (findings::obstacle(finding), opening, &row.next) {
        (Some(obstacle), ..) => page.field("Needs you", obstacle),
        (None, Some(command), _) if !row.protected => page.field("Next", command),
        (None, _, Some(next)) => page.field("Next", next),
        (None, _, None) => {}
    }
    for (label, text) in [
        ("Error", &row.error),
        ("Refused", &row.refused),
        ("Agent", &agent(finding, row)),
    ] {
        text.iter().for_each(|text| page.field(label, text));
    }
    page.field(
        "Webhooks",
        some_of(case.findings.iter().map(|finding| &finding.id.name)),
    );
    if !case.consequences.is_empty() {
        page.field(
            "Holds up",
            some_of(
                case.consequences
                    .iter()
                    .map(|case| case.backend.to_string()),
            ),
        );
    }
}

/// It names every configuration of the deadlock, since one that stays closed would hide the others.
fn opening_command(case: &Case, cases: &[Case]) -> Option<String> {
    let involved = cases
        .iter()
        .filter(|other| other.backend == case.backend || case.partners.contains(&other.backend));
    let blocking = involved
        .flat_map(|other| &other.findings)
        .filter(|finding| finding.blocked.is_some() || !case.partners.is_empty());
    let mut names: Vec<&str> = Vec::new();
    for name in blocking.map(|finding| finding.id.configuration.as_str()) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    (!names.is_empty()).then(|| {
        format!(
            "unwedge open {}, and later unwedge close --all",
            names.join(" ")
        )
    })
}

fn agent(finding: &Finding, row: &Row) -> Option<String> {
    Some(match (&finding.next, row.agent_would, row.hold_seconds) {
        (_, Some(remedy), Some(0)) => format!("would open it at once, with remedy {remedy}"),
        (_, Some(remedy), Some(hold)) => format!(
            "would open it, with remedy {remedy}, once it has failed for {}",
            span(Duration::from_secs(hold))
        ),
        (_, Some(_), None) => "would close it".into(),
        (Next::Leave(_), ..) if row.protected => "would not open it: it is protected".into(),
        (Next::Leave(SkipReason::Paused), ..) => "would open it, but is paused".into(),
        (Next::Leave(SkipReason::RemedyNone), ..) => "would open it, but for --remedy none".into(),
        (Next::Leave(SkipReason::NoFailedCall), ..) => "waits until a call to it has failed".into(),
        (Next::Leave(SkipReason::NothingVital | SkipReason::FailsOpen), ..) => {
            "would leave it closed: it blocks nothing vital".into()
        }
        _ => return None,
    })
}

/// The worst first.
fn by_backend<'a>(rows: &[&'a Row]) -> impl Iterator<Item = (&'a str, Vec<&'a Row>)> {
    let mut groups: BTreeMap<(bool, bool, &str), Vec<&Row>> = BTreeMap::new();
    for row in rows {
        let any = |test: fn(&Row) -> bool| {
            rows.iter()
                .any(|other| other.backend == row.backend && test(other))
        };
        groups
            .entry((
                !any(Row::would_deadlock),
                !any(Row::is_at_risk),
                &row.backend,
            ))
            .or_default()
            .push(row);
    }
    groups
        .into_iter()
        .map(|((.., backend), rows)| (backend, rows))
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
    let mut notes = Vec::new();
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
    let mut ignored = report
        .webhooks
        .iter()
        .filter(|row| row.ignored)
        .map(|row| &row.id.name)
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
        notes.push("Backends were not probed (see --probe): states go by endpoints, and by reports of failed calls.".into());
    }
    notes.extend(
        report
            .warnings
            .iter()
            .map(|warning| format!("Warning: {warning}")),
    );
    notes
}
