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

/// The outer `None` if it does not exist, or is just being restored. The inner one if it is closed.
pub async fn opening(api: &impl Api) -> Result<Option<Option<Opening>>, ApiError> {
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
    Ok(world.webhooks().next().map(Opening::of))
}

/// The names of its slices, the controller's among them.
pub async fn slices(api: &impl Api) -> Result<Vec<String>, ApiError> {
    let mut names = Vec::new();
    let list = Request::get(canary::slices_path()).with("labelSelector", canary::LABEL);
    api.each(list, 100, |Object { metadata }| names.push(metadata.name))
        .await?;
    Ok(names)
}
