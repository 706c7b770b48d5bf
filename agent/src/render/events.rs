//! The line for each event, and the Kubernetes Event for an opening or a closing.

use serde_json::{Value, json};
use unwedge_core::{
    event::{Author, Change, Event, Recovered},
    model::{Address, GUARD_NAME, Now, WebhookId, World},
    phase::{Extent, Holder, Opening},
    write::CloseReason,
};
use unwedge_kube::text::rfc3339;

use super::{
    findings,
    line::Line,
    names::{self, UNDO},
    text::{plural, some_of, span},
};
use crate::resources::configurations::API_VERSION;

pub fn line(event: &Event, world: &World) -> Line {
    match event {
        Event::Changed {
            webhook,
            change,
            now,
            by: Author::Us,
        } => changed(webhook, change, now, world),
        Event::Changed { webhook, now, .. } => Line::warn(format!(
            "open: {}: {}",
            names::webhook(webhook, world),
            findings::open(now)
        )),
        Event::Closed {
            webhook,
            after,
            reason,
        } => {
            let name = names::webhook(webhook, world);
            let after = after
                .map(|after| format!(" after {}", span(after)))
                .unwrap_or_default();
            let colon = colon(event.author());
            Line::info(format!(
                "closed{colon} {name}{after}: {}",
                close_reason(*reason)
            ))
        }
        Event::Stopped {
            deployment,
            saved,
            by: Author::Us,
            ..
        } => Line::warn(format!(
            "stopped deployment {deployment}; its count of {saved} is saved"
        )),
        Event::Stopped {
            deployment, until, ..
        } => Line::warn(format!(
            "stopped: {deployment}, by hand until {}. {UNDO}",
            rfc3339(*until)
        )),
        Event::ScaledBack {
            deployment,
            saved,
            replicas,
            by: Author::Us,
        } if saved == replicas => Line::info(format!("scaled {deployment} back to {replicas}")),
        Event::ScaledBack {
            deployment,
            replicas,
            by: Author::Us,
            ..
        } => Line::info(format!(
            "{deployment} was scaled to {replicas} meanwhile, and keeps that count"
        )),
        Event::ScaledBack {
            deployment,
            replicas,
            ..
        } => Line::info(format!(
            "started: {deployment} is no longer stopped, and wants {}",
            plural(*replicas as usize, "pod")
        )),
        Event::Guarded { owner, by } => Line::warn(format!(
            "guarded{} the openings against the ServiceAccounts of {owner}, which revert them, with the admission policy {GUARD_NAME}",
            colon(*by)
        )),
        Event::Unguarded { owner, by } => Line::info(format!(
            "unguarded{} the webhooks of {owner}, whose ServiceAccounts may edit them freely again",
            colon(*by)
        )),
        Event::Restarted {
            pod,
            is_by_hand: true,
        } => Line::warn(format!("deleted pod {pod}")),
        Event::Restarted { pod, .. } => Line::warn(format!(
            "deleted pod {pod}, which crashed for want of what is back now, so that its controller replaces it at once"
        )),
        Event::Uncordoned { node } => Line::warn(format!(
            "uncordoned {node}, which has booted since its cordon. Undo: kubectl cordon {node}"
        )),
        Event::Recovered(summary) => Line::info(recovered(summary)),
    }
}

/// It marks a change that this process only saw.
fn colon(by: Author) -> &'static str {
    if by == Author::Us { "" } else { ":" }
}

