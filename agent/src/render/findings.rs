//! The reason for each webhook's state, and what a person should do next.

use unwedge_core::{
    Health,
    event::{Obstacle, Restraint},
    finding::{Finding, State, Suspect},
    lifecycle::Next,
    model::{Failure, Fault, Remedy},
    phase::{Extent, Holder, Opening},
    policy::Policy,
    write::WriteError,
};
use unwedge_kube::text::rfc3339;

use super::{
    advice::{self, IN_DEFAULT, next_step},
    names,
    text::span,
};

pub fn reason(finding: &Finding, policy: &Policy) -> String {
    match (&finding.next, &finding.opening) {
        (_, Some(opening)) if finding.suspect == Suspect::Uninstalled => {
            format!(
                "{}; the Service {} does not exist. Next: {}",
                extent(opening),
                finding.backend,
                next_step(finding)
            )
        }
        (_, Some(opening)) => open(opening),
        (Next::Leave(why), None) => left_closed(finding, *why, policy),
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

pub fn trouble(finding: &Finding) -> String {
    let backend = &finding.backend;
    let down = match finding.health {
        Some(Health::Down) => format!(
            "{backend} is down ({})",
            names::probe(finding.probe.as_ref())
        ),
        _ => format!("calls to {backend} fail"),
    };
    match &finding.blocks {
        Some(write) => format!(
            "{down} and it can block a vital write ({})",
            names::write(write)
        ),
        None => down,
    }
}

/// The server's own error, and the write that met it.
fn quote(failure: &Failure) -> String {
    format!(
        "{}{}",
        failure.calls.text,
        advice::refused_sentence(failure)
    )
}

fn left_closed(finding: &Finding, why: Restraint, policy: &Policy) -> String {
    let trouble = trouble(finding);
    let next = next_step(finding);
    let probe = names::probe(finding.probe.as_ref());
    let name = &finding.id.configuration;
    let config = names::configuration(&finding.id.parent());
    match why {
        Restraint::Unobserved | Restraint::NotAsked => "its backend has not been read".into(),
        Restraint::Answers if finding.calls_fail => {
            let error = finding.failure.as_ref().map(quote).unwrap_or_default();
            let fault = finding.fault.unwrap_or_default();
            let meaning = advice::meaning(fault);
            if finding.state == State::Failing {
                format!("{meaning}. The API server says: {error}. Next: {next}")
            } else if fault.eludes_the_probe() && fault != Fault::Other {
                format!("by an Event, {meaning} ({error}). Next: unwedge check, which tries a call")
            } else {
                format!(
                    "calls are reported to fail ({error}), but its backend is not down ({probe}), and a tenant can cause such reports. Next: unwedge check, which tries a call"
                )
            }
        }
        Restraint::Answers => probe,
        Restraint::NoFailedCall => {
            format!("{trouble}, but no failed call has been seen. Next: {next}")
        }
        Restraint::FailsOpen => format!(
            "it fails open without hanging, so it blocks nothing and checks nothing. Next: {next}"
        ),
        Restraint::NothingVital if finding.suspect == Suspect::Outside => format!(
            "{trouble}. No Service has that address, so what it needs is unknown; it blocks no system write. Next: {next}; if it runs in this cluster, pass its namespace as --recovery-namespace"
        ),
        Restraint::NothingVital => format!("{trouble}, but it blocks nothing vital. Next: {next}"),
        Restraint::Protected => {
            let by = if finding.is_protected_by_annotation {
                "the annotation unwedge/remedy"
            } else {
                "--protect"
            };
            format!("{trouble}, but it is protected by {by}. Next: {next}; or lift the protection")
        }
        Restraint::JustClosed | Restraint::BackingOff | Restraint::AwaitsGuard => trouble,
        Restraint::NotYetStuck => {
            format!(
                "{trouble}; it may be a restart. Next: wait; it is opened after {} of this",
                span(policy.hold)
            )
        }
        Restraint::RemedyNone => {
            format!("{trouble}; would open it, but the remedy is none. Next: unwedge open {name}")
        }
        Restraint::Paused => {
            format!("{trouble}; would open it, but the agents are paused. Next: unwedge resume")
        }
        Restraint::Full => format!(
            "a webhook may have at most 64 match conditions, and it has no room for another. Next: unwedge open {name} --remedy delete, or run the agent with --remedy delete"
        ),
        Restraint::LaterRelease => {
            "a later release of unwedge manages it. Next: upgrade this agent".into()
        }
        Restraint::Refused => {
            let cause = finding
                .refusal
                .as_ref()
                .map(names::write_error)
                .unwrap_or_default();
            if let Some(WriteError::NotAdmitted { policy, .. }) = &finding.refusal {
                return match policy {
                    Some(name) => format!(
                        "the admission policy {name} refuses the change, which may pass; retrying every few seconds. It says: {cause}. Next, if that lasts: kubectl get validatingadmissionpolicy {name}, and delete its binding"
                    ),
                    None => format!("{cause}; that may pass, so it is retried every few seconds"),
                };
            }
            match policy.remedy {
                Remedy::Delete => format!(
                    "{cause}. Next: save and delete it by hand: kubectl get -o yaml {config}"
                ),
                _ => format!(
                    "{cause}. Next: unwedge open {name} --remedy delete, or run the agent with --remedy delete"
                ),
            }
        }
        Restraint::Contested | Restraint::Reverted => format!(
            "the owner of {config}, or a person, keeps reverting it; retrying once a minute. Next: unwedge open \
             {name} --stop-backend, or pause the owner (GitOps self-heal; Kyverno's --autoUpdateWebhooks=false)"
        ),
    }
}

pub fn obstacle(finding: &Finding) -> Option<String> {
    let backend = &finding.backend;
    Some(match finding.obstacle.as_ref()? {
        Obstacle::Cordoned {
            node,
            is_only_node,
            is_recent,
        } => {
            let when = if *is_recent {
                ", once the drain or the upgrade is over"
            } else {
                ""
            };
            let which = if *is_only_node {
                ", the only node, is cordoned"
            } else {
                " is cordoned and no other node is schedulable"
            };
            format!("{node}{which}, so {backend} cannot start. Next{when}: kubectl uncordon {node}")
        }
        Obstacle::ScaledToZero => format!(
            "{backend} is scaled to 0. Next: unwedge close {} if unwedge stopped it, else kubectl -n {} scale",
            finding.id.configuration,
            finding.namespace.as_ref()?
        ),
        Obstacle::BackendInDefault => format!("{backend} stays blocked. Next: {IN_DEFAULT}"),
        Obstacle::Undialable(why) => {
            format!(
                "{backend} {}. Next: correct the Service or the webhook's clientConfig",
                names::undialable(*why)
            )
        }
        Obstacle::NoNode => format!("{backend} has no node to run on. Next: add a worker node"),
        Obstacle::NoEndpoints => format!(
            "{backend} still has no endpoints. Next: {}; if it needs another namespace, pass that as --recovery-namespace",
            next_step(finding)
        ),
        Obstacle::Missing(need) => format!(
            "{backend} stays open, as {}. Next: unwedge check",
            names::unmet(*need)
        ),
        Obstacle::Unreachable => format!(
            "{backend} still fails from this node: {}. Next: {}",
            advice::meaning(finding.fault.unwrap_or_default()),
            next_step(finding)
        ),
    })
}
