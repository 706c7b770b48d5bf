//! The Leases of the controller manager and the scheduler.

use serde_json::Value;
use unwedge_core::model::Listing;
use unwedge_kube::text::parse_rfc3339;
use unwedge_kube::{Api, ApiError, collection};

use crate::permissions::LEADERS;

/// When each runs out. There is none where leader election is off.
pub async fn read(api: &impl Api) -> Result<Listing<Vec<i64>>, ApiError> {
    let leases = collection("coordination.k8s.io", Some("kube-system"), "leases");
    let mut ends = Vec::new();
    for name in LEADERS {
        let lease = api.find::<Value>(&format!("{leases}/{name}")).await?;
        ends.extend(lease.and_then(|lease| {
            let renewed = parse_rfc3339(lease["spec"]["renewTime"].as_str()?)?;
            renewed.checked_add(lease["spec"]["leaseDurationSeconds"].as_i64()?)
        }));
    }
    Ok(Listing::Complete(ends))
}
