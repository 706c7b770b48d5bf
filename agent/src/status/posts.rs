//! The control-plane nodes, and the agents' pods and Leases.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use unwedge_core::model::{Gather, HEARTBEAT_ANNOTATION, LEDGER_NAME, Ledger, Pause, Stored};
use unwedge_daemon::resources::configurations::{self, LEDGER_KIND, Listed, list_path};
use unwedge_daemon::resources::lease::{self, LABEL};
use unwedge_daemon::resources::objects::{Meta, Object};
use unwedge_kube::text::parse_rfc3339;
use unwedge_kube::{Api, ApiError, Request, collection};

use super::presence::{Post, Presence};

pub const PAGE: usize = 100;
const ROLES: [&str; 2] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
];

/// A pod or a Lease.
#[derive(Deserialize)]
struct Wire {
    metadata: Meta,
    #[serde(default)]
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    holder_identity: String,
    renew_time: String,
}

/// One for each node that is labelled as control plane, or has an agent's pod or Lease. Of an agent and a
/// rescue pod on one node, the more able one counts.
pub async fn read(api: &impl Api, now: i64) -> Result<Vec<Post>, ApiError> {
    let mut control_plane = BTreeSet::new();
    for role in ROLES {
        let nodes = Request::get("/api/v1/nodes")
            .metadata_only()
            .with("labelSelector", role);
        api.each(nodes, PAGE, |Object { metadata }| {
            _ = control_plane.insert(metadata.name)
        })
        .await?;
    }
    let mut with_pods = BTreeSet::new();
    let pods = ours(collection("", Some("kube-system"), "pods"));
    api.each(pods, PAGE, |pod: Wire| {
        _ = with_pods.insert(pod.spec.node_name)
    })
    .await?;
    let mut leases: BTreeMap<String, Vec<Wire>> = BTreeMap::new();
    api.each(ours(lease::list_path()), PAGE, |lease: Wire| {
        leases
            .entry(lease.spec.holder_identity.clone())
            .or_default()
            .push(lease)
    })
    .await?;

    let named = control_plane.iter().chain(&with_pods).chain(leases.keys());
    let nodes: BTreeSet<String> = named.filter(|node| !node.is_empty()).cloned().gather();
    let post = |node: &String, lease: Option<&Wire>| Post {
        node: node.clone(),
        is_control_plane: control_plane.contains(node),
        has_pod: with_pods.contains(node),
        heartbeat: Stored::parse(
            lease.and_then(|lease| lease.metadata.annotations.get(HEARTBEAT_ANNOTATION)),
        ),
        renewed: lease.and_then(|lease| parse_rfc3339(&lease.spec.renew_time)),
    };
    let best = |node: &String| {
        let each = leases.get(node).into_iter().flatten();
        each.map(|lease| post(node, Some(lease)))
            .max_by_key(|one| (one.presence(now) == Presence::Armed, one.is_renewing(now)))
            .unwrap_or_else(|| post(node, None))
    };
    Ok(nodes.iter().map(best).collect())
}

/// The objects of a list that have the agent's label.
pub fn ours(path: String) -> Request {
    Request::get(path).with("labelSelector", &format!("{}={}", LABEL.0, LABEL.1))
}

pub async fn ledger(api: &impl Api) -> Result<Stored<Ledger>, ApiError> {
    let found = api
        .find::<configurations::Wire>(&format!("{}/{LEDGER_NAME}", list_path(LEDGER_KIND)))
        .await?;
    Ok(match found.map(|wire| wire.classify(LEDGER_KIND)) {
        Some(Listed::Ledger(ledger)) => ledger.contents,
        _ => Stored::Nothing,
    })
}

/// The pause that is in force at this Unix time.
pub async fn pause(api: &impl Api, now: i64) -> Result<Option<Pause>, ApiError> {
    let ledger = ledger(api).await?;
    Ok(ledger
        .valid()
        .and_then(|ledger| ledger.pause_at(now))
        .cloned())
}
