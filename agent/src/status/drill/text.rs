//! What `drill` prints.

use std::fmt::Display;
use std::time::Duration;

use unwedge_core::model::{Drilled, Remedy};
use unwedge_daemon::log::names;
use unwedge_daemon::log::text::span;

use crate::output::table;
use crate::status::presence::Post;
use crate::status::text;

pub const PROPOSAL: &str = "This makes a Service in kube-system and a webhook that blocks only that Service's own slices, both named unwedge-drill. It waits for an agent to open and close the webhook, and removes both.";
pub const NO_API: &str =
    "default/kubernetes has no endpoints, so this is no time for a drill. Next: unwedge check";
pub const NOBODY_ARMED: &str =
    "No agent reports that it is armed, or all are paused, so this will probably run out of time.";
pub const STUCK: &str = "the canary is deadlocked: its slice is refused";
pub const PUBLISHED: &str = "its slice went through the opening";
pub const CLOSED: &str = "closed";
pub const REMOVED: &str = "The canary is removed.";
pub const PASSED: &str = "passed: an agent opened the canary and closed it again";
pub const INTERRUPTED: &str = "interrupted";

pub fn step(elapsed: Duration, what: &str) -> String {
    format!("{:5.1}s  {what}", elapsed.as_secs_f64())
}

pub fn opened(node: &str, remedy: Remedy) -> String {
    format!("opened by {node}, with remedy {}", names::remedy(remedy))
}

pub fn timed_out(was_opened: bool, limit: Duration) -> String {
    let limit = span(limit);
    if was_opened {
        format!(
            "the canary was opened, but not closed within {limit}. Next: read that agent's log; its node may not reach ClusterIPs"
        )
    } else {
        format!("no agent opened the canary within {limit}. Next: unwedge status")
    }
}

pub fn never_refused(limit: Duration) -> String {
    format!(
        "the API server did not call the canary's webhook within {}",
        span(limit)
    )
}

pub fn not_removed(cause: &dyn Display) -> String {
    format!(
        "cannot remove the canary: {cause}. Next: run unwedge drill again, which removes it first"
    )
}

pub fn observation<'a>(post: &'a Post, webhook: &str) -> Option<&'a Drilled> {
    post.heartbeat
        .valid()?
        .drill
        .as_ref()
        .filter(|drilled| drilled.webhook == webhook)
}

/// Where each node's agent saw the canary.
pub fn evidence(posts: &[Post], webhook: &str, now: i64) -> Vec<String> {
    let row = |post: &Post| {
        let sources = observation(post, webhook).map(|seen| [seen.log, seen.events, seen.maps]);
        let [log, events, maps] = sources.map_or(["-"; 3], |sources| {
            sources.map(|saw| if saw { "yes" } else { "no" })
        });
        [
            post.node.clone(),
            text::state(post, now),
            log.into(),
            events.into(),
            maps.into(),
        ]
    };
    let mut lines = table(
        ["NODE", "STATE", "LOG", "EVENTS", "MAPS"],
        posts.iter().map(row),
    );
    lines.extend(text::notes(posts, now));
    lines
}
