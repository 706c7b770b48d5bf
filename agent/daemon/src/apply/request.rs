//! One request of a write, with its error in the core's terms.

use serde::de::DeserializeOwned;
use unwedge_core::plan::write::WriteError;
use unwedge_kube::{Api, ApiError, Refuser, Request};

pub async fn call(api: &impl Api, request: Request) -> Result<(), WriteError> {
    api.call(request).await.map(drop).map_err(classify)
}

pub async fn send<T: DeserializeOwned>(api: &impl Api, request: Request) -> Result<T, WriteError> {
    api.send(request).await.map_err(classify)
}

pub fn classify(error: ApiError) -> WriteError {
    let message = error.to_string();
    match error {
        ApiError::Conflict { .. } | ApiError::NotFound(_) => WriteError::Conflict,
        ApiError::Forbidden(_) => WriteError::Forbidden(message),
        ApiError::Refused { by, .. } => match by {
            Refuser::Policy(name) => WriteError::NotAdmitted {
                policy: Some(name),
                message,
            },
            Refuser::Plugin | Refuser::Quota => WriteError::NotAdmitted {
                policy: None,
                message,
            },
            Refuser::Other => WriteError::Refused(message),
        },
        _ => WriteError::Failed(message, error.retry_after()),
    }
}