fn changed(id: &WebhookId, change: &Change, opening: &Opening, world: &World) -> Line {
    let name = names::webhook(id, world);
    let fails_open = world
        .webhook(id)
        .is_some_and(|placed| !placed.webhook.fails_closed());
    // A person may be about to stop its backend, which may then delete it.
    let tenants = if fails_open || opening.is_manual() {
        "sent to it"
    } else {
        "refused"
    };
    let also = if id.name == names::GATEKEEPER {
        ", nor may be the admission policies that Gatekeeper generates"
    } else {
        ""
    };
    Line::warn(match (change, &opening.extent) {
        (Change::Opened | Change::Widened, Extent::Delete) => {
            format!(
                "opened {name} by deleting {}, after a backup; nothing in it is enforced. {UNDO}",
                id.configuration
            )
        }
        (Change::Opened, Extent::Drop) => {
            format!("opened {name} for everyone; it is not enforced{also}. {UNDO}")
        }
        (Change::Opened, Extent::Exempt(_)) => {
            format!(
                "opened {name} for recovery writes only; tenants are still {tenants}. Exempt: {}. {UNDO}",
                exempted(opening)
            )
        }
        (Change::Widened, _) => {
            format!(
                "dropped {name} for everyone, as its backend is still down; it is not enforced{also}. {UNDO}"
            )
        }
        (Change::Narrowed, _) => {
            format!(
                "narrowed {name} to recovery writes; tenants are {tenants} again. Exempt: {}",
                exempted(opening)
            )
        }
        (
            Change::TookOver {
                from: Holder::Agent(node),
            },
            _,
        ) => format!("took over {name} from {node}, which has gone silent"),
        (
            Change::TookOver {
                from: Holder::Person { .. },
            },
            _,
        ) => format!("took over {name}: its time is up, but its backend is still down"),
        (Change::TookOver { .. }, _) => format!("took over {name}, which was open with no holder"),
        (Change::Rescoped, _) => format!(
            "rewrote the exemption of {name}; it covers {}",
            exempted(opening)
        ),
    })
}

pub fn exempted(opening: &Opening) -> String {
    names::exemption(&opening.exemption().unwrap_or_default())
}

fn close_reason(reason: CloseReason) -> String {
    match reason {
        CloseReason::NeedStaysUnmet(need) => {
            format!(
                "its backend answers, although {}. Next: look into that",
                names::unmet(need)
            )
        }
        other => names::ending(other.into()).into(),
    }
}

fn recovered(summary: &Recovered) -> String {
    let mut counts = vec![format!("API {}", plural(summary.api, "backend"))];
    counts.extend(summary.dns.map(|dns| format!("DNS {dns}")));
    for (address, ready) in &summary.backends {
        if let Address::Service { name, .. } = address {
            counts.push(format!("{name} {ready}"));
        }
    }
    let open = match summary.still_open {
        0 => "Nothing is open".to_owned(),
        open => format!("Still open: {}", plural(open, "webhook")),
    };
    let but = match summary.unenforced {
        0 => String::new(),
        count => format!(". Not enforced: {}", plural(count, "configuration")),
    };
    format!(
        "recovered in {}: {}. {open}{but}",
        span(summary.took),
        some_of(counts)
    )
}

/// Makes the Kubernetes Events of one process. Whoever made a change records it.
pub struct Recorder {
    node: String,
    made: usize,
}

impl Recorder {
    pub fn new(node: &str) -> Self {
        Self {
            node: node.to_owned(),
            made: 0,
        }
    }

    pub fn record(&mut self, event: &Event, world: &World, now: Now) -> Option<Value> {
        let (id, kind, reason) = match event {
            _ if event.author() != Author::Us => return None,
            Event::Changed {
                webhook,
                change: Change::Opened | Change::Widened,
                ..
            } => (webhook, "Warning", "WebhookOpened"),
            Event::Changed {
                webhook,
                change: Change::Narrowed,
                ..
            } => (webhook, "Normal", "WebhookNarrowed"),
            Event::Closed { webhook, .. } => (webhook, "Normal", "WebhookClosed"),
            _ => return None,
        };
        let config = world
            .all_configurations()
            .find(|(config, _)| config.id == id.parent());
        let version = config.map_or("0", |(config, _)| &config.resource_version);
        self.made += 1;
        Some(json!({
            "metadata": {"name": format!("unwedge.{:x}.{version}.{}", now.unix, self.made)},
            "involvedObject": {
                "apiVersion": API_VERSION,
                "kind": id.kind,
                "name": id.configuration,
                "uid": config.map(|(config, _)| &config.uid),
            },
            "type": kind,
            "reason": reason,
            "message": line(event, world).text,
            "source": {"component": "unwedge", "host": self.node},
            "firstTimestamp": rfc3339(now.unix),
            "lastTimestamp": rfc3339(now.unix),
            "count": 1,
        }))
    }
}
