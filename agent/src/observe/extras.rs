//! What `check` and `close` read beyond the agent's own sources.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;
use unwedge_core::model::Namespace;
use unwedge_kube::{Api, ApiError, Request, Stream, encode, text::parse_rfc3339};

use super::{cluster::DNS_SELECTOR, evidence::denials_in_metric};
use crate::{
    lines::Lines,
    resources::objects::{Meta, Object, Workload},
};

/// The namespaces of all that looks like a CNI or cluster DNS. A tenant can be among them.
pub async fn network_namespaces(api: &impl Api) -> Result<Vec<Namespace>, ApiError> {
    let mut names = BTreeSet::new();
    api.each(
        Workload::list(None, "daemonsets"),
        Workload::PAGE,
        |set: Workload| {
            if set.mounts_cni_directory() {
                names.extend(set.metadata.namespace.parse());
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

/// A denial of a person's request leaves no Event, but the API server counts it.
pub async fn rejections(api: &impl Api) -> Result<BTreeMap<String, usize>, ApiError> {
    let read = async {
        let mut counts = BTreeMap::<String, usize>::new();
        let mut lines = Lines::new(4096);
        let mut stream = api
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

#[derive(Default)]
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
        metadata: Meta,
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

/// Each pod created since then, as `NAMESPACE/NAME`, with its creation time.
pub async fn pods_created_since(
    api: &impl Api,
    since: i64,
) -> Result<Vec<(String, i64)>, ApiError> {
    let mut pods = Vec::new();
    api.each(
        Request::get("/api/v1/pods").metadata_only(),
        250,
        |Object { metadata }| {
            if let Some(created) = metadata
                .creation_timestamp
                .as_deref()
                .and_then(parse_rfc3339)
                && created >= since
            {
                pods.push((format!("{}/{}", metadata.namespace, metadata.name), created));
            }
        },
    )
    .await?;
    Ok(pods)
}
