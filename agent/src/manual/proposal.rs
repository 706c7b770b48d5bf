//! What `open` and `bounce` are about to do, and what will go unenforced meanwhile.

use std::collections::BTreeSet;
use std::time::Duration;

use unwedge_core::admission::lacks::NeedState;
use unwedge_core::admission::{blockage, needs};
use unwedge_core::model::{Placed, Remedy, User, Webhook, World};
use unwedge_daemon::log::names;
use unwedge_daemon::log::text::{some_of, span};

use super::intent::bounce::Hindrance;
use super::intent::open::Selection;

pub fn lines(
    selection: &Selection,
    remedy: Remedy,
    length: Duration,
    user: Option<&User>,
    world: &World,
) -> Vec<String> {
    let effect = match remedy {
        Remedy::Delete => "be deleted, after a backup, and enforce nothing for anyone",
        Remedy::Drop => "enforce nothing for anyone",
        Remedy::Exempt | Remedy::None => {
            "not see system and recovery writes, or evictions by nodes and system:masters"
        }
    };
    let mut lines = vec![format!(
        "For {}, these webhooks will {effect}:",
        span(length)
    )];
    let chosen: Vec<Placed> = world
        .webhooks()
        .filter(|placed| selection.webhooks.contains(&placed.id()))
        .collect();
    for placed in &chosen {
        let id = placed.id();
        lines.push(format!(
            "  {} {}: {} (on {})",
            names::kind(id.kind),
            id.configuration,
            id.name,
            names::resources([placed.webhook])
        ));
    }
    if remedy == Remedy::Drop
        && chosen
            .iter()
            .any(|one| one.webhook.name == names::GATEKEEPER)
    {
        lines.push("Gatekeeper may copy that into the admission policies that it generates, which then enforce nothing either.".into());
    }

    if !remedy.is_full_bypass()
        && chosen
            .iter()
            .any(|one| blocks_evictions(one.webhook, world))
        && !user.is_some_and(|user| user.is_in("system:masters"))
    {
        lines.push("Warning: you are not known to be in system:masters, so while the backend is down a drain under your name will be refused. For that, pass --remedy drop.".into());
    }
    lines.extend(stopping(selection, world));
    lines.extend(restarting(selection, world));
    let takes_it_down = !selection.deployments.is_empty() || !selection.pods.is_empty();
    if takes_it_down && !remedy.is_full_bypass() {
        lines.extend(while_down(&chosen, selection, world));
    }
    lines
}

fn stopping(selection: &Selection, world: &World) -> Vec<String> {
    let deployments = selection
        .deployments
        .iter()
        .filter_map(|id| world.deployment(id));
    let mut lines: Vec<String> = deployments
        .map(|one| format!("  {} (now {})", one.id, one.replicas))
        .collect();
    if !lines.is_empty() {
        lines.insert(0, "These Deployments will be scaled to 0:".into());
    }
    lines
}

fn restarting(selection: &Selection, world: &World) -> Vec<String> {
    if selection.pods.is_empty() {
        return Vec::new();
    }
    let mut lines: Vec<String> = selection
        .pods_in(world)
        .map(|pod| format!("  {}", pod.id))
        .collect();
    let heading = if lines.is_empty() {
        "The backend has no pods now."
    } else {
        "These pods will be deleted:"
    };
    lines.insert(0, heading.into());
    lines.push("The webhooks will be closed as soon as a new pod is ready.".into());
    lines
}

/// What tenants meet behind an exemption while the backend is down.
fn while_down(chosen: &[Placed], selection: &Selection, world: &World) -> Vec<String> {
    let mut lines = Vec::new();
    let (closed, open): (Vec<&Placed>, Vec<&Placed>) =
        chosen.iter().partition(|one| one.webhook.fails_closed());
    if !open.is_empty() {
        let names = some_of(open.iter().map(|one| &one.webhook.name));
        lines.push(format!("Warning: while it is down, those that fail open will enforce nothing for anyone: {names}."));
    }
    if closed.is_empty() {
        return lines;
    }
    let may_delete = selection
        .deployments
        .iter()
        .any(|id| world.is_privileged(&id.namespace));
    lines.push(if selection.deployments.is_empty() {
        "Until then, tenants' writes that its fail-closed webhooks cover will be refused."
    } else if may_delete {
        "Warning: this backend manages webhook configurations, and may delete its own as it stops, as Kyverno does. Then nothing is enforced, for anyone, until it runs again."
    } else {
        "While it is stopped, its fail-closed webhooks refuse tenants' writes for as long as they exist. Warning: if it deletes its configurations as it stops, as Kyverno does, nothing is enforced, for anyone."
    }.into());
    lines
}

pub fn will_not_bounce(hindrances: &BTreeSet<Hindrance>) -> String {
    let reasons: Vec<String> = hindrances.iter().map(hindrance).collect();
    format!(
        "a new pod could not start: {}. Nothing was changed. Next: mend that first, or pass --force",
        reasons.join("; ")
    )
}

pub fn bouncing_despite(what: &Hindrance) -> String {
    format!("Warning: a new pod may not start: {}.", hindrance(what))
}

pub fn hindrance(hindrance: &Hindrance) -> String {
    match hindrance {
        Hindrance::NoController(pod) => {
            format!("no ReplicaSet, DaemonSet or StatefulSet would replace {pod}")
        }
        Hindrance::NoNode => "no node is ready and schedulable".into(),
        Hindrance::Unschedulable(pod) => format!("no node takes {pod}"),
        Hindrance::NoNetwork(namespace) => {
            format!("the CNI or the Service proxy in {namespace} has no ready pod")
        }
        Hindrance::NoApi => "default/kubernetes has no endpoints".into(),
        Hindrance::Refused(answer) => format!("a dry run of one is refused: {answer}"),
    }
}

fn blocks_evictions(webhook: &Webhook, world: &World) -> bool {
    let [evictions, _] = needs::of_drain(NeedState::Missing);
    webhook.fails_closed() && blockage::find(webhook, &evictions, world).is_some()
}
