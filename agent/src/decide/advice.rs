//! What a person should do next.

use std::time::Duration;

use super::{
    Policy,
    diagnose::Case,
    lifecycle::Verdict,
    memory::{Health, elapsed},
    vital::{Blocked, is_draining},
};
use crate::model::{Address, Now, Wiring, World};

/// An opening that has not helped for this long needs a person.
const PATIENCE: Duration = Duration::from_secs(120);

pub(super) fn removal(case: &Case) -> String {
    let object = case.carrier().reference();
    format!("if its product was uninstalled, kubectl delete {object}")
}

/// The likeliest way to get a backend running.
pub(super) fn next_step(case: &Case, world: &World) -> String {
    match case.address() {
        _ if case.is_orphaned() => removal(case),
        _ if blocks_itself_in_default(case, world) => IN_DEFAULT.to_owned(),
        Address::Service { namespace, .. } => {
            format!("kubectl -n {namespace} get pods,endpointslices")
        }
        Address::Url(_) => format!("bring {} back", case.address()),
    }
}

const IN_DEFAULT: &str =
    "its backend is in default, which tenants share; move it, or pass --recovery-namespace default";

fn blocks_itself_in_default(case: &Case, world: &World) -> bool {
    let unexempted = case
        .address()
        .namespace()
        .filter(|own| !case.exemption.namespaces.contains(own));
    unexempted.is_some_and(|own| {
        Blocked {
            webhook: case.webhook,
            world,
        }
        .workloads_in(own.as_str())
        .is_some()
    })
}

/// Why opening will not be enough, once that is certain or has gone on too long.
pub(super) fn needs_a_person(
    case: &Case,
    verdict: &Verdict,
    policy: &Policy,
    world: &World,
    now: Now,
) -> Option<String> {
    let (backend, cluster, address) = (case.backend?, world.cluster.as_ref()?, case.address());
    let by_hand = case
        .opening()
        .is_some_and(|opening| opening.until.is_some());
    if by_hand
        || case.is_orphaned()
        || *verdict == Verdict::Close
        || !case.is_open() && case.failure.is_none()
    {
        return None;
    }
    let no_pods = case.is(Health::Down) && backend.lacks_endpoints();
    if let Some(cordon) = cluster
        .nodes
        .cordoned
        .first()
        .filter(|_| no_pods && is_draining(world))
    {
        let which = if cluster.nodes.total == 1 {
            ", the only node, is cordoned"
        } else {
            " is cordoned and no other node is schedulable"
        };
        return Some(format!(
            "{0}{which}, so {address} cannot start. Next: kubectl uncordon {0}",
            cordon.node
        ));
    }
    if !case.is_open() {
        return None;
    }
    if no_pods && backend.replicas == Some(0) {
        let namespace = address.namespace()?;
        return Some(format!(
            "{address} is scaled to 0. Next: unwedge close --all if unwedge stopped it, else kubectl -n {namespace} scale"
        ));
    }
    if no_pods && blocks_itself_in_default(case, world) {
        return Some(format!("{address} stays blocked. Next: {IN_DEFAULT}"));
    }
    if !elapsed(case.timers.open_since, PATIENCE, now)
        || case.opening().is_some_and(|o| o.holder != policy.node)
    {
        return None;
    }
    let (cause, next) = match backend.wiring {
        Wiring::Unusable(why) => (
            why,
            "correct the Service or the webhook's clientConfig".to_owned(),
        ),
        _ if no_pods && !cluster.nodes.any_schedulable => {
            ("has no node to run on", "add a worker node".to_owned())
        }
        _ if no_pods => (
            "still has no endpoints",
            format!(
                "{}; a CNI outside kube-system needs --recovery-namespace",
                next_step(case, world)
            ),
        ),
        _ if cluster.api.ready == 0 => (
            "waits for endpoints of default/kubernetes",
            "unwedge check".to_owned(),
        ),
        _ => (
            "still fails from this node",
            "check its certificate, the CNI and any firewall between them".to_owned(),
        ),
    };
    Some(format!("{address} {cause}. Next: {next}"))
}
