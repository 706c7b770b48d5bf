//! The line for each standing condition.

use std::net::SocketAddr;

use unwedge_core::admission::denials::{self, Concern};
use unwedge_core::admission::lacks::Trouble;
use unwedge_core::model::{
    DeploymentId, GuardState, Lookalike, Namespace, Policy, Route, WebhookId, World,
};
use unwedge_core::opening::next::Next;
use unwedge_core::outage::streak::Health;
use unwedge_core::plan::event::{Condition, Obstacle, Service, SkipReason};
use unwedge_core::plan::write::Object;
use unwedge_core::status::bypass::Bypass;
use unwedge_core::status::finding::{Finding, Subject, WebhookState};
use unwedge_core::step::Plan;
use unwedge_core::timing::RECENT;
use unwedge_kube::text::rfc3339;

use super::journal::Cause;
use super::line::{Level, Line};
use super::steps::Steps;
use super::text::{some_of, span};
use super::{advice, findings, names, steps, story};

pub const FROM_A_FILE: &str = "calls to it fail, and the API lists no configuration with it, so it comes from a file and cannot be opened";
pub const EDIT_THE_FILE: &str = "mend its backend, or take it out of the manifests that the API server's admission configuration names";

pub fn line(
    condition: &Condition,
    findings: &[Finding],
    policy: &Policy,
    world: &World,
) -> Option<Line> {
    let finding = |id: &WebhookId| findings.iter().find(|finding| finding.id == *id);
    Some(match condition {
        Condition::Failing(backend) => {
            let has_failed = |one: &&Finding| {
                one.backend == *backend && one.health == Some(Health::Down) && one.failure.is_some()
            };
            story::failing(&Vec::from_iter(findings.iter().filter(has_failed)), world)?
        }
        Condition::Unrouted(services) => Line::warn(
            "unrouted",
            format!(
                "bpf: no backends for {}",
                some_of(services.iter().map(unrouted))
            ),
        ),
        Condition::Stuck { backend, need, .. } => {
            let own = findings.iter().filter(|one| one.backend == *backend);
            let grade = |one: &&Finding| {
                let blocked = one
                    .blocked
                    .as_ref()
                    .filter(|one| one.blockage.need == *need);
                blocked.map(|blocked| (blocked.grade, one.lasted))
            };
            story::cause(own.rev().max_by_key(grade)?, world)?
        }
        Condition::Waiting { backend, need } => {
            story::waiting(findings.iter().find(|one| one.backend == *backend)?, *need)
        }
        Condition::PodKept { pod, error, .. } => Line::warn(
            "pod-kept",
            format!(
                "kept pod {}, and leaving it to the kubelet: {}",
                pod.as_ref()?,
                names::write_error(error.as_ref()?)
            ),
        ),
        Condition::DamagedLedger => Line::error("ledger-damaged", damaged_ledger()),
        Condition::Unenforced { .. } => Line::warn("not-enforced", for_a_person(condition)?),
        Condition::GaveWay(..) => Line::warn("giving-way", for_a_person(condition)?),
        Condition::AbsentNamespace(namespace) => Line::warn("namespace-absent", absent(namespace)),
        Condition::Paused { until } => Line::warn("paused", paused(*until)),
        Condition::LeftClosed { webhook, why, .. } => {
            about(finding(webhook)?, level(*why), policy, world)
        }
        Condition::Orphaned(webhook) => about(finding(webhook)?, Level::Error, policy, world),
        Condition::Twin(webhook) => Line::warn(
            "leaving",
            format!(
                "leaving: {}: another agent named {} holds it, with other flags. Next: run one agent on each node, or \
             give each its own --node-name",
                names::webhook(webhook, world),
                policy.node
            ),
        ),
        Condition::NeedsPerson { backend, why } => {
            let finding = findings
                .iter()
                .find(|one| one.backend == *backend && one.obstacle.as_ref() == Some(why))?;
            let (what, next) = findings::obstacle(finding, world)?;
            if let Obstacle::Cordoned {
                is_recent: true, ..
            } = why
            {
                return Some(Line::info(
                    "waiting",
                    format!("waiting: {what}. Next: {next}"),
                ));
            }
            let (lasted, refused) = (
                span(finding.lasted),
                advice::refusal_sentence(finding, world),
            );
            Line::error(
                "needs-you",
                format!("needs you ({lasted}): {what}{refused}. Next: {next}"),
            )
        }
        Condition::Unreachable {
            backends,
            needs_person,
        } => Line {
            level: if *needs_person {
                Level::Error
            } else {
                Level::Warn
            },
            event: "unreachable",
            text: format!(
                "unreachable: {}. Next: {}",
                findings::unreachable(backends),
                steps::network()
            ),
        },
        Condition::ControllersDown(down) => {
            let (what, next) = findings::controllers_down(down, world);
            Line::warn("controllers-down", format!("{what}. Next: {next}"))
        }
        Condition::NotRecovered(lacking) => Line::error(
            "not-recovered",
            format!(
                "not recovered: the webhook answers, but the {} Service has no backends on this node. \
             Next: kubectl -n kube-system get pods,endpointslices; then read the CNI's log",
                service(lacking)
            ),
        ),
        Condition::CannotWrite {
            object: Object::Requeue(_),
            error,
        } => Line::info(
            "problem",
            format!(
                "cannot requeue all that is stuck: {}; retrying",
                names::write_error(error.as_ref()?)
            ),
        ),
        Condition::CannotWrite { object, error } => Line::warn(
            "cannot-write",
            format!(
                "cannot write {}: {}; retrying",
                names::object(object),
                names::write_error(error.as_ref()?)
            ),
        ),
        Condition::Denials(name, _) => {
            let (concern, seen) = denials::concern(world.denials.get(name)?, policy, world)?;
            let next = match concern {
                Concern::Broken => {
                    Steps::run_to("to see whether a restart can mend it", "unwedge check")
                }
                Concern::Vital(_) => Steps::say(advice::ALLOW_IT),
                Concern::WithoutNodes => advice::find_the_write(),
            };
            Line::warn(
                "denying",
                format!(
                    "denying: {name}: {}. Next: {next}",
                    advice::by_report(&advice::concern(&concern), seen)
                ),
            )
        }
        Condition::DenialsStopped(name) => Line::info(
            "stopped-denying",
            format!(
                "stopped denying: {name} has made no such denial for {}",
                span(RECENT)
            ),
        ),
        Condition::Lookalike { kind, .. } => {
            let (what, next) = lookalike(*kind);
            Line::info(
                "leaving",
                format!(
                    "leaving: {}. Next: {next}",
                    advice::by_report(what, world.lookalikes.get(kind)?)
                ),
            )
        }
        Condition::FileBased(name) => Line::error(
            "cannot-open",
            format!("cannot-open: {name}: {FROM_A_FILE}. Next: {EDIT_THE_FILE}"),
        ),
        Condition::UnprovenScaleDowns(deployments) => {
            Line::info("leaving", format!("leaving: {}", unproven(deployments)))
        }
    })
}

