//! What the agent says of itself: its start, its connection, and background jobs that fail.

use std::fmt::Display;
use std::net::SocketAddr;
use std::time::Duration;
use unwedge_core::timing::SETTLE;

use unwedge_core::model::{Policy, Source, World, seconds_between};
use unwedge_core::status::finding::Finding;

use unwedge_kube::text::rfc3339;
use unwedge_kube::{ApiError, Connection};

use super::line::Line;
use super::text::{plural, span};
use super::{names, steps};
use crate::permissions::Ability;

/// Each has at most one problem at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    AuditLog,
    Backend,
    Cluster,
    Credential,
    Deployments,
    Events,
    Guard,
    Heartbeat,
    History,
    Log,
    Maps,
    Metrics,
    Namespace,
    OwnEvents,
    Permissions,
    Rbac,
    SelfTest,
    Watch,
    Workloads,
}

impl Job {
    /// While it fails, a deadlock could go unnoticed.
    pub fn is_for_seeing(self) -> bool {
        matches!(
            self,
            Self::Backend
                | Self::Cluster
                | Self::Events
                | Self::Namespace
                | Self::Watch
                | Self::Workloads
        )
    }

    pub fn reading(source: &Source) -> Self {
        match source {
            Source::Cluster | Source::Node(_) | Source::Leaders | Source::ApiServices => {
                Self::Cluster
            }
            Source::Backend(_) | Source::Probe(_) | Source::Host(_) => Self::Backend,
            Source::Workloads(..) | Source::Pods(_) => Self::Workloads,
            Source::Guard => Self::Guard,
            Source::Namespace(_) => Self::Namespace,
            Source::Route(_) => Self::Maps,
            Source::Deployments(_) => Self::Deployments,
            Source::Grants | Source::Rules(..) => Self::Rbac,
        }
    }
}

pub fn failed(job: Job, cause: &dyn Display) -> Line {
    let what = match job {
        Job::Log => return Line::info("problem", format!("{cause}; going by Events")),
        Job::Maps => return Line::info("problem", format!("bpf: {cause}; going by the API alone")),
        Job::Heartbeat => {
            return Line::info(
                "problem",
                format!("cannot renew its Lease: {cause}; unwedge status will show it as silent"),
            );
        }
        Job::History => {
            return Line::info(
                "problem",
                format!("cannot write the history: {cause}; retrying"),
            );
        }

        Job::OwnEvents => return Line::info("problem", format!("cannot send an Event: {cause}")),
        Job::AuditLog => "follow the audit log",
        Job::Backend => "read a backend",
        Job::Cluster => "read the cluster's state",
        Job::Credential => "read the credential",
        Job::Deployments => "read Deployments",
        Job::Events => "read Events",
        Job::Metrics => "serve metrics",
        Job::Namespace => "read a namespace",
        Job::Permissions | Job::SelfTest => "test the permissions",
        Job::Rbac => "read RBAC",
        Job::Watch => "watch",
        Job::Workloads => "read workloads",
        Job::Guard => "read the guard",
    };
    Line::warn("problem", format!("cannot {what}: {cause}; retrying"))
}

pub const HISTORY_OVERFLOW: &str = "some openings, which do not fit in the history; unwedge report will not count what passed through them";

pub const EVENT_OVERFLOW: &str =
    "some of its Events, since too many are waiting to be sent; this log has them all";

pub fn unsearched(namespace: &dyn Display, cause: &dyn Display) -> String {
    format!("requeueing what is stuck in {namespace}, which cannot be listed: {cause}")
}

pub fn skipped(what: &str) -> Line {
    Line::info("skipped", format!("skipped: {what}"))
}

/// `offset` is how many milliseconds the API server's clock is ahead.
pub fn wrong_clock(offset: i64) -> Option<Line> {
    let error = Duration::from_millis(offset.unsigned_abs());
    let side = if offset > 0 { "behind" } else { "ahead of" };
    let text = format!(
        "this node's clock is {} {side} the API server's, so the agent goes by the server's. Next: check the time sync of both",
        span(error)
    );
    (error >= SETTLE).then(|| Line::warn("clock", text))
}

pub fn cannot_serve(address: SocketAddr, cause: &dyn Display) -> Line {
    Line::warn(
        "problem",
        format!("cannot serve metrics on {address}: {cause}; retrying"),
    )
}

pub fn missing_permissions(missing: &[String]) -> Line {
    Line::error(
        "permissions-missing",
        format!(
            "permissions missing: {}. Next: apply the RBAC that came with this agent's patch or manifests; {}",
            missing.join(", "),
            steps::rescue()
        ),
    )
}

