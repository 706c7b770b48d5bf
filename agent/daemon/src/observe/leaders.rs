//! The Leases of the controller manager and the scheduler.

use serde_json::Value;
use unwedge_core::model::{Leader, Listing};
use unwedge_kube::text::parse_rfc3339;
use unwedge_kube::{Api, ApiError, collection};

use crate::permissions::LEADERS;

/// There is no Lease where leader election is off. `now` is in Unix seconds.
pub async fn read(api: &impl Api, now: i64) -> Result<Listing<Vec<Leader>>, ApiError> {
    let mut leaders = Vec::new();
    for name in LEADERS {
        if let Some(end) = end_of_lease(api, name).await? {
            leaders.push(Leader {
                name,
                has_lapsed: end < now,
            });
        }
    }
    Ok(Listing::Complete(leaders))
}

/// By its holder's clock.
pub async fn end_of_lease(api: &impl Api, name: &str) -> Result<Option<i64>, ApiError> {
    let leases = collection("coordination.k8s.io", Some("kube-system"), "leases");
    let lease = api.find::<Value>(&format!("{leases}/{name}")).await?;
    Ok(lease.and_then(|lease| {
        let renewed = parse_rfc3339(lease["spec"]["renewTime"].as_str()?)?;
        renewed.checked_add(lease["spec"]["leaseDurationSeconds"].as_i64()?)
    }))
}
