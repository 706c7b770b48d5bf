//! The guard: our admission policy, and its binding.

use unwedge_core::model::{GUARD_ANNOTATION, Guard, GuardPolicy, Stored};
use unwedge_kube::{Api, ApiError};

use crate::resources::{guard, objects::Object};

/// A server without admission policies has none.
pub async fn read(api: &impl Api) -> Result<Guard, ApiError> {
    let both = async {
        let policy = api.find::<Object>(&guard::path(guard::POLICIES)).await?;
        let binding = api.find::<Object>(&guard::path(guard::BINDINGS)).await?;
        Ok(Guard {
            is_forbidden: false,
            policy: policy.map(|Object { metadata }| GuardPolicy {
                record: Stored::parse(metadata.annotations.get(GUARD_ANNOTATION)),
                uid: metadata.uid,
                resource_version: metadata.resource_version,
            }),
            is_bound: binding.is_some(),
        })
    };
    match both.await {
        Err(ApiError::Forbidden(_)) => Ok(Guard {
            is_forbidden: true,
            ..Guard::default()
        }),
        other => other,
    }
}
