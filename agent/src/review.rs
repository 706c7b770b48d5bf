//! Asking the server who we are. It stores nothing, but passes through admission as a write does.

use serde_json::{Value, json};
use unwedge_core::model::User;
use unwedge_kube::{Api, ApiError, Request, collection};

pub async fn own_user(api: &impl Api) -> Result<Option<User>, ApiError> {
    let path = collection("authentication.k8s.io", None, "selfsubjectreviews");
    let review: Value = api.send(Request::create(&path, &json!({}))).await?;
    let info = &review["status"]["userInfo"];
    let groups = info["groups"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    let groups = groups.map(String::from).collect();
    Ok(info["username"].as_str().map(|name| User {
        name: name.into(),
        groups,
    }))
}
