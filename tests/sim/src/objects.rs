//! Kubernetes objects, and reading them.

use serde_json::{Value, json};

pub const VALIDATING: &str = "ValidatingWebhookConfiguration";
pub const MUTATING: &str = "MutatingWebhookConfiguration";
pub const OPEN: &str = "unwedge/open";
/// The label of a backend's pods.
pub const ENGINE: &str = "lab/engine";

/// The string at a path such as `/webhooks/0/name`, or an empty one. `Value::pointer` is too slow for this.
pub fn text<'a>(value: &'a Value, path: &str) -> &'a str {
    let step = |value: &'a Value, key: &str| {
        key.parse::<usize>()
            .map_or_else(|_| &value[key], |index| &value[index])
    };
    path.split('/')
        .skip(1)
        .fold(value, step)
        .as_str()
        .unwrap_or_default()
}

/// The elements of an array, or none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// `name` is `NAME` or `NAMESPACE/NAME`; `rest` holds the other fields.
pub fn object(kind: &str, name: &str, mut rest: Value) -> Value {
    rest["kind"] = json!(kind);
    rest["metadata"]["name"] = json!(name);
    if let Some((namespace, name)) = name.split_once('/') {
        rest["metadata"]["namespace"] = json!(namespace);
        rest["metadata"]["name"] = json!(name);
    }
    rest
}

pub fn namespace(name: &str) -> Value {
    object(
        "Namespace",
        name,
        json!({"metadata": {"labels": {"kubernetes.io/metadata.name": name}}}),
    )
}

/// A Deployment or ReplicaSet whose pods carry `label`.
pub fn workload(kind: &str, name: &str, label: &str, replicas: usize) -> Value {
    let template = json!({"metadata": {"labels": {label: "true"}}});
    object(
        kind,
        name,
        json!({"spec": {"replicas": replicas, "template": template}}),
    )
}

pub fn slice(service: &str, ready: usize) -> Value {
    let endpoints = vec![json!({"nodeName": "cp1", "conditions": {"ready": true}}); ready];
    slice_of(service, endpoints.into())
}

pub fn slice_of(service: &str, endpoints: Value) -> Value {
    let (_, name) = service.split_once('/').unwrap();
    let labels = json!({"kubernetes.io/service-name": name});
    object(
        "EndpointSlice",
        service,
        json!({"metadata": {"labels": labels}, "addressType": "IPv4", "endpoints": endpoints}),
    )
}

/// The webhook of the backend in a namespace.
pub fn webhook_of(namespace: &str) -> String {
    format!("validate.{namespace}.svc-fail")
}

/// A fail-closed webhook, served by the backend in `namespace`, that sees these being created and updated.
pub fn hook(name: &str, namespace: &str, resources: &[&str]) -> Value {
    json!({
        "name": name,
        "clientConfig": {"service": {"namespace": namespace, "name": format!("{namespace}-svc")}},
        "rules": [{"operations": ["CREATE", "UPDATE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": resources}],
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    })
}

pub fn except_in(mut hook: Value, namespaces: &[&str]) -> Value {
    let requirement =
        json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": namespaces});
    hook["namespaceSelector"] = json!({"matchExpressions": [requirement]});
    hook
}

pub fn configuration(kind: &str, name: &str, hooks: &[Value]) -> Value {
    let version = "admissionregistration.k8s.io/v1";
    object(
        kind,
        name,
        json!({"apiVersion": version, "metadata": {"labels": {"owner": "yes"}}, "webhooks": hooks}),
    )
}

/// The expression of a webhook's `unwedge/open` condition.
pub fn condition(webhook: &Value) -> Option<&str> {
    let ours = items(&webhook["matchConditions"])
        .iter()
        .find(|condition| condition["name"] == OPEN)?;
    ours["expression"].as_str()
}

/// The namespaces that an expression names.
pub fn exempted(expression: &str) -> Vec<&str> {
    let Some((_, rest)) = expression.split_once("request.namespace in [") else {
        return Vec::new();
    };
    let (list, _) = rest.split_once(']').unwrap();
    list.split(", ")
        .map(|name| name.trim_matches('\''))
        .collect()
}

/// One of our annotations, parsed, or null.
pub fn annotation(object: &Value, key: &str) -> Value {
    let text = object["metadata"]["annotations"][key]
        .as_str()
        .unwrap_or_default();
    serde_json::from_str(text).unwrap_or_default()
}

/// Without what the server sets.
pub fn bare(mut object: Value) -> Value {
    let set_by_server = [
        "uid",
        "resourceVersion",
        "generation",
        "creationTimestamp",
        "managedFields",
    ];
    object["metadata"]
        .as_object_mut()
        .unwrap()
        .retain(|field, _| !set_by_server.contains(&field.as_str()));
    object
}

/// A Deployment at 0 that claims to have been stopped by unwedge.
pub fn posing_as_stopped(name: &str, until: i64, names: &[&str]) -> Value {
    let mut deployment = workload("Deployment", name, "bait", 0);
    let mark = json!({"version": 1, "replicas": 50, "since": 0, "until": until, "holder": "", "names": names});
    deployment["metadata"]["labels"] = json!({"unwedge/stopped": "true"});
    deployment["metadata"]["annotations"] = json!({"unwedge/stopped": mark.to_string()});
    deployment
}
