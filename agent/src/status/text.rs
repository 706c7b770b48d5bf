//! What `status` prints.

use serde_json::{Value, json};
use unwedge_core::model::{Pause, seconds_between};
use unwedge_daemon::log::names;
use unwedge_daemon::log::text::{some_of, span};
use unwedge_kube::text::rfc3339;

use super::presence::{self, Post, Presence};
use crate::output::{self, table};

pub fn json(posts: &[Post], pause: Option<&Pause>, now: i64) -> Value {
    let agent = |post: &Post| {
        let heartbeat = post.heartbeat.valid();
        json!({
            "node": post.node,
            "controlPlane": post.is_control_plane,
            "state": post.presence(now),
            "version": heartbeat.map(|heartbeat| &heartbeat.release),
            "remedy": heartbeat.map(|heartbeat| heartbeat.remedy),
            "flags": heartbeat.map(|heartbeat| &heartbeat.flags),
            "credentialExpiry": heartbeat.and_then(|heartbeat| heartbeat.credential_expiry).map(rfc3339),
            "lastSeen": post.renewed.map(rfc3339),
            "lacks": heartbeat.map(|heartbeat| [&heartbeat.missing[..], &heartbeat.lacks].concat()),
        })
    };
    let paused = pause.map(|pause| json!({"until": rfc3339(pause.until), "by": pause.attribution.by, "reason": pause.attribution.reason}));
    json!({"armed": pause.is_none() && presence::is_armed(posts, now), "paused": paused, "agents": posts.iter().map(agent).collect::<Value>()})
}

pub fn lines(posts: &[Post], pause: Option<&Pause>, now: i64) -> Vec<String> {
    if posts.is_empty() && pause.is_none() {
        return vec![
            "not armed: no agent has reported, and no node is labelled as control plane".into(),
        ];
    }
    let armed = posts
        .iter()
        .filter(|post| post.presence(now) == Presence::Armed)
        .count();
    let count = format!("{armed} of {} nodes", posts.len());
    let verdict = match pause {
        Some(pause) => format!(
            "paused until {}{}; then {count} can act. Undo: unwedge resume",
            rfc3339(pause.until),
            output::attribution(&pause.attribution)
        ),
        None if presence::is_armed(posts, now) => format!("armed: {count} can act"),
        None => format!("not armed: {count} can act"),
    };
    let mut lines = vec![verdict, String::new()];
    let heading = [
        "NODE",
        "STATE",
        "VERSION",
        "REMEDY",
        "CREDENTIAL",
        "LAST SEEN",
        "FLAGS",
    ];
    lines.extend(table(heading, posts.iter().map(|post| row(post, now))));
    lines.extend(notes(posts, now));
    lines
}

pub fn state(post: &Post, now: i64) -> String {
    json!(post.presence(now))
        .as_str()
        .unwrap_or_default()
        .to_owned()
}

fn row(post: &Post, now: i64) -> [String; 7] {
    let heartbeat = post.heartbeat.valid();
    let credential = heartbeat
        .and_then(|heartbeat| heartbeat.credential_expiry)
        .map(|expiry| {
            if expiry < now {
                "expired".into()
            } else {
                format!("{} left", span(seconds_between(now, expiry)))
            }
        });
    let seen = post.renewed.map(|at| {
        if at > now + 1 {
            format!("in {}", span(seconds_between(now, at)))
        } else {
            format!("{} ago", span(seconds_between(at, now)))
        }
    });
    [
        Some(post.node.clone()),
        Some(state(post, now)),
        heartbeat.map(|heartbeat| heartbeat.release.clone()),
        heartbeat.map(|heartbeat| names::remedy(heartbeat.remedy).into()),
        credential,
        seen,
        heartbeat.map(|heartbeat| heartbeat.flags.join(" ")),
    ]
    .map(|cell| cell.unwrap_or_else(|| "-".into()))
}

/// A line for each node whose agent is not armed, or lacks something.
pub fn notes(posts: &[Post], now: i64) -> impl Iterator<Item = String> {
    posts
        .iter()
        .filter_map(move |post| Some(format!("{}: {}", post.node, note(post, now)?)))
}

fn note(post: &Post, now: i64) -> Option<String> {
    let heartbeat = post.heartbeat.valid();
    Some(match post.presence(now) {
        Presence::Armed if heartbeat?.lacks.is_empty() => return None,
        Presence::Armed => format!("it can act, but lacks: {}", some_of(&heartbeat?.lacks)),
        Presence::Shadow => "it runs under --remedy none, and opens nothing. Next: patch it without that flag".into(),
        Presence::Powerless => format!("permissions missing: {}. Next: apply the RBAC that came with its patch", some_of(&heartbeat?.missing)),
        Presence::Stopped => "its agent was told to end, and none has started since".into(),
        Presence::Silent => "it has stopped renewing its Lease: it is gone, or lacks its API server or its credential, or a webhook refuses the write, or a clock is wrong. Next: read its log".into(),
        Presence::Unreported => "its pod has never reported: it lacks its image, its credential or its RBAC, or is an early 0.1.0. Next: read its log".into(),
        Presence::Absent => "no agent's pod or Lease is there. Next: apply the patch to it".into(),
        Presence::Unknown => "its Lease is of a later release, or damaged. Next: use that release's unwedge status".into(),
    })
}
