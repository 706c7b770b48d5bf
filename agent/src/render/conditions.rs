//! The line for each standing condition.

use std::net::SocketAddr;

use unwedge_core::{
    blocking::{blockage::Blockage, needs::Need},
    contest::Defence,
    denials::{self, Concern},
    event::{Condition, Obstacle, Restraint, Service},
    finding::{Finding, State},
    lifecycle::Next,
    model::{Address, DeploymentId, Lookalike, Namespace, Route, WebhookId, World},
    policy::Policy,
    timing::RECENT,
};

use unwedge_kube::text::rfc3339;

use super::{
    advice, findings,
    line::{Level, Line},
    names,
    text::{plural, some_of, span},
};

pub fn line(
    condition: &Condition,
    findings: &[Finding],
    policy: &Policy,
    world: &World,
) -> Option<Line> {
    let finding = |id: &WebhookId| findings.iter().find(|finding| finding.id == *id);
    Some(match condition {
        Condition::Failing(name) => {
            let failure = world.failures.get(name)?;
            Line::warn(format!(
                "failing: {name}, {}: {}; the probe agrees{}",
                plural(failure.calls.count, "call"),
                failure.calls.text,
                advice::refused_sentence(failure)
            ))
        }
        Condition::Unrouted(services) => Line::warn(format!(
            "bpf: no backends for {}",
            some_of(services.iter().map(unrouted))
        )),
        Condition::Deadlock { backend, cycle } => {
            Line::warn(format!("deadlock: {}", deadlock(backend, cycle)))
        }
        Condition::Unenforced { .. } | Condition::GaveWay(..) | Condition::AbsentNamespace(_) => {
            Line::warn(for_a_person(condition)?)
        }
        Condition::Paused { until } => Line::warn(paused(*until)),
        Condition::LeftClosed { webhook, why } => {
            about(finding(webhook)?, level(*why), policy, world)
        }
        Condition::Orphaned(webhook) => about(finding(webhook)?, Level::Error, policy, world),
        Condition::Twin(webhook) => Line::warn(format!(
            "leaving: {}: another agent named {} holds it, with other flags. Next: run one agent on each node, or \
             give each its own --node-name",
            names::webhook(webhook, world),
            policy.node
        )),
        Condition::NeedsPerson { backend, why } => {
            let finding = findings
                .iter()
                .find(|one| one.backend == *backend && one.obstacle.as_ref() == Some(why))?;
            if let Obstacle::Cordoned {
                is_recent: true, ..
            } = why
            {
                return Some(Line::info(format!(
                    "waiting: {}",
                    findings::obstacle(finding)?
                )));
            }
            Line::error(format!(
                "needs you ({}): {}",
                span(finding.lasted),
                findings::obstacle(finding)?
            ))
        }
        Condition::NotRecovered(lacking) => Line::error(format!(
            "not recovered: the webhook answers, but the {} Service has no backends on this node. \
             Next: kubectl -n kube-system get pods,endpointslices, then the CNI's log",
            service(lacking)
        )),
        Condition::CannotWrite { object, error } => Line::warn(format!(
            "cannot write {}: {}; retrying",
            names::object(object),
            names::write_error(error.as_ref()?)
        )),
        Condition::Denials(name, _) => {
            let (concern, seen) = denials::concern(world.denials.get(name)?, policy, world)?;
            let next = match concern {
                Concern::Broken => "unwedge check, which says whether a restart can mend it",
                Concern::Vital(_) => advice::ALLOW_IT,
                Concern::WithoutNodes => advice::FIND_THE_WRITE,
            };
            Line::warn(format!(
                "denying: {name}: {} ({}). Next: {next}",
                advice::concern(&concern),
                seen.text
            ))
        }
        Condition::DenialsStopped(name) => Line::info(format!(
            "stopped denying: {name} has made no such denial for {}",
            span(RECENT)
        )),
        Condition::Lookalike(kind) => {
            let (what, next) = lookalike(*kind);
            Line::info(format!(
                "leaving: {what} ({}). Next: {next}",
                world.lookalikes.get(kind)?.text
            ))
        }
        Condition::FileBased(name) => Line::error(format!(
            "cannot-open: {name}: it comes from a file. Next: edit the API server's admission manifests"
        )),
        Condition::UnprovenStops(deployments) => {
            Line::info(format!("leaving: {}", unproven(deployments)))
        }
    })
}

/// The lines that explain why a webhook is being opened.
pub fn against(
    finding: &Finding,
    conditions: &[Condition],
    policy: &Policy,
    world: &World,
) -> Vec<String> {
    let is_about_it = |condition: &&Condition| match condition {
        Condition::Failing(name) => *name == finding.id.name,
        Condition::Deadlock { backend, .. } => *backend == finding.backend,
        Condition::Unrouted(_) => true,
        _ => false,
    };
    let said = conditions
        .iter()
        .filter(is_about_it)
        .filter_map(|one| line(one, &[], policy, world));
    let mut lines: Vec<String> = said.map(|line| line.text).collect();
    if finding.cycle.is_none() {
        lines.push(findings::trouble(finding));
    }
    lines
}

