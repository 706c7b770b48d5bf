//! The reason for each webhook's state, and what a person should do next.

use unwedge_core::admission::grade::{Blocked, Grade};
use unwedge_core::model::{
    Address, CONTROLLER_MANAGER, Extent, Holder, Opening, Policy, Remedy, World,
};
use unwedge_core::opening::next::Next;
use unwedge_core::outage::streak::Health;
use unwedge_core::plan::event::{ControllersDown, Obstacle, Sign, SkipReason};
use unwedge_core::plan::write::WriteError;
use unwedge_core::status::finding::Finding;
use unwedge_kube::text::rfc3339;

use super::steps::{self, Steps};
use super::text::{some_of, span};
use super::{advice, names};

pub fn reason(finding: &Finding, policy: &Policy, world: &World) -> String {
    match (&finding.next, &finding.opening) {
        (_, Some(opening)) if finding.is_orphaned => {
            format!(
                "{}; the Service {} does not exist. Next: {}",
                extent(opening),
                finding.backend,
                steps::next(finding, world)
            )
        }
        (_, Some(opening)) => open(opening),
        (Next::Leave(why), None) => left_closed(finding, *why, policy, world),
        (next, None) => {
            let remedy = next.wanted().map_or(policy.remedy, Opening::remedy);
            format!(
                "{}; an agent would open it, with remedy {}",
                trouble(finding),
                names::remedy(remedy)
            )
        }
    }
}

fn extent(opening: &Opening) -> &'static str {
    match opening.extent {
        Extent::Delete => "deleted, with a backup",
        Extent::Drop => "skipped by everyone",
        Extent::Exempt(_) => "skipped by recovery writes only",
    }
}

pub fn open(opening: &Opening) -> String {
    let extent = extent(opening);
    match &opening.holder {
        Holder::Person { until, .. } => format!("{extent}, by hand until {}", rfc3339(*until)),
        Holder::Agent(node) => format!("{extent}, held by {node}"),
        Holder::Nobody => format!("{extent}, with no record"),
        Holder::LaterRelease => "by a later release of unwedge. Next: upgrade this agent".into(),
    }
}

pub fn down(finding: &Finding) -> String {
    let backend = &finding.backend;
    match finding.health {
        Some(Health::Down) => format!(
            "{backend} is down ({})",
            names::probe(finding.probe.as_ref())
        ),
        _ => format!("calls to {backend} fail"),
    }
}

/// What is wrong with its backend, and what it blocks.
fn trouble(finding: &Finding) -> String {
    let mut text = down(finding);
    if let Some(trouble) = names::trouble(finding) {
        text += &format!(": {trouble}");
    }
    if let Some(Blocked { blockage, grade }) = &finding.blocked {
        let what = match grade {
            Grade::Seen => "refused a write that it needs",
            Grade::Inferred => "blocks a write that it needs",
            Grade::Possible => "blocks a write that it may be waiting for",
            Grade::ControlPlane => "blocks a write of the control plane's own",
        };
        text += &format!(
            ", and its webhook {what} ({})",
            names::write(&blockage.write)
        );
    }
    text
}

/// Calls are said to fail, and the probe does not agree.
fn beside_the_probe(finding: &Finding, world: &World) -> Option<String> {
    let failure = finding.failure.as_ref()?;
    if let Some(calls) = failure.proved.as_ref().filter(|_| finding.calls_fail) {
        return Some(format!(
            "{}. Error: {}{}. Next: {}",
            advice::meaning(finding.fault.unwrap_or(calls.fault)),
            calls.seen.text,
            advice::refusal_sentence(finding, world),
            steps::next(finding, world)
        ));
    }
    let report = advice::report(failure).filter(|_| finding.is_reported)?;
    Some(format!(
        "calls are reported to fail ({report}), but its backend is not down ({}), and a tenant can cause such reports. Next: to try a call: unwedge check",
        names::probe(finding.probe.as_ref())
    ))
}