pub fn missing_abilities(lacks: &[(Ability, String)]) -> Line {
    let permissions: Vec<&str> = lacks
        .iter()
        .map(|(_, permission)| permission.as_str())
        .collect();
    let mut abilities: Vec<&str> = lacks
        .iter()
        .map(|(ability, _)| match ability {
            Ability::ReadRbac => "find a CNI outside kube-system",
            Ability::ReadPods => "see pods",
            Ability::Report => "show itself to unwedge status",
            Ability::History => "keep the history",
            Ability::RequeueDeployments => "requeue Deployments",
            Ability::ReadNeeds => "see what a backend may write, and whether the controllers run",
            Ability::ReadCauses => "name a pending claim or an unavailable APIService",
            Ability::RestartPods | Ability::TryPods => "replace crash-looping pods",
            Ability::Guard => "hold an opening against its owner",
        })
        .collect();
    abilities.dedup();
    Line::warn(
        "permissions-missing",
        format!(
            "optional permissions missing: {}. It still opens and closes, but cannot {}. Next: apply this release's RBAC",
            permissions.join(", "),
            abilities.join(", or ")
        ),
    )
}

fn time_left(expiry: i64, now: i64) -> String {
    let left = seconds_between(now, expiry);
    match left.as_secs() / 86_400 {
        0 => span(left),
        days => plural(days.try_into().unwrap_or(usize::MAX), "day"),
    }
}

pub fn expires_soon(expiry: i64, now: i64) -> Line {
    Line::warn(
        "credential-expires",
        format!(
            "the credential expires in {}, on {}. Next: read the issuer's log, or mint a new one with unwedge talos-patch --secrets",
            time_left(expiry, now),
            rfc3339(expiry)
        ),
    )
}

/// Tells one cause of being unable to list from another, so that each is printed once.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unreadable {
    Away,
    Unissued,
    /// Each fault of a file is news, and only its message tells them apart.
    Credentials(String),
    Rejected,
    Tls,
    Timeout,
    Reply,
    Status,
}

/// `is_starting` means that the issuer may not have written the first credential yet.
pub fn unreadable(error: &ApiError, is_starting: bool) -> (Unreadable, Line) {
    let cause = match error {
        ApiError::Credentials(cause) if is_starting && cause.is_unreadable_file() => {
            Unreadable::Unissued
        }
        ApiError::Connect { .. } | ApiError::Broken(_) => Unreadable::Away,
        ApiError::Credentials(cause) => Unreadable::Credentials(cause.to_string()),
        ApiError::Unauthorized => Unreadable::Rejected,
        ApiError::Tls { .. } => Unreadable::Tls,
        ApiError::Timeout => Unreadable::Timeout,
        ApiError::Reply(_) | ApiError::TooLarge(_) => Unreadable::Reply,
        _ => Unreadable::Status,
    };
    let line = match cause {
        Unreadable::Unissued => Line::info(
            "waiting-for-api",
            format!("waiting for the credential: {error}"),
        ),
        Unreadable::Away => Line::info(
            "waiting-for-api",
            format!("waiting for the API server: {error}"),
        ),
        _ if error.is_disconnection() => Line::error("problem", format!("{error}; retrying")),
        _ => Line::warn(
            "problem",
            format!("cannot list webhook configurations: {error}; retrying"),
        ),
    };
    (cause, line)
}

pub fn starting(policy: &Policy, connection: Option<Connection>, now: i64) -> Line {
    let version = env!("CARGO_PKG_VERSION");
    let mut text = format!(
        "unwedge {version} on {}, remedy {}",
        policy.node,
        names::remedy(policy.remedy)
    );
    if let Some(Connection { server, expiry, .. }) = connection {
        if let Some(expiry) = expiry.filter(|expiry| *expiry > now) {
            text += &format!(", credential valid for {}", time_left(expiry, now));
        }
        text += &format!("; waiting for {server}");
    }
    Line::info("started", text)
}

pub fn ready(
    server_version: Option<&str>,
    has_all_permissions: bool,
    is_read_only: bool,
    world: &World,
    findings: &[Finding],
) -> Line {
    let limit = if is_read_only {
        " for watching"
    } else if has_all_permissions {
        ""
    } else {
        " for opening"
    };
    let fail_closed = world
        .webhooks()
        .filter(|placed| placed.webhook.fails_closed())
        .count();
    let open = match findings
        .iter()
        .filter(|finding| finding.opening.is_some())
        .count()
    {
        0 => "none".to_owned(),
        open => open.to_string(),
    };
    Line::info(
        "ready",
        format!(
            "API server {}; permissions ok{limit}; {}, {open} open",
            server_version.unwrap_or("of unknown version"),
            plural(fail_closed, "fail-closed webhook")
        ),
    )
}

pub fn stopping() -> Line {
    Line::info(
        "stopping",
        "stopping; anything open stays open until an agent or unwedge close ends it",
    )
}
