//! What a webhook would do if its backend went away.

use serde::Serialize;

use super::{
    rules::{Place, Write},
    vital::Blocked,
};
use crate::model::{Address, Namespace, Webhook, World};

#[derive(Clone, Debug, Serialize)]
pub struct Risk {
    /// The write that would be blocked.
    pub write: String,
    /// False if an object selector or a match condition might spare that write.
    pub certain: bool,
    /// The smallest change to the webhook's own configuration that removes the risk.
    pub fix: String,
}

/// Whether the webhook blocks something that its backend needs after every pod, slice, lease and node is lost.
/// `network` holds the namespaces of the CNI and DNS.
pub fn cold_start(webhook: &Webhook, world: &World, network: &[Namespace]) -> Option<Risk> {
    let Address::Service { namespace: own, .. } = &webhook.target.address else {
        return None;
    };
    let blocked = Blocked { webhook, world };
    let namespaces = [own.as_str(), "kube-system"]
        .into_iter()
        .chain(network.iter().map(Namespace::as_str));
    let mut writes: Vec<Write> = namespaces
        .filter_map(|namespace| blocked.first_pod_in(namespace))
        .collect();
    writes.extend(
        [
            blocked.leader_election(),
            blocked.nodes(),
            blocked.api_endpoints(),
        ]
        .into_iter()
        .flatten(),
    );
    risk(webhook, &writes)
}

/// Whether evictions fail once a drain has taken the backend's last pod.
pub fn drain(webhook: &Webhook, world: &World) -> Option<Risk> {
    let Address::Service { .. } = webhook.target.address else {
        return None;
    };
    let blocked = Blocked { webhook, world };
    let writes: Vec<Write> = blocked
        .evictions()
        .into_iter()
        .chain(blocked.pod_removal())
        .collect();
    risk(webhook, &writes)
}

fn risk(webhook: &Webhook, writes: &[Write]) -> Option<Risk> {
    let first = writes.first().filter(|_| webhook.fails_closed())?;
    let (mut namespaces, mut resources) = (Vec::new(), Vec::new());
    for write in writes {
        let (list, item) = match write.place {
            // Excluding default would exempt the tenants in it.
            Place::In("default", _) if write.resource.starts_with("endpoint") => {
                (&mut resources, "endpoints and endpointslices".to_owned())
            }
            Place::In(namespace, _) => (&mut namespaces, namespace.to_owned()),
            Place::Cluster => (&mut resources, "nodes and nodes/status".to_owned()),
            Place::AnyNamespace => (&mut resources, write.to_string()),
        };
        if !list.contains(&item) {
            list.push(item);
        }
    }
    let mut fixes = Vec::new();
    if !namespaces.is_empty() {
        fixes.push(format!(
            "add kubernetes.io/metadata.name NotIn [{}] to its namespaceSelector",
            namespaces.join(", ")
        ));
    }
    if !resources.is_empty() {
        fixes.push(format!("take {} out of its rules", resources.join(", ")));
    }
    let selector = &webhook.object_selector;
    let foreign_conditions =
        webhook.match_conditions.len() - usize::from(webhook.condition().is_some());
    let certain = selector.match_labels.is_empty()
        && selector.match_expressions.is_empty()
        && foreign_conditions == 0;
    Some(Risk {
        write: first.to_string(),
        certain,
        fix: fixes.join(", and "),
    })
}

pub fn blocks_workloads(webhook: &Webhook, world: &World, namespace: &Namespace) -> bool {
    Blocked { webhook, world }
        .workloads_in(namespace.as_str())
        .is_some()
}
