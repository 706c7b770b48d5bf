//! The aggregated APIs that are unavailable.

use serde_json::Value;
use unwedge_kube::text::clip;
use unwedge_kube::{Api, ApiError, Request, collection};

pub struct Unavailable {
    pub name: String,
    /// In the API server's words.
    pub reason: String,
    /// That of its Service.
    pub namespace: String,
}

pub async fn unavailable(api: &impl Api) -> Result<Vec<Unavailable>, ApiError> {
    let mut found = Vec::new();
    let list = Request::get(collection("apiregistration.k8s.io", None, "apiservices"));
    api.each(list, 100, |service: Value| {
        let text = |value: &Value| clip(value.as_str().unwrap_or_default(), 253);
        let mut conditions = service["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        if let Some(condition) =
            conditions.find(|one| one["type"] == "Available" && one["status"] == "False")
        {
            found.push(Unavailable {
                name: text(&service["metadata"]["name"]),
                reason: format!(
                    "{}: {}",
                    text(&condition["reason"]),
                    text(&condition["message"])
                ),
                namespace: text(&service["spec"]["service"]["namespace"]),
            });
        }
    })
    .await?;
    Ok(found)
}
