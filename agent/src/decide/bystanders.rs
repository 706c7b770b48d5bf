//! Trouble that the agent sees and never acts on.

use std::time::Duration;

use super::plan::{Level, Notice};
use crate::{
    model::{Lookalike, Now, World},
    text::{plural, rfc3339},
};

const RECENT: Duration = Duration::from_secs(120);

pub(super) fn explain(world: &World, now: Now, notices: &mut Vec<Notice>) {
    let denials = world
        .denials
        .iter()
        .filter(|(name, seen)| now.since(seen.last) < RECENT && world.has_webhook(name));
    for (name, seen) in denials {
        let text = format!(
            "leaving: {name} denied {} ({}); a denial is no failure. Next, if it is broken: unwedge bounce {name}",
            plural(seen.count, "write"),
            seen.text
        );
        notices.push(Notice::new(Level::Info, format!("denied {name}"), text));
    }
    for (lookalike, seen) in world
        .lookalikes
        .iter()
        .filter(|(_, seen)| now.since(seen.last) < RECENT)
    {
        let (what, next) = match lookalike {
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
        };
        notices.push(Notice::new(
            Level::Info,
            what,
            format!("leaving: {what} ({}). Next: {next}", seen.text),
        ));
    }
    // File-based webhooks are not served by the API. Any other unknown name was simply deleted.
    for (name, failure) in &world.failures {
        if name.ends_with(".static.k8s.io")
            && now.within(failure.logged, RECENT)
            && !world.has_webhook(name)
        {
            let text = format!(
                "cannot-open: {name}: it comes from a file. Next: edit the API server's admission manifests"
            );
            notices.push(Notice::new(Level::Error, format!("static {name}"), text));
        }
    }
    for stopped in world
        .stopped
        .iter()
        .filter(|stopped| now.unix < stopped.saved.until)
    {
        let text = format!(
            "stopped: {stopped}, by hand until {}. Undo: unwedge close --all",
            rfc3339(stopped.saved.until)
        );
        notices.push(Notice::new(Level::Warn, format!("stopped {stopped}"), text));
    }
}
