//! Which denials are worth a word. A webhook that denies a tenant is doing its job.

use super::{components, namespaces, writes};
use crate::model::{Denials, Observation, Policy, Power, Refused, World};

/// This many denials that nothing explains are worth a look at the nodes.
const PERSISTENT: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Concern {
    /// Its message tells of an error in the backend.
    Broken,
    /// A backend, the CNI or a node needs this write.
    Vital(Refused),
    /// Nothing shows what it keeps denying, and no node is ready.
    WithoutNodes,
}

/// The latest concern, with the denials that show it.
pub fn concern<'a>(
    denials: &'a Denials,
    policy: &Policy,
    world: &World,
) -> Option<(Concern, &'a Observation)> {
    let vital = denials
        .writes
        .iter()
        .filter(|(write, _)| is_vital(write, policy, world));
    let vital = vital.map(|(write, seen)| (Concern::Vital(write.clone()), seen));
    let broken = denials.faulty.iter().map(|seen| (Concern::Broken, seen));
    let unexplained = (is_unexplained(denials) && lacks_nodes(world))
        .then_some((Concern::WithoutNodes, &denials.all));
    // An error explains any other denial of about that time.
    let rank = |(concern, seen): &(Concern, &Observation)| (seen.last, *concern == Concern::Broken);
    let is_error = |seen: &Observation| {
        denials
            .faulty
            .as_ref()
            .is_some_and(|faulty| faulty.text == seen.text)
    };
    vital
        .filter(|(_, seen)| !is_error(seen))
        .chain(broken)
        .max_by_key(rank)
        .or(unexplained)
}

/// Whether the cluster's state and its RBAC could show a concern. A tenant's Events get neither read.
pub fn depends_on_the_cluster(denials: &Denials) -> bool {
    let is_by_a_program = |(write, _): &(Refused, Observation)| write.by.starts_with("system:");
    is_unexplained(denials) || denials.writes.iter().any(is_by_a_program)
}

fn is_unexplained(denials: &Denials) -> bool {
    denials.writes.is_empty() && denials.all.count >= PERSISTENT
}

fn lacks_nodes(world: &World) -> bool {
    world
        .cluster()
        .is_some_and(|cluster| !cluster.nodes.any_ready && cluster.nodes.any_schedulable)
}

fn is_vital(write: &Refused, policy: &Policy, world: &World) -> bool {
    if write.is_by_person {
        return false;
    }
    let account = write
        .by
        .strip_prefix("system:serviceaccount:")
        .and_then(|rest| rest.split_once(':'));
    let mut node_writers = world.holders(Power::ConfiguresNetwork);
    // The controller manager's accounts write nodes too, but also tenants' pods.
    let runs_the_network = node_writers.any(|(namespace, name)| {
        account == Some((namespace.as_str(), name)) && !namespaces::is_shared(namespace)
    });
    let Some(namespace) = &write.namespace else {
        let resource = write.resource.split('/').next().unwrap_or_default();
        return runs_the_network
            || lacks_nodes(world)
            || writes::INFRASTRUCTURE_RESOURCES.contains(resource);
    };
    let trusted = namespaces::trusted(&policy.recovery_namespaces, world);
    let network = components::network(&trusted, world)
        .into_iter()
        .map(|component| component.namespace);
    let backend_namespaces = world
        .webhooks()
        .filter_map(|placed| world.backend_namespace_of(placed.webhook.address()));
    let mut places = trusted
        .iter()
        .cloned()
        .chain(network)
        .chain(backend_namespaces.filter(|backend_namespace| !backend_namespace.is_default()));
    places.any(|place| place.as_str() == namespace) || runs_the_network && lacks_nodes(world)
}
