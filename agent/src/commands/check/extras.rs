//! What `check` reads beyond the agent's own sources.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    decide::{self, Policy, risk},
    input::Lines,
    kube::{
        Api, ApiError, Client, Request, encode,
        objects::{Object, Workload},
    },
    model::{Namespace, World},
    observe::{cluster::DNS_SELECTOR, evidence::denials_in_metric},
};

/// The namespaces of DaemonSets that install a CNI, and of cluster DNS.
pub async fn network_namespaces(api: &impl Api) -> Result<Vec<Namespace>, ApiError> {
    let mut names = BTreeSet::new();
    api.each(
        Workload::list(None, "daemonsets"),
        Workload::PAGE,
        |set: Value| {
            let mut volumes = set["spec"]["template"]["spec"]["volumes"]
                .as_array()
                .into_iter()
                .flatten();
            if volumes.any(|volume| {
                volume["hostPath"]["path"]
                    .as_str()
                    .is_some_and(|path| path.contains("/cni/net.d"))
            }) {
                names.extend(
                    set["metadata"]["namespace"]
                        .as_str()
                        .and_then(|name| name.parse().ok()),
                );
            }
        },
    )
    .await?;
    let dns = Request::get("/api/v1/services").with("labelSelector", DNS_SELECTOR);
    api.each(dns, 100, |service: Object| {
        names.extend(service.metadata.namespace.parse())
    })
    .await?;
    Ok(names.into_iter().collect())
}

#[derive(Serialize)]
pub struct Suggestion {
    pub namespace: Namespace,
    pub reason: String,
}

/// Namespaces that a recovery needs, that some webhook blocks, and that the agent would not exempt.
pub fn suggestions(policy: &Policy, world: &World, network: &[Namespace]) -> Vec<Suggestion> {
    let mut found = BTreeMap::new();
    for (_, webhook) in world
        .all_webhooks()
        .filter(|(_, webhook)| webhook.fails_closed())
    {
        let exempt = decide::recovery_namespaces(
            &policy.recovery_namespaces,
            world,
            &webhook.target.address,
        );
        let needed = network
            .iter()
            .map(|name| (name.clone(), "the CNI or DNS"))
            .chain(
                webhook
                    .target
                    .address
                    .namespace()
                    .map(|own| (own, "its own backend")),
            );
        for (namespace, what) in needed.filter(|(name, _)| {
            !exempt.contains(name) && risk::blocks_workloads(webhook, world, name)
        }) {
            found
                .entry(namespace)
                .or_insert_with(|| format!("{} can block {what} there", webhook.name));
        }
    }
    found
        .into_iter()
        .map(|(namespace, reason)| Suggestion { namespace, reason })
        .collect()
}

/// A denial of a person's request leaves no Event, but the API server counts it.
pub async fn rejections(client: &Client) -> Result<BTreeMap<String, usize>, ApiError> {
    let read = async {
        let (mut counts, mut lines) = (BTreeMap::<String, usize>::new(), Lines::new(4096));
        let mut stream = client
            .stream(Request {
                accept: "text/plain",
                ..Request::get("/metrics")
            })
            .await?;
        while let Some(chunk) = stream.next().await? {
            lines.feed(&chunk, |line| {
                if let Some((name, count)) = str::from_utf8(line).ok().and_then(denials_in_metric) {
                    let total = counts.entry(name.to_owned()).or_default();
                    *total = total.saturating_add(count);
                }
            });
        }
        Ok(counts)
    };
    tokio::time::timeout(std::time::Duration::from_secs(20), read)
        .await
        .unwrap_or(Err(ApiError::Timeout))
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Kyverno {
    pub policies: usize,
    pub not_ready: usize,
    /// The first few.
    pub not_ready_names: Vec<String>,
}

/// `None` where Kyverno's CRDs do not exist.
pub async fn kyverno(api: &impl Api) -> Result<Option<Kyverno>, ApiError> {
    #[derive(Deserialize)]
    struct KyvernoPolicy {
        metadata: crate::kube::objects::Meta,
        #[serde(default)]
        status: Value,
    }
    let mut totals: Option<Kyverno> = None;
    for path in policy_lists(api).await? {
        let totals = totals.get_or_insert_default();
        api.each(
            Request::get(path),
            100,
            |KyvernoPolicy { metadata, status }| {
                let mut conditions = status["conditions"].as_array().into_iter().flatten();
                let by_condition = conditions
                    .find(|condition| condition["type"] == "Ready")
                    .map(|ready| ready["status"] == "True");
                let ready = by_condition.unwrap_or(
                    status["ready"] == true || status["conditionStatus"]["ready"] == true,
                );
                totals.policies += 1;
                totals.not_ready += usize::from(!ready);
                if !ready && totals.not_ready_names.len() < 10 {
                    totals.not_ready_names.push(
                        format!("{}/{}", metadata.namespace, metadata.name)
                            .trim_start_matches('/')
                            .to_owned(),
                    );
                }
            },
        )
        .await?;
    }
    Ok(totals)
}

/// The paths of the classic kinds and of the CEL kinds, as far as they are served.
async fn policy_lists(api: &impl Api) -> Result<Vec<String>, ApiError> {
    let cel_group: Value = api
        .find("/apis/policies.kyverno.io")
        .await?
        .unwrap_or_default();
    let cel_version = cel_group["preferredVersion"]["version"]
        .as_str()
        .map(|version| format!("/apis/policies.kyverno.io/{}", encode(version)));
    let mut paths = Vec::new();
    for root in std::iter::once("/apis/kyverno.io/v1".to_owned()).chain(cel_version) {
        let served: Value = api.find(&root).await?.unwrap_or_default();
        let names = served["resources"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|resource| resource["name"].as_str());
        paths.extend(
            names
                .filter(|name| name.ends_with("policies"))
                .map(|name| format!("{root}/{}", encode(name))),
        );
    }
    Ok(paths)
}
