//! Asking the server who we are. It stores nothing, but passes through admission as a write does.

use serde_json::{Value, json};
use unwedge_kube::{Api, ApiError, Request, collection};

pub async fn own_user(api: &impl Api) -> Result<Option<String>, ApiError> {
    let path = collection("authentication.k8s.io", None, "selfsubjectreviews");
    let review: Value = api.send(Request::create(&path, &json!({}))).await?;
    Ok(review["status"]["userInfo"]["username"]
        .as_str()
        .map(String::from))
}
