//! The recovery namespaces: those whose writes skip an exempted webhook.

use std::collections::{BTreeMap, BTreeSet};

use super::vital::Blocked;
use crate::model::{Address, Namespace, Webhook, World};

const SYSTEM: [&str; 3] = ["kube-system", "kube-node-lease", "kube-public"];

fn trusted(flagged: &[Namespace]) -> impl Iterator<Item = Namespace> {
    let system = SYSTEM.iter().filter_map(|name| name.parse().ok());
    system.chain(flagged.iter().cloned())
}

/// Every namespace whose labels a diagnosis of this backend depends on.
pub fn to_read(flagged: &[Namespace], backend: &Address) -> impl Iterator<Item = Namespace> {
    trusted(flagged)
        .chain("default".parse())
        .chain(backend.namespace())
}

/// Those that are exempted for this backend whatever else is down.
pub fn for_backend(flagged: &[Namespace], world: &World, backend: &Address) -> BTreeSet<Namespace> {
    trusted(flagged).chain(private(world, backend)).collect()
}

/// The backend's namespace, unless tenants share it or could create it.
fn private(world: &World, backend: &Address) -> Option<Namespace> {
    let namespace = backend.namespace()?;
    let exists = world.labels_of(&namespace).is_some();
    (exists && !namespace.is_default()).then_some(namespace)
}

/// For the namespace of each dead webhook's backend, those of the dead backends that it waits for,
/// directly or not.
pub fn dependencies<'a>(
    world: &World,
    dead: impl Iterator<Item = &'a Webhook>,
) -> BTreeMap<Namespace, BTreeSet<Namespace>> {
    let mut webhooks: BTreeMap<Namespace, Vec<Blocked>> = BTreeMap::new();
    for webhook in dead {
        if let Some(namespace) = private(world, &webhook.target.address) {
            webhooks
                .entry(namespace)
                .or_default()
                .push(Blocked { webhook, world });
        }
    }
    let mut direct: BTreeMap<&Namespace, Vec<&Namespace>> = BTreeMap::new();
    for waiting in webhooks.keys() {
        for (blocker, hooks) in &webhooks {
            if hooks
                .iter()
                .any(|hook| hook.workloads_in(waiting.as_str()).is_some())
            {
                direct.entry(waiting).or_default().push(blocker);
            }
        }
    }
    let reachable = |start: &Namespace| {
        let mut seen = BTreeSet::new();
        let mut pending = vec![start];
        while let Some(namespace) = pending.pop() {
            for next in direct.get(namespace).into_iter().flatten() {
                if seen.insert((*next).clone()) {
                    pending.push(next);
                }
            }
        }
        seen
    };
    webhooks
        .keys()
        .map(|name| (name.clone(), reachable(name)))
        .collect()
}
