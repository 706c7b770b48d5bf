//! Asking the server who we are. It stores nothing, but passes through admission as a write does.

use serde_json::{Value, json};
use unwedge_core::model::User;
use unwedge_kube::{Api, ApiError, Request, collection};

/// A proxy may replace the headers that ask to be taken for another.
pub async fn user(api: &impl Api, posing_as: Option<&User>) -> Result<Option<User>, ApiError> {
    let path = collection("authentication.k8s.io", None, "selfsubjectreviews");
    let mut request = Request::create(&path, &json!({})).with("dryRun", "All");
    if let Some(user) = posing_as {
        request = impersonating(request, user);
    }
    let review: Value = api.send(request).await?;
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

/// What our own certificate says, which takes no request.
pub fn subject(api: &impl Api) -> Option<User> {
    let (name, groups) = api.connection()?.subject?;
    Some(User { name, groups })
}

pub fn impersonating(mut request: Request, user: &User) -> Request {
    request
        .headers
        .push(("impersonate-user", user.name.clone()));
    for group in &user.groups {
        request.headers.push(("impersonate-group", group.clone()));
    }
    request
}
