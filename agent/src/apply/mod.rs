//! Every write that unwedge makes.

pub mod backup;
mod edit;
pub mod event;
pub mod nudge;
pub mod replicas;

use serde_json::json;

use crate::{
    decide::{Action, Outcome},
    kube::{Api, ApiError, Request, encode},
};

/// Why a write did not go through.
#[derive(Debug)]
pub enum Failure {
    Api(ApiError),
    Changed,
    Impossible(String),
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self::Api(error)
    }
}

pub async fn perform(api: &impl Api, action: &Action) -> Outcome {
    let result = match action {
        Action::Edit {
            config, openings, ..
        } => edit::set_openings(api, config, openings).await,
        Action::Delete { config, record, .. } => backup::delete(api, config, record).await,
        Action::Renew { backup, record } => edit::set_record(api, &backup.vault, record).await,
        Action::Restore {
            backup, openings, ..
        } => backup::restore(api, backup, openings).await,
        Action::Save(stopped) => replicas::stop(api, stopped).await,
        Action::ScaleBack(stopped) => replicas::scale_back(api, stopped).await,
        Action::Uncordon(cordon) => {
            let patch = json!({"metadata": {"resourceVersion": cordon.resource_version}, "spec": {"unschedulable": null}});
            let request =
                Request::merge_patch(&format!("/api/v1/nodes/{}", encode(&cordon.node)), &patch);
            api.call(request).await.map(drop).map_err(Failure::Api)
        }
    };
    match result {
        Ok(()) => Outcome::Done,
        Err(Failure::Changed) => Outcome::Conflict,
        Err(Failure::Impossible(why)) => Outcome::Refused(why),
        Err(Failure::Api(error)) if error.is_conflict() => Outcome::Conflict,
        Err(Failure::Api(error)) if error.lacks_permission() => {
            Outcome::Forbidden(error.to_string())
        }
        Err(Failure::Api(error)) if matches!(error.code(), Some(400 | 403 | 413 | 422)) => {
            Outcome::Refused(error.to_string())
        }
        Err(Failure::Api(error)) => Outcome::Failed(error.to_string()),
    }
}
