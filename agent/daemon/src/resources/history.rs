//! The ConfigMap that holds the history.

use unwedge_kube::collection;
use unwedge_kube::text::rfc3339;

pub const NAME: &str = "unwedge-history";
pub const NAMESPACE: &str = "kube-system";

pub fn path() -> String {
    format!("{}/{NAME}", collection("", Some(NAMESPACE), "configmaps"))
}

/// The ID of an opening that began at this Unix time, as in `20270115-080000`.
pub fn id(start: i64) -> String {
    rfc3339(start)
        .replace(['-', ':', 'Z'], "")
        .replace('T', "-")
}
