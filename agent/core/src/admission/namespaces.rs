//! The recovery namespaces: those whose writes skip an exempted webhook.

use std::collections::BTreeSet;

use crate::model::{Address, Gather, Namespace, World};

const SYSTEM: [&str; 3] = ["kube-system", "kube-node-lease", "kube-public"];

fn system() -> impl Iterator<Item = Namespace> {
    SYSTEM.iter().filter_map(|name| name.parse().ok())
}

/// Whether more than one product lives there.
pub fn is_shared(namespace: &Namespace) -> bool {
    namespace.is_default() || SYSTEM.contains(&namespace.as_str())
}

/// Every namespace whose labels a diagnosis of this backend depends on.
pub fn to_read(flagged: &[Namespace], world: &World, backend: &Address) -> Vec<Namespace> {
    system()
        .chain(flagged.iter().cloned())
        .chain("default".parse())
        .chain(world.backend_namespace_of(backend))
        .collect()
}

/// Those that are exempted for every backend. A tenant could create a flagged one that does not exist.
pub fn trusted(flagged: &[Namespace], world: &World) -> BTreeSet<Namespace> {
    let existing = flagged
        .iter()
        .filter(|name| world.labels_of(name).is_some());
    system().chain(existing.cloned()).gather()
}

/// The backend's namespace, unless tenants share it or could create it.
pub fn backend_namespace(
    flagged: &[Namespace],
    world: &World,
    backend: &Address,
) -> Option<Namespace> {
    let namespace = world.backend_namespace_of(backend)?;
    world.labels_of(&namespace)?;
    (!namespace.is_default() || flagged.contains(&namespace)).then_some(namespace)
}

/// The flagged ones that have been looked for in vain.
pub fn absent<'a>(flagged: &'a [Namespace], world: &World) -> impl Iterator<Item = &'a Namespace> {
    flagged.iter().filter(|name| {
        let read = world.namespaces.get(name);
        read.is_some_and(|read| read.value.is_none())
    })
}