/// What a condition's line says of why a backend is down, where that is more than a stage of its start.
pub fn cause(condition: &Condition, findings: &[Finding]) -> Option<Cause> {
    let finding = findings.iter().find(|one| match condition {
        Condition::LeftClosed { webhook, why, .. } => {
            one.id == *webhook && level(*why) == Level::Warn
        }
        Condition::Waiting {
            backend,
            need: None,
        }
        | Condition::NeedsPerson { backend, .. } => one.backend == *backend,
        _ => false,
    })?;
    let trouble = finding.trouble.filter(|trouble| match &finding.subject {
        Some(Subject::Workload(workload)) if *trouble == Trouble::NoPod => {
            workload.failure.is_some()
        }
        _ => !matches!(trouble, Trouble::NoPod | Trouble::NotReady),
    })?;
    Some((
        trouble,
        matches!(finding.bypass, Some(Bypass::Namespace(_))),
    ))
}

/// The lines that explain why a webhook is being opened.
pub fn against(finding: &Finding, plan: &Plan, policy: &Policy, world: &World) -> Vec<String> {
    let is_about_it = |condition: &&Condition| match condition {
        Condition::Failing(backend) | Condition::Stuck { backend, .. } => {
            *backend == finding.backend
        }
        Condition::Unrouted(_) => true,
        _ => false,
    };
    let said = plan.conditions.iter().filter(is_about_it);
    said.filter_map(|one| Some(line(one, &plan.findings, policy, world)?.text))
        .collect()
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
        Condition::GaveWay(backend, guard_state) => format!(
            "giving way: {backend} {} while its own writes to its webhooks were refused, so the guard is lifted",
            if *guard_state == GuardState::Abandoned {
                "exited"
            } else {
                "did not come up"
            }
        ),
        Condition::AbsentNamespace(namespace) => absent(namespace),
        _ => return None,
    })
}

pub fn damaged_ledger() -> String {
    let ledger = names::object(&Object::Ledger);
    format!(
        "the ledger is damaged, and is kept as it is; any pause or stopped backend in it is unknown. Next: mend the JSON in its annotation unwedge/ledger, or save it and kubectl delete {ledger}"
    )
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
    let level = if finding.state == WebhookState::Failing
        && finding.next == Next::Leave(SkipReason::Answers)
    {
        level.max(Level::Warn)
    } else {
        level
    };
    let heading = match finding.state {
        WebhookState::Healthy | WebhookState::Unknown | WebhookState::Failing => "leaving",
        other => names::state(other),
    };
    let text = format!(
        "{heading}: {}: {}",
        names::webhook(&finding.id, world),
        findings::reason(finding, policy, world)
    );
    Line {
        level,
        event: heading,
        text,
    }
}

fn level(why: SkipReason) -> Level {
    match why {
        SkipReason::FailsOpen | SkipReason::NothingVital => Level::Warn,
        SkipReason::Protected
        | SkipReason::RemedyNone
        | SkipReason::Paused
        | SkipReason::LaterRelease
        | SkipReason::Full
        | SkipReason::Refused
        | SkipReason::RevertLoop => Level::Error,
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

/// What it is, and the next step.
fn lookalike(kind: Lookalike) -> (&'static str, &'static str) {
    match kind {
        Lookalike::ConversionWebhook => (
            "a conversion webhook fails, which is not admission",
            "unwedge check",
        ),
        Lookalike::ApiService => (
            "an APIService fails, which is not admission, but keeps many programs from starting",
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
