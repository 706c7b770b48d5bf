//! The history, as it is stored.

use std::collections::BTreeMap;

use serde::Deserialize;
use unwedge_core::history::History;
use unwedge_kube::{Api, ApiError};

use crate::resources::history;
use crate::resources::objects::Meta;

#[derive(Deserialize)]
struct ConfigMap {
    metadata: Meta,
    #[serde(default)]
    data: BTreeMap<String, String>,
}

/// With its version, if it exists.
pub async fn read(api: &impl Api) -> Result<(History, Option<String>), ApiError> {
    Ok(match api.find(&history::path()).await? {
        Some(ConfigMap { metadata, data }) => {
            (History::parse(data), Some(metadata.resource_version))
        }
        None => Default::default(),
    })
}