/// The conditions that a command prints too.
pub fn for_a_person(condition: &Condition) -> Option<String> {
    Some(match condition {
        Condition::Unenforced {
            configuration,
            is_deleted,
        } => format!(
            "not enforced: {} has been {}, by its owner or a person; nothing that it checked is enforced, for anyone, until it is back. Next, if it does not return: read its owner's log",
            names::configuration(configuration),
            if *is_deleted { "deleted" } else { "emptied" }
        ),
        Condition::GaveWay(backend, defence) => format!(
            "giving way: {backend} {} while its own writes to its webhooks were refused, so the guard is lifted",
            if *defence == Defence::Abandoned {
                "exited"
            } else {
                "did not come up"
            }
        ),
        Condition::AbsentNamespace(namespace) => absent(namespace),
        _ => return None,
    })
}

pub fn paused(until: i64) -> String {
    format!(
        "paused: no agent opens anything until {}. Undo: unwedge resume",
        rfc3339(until)
    )
}

pub fn absent(namespace: &Namespace) -> String {
    format!(
        "--recovery-namespace {namespace} does not exist, so it is not exempted: a tenant could create it"
    )
}

pub fn unproven(deployments: &[DeploymentId]) -> String {
    format!(
        "the label unwedge/stopped on {} proves nothing, since a tenant can write it. Next, only if you stopped \
         one with unwedge: unwedge close NAME, with the name that you opened",
        some_of(deployments.iter().map(ToString::to_string))
    )
}

fn about(finding: &Finding, level: Level, policy: &Policy, world: &World) -> Line {
    let level =
        if finding.state == State::Failing && finding.next == Next::Leave(Restraint::Answers) {
            level.max(Level::Warn)
        } else {
            level
        };
    let heading = match finding.state {
        State::Healthy | State::Unknown | State::Failing => "leaving",
        other => names::state(other),
    };
    let text = format!(
        "{heading}: {}: {}",
        names::webhook(&finding.id, world),
        findings::reason(finding, policy)
    );
    Line { level, text }
}

fn level(why: Restraint) -> Level {
    match why {
        Restraint::FailsOpen | Restraint::NothingVital => Level::Warn,
        Restraint::Protected
        | Restraint::RemedyNone
        | Restraint::Paused
        | Restraint::LaterRelease
        | Restraint::Full
        | Restraint::Refused
        | Restraint::Contested => Level::Error,
        _ => Level::Info,
    }
}

fn service(service: &Service) -> String {
    match service {
        Service::Api => "API".into(),
        Service::Dns => "DNS".into(),
        Service::Backend(address) => address.to_string(),
    }
}

fn unrouted((which, address, route): &(Service, SocketAddr, Route)) -> String {
    let remark = if *route == Route::NotProgrammed {
        ", not programmed"
    } else {
        ""
    };
    format!("{address} ({}{remark})", service(which))
}

pub fn deadlock(backend: &Address, cycle: &Blockage) -> String {
    let write = names::write(&cycle.write);
    match (&cycle.of, cycle.need) {
        (Some(other), _) => {
            format!("{backend} waits for {other}, and its webhook blocks what that needs: {write}")
        }
        (None, Need::Publication) => {
            format!("{backend} has no endpoints, and its own webhook blocks writing them")
        }
        (None, Need::StartUp) => format!(
            "{backend} is down, and its own webhook blocks what it may write as it starts: {write}"
        ),
        (None, need @ (Need::Api | Need::Dns)) if cycle.write.publishes_endpoints() => format!(
            "{}, and the webhook of {backend} blocks writing them",
            names::unmet(need)
        ),
        (None, need @ (Need::Api | Need::Dns | Need::Network)) => format!(
            "{}, and the webhook of {backend} blocks what that needs: {write}",
            names::unmet(need)
        ),
        (None, _) => {
            format!("{backend} is down, and its own webhook blocks what it needs: {write}")
        }
    }
}

/// What it is, and the next step.
fn lookalike(kind: Lookalike) -> (&'static str, &'static str) {
    match kind {
        Lookalike::ConversionWebhook => (
            "a conversion webhook fails, which is not admission",
            "restore the converter of that CRD",
        ),
        Lookalike::ApiService => (
            "an APIService fails, which is not admission",
            "kubectl get apiservices",
        ),
        Lookalike::AdmissionPolicy => (
            "an admission policy denies, which is no webhook",
            "kubectl get validatingadmissionpolicybindings",
        ),
        Lookalike::NamelessTimeout => (
            "a write timed out without naming a webhook",
            "unwedge check",
        ),
    }
}
