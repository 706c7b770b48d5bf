//! The lines of an outage: its first failure, its cause, what it waits for, and its end.

use unwedge_core::admission::grade::{Blocked, Grade};
use unwedge_core::admission::needs::Need;
use unwedge_core::admission::writes;
use unwedge_core::model::{Address, World};
use unwedge_core::plan::event::Recovered;
use unwedge_core::status::finding::Finding;

use super::line::Line;
use super::text::{plural, some_of, span};
use super::{advice, findings, names};

/// The findings are those of one backend's webhooks that are down, and that calls have failed for.
pub fn failing(failed: &[&Finding], world: &World) -> Option<Line> {
    let failures = || failed.iter().filter_map(|one| one.failure.as_deref());
    let webhooks = some_of(failed.iter().map(|one| names::webhook(&one.id, world)));
    let attested = failures().filter(|failure| failure.attested().is_some());
    let text = match attested.clone().max_by_key(|one| one.last_report()) {
        Some(latest) => format!(
            "failing: {webhooks}, {}: {}; the probe agrees{}",
            plural(attested.map(|failure| failure.count()).sum(), "call"),
            latest.attested()?.seen.text,
            advice::refused_sentence(latest)
        ),
        None => format!(
            "failing: {webhooks}: {}, and {}",
            findings::down(failed.first()?),
            advice::report(failures().next()?)?
        ),
    };
    Some(Line::warn("failing", text))
}

/// Why a webhook is due to be opened.
pub fn cause(finding: &Finding, world: &World) -> Option<Line> {
    let (blocked, backend) = (finding.blocked.as_ref()?, &finding.backend);
    let (write, lasted) = (names::write(&blocked.blockage.write), span(finding.lasted));
    let held = |what: String| Line::warn("down", format!("down for {lasted}: {what}"));
    Some(match blocked.grade {
        Grade::Seen | Grade::Inferred => Line::warn(
            "deadlock",
            format!("deadlock: {}", deadlock(backend, blocked, world)),
        ),
        Grade::Possible => held(format!(
            "{backend} may be waiting for a write that its webhook blocks: {write}"
        )),
        Grade::ControlPlane => held(format!(
            "the webhook of {backend} blocks a write of the control plane's own: {write}"
        )),
    })
}

pub fn deadlock(backend: &Address, Blocked { blockage, grade }: &Blocked, world: &World) -> String {
    let write = names::write(&blockage.write);
    let (blocks, to_write) = match grade {
        Grade::Seen => ("refused", "refused the write of"),
        _ => ("blocks", "blocks writing"),
    };
    if let Some(other) = &blockage.of {
        return format!(
            "{backend} waits for {other}, and its webhook {blocks} what that needs: {write}"
        );
    }
    let cluster = world.cluster();
    let (name, service) = match blockage.need {
        Need::Api => ("default/kubernetes".into(), cluster.map(|one| &one.api)),
        Need::Dns => ("DNS".into(), cluster.and_then(|one| one.dns.as_ref())),
        _ => (backend.to_string(), world.serving(backend)),
    };
    let webhook = match blockage.need {
        Need::Publication | Need::Pods | Need::StartUp | Need::Certificate => {
            "its own webhook".into()
        }
        _ => format!("the webhook of {backend}"),
    };
    match blockage.need {
        Need::Publication | Need::Api | Need::Dns
            if writes::publishes_endpoints(&blockage.write.resource) =>
        {
            let is_empty = service.is_none_or(|service| service.ready.is_empty());
            let which = if is_empty { "no" } else { "out-of-date" };
            format!("{name} has {which} endpoints, and {webhook} {to_write} them")
        }
        Need::Pods | Need::StartUp | Need::Certificate => {
            format!("{backend} is down, and {webhook} {blocks} what it needs: {write}")
        }
        need => format!(
            "{}, and {webhook} {blocks} what that needs: {write}",
            names::unmet(need)
        ),
    }
}

pub fn waiting(finding: &Finding, need: Option<Need>) -> Line {
    let backend = &finding.backend;
    let text = match (need, names::trouble(finding)) {
        (Some(Need::Api), _) => "the API server to publish itself, as it tries every 10s".into(),
        (Some(Need::Dns), _) => "DNS to have endpoints".into(),
        (Some(_), _) => "the pods of the CNI or the Service proxy".into(),
        (None, Some(trouble)) => format!("{backend} to answer: {trouble}"),
        (None, None) => format!("{backend} to answer"),
    };
    Line::info("waiting", format!("waiting for {text}"))
}

pub fn recovered(summary: &Recovered, world: &World) -> Line {
    let own = match world.service_of(&summary.backend) {
        Address::Service { name, .. } if summary.endpoints > 0 => {
            format!("{name} {}", summary.endpoints)
        }
        _ => format!("{} answers", summary.backend),
    };
    let counts = match summary.core_services {
        Some((api, Some(dns))) => format!("API {}, DNS {dns}, {own}", plural(api, "backend")),
        Some((api, None)) => format!("API {}, {own}", plural(api, "backend")),
        None => format!(
            "{} answers again, with nothing opened by this agent",
            summary.backend
        ),
    };
    let open = match summary.still_open {
        0 => "Nothing is open".to_owned(),
        open => format!("Still open: {}", plural(open, "webhook")),
    };
    let but = match summary.unenforced {
        0 => String::new(),
        count => format!(". Not enforced: {}", plural(count, "configuration")),
    };
    let took = span(summary.took);
    Line::info(
        "recovered",
        format!("recovered in {took}: {counts}. {open}{but}"),
    )
}
