//! The guard: our admission policy, and its binding.

use unwedge_core::model::{GUARD_ANNOTATION, Guard, GuardPolicy, Listing, Stored};
use unwedge_kube::{Api, ApiError};

use crate::resources::guard;
use crate::resources::objects::Object;

/// A server without admission policies has none.
pub async fn read(api: &impl Api) -> Result<Listing<Guard>, ApiError> {
    let policy = api.find::<Object>(&guard::path(guard::POLICIES)).await?;
    let binding = api.find::<Object>(&guard::path(guard::BINDINGS)).await?;
    Ok(Listing::Complete(Guard {
        policy: policy.map(|Object { metadata }| GuardPolicy {
            record: Stored::parse(metadata.annotations.get(GUARD_ANNOTATION)),
            uid: metadata.uid,
            resource_version: metadata.resource_version,
        }),
        is_bound: binding.is_some(),
    }))
}
