//! The reason for each webhook's state, and what a person should do next.

use unwedge_core::admission::grade::{Blocked, Grade};
use unwedge_core::admission::lacks::Trouble;
use unwedge_core::model::{Extent, Holder, Opening, Policy, Remedy};
use unwedge_core::opening::next::Next;
use unwedge_core::outage::streak::Health;
use unwedge_core::plan::event::{Obstacle, SkipReason};
use unwedge_core::plan::write::WriteError;
use unwedge_core::status::finding::{Finding, LikelyCause};
use unwedge_kube::text::rfc3339;

use super::advice::{self, IN_DEFAULT, next_step};
use super::names;
use super::text::span;

pub fn reason(finding: &Finding, policy: &Policy) -> String {
    match (&finding.next, &finding.opening) {
        (_, Some(opening)) if finding.likely_cause == LikelyCause::Uninstalled => {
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
    if let Some(trouble) = finding.trouble.filter(|one| *one != Trouble::NoService) {
        text += &format!(": {}", names::trouble(trouble));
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
fn beside_the_probe(finding: &Finding) -> Option<String> {
    let failure = finding.failure.as_ref()?;
    if let Some(calls) = failure.proved.as_ref().filter(|_| finding.calls_fail) {
        return Some(format!(
            "{}. The API server says: {}{}. Next: {}",
            advice::meaning(finding.fault.unwrap_or(calls.fault)),
            calls.seen.text,
            advice::refused_sentence(failure),
            next_step(finding)
        ));
    }
    let report = advice::report(failure).filter(|_| finding.is_reported)?;
    Some(format!(
        "calls are reported to fail ({report}), but its backend is not down ({}), and a tenant can cause such reports. Next: unwedge check, which tries a call",
        names::probe(finding.probe.as_ref())
    ))
}

fn left_closed(finding: &Finding, why: SkipReason, policy: &Policy) -> String {
    let trouble = trouble(finding);
    let next = next_step(finding);
    let probe = names::probe(finding.probe.as_ref());
    let name = &finding.id.configuration;
    let config = names::configuration(&finding.id.parent());
    match why {
        SkipReason::Unobserved | SkipReason::NotAsked => "its backend has not been read".into(),
        SkipReason::Answers => beside_the_probe(finding).unwrap_or(probe),
        SkipReason::NoFailedCall => {
            format!("{trouble}, but no failed call has been seen. Next: {next}")
        }
        SkipReason::FailsOpen => format!(
            "it fails open without hanging, so it blocks nothing and checks nothing. Next: {next}"
        ),
        SkipReason::NothingVital if finding.likely_cause == LikelyCause::Outside => format!(
            "{trouble}. No Service has that address, so what it needs is unknown; it blocks no system write. Next: {next}; if it runs in this cluster, pass its namespace as --recovery-namespace"
        ),
        SkipReason::NothingVital => {
            format!("{trouble}, but its webhook blocks nothing vital so far. Next: {next}")
        }
        SkipReason::Protected => {
            let by = if finding.is_protected_by_annotation {
                "the annotation unwedge/remedy"
            } else {
                "--protect"
            };
            format!("{trouble}, but it is protected by {by}. Next: {next}; or lift the protection")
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
            "a webhook may have at most 64 match conditions, and it has no room for another. Next: unwedge open {name} --remedy delete, or run the agent with --remedy delete"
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
        SkipReason::RevertLoop | SkipReason::Reverted => format!(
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
