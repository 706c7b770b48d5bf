//! One request of a write, with its error in the core's terms.

use serde::de::DeserializeOwned;
use unwedge_core::write::WriteError;
use unwedge_kube::{Api, ApiError, Request};

pub async fn call(api: &impl Api, request: Request) -> Result<(), WriteError> {
    api.call(request).await.map(drop).map_err(classify)
}

pub async fn send<T: DeserializeOwned>(api: &impl Api, request: Request) -> Result<T, WriteError> {
    api.send(request).await.map_err(classify)
}

pub fn classify(error: ApiError) -> WriteError {
    match error {
        ApiError::Conflict { .. } | ApiError::NotFound(_) => WriteError::Conflict,
        ApiError::Forbidden(_) => WriteError::Forbidden(error.to_string()),
        ApiError::Refused { .. } => WriteError::Refused(error.to_string()),
        _ => WriteError::Failed(error.to_string()),
    }
}
