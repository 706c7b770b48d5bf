//! Asks a webhook's backend itself, as the API server would in a dry run.
//!
//! The API server does not say who changed an object, nor whether a webhook that fails open has answered. The
//! backend's own reply says both, for any kind.

use serde_json::{Value, json};
use unwedge_core::model::{Address, User, Webhook};
use unwedge_daemon::environment::Environment;
use unwedge_kube::access::Server;
use unwedge_kube::file::from_base64;
use unwedge_kube::text::clip;
use unwedge_kube::{Api, Request, collection, encode};

use super::admitted_write::AdmittedWrite;
use super::resubmission;

const UID: &str = "00000000-0000-4000-8000-000000000000";

pub struct Question<'a> {
    pub write: &'a AdmittedWrite,
    pub operation: &'a str,
    pub object: &'a Value,
    pub user: Option<&'a User>,
}

pub enum Reply {
    /// With the JSON pointer of each change that it asks for.
    Allows(Vec<String>),
    Denies(String),
}

/// The error says why there is no reply.
pub async fn ask(
    env: &impl Environment,
    webhook: &Webhook,
    question: &Question<'_>,
) -> Result<Reply, String> {
    let (path, review) = (
        webhook.client.path.trim_start_matches('/'),
        review(question),
    );
    let reply = match webhook.address() {
        Address::Service { .. } if question.object["kind"] == "Secret" => {
            return Err(
                "the API server's proxy checks no certificate, so no Secret is sent through it"
                    .into(),
            );
        }
        Address::Service {
            namespace,
            name,
            port,
        } => {
            let path = proxy_root(namespace, name, *port) + path;
            env.api().call(Request::create(&path, &review)).await
        }
        Address::Url(authority) => {
            let server = Server::parse(authority, None).map_err(|error| error.to_string())?;
            let bundle = from_base64(&webhook.target().ca_bundle).filter(|pem| !pem.is_empty());
            let request = Request::create(&format!("/{path}"), &review);
            env.call_webhook(server, bundle.as_deref(), &request).await
        }
    };
    read(&reply.map_err(|error| error.to_string())?)
        .ok_or_else(|| "its reply is no admission review".into())
}

/// Where the API server's proxy passes requests on to a Service.
pub fn proxy_root(namespace: &str, name: &str, port: u16) -> String {
    let services = collection("", Some(namespace), "services");
    format!("{services}/https:{}:{port}/proxy/", encode(name))
}

fn review(question: &Question) -> Value {
    let Question {
        write,
        operation,
        object,
        user,
    } = *question;
    let (group, version) = (&write.object.group, &write.version);
    let kind = json!({"group": group, "version": version, "kind": object["kind"]});
    let resource = json!({"group": group, "version": version, "resource": write.object.resource});
    let (new, old, options) = match operation {
        "CREATE" => (
            resubmission::as_new(object.clone()),
            &Value::Null,
            "CreateOptions",
        ),
        _ => (object.clone(), object, "UpdateOptions"),
    };
    let request = json!({
        "uid": UID,
        "kind": kind,
        "requestKind": kind,
        "resource": resource,
        "requestResource": resource,
        "subResource": write.subresource,
        "requestSubResource": write.subresource,
        "name": write.object.name,
        "namespace": write.namespace(),
        "operation": operation,
        "userInfo": {"username": user.map(|user| &user.name), "groups": user.map(|user| &user.groups)},
        "object": new,
        "oldObject": old,
        "dryRun": true,
        "options": {"apiVersion": "meta.k8s.io/v1", "kind": options, "dryRun": ["All"]},
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
}

fn read(reply: &[u8]) -> Option<Reply> {
    let review: Value = serde_json::from_slice(reply).ok()?;
    let response = Some(&review["response"]).filter(|response| response["uid"] == UID)?;
    if !response["allowed"].as_bool()? {
        let message = response["status"]["message"].as_str().unwrap_or_default();
        return Some(Reply::Denies(clip(message.trim(), 400)));
    }
    let patch: Value = match response["patch"].as_str().filter(|patch| !patch.is_empty()) {
        Some(patch) => serde_json::from_slice(&from_base64(patch)?).ok()?,
        None => Value::Null,
    };
    let changes = patch
        .as_array()
        .into_iter()
        .flatten()
        .filter(|change| change["op"] != "test");
    let pointers = changes
        .flat_map(|change| [&change["path"], &change["from"]])
        .filter_map(Value::as_str);
    Some(Reply::Allows(pointers.map(String::from).collect()))
}
