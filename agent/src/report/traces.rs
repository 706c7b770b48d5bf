//! The writes that objects show by their own times: their creation, and each manager's last change.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::Deserialize;
use unwedge_core::model::Labels;
use unwedge_daemon::resources::objects::Object;
use unwedge_kube::text::parse_rfc3339_micros;
use unwedge_kube::{Api, ApiError, Request};

use crate::discovery::{self, Creatable, list_of};
use crate::report::account::Gap;
use crate::report::admitted_write::{AdmittedWrite, ObjectId, Writer};
use crate::report::window::Window;

const PAGE: usize = 100;
/// It serves the core group's Events a second time.
const ALIAS: &str = "events.k8s.io";

#[derive(Deserialize)]
struct Wire {
    metadata: Meta,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Meta {
    name: String,
    generate_name: String,
    namespace: Option<String>,
    labels: Labels,
    creation_timestamp: Option<String>,
    managed_fields: Vec<Managed>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Managed {
    manager: String,
    subresource: String,
    time: Option<String>,
}

pub async fn namespaces(api: &impl Api) -> Result<BTreeMap<String, Labels>, ApiError> {
    let mut labels = BTreeMap::new();
    let list = Request::get("/api/v1/namespaces").metadata_only();
    api.each(list, PAGE, |Object { metadata }| {
        _ = labels.insert(metadata.name, metadata.labels)
    })
    .await?;
    Ok(labels)
}

/// Lists every kind that the window may cover, and returns those that it could not.
pub async fn scan(
    api: &impl Api,
    window: &Window,
    mut visit: impl FnMut(AdmittedWrite, &Labels, bool),
) -> Result<Vec<Gap>, ApiError> {
    let mut gaps = Vec::new();
    let mut unlisted = |resource: &str, error: ApiError| {
        gaps.push(Gap::Unlisted {
            resource: resource.to_owned(),
            cause: error.to_string(),
        })
    };
    for group in discovery::groups(api).await? {
        if group.name == ALIAS || !window.may_cover(&group.name, None) {
            continue;
        }
        let served = discovery::resources(api, &group)
            .await
            .unwrap_or_else(|error| {
                unlisted(&group.name, error);
                Vec::new()
            });
        for kind in served
            .iter()
            .filter(|kind| window.may_cover(&kind.group, Some(&kind.resource)))
        {
            let list = Request::get(list_of(kind, None)).metadata_only();
            let listed = api.each(list, PAGE, |Wire { metadata }| {
                for trace in traces(kind, &metadata) {
                    visit(trace, &metadata.labels, !metadata.generate_name.is_empty());
                }
            });
            listed
                .await
                .unwrap_or_else(|error| unlisted(&kind.resource, error));
        }
    }
    Ok(gaps)
}

fn traces(kind: &Creatable, meta: &Meta) -> Vec<AdmittedWrite> {
    const SECOND: i64 = 1_000_000;
    let time = |text: &Option<String>| parse_rfc3339_micros(text.as_deref()?);
    let Some(created) = time(&meta.creation_timestamp) else {
        return Vec::new();
    };
    let trace =
        |at: i64, (verb, operation): (&str, &'static str), entry: Option<&Managed>| AdmittedWrite {
            from: at,
            to: at + SECOND - 1,
            object: ObjectId {
                group: kind.group.as_str().into(),
                resource: kind.resource.as_str().into(),
                namespace: meta.namespace.as_deref().map(Rc::from),
                name: Some(meta.name.as_str().into()),
            },
            version: kind.version.as_str().into(),
            subresource: entry.map_or("", |entry| &entry.subresource).into(),
            verb: verb.into(),
            operation,
            is_tenants: true,
            writer: Rc::new(Writer {
                manager: entry.map(|entry| entry.manager.clone()),
                ..Writer::default()
            }),
        };
    let is_creation = |entry: &Managed| {
        entry.subresource.is_empty() && time(&entry.time).is_some_and(|at| at <= created)
    };
    let creator = meta.managed_fields.iter().find(|entry| is_creation(entry));
    let mut traces = vec![trace(created, ("create", "CREATE"), creator)];
    for entry in meta
        .managed_fields
        .iter()
        .filter(|entry| !is_creation(entry))
    {
        traces.extend(time(&entry.time).map(|at| trace(at, ("update", "UPDATE"), Some(entry))));
    }
    traces
}
