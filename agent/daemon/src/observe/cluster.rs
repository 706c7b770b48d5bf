//! The state of the control plane, its core Services and the nodes.

use std::net::{IpAddr, SocketAddr};
use std::ops::ControlFlow;

use serde::Deserialize;
use serde_json::Value;
use unwedge_core::model::{Backend, Cluster, Cordon, Labels, Namespace, NodeState, Nodes};
use unwedge_kube::text::parse_rfc3339;
use unwedge_kube::{Api, ApiError, Page, Request, collection};

use super::backend::with_endpoints;
use crate::resources::objects::{Object, Service, StatusCondition};

const DNS_SELECTOR: &str = "k8s-app=kube-dns";

/// After this many nodes without a ready one, the rest are taken to be no better.
const MOST_UNREADY: usize = 200;

pub async fn read(api: &impl Api) -> Result<Cluster, ApiError> {
    // Only a clear no counts; recovery must not depend on /readyz.
    let readiness = api.call(Request::get("/readyz")).await;
    let api_ready = !matches!(readiness, Err(ApiError::Status { code: 500, .. }));
    let api_service = match api
        .find::<Service>(&Service::path("default", "kubernetes"))
        .await?
    {
        Some(service) => core_service(api, &service).await?,
        None => Backend::default(),
    };
    let mut dns_service = None;
    let list = Request::get(collection("", Some("kube-system"), "services"))
        .with("labelSelector", DNS_SELECTOR);
    api.each(list, 100, |service: Service| {
        if dns_service.is_none()
            && service.spec.ports.iter().any(|port| port.port == 53)
            && service.address(53).is_some()
        {
            dns_service = Some(service);
        }
    })
    .await?;
    let dns = match dns_service {
        Some(service) => Some(core_service(api, &service).await?),
        None => None,
    };
    Ok(Cluster {
        api_ready,
        keeps_conditions: minor_version(api).await >= Some(28),
        api: api_service,
        api_address: advertised_address(api).await,
        dns,
        nodes: nodes(api).await?,
    })
}

/// `None` where the server gives a host name, or nothing.
async fn advertised_address(api: &impl Api) -> Option<IpAddr> {
    let versions = optional_detail(api, "/api", "the server's address").await?;
    let address = versions["serverAddressByClientCIDRs"][0]["serverAddress"].as_str()?;
    Some(address.parse::<SocketAddr>().ok()?.ip())
}

async fn optional_detail(api: &impl Api, path: &str, what: &str) -> Option<Value> {
    let note = |error: &ApiError| {
        api.skipped()
            .note(&format!("{what}, which cannot be read: {error}"))
    };
    api.send(Request::get(path)).await.inspect_err(note).ok()
}

async fn minor_version(api: &impl Api) -> Option<u32> {
    let version = optional_detail(api, "/version", "the server's version").await?;
    version["gitVersion"]
        .as_str()?
        .split('.')
        .nth(1)?
        .parse()
        .ok()
}

async fn core_service(api: &impl Api, service: &Service) -> Result<Backend, ApiError> {
    let port = service
        .spec
        .ports
        .iter()
        .filter(|port| port.protocol == "TCP")
        .map(|port| port.port)
        .min();
    let any = service.spec.ports.first().map(|port| port.port);
    with_endpoints(api, service, port.or(any).unwrap_or_default()).await
}

pub async fn namespace_labels(
    api: &impl Api,
    namespace: &Namespace,
) -> Result<Option<Labels>, ApiError> {
    let found = api
        .find::<Object>(&format!("/api/v1/namespaces/{namespace}"))
        .await?;
    Ok(found.map(|namespace| namespace.metadata.labels))
}

#[derive(Deserialize)]
struct Node {
    metadata: NodeMeta,
    spec: NodeSpec,
    #[serde(default)]
    status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    conditions: Vec<StatusCondition>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeMeta {
    name: String,
    resource_version: String,
    managed_fields: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    unschedulable: bool,
    taints: Vec<Value>,
}

impl NodeStatus {
    fn is_ready(&self) -> bool {
        let is_ready = |one: &StatusCondition| one.r#type == "Ready" && one.status == "True";
        self.conditions.iter().any(is_ready)
    }
}

/// By a list, which is all that the role allows.
pub async fn node(api: &impl Api, name: &str) -> Result<NodeState, ApiError> {
    let list =
        Request::get("/api/v1/nodes").with("fieldSelector", &format!("metadata.name={name}"));
    let page: Page<Node> = api.send(list).await?;
    Ok(match page.items.unwrap_or_default().first() {
        Some(node) if node.status.is_ready() => NodeState::Ready,
        Some(_) => NodeState::NotReady,
        None => NodeState::Unregistered,
    })
}

async fn nodes(api: &impl Api) -> Result<Nodes, ApiError> {
    let mut nodes = Nodes::default();
    api.each_until(
        Request::get("/api/v1/nodes"),
        8,
        |Node {
             metadata,
             spec,
             status,
         }| {
            nodes.total += 1;
            let reserves = |taint: &Value| {
                taint["effect"] == "NoSchedule"
                    && taint["key"]
                        .as_str()
                        .is_some_and(|key| key.starts_with("node-role.kubernetes.io/"))
            };
            if spec.unschedulable {
                let owners = metadata
                    .managed_fields
                    .iter()
                    .filter(|entry| entry["fieldsV1"]["f:spec"].get("f:unschedulable").is_some());
                let no_later_than = owners
                    .filter_map(|entry| parse_rfc3339(entry["time"].as_str()?))
                    .max();
                nodes.cordoned.push(Cordon {
                    node: metadata.name,
                    resource_version: metadata.resource_version,
                    no_later_than,
                });
            } else if !spec.taints.iter().any(reserves) {
                nodes.any_schedulable = true;
                nodes.any_ready = status.is_ready();
                if nodes.any_ready || nodes.total >= MOST_UNREADY {
                    return ControlFlow::Break(());
                }
            }
            ControlFlow::Continue(())
        },
    )
    .await?;
    Ok(nodes)
}
