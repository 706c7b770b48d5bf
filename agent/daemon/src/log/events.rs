//! The line for each event, and the Kubernetes Event for an opening or a closing.

use serde_json::{Value, json};
use unwedge_core::admission::needs::Need;
use unwedge_core::model::{Extent, GUARD_NAME, Holder, Now, Opening, WebhookId, World};
use unwedge_core::plan::event::{Author, Change, Event};
use unwedge_core::plan::write::CloseReason;
use unwedge_kube::text::rfc3339;

use super::line::Line;
use super::names::{self, UNDO};
use super::text::{plural, span};
use super::{findings, story};
use crate::resources::configurations::API_VERSION;

/// Webhooks of one backend that changed alike share a line.
pub fn lines<'a>(events: impl Iterator<Item = &'a Event>, world: &World) -> Vec<Line> {
    let mut groups: Vec<(_, &Event, Vec<String>)> = Vec::new();
    for event in events {
        let webhook = webhook_of(event);
        let backend = webhook.and_then(|id| Some(world.webhook(id)?.webhook.address()));
        let likeness = (backend, about(event, "", world).text);
        let name = webhook.map(|id| names::webhook(id, world));
        // What is said of one webhook stays in order.
        let newest_first = groups.iter_mut().rev();
        let mut since_its_last =
            newest_first.take_while(|(.., names)| name.iter().all(|name| !names.contains(name)));
        match since_its_last.find(|(like, ..)| *like == likeness) {
            Some((_, _, names)) if backend.is_some() => names.extend(name),
            _ => groups.push((likeness, event, Vec::from_iter(name))),
        }
    }
    let line =
        |(_, event, names): &(_, &Event, Vec<String>)| about(event, &names.join(", "), world);
    groups.iter().map(line).collect()
}

pub fn line(event: &Event, world: &World) -> Line {
    let name = webhook_of(event).map(|id| names::webhook(id, world));
    about(event, &name.unwrap_or_default(), world)
}

fn webhook_of(event: &Event) -> Option<&WebhookId> {
    match event {
        Event::Changed { webhook, .. } | Event::Closed { webhook, .. } => Some(webhook),
        _ => None,
    }
}

/// `name` stands for the webhook.
fn about(event: &Event, name: &str, world: &World) -> Line {
    match event {
        Event::Changed {
            webhook,
            change,
            now,
            by: Author::Us,
        } => changed(webhook, name, change, now, world),
        Event::Changed { now, .. } => {
            Line::warn("open", format!("open: {name}: {}", findings::open(now)))
        }
        Event::Closed { after, reason, .. } => {
            let after = after
                .map(|after| format!(" after {}", span(after)))
                .unwrap_or_default();
            let why = match reason {
                CloseReason::Reverted => {
                    return Line::warn(
                        "reverted",
                        format!(
                            "reverted: {name}{after}: its owner or a person took the opening off, and its backend is still down"
                        ),
                    );
                }
                CloseReason::NeedStaysUnmet(need) => format!(
                    "its backend answers, although {}. Next: look into that",
                    names::unmet(*need)
                ),
                other => names::ending((*other).into()).into(),
            };
            let colon = colon(event.author());
            Line::info("closed", format!("closed{colon} {name}{after}: {why}"))
        }
        Event::Stopped {
            deployment,
            saved,
            by: Author::Us,
            ..
        } => Line::warn(
            "stopped",
            format!("stopped deployment {deployment}; its count of {saved} is saved"),
        ),
        Event::Stopped {
            deployment, until, ..
        } => Line::warn(
            "stopped",
            format!(
                "stopped: {deployment}, by hand until {}. {UNDO}",
                rfc3339(*until)
            ),
        ),
        Event::ScaledBack {
            deployment,
            saved,
            replicas,
            by: Author::Us,
        } if saved == replicas => Line::info(
            "scaled-back",
            format!("scaled {deployment} back to {replicas}"),
        ),
        Event::ScaledBack {
            deployment,
            replicas,
            by: Author::Us,
            ..
        } => Line::info(
            "scaled-back",
            format!("{deployment} was scaled to {replicas} meanwhile, and keeps that count"),
        ),
        Event::ScaledBack {
            deployment,
            replicas,
            ..
        } => Line::info(
            "scaled-back",
            format!(
                "started: {deployment} is no longer stopped, and wants {}",
                plural(*replicas as usize, "pod")
            ),
        ),
        Event::Guarded { owner, by } => Line::warn(
            "guarded",
            format!(
                "guarded{} the openings, which were reverted, against the ServiceAccounts of {owner}, with the admission policy {GUARD_NAME}",
                colon(*by)
            ),
        ),
        Event::Unguarded { owner, by } => Line::info(
            "unguarded",
            format!(
                "unguarded{} the webhooks of {owner}, whose ServiceAccounts may edit them freely again",
                colon(*by)
            ),
        ),
        Event::PodDeleted { pod, lacked } => Line::warn(
            "pod-deleted",
            match lacked {
                None => format!("deleted pod {pod}"),
                Some(need) => format!(
                    "deleted pod {pod}, which last crashed before {}; a dry run admitted its replacement",
                    match need {
                        Need::Api => "default/kubernetes listed this API server",
                        Need::Network => "the CNI and the Service proxy had ready pods",
                        Need::Dns => "DNS had a working endpoint",
                        _ => "its refused writes were let through",
                    }
                ),
            },
        ),
        Event::PodMayBeDeleted { pod, error } => Line::warn(
            "pod-delete-unconfirmed",
            format!(
                "asked to delete pod {pod}, and got no confirmation: {}",
                names::write_error(error)
            ),
        ),
        Event::Recreated(id) => {
            let configuration = names::configuration(id);
            Line::warn(
                "re-created",
                format!(
                    "re-created {configuration} from its backup, without any change that was meant for it meanwhile. Next: only if it has been turned off since: kubectl delete {configuration}"
                ),
            )
        }
        Event::Uncordoned { node } => Line::warn(
            "uncordoned",
            format!(
                "uncordoned {node}, which has booted since its cordon. Undo: kubectl cordon {node}"
            ),
        ),
        Event::ResyncAbandoned(error) => Line::warn(
            "resync-abandoned",
            format!(
                "gave up requeueing what is stuck: {}. Their controllers retry by themselves within 17 minutes",
                names::write_error(error)
            ),
        ),
        Event::Recovered(summary) => story::recovered(summary, world),
    }
}

/// It marks a change that this process only saw.
fn colon(by: Author) -> &'static str {
    if by == Author::Us { "" } else { ":" }
}

fn changed(id: &WebhookId, name: &str, change: &Change, opening: &Opening, world: &World) -> Line {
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
    let event = match change {
        Change::Opened => "opened",
        Change::Widened => "widened",
        Change::Narrowed => "narrowed",
        Change::TookOver { .. } => "took-over",
        Change::Rescoped => "rescoped",
    };
    // Only an agent signs a person's opening.
    let name = &match &opening.holder {
        Holder::Person {
            until,
            acknowledged_by: Some(_),
        } if *change == Change::Opened => {
            format!("{name} again, as a person asked until {},", rfc3339(*until))
        }
        _ => name.to_owned(),
    };
    Line::warn(
        event,
        match (change, &opening.extent) {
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
            (Change::TookOver { .. }, _) => {
                format!("took over {name}, which was open with no holder")
            }
            (Change::Rescoped, _) => format!(
                "rewrote the exemption of {name}; it covers {}",
                exempted(opening)
            ),
        },
    )
}

pub fn exempted(opening: &Opening) -> String {
    names::exemption(&opening.exemption().unwrap_or_default())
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
