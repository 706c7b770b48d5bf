//! The paragraphs of `check` on what is failing now.

use std::time::Duration;

use unwedge_core::model::Fault;
use unwedge_core::opening::next::Next;
use unwedge_core::plan::event::SkipReason;
use unwedge_core::status::finding::{Finding, WebhookState};
use unwedge_core::status::network;
use unwedge_daemon::log::steps::{self, Steps};
use unwedge_daemon::log::text::{some_of, span};
use unwedge_daemon::log::{findings, names, story};

use super::assessment::Row;
use super::examined::Examined;
use super::other_failures::OtherFailure;
use super::paragraph::{BAD, Page};
use super::triage::Case;

/// Deadlocks come first, as they may be why the network is down.
pub fn backends(page: &mut Page, cases: &[Case], rows: &[&Row], examined: &Examined) {
    let unreachable = network::unreachable(&examined.findings);
    let is_unreachable = |case: &&Case| {
        unreachable
            .iter()
            .any(|one| one.backend == *case.backend && one.opening.is_none())
    };
    let (deadlocked, others): (Vec<&Case>, Vec<&Case>) =
        cases.iter().partition(|case| case.is_deadlocked());
    for case in deadlocked {
        backend(page, case, cases, rows, examined);
    }
    if others.iter().any(is_unreachable) {
        page.heading(BAD, "the network: failing");
        page.field(
            "Cause",
            findings::unreachable(&network::backends(&unreachable)),
        );
        page.steps(&steps::network());
        let mut errors = rows
            .iter()
            .filter(|row| unreachable.iter().any(|one| one.id == row.id));
        errors
            .find_map(|row| row.error.as_ref())
            .iter()
            .for_each(|error| page.field("Error", error));
        page.field(
            "Webhooks",
            some_of(unreachable.iter().map(|one| &one.id.name)),
        );
    }
    for case in others.into_iter().filter(|case| !is_unreachable(case)) {
        backend(page, case, cases, rows, examined);
    }
}

pub fn other_failure(page: &mut Page, failure: &OtherFailure) {
    let state = if failure.certain {
        "failing"
    } else {
        "unknown"
    };
    page.heading(BAD, &format!("{} {}: {state}", failure.kind, failure.name));
    page.field("Cause", &failure.cause);
    page.steps(&failure.next);
}

fn backend(page: &mut Page, case: &Case, cases: &[Case], rows: &[&Row], examined: &Examined) {
    let world = &examined.world;
    let row_of = |finding: &Finding| rows.iter().find(|row| row.id == finding.id);
    let Some((finding, row)) = case
        .findings
        .first()
        .and_then(|first| Some((*first, row_of(first)?)))
    else {
        return;
    };
    let is_deadlocked = row.state == WebhookState::Failing && case.is_deadlocked();
    let state = if is_deadlocked {
        "deadlock"
    } else {
        names::state(row.state)
    };
    page.heading(BAD, &format!("{}: {state}", case.backend));
    if let Some(opening) = &finding.opening {
        page.field(
            "Open",
            format!("{}. {}", findings::open(opening), names::UNDO),
        );
    }
    if let Some(need) = finding.missing.filter(|_| finding.opening.is_some()) {
        page.field("Waiting", names::unmet(need));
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
    let causes: Vec<String> = fault.into_iter().chain(deadlock).collect();
    if !causes.is_empty() {
        page.field("Cause", causes.join("; "));
    }
    let is_to_open = finding.opening.is_none()
        && !row.protected
        && (is_deadlocked || finding.deadlock().is_some());
    let mut next = opening_command(case, cases)
        .filter(|_| is_to_open)
        .or(row.next.clone());
    if let Some((what, steps)) = findings::obstacle(finding, world) {
        page.field("Needs you", what);
        next = Some(steps);
    }
    let mut agent = agent(finding, row);
    if examined.lacks_rbac && (is_to_open || row.hold_seconds.is_some()) {
        agent = Some("none can open it, since the ClusterRole unwedge does not exist".into());
        next = Some(next.unwrap_or_default().then(steps::rescue()));
    }
    next.iter().for_each(|next| page.steps(next));
    let refusing = case
        .findings
        .iter()
        .filter(|one| one.refuses_writes && one.opening.is_none());
    let blocks = names::resources(refusing.filter_map(|one| Some(world.webhook(&one.id)?.webhook)));
    let blocks = (!blocks.is_empty()).then(|| format!("the writes to {blocks} that it checks"));
    for (label, text) in [
        ("Error", &row.error),
        ("Blocks", &blocks),
        ("Refused", &row.refused),
        ("Agent", &agent),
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
fn opening_command(case: &Case, cases: &[Case]) -> Option<Steps> {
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
        Steps::run(format!("unwedge open {}", names.join(" ")))
            .then(Steps::run_to("once it answers", "unwedge close --all"))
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
