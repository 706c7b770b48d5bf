//! The state of the canary.

use unwedge_core::model::{Kind, Opening, World};
use unwedge_daemon::resources::configurations::{Listed, Wire};
use unwedge_daemon::resources::objects::Object;
use unwedge_kube::{Api, ApiError, Request, collection};

use super::canary::{self, Destination};

/// `None` while the API has no endpoints.
pub async fn destination(api: &impl Api) -> Result<Option<Destination>, ApiError> {
    let path = collection(
        "discovery.k8s.io",
        Some("default"),
        "endpointslices/kubernetes",
    );
    let found: Option<Destination> = api.find(&path).await?;
    Ok(found.filter(|found| found.endpoints.iter().flatten().next().is_some()))
}

pub enum Canary {
    /// It does not exist, or is just being restored.
    Absent,
    Closed,
    Open(Opening),
}

pub async fn canary(api: &impl Api) -> Result<Canary, ApiError> {
    let mut world = World::default();
    for path in canary::configuration_paths() {
        match api
            .find::<Wire>(&path)
            .await?
            .map(|wire| wire.classify(Kind::Validating))
        {
            Some(Listed::Configuration(config)) => world.configurations.push(config),
            Some(Listed::Backup(backup)) => world.backups.push(backup),
            Some(Listed::Ledger(_)) | None => {}
        }
    }
    let Some(webhook) = world.webhooks().next() else {
        return Ok(Canary::Absent);
    };
    Ok(Opening::of(webhook).map_or(Canary::Closed, Canary::Open))
}

/// The names of its slices, the controller's among them.
pub async fn slices(api: &impl Api) -> Result<Vec<String>, ApiError> {
    let mut names = Vec::new();
    let list = Request::get(canary::slices_path()).with("labelSelector", canary::LABEL);
    api.each(list, 100, |Object { metadata }| names.push(metadata.name))
        .await?;
    Ok(names)
}
