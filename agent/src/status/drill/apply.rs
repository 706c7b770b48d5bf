//! Making and removing the canary. Each step can be repeated.

use serde_json::json;
use unwedge_core::model::Kind;
use unwedge_core::outage::drill::{NAME, NAMESPACE};
use unwedge_daemon::resources::configurations;
use unwedge_daemon::resources::objects::Service;
use unwedge_kube::{Api, ApiError, Request, collection, encode};

use super::canary::{self, Destination};

pub async fn create(api: &impl Api, webhook: &str) -> Result<(), ApiError> {
    let services = collection("", Some(NAMESPACE), "services");
    api.call(Request::create(&services, &canary::service()))
        .await?;
    let configurations = configurations::list_path(Kind::Validating);
    api.call(Request::create(
        &configurations,
        &canary::configuration(webhook),
    ))
    .await
    .map(drop)
}

pub async fn involve_controller(api: &impl Api) -> Result<(), ApiError> {
    api.call(Request::merge_patch(
        &Service::path(NAMESPACE, NAME),
        &canary::selector(),
    ))
    .await
    .map(drop)
}

/// A dry run of [`publish`].
pub async fn dry_run(api: &impl Api, destination: &Destination) -> Result<(), ApiError> {
    api.call(publication(destination).with("dryRun", "All"))
        .await
        .map(drop)
}

/// The write that the canary's webhook blocks.
pub async fn publish(api: &impl Api, destination: &Destination) -> Result<(), ApiError> {
    match api.call(publication(destination)).await {
        Ok(_) | Err(ApiError::Conflict { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}

fn publication(destination: &Destination) -> Request {
    Request::create(&canary::slices_path(), &canary::slice(destination))
}

/// The Service goes first, so that no agent restores the configuration from its backup.
pub async fn remove(api: &impl Api) -> Result<(), ApiError> {
    delete(api, &Service::path(NAMESPACE, NAME)).await?;
    for path in canary::configuration_paths() {
        delete(api, &path).await?;
    }
    Ok(())
}

pub async fn remove_slice(api: &impl Api, name: &str) -> Result<(), ApiError> {
    delete(api, &format!("{}/{}", canary::slices_path(), encode(name))).await
}

async fn delete(api: &impl Api, path: &str) -> Result<(), ApiError> {
    match api.call(Request::delete(path, &json!({}))).await {
        Ok(_) | Err(ApiError::NotFound(_)) => Ok(()),
        Err(error) => Err(error),
    }
}