fn left_closed(finding: &Finding, why: SkipReason, policy: &Policy, world: &World) -> String {
    let trouble = trouble(finding);
    let (refused, next) = (
        advice::refusal_sentence(finding, world),
        steps::next(finding, world),
    );
    let probe = names::probe(finding.probe.as_ref());
    let name = &finding.id.configuration;
    let config = names::configuration(&finding.id.parent());
    let delete = steps::delete(name).then(Steps::say("or run the agent with --remedy delete"));
    match why {
        SkipReason::Unobserved | SkipReason::NotAsked => "its backend has not been read".into(),
        SkipReason::Answers => beside_the_probe(finding, world).unwrap_or(probe),
        SkipReason::NoFailedCall => {
            format!("{trouble}, but no failed call has been seen. Next: {next}")
        }
        SkipReason::FailsOpen => format!(
            "{trouble}. It fails open before any caller gives up, so it blocks nothing and checks nothing. Next: {next}"
        ),
        SkipReason::NothingVital if finding.namespace.is_none() && !finding.is_orphaned => format!(
            "{trouble}. No Service has that address, so what it needs is unknown; it blocks no system write{refused}. Next: {next}"
        ),
        SkipReason::NothingVital => {
            format!("{trouble}, but its webhook blocks nothing vital so far{refused}. Next: {next}")
        }
        SkipReason::Protected => {
            let by = if finding.is_protected_by_annotation {
                "the annotation unwedge/remedy"
            } else {
                "--protect"
            };
            format!(
                "{trouble}, but it is protected by {by}{refused}. Next: {next}; or lift the protection"
            )
        }
        SkipReason::JustClosed | SkipReason::BackingOff | SkipReason::AwaitsGuard => trouble,
        SkipReason::NotYetStuck => {
            let guess = match finding.deadlock() {
                Some(_) => "",
                None => "; it may be a restart",
            };
            format!(
                "{trouble}{guess}. Next: wait; it is opened after {} of this",
                span(policy.hold)
            )
        }
        SkipReason::RemedyNone => {
            format!("{trouble}; would open it, but the remedy is none. Next: unwedge open {name}")
        }
        SkipReason::Paused => {
            format!("{trouble}; would open it, but the agents are paused. Next: unwedge resume")
        }
        SkipReason::Full => format!(
            "a webhook may have at most 64 match conditions, and it has no room for another. Next: {delete}"
        ),
        SkipReason::LaterRelease => {
            "a later release of unwedge manages it. Next: upgrade this agent".into()
        }
        SkipReason::Refused => {
            let cause = finding
                .refusal
                .as_ref()
                .map(names::write_error)
                .unwrap_or_default();
            if let Some(WriteError::NotAdmitted { policy, .. }) = &finding.refusal {
                return match policy {
                    Some(name) => format!(
                        "the admission policy {name} refuses the change, which may pass; retrying every few seconds. It says: {cause}. Next: if that lasts, find its binding and delete that: kubectl get validatingadmissionpolicybindings"
                    ),
                    None => format!("{cause}; that may pass, so it is retried every few seconds"),
                };
            }
            match policy.remedy {
                Remedy::Delete => format!(
                    "{cause}. Next: save it: kubectl get -o yaml {config}; then delete it by hand"
                ),
                _ => format!("{cause}. Next: {delete}"),
            }
        }
        SkipReason::RevertLoop | SkipReason::Reverted => format!(
            "the owner of {config}, or a person, keeps reverting it; retrying once a minute. Next: {}",
            steps::stop_the_owner(name)
        ),
    }
}

/// Why opening is not enough, and what to do.
pub fn obstacle(finding: &Finding, world: &World) -> Option<(String, Steps)> {
    let (backend, obstacle) = (&finding.backend, finding.obstacle.as_ref()?);
    let next = steps::next(finding, world);
    let (what, next) = match obstacle {
        Obstacle::Cordoned {
            node,
            is_only_node,
            is_recent,
        } => {
            let when = if *is_recent {
                "once the drain or the upgrade is over"
            } else {
                ""
            };
            let which = if *is_only_node {
                ", the only node, is cordoned"
            } else {
                " is cordoned and no other node is schedulable"
            };
            return Some((
                format!("{node}{which}, so {backend} cannot start"),
                Steps::run_to(when, format!("kubectl uncordon {node}")),
            ));
        }
        Obstacle::ScaledToZero => ("is scaled to 0".into(), next),
        Obstacle::BackendInDefault => ("stays blocked".into(), next),
        Obstacle::Undialable(why) => (names::undialable(*why).into(), next),
        Obstacle::NoNode => (
            "has no node to run on".into(),
            Steps::say("add a worker node"),
        ),
        Obstacle::NoEndpoints => {
            let trouble = names::trouble(finding).map(|trouble| format!(": {trouble}"));
            (
                format!("still has no endpoints{}", trouble.unwrap_or_default()),
                next,
            )
        }
        Obstacle::Missing(need) => (
            format!("stays open, as {}", names::unmet(*need)),
            steps::look_at(*need, finding),
        ),
        Obstacle::Unreachable => (
            format!(
                "still fails from this node: {}",
                advice::meaning(finding.fault.unwrap_or_default())
            ),
            next,
        ),
    };
    Some((format!("{backend} {what}"), next))
}

/// Several backends are ready, and none can be reached.
pub fn unreachable(backends: &[Address]) -> String {
    format!(
        "{} backends have ready endpoints and cannot be reached, which points at the network or their nodes: {}",
        backends.len(),
        some_of(backends.iter().map(ToString::to_string))
    )
}

/// What is down and why, and what to do.
pub fn controllers_down(down: &ControllersDown, world: &World) -> (String, Steps) {
    let who = match down.names[..] {
        [CONTROLLER_MANAGER] => "the controller manager",
        [_] => "the scheduler",
        _ => "the controller manager, like the scheduler,",
    };
    let state = match down.sign {
        Sign::LeaseLapsed => "is down: it has let its Lease run out",
        Sign::TokenRefused => "is down: its tokens were refused, and it exits without them",
        Sign::None => "may be down: it exits if it starts and gets no tokens",
    };
    match &down.cause {
        Some((webhook, write)) => (
            format!(
                "{who} {state}. The failing webhook {} blocks what it needs: {}",
                names::webhook(webhook, world),
                names::write(write)
            ),
            Steps::run_to(
                "unless an agent opens it",
                format!("unwedge open {}", webhook.configuration),
            ),
        ),
        None => (
            format!("{who} {state}"),
            Steps::run_to(
                "find its pod, and read its log",
                "kubectl -n kube-system get pods -o wide",
            ),
        ),
    }
}
