//! Kubernetes objects for scenarios.

use serde_json::{Value, json};

use crate::api::{items, text};
use crate::engine::{self, Engine};

pub const VALIDATING: &str = "ValidatingWebhookConfiguration";
pub const MUTATING: &str = "MutatingWebhookConfiguration";
pub const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub fn now() -> String {
    unwedge_kube::text::rfc3339(time::OffsetDateTime::now_utc().unix_timestamp())
}

pub fn path_of(object: &Value) -> String {
    let (version, kind) = (
        text(object, "/apiVersion"),
        text(object, "/kind").to_lowercase(),
    );
    let root = if version == "v1" {
        "/api/v1".to_owned()
    } else {
        format!("/apis/{version}")
    };
    let scope = object["metadata"]["namespace"]
        .as_str()
        .map(|name| format!("/namespaces/{name}"))
        .unwrap_or_default();
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind == "endpoints" => kind,
        None => kind + "s",
    };
    format!("{root}{scope}/{plural}/{}", text(object, "/metadata/name"))
}

/// `name` is `NAME` or `NAMESPACE/NAME`; `rest` holds the other fields.
pub fn object(version: &str, kind: &str, name: &str, mut rest: Value) -> Value {
    let (namespace, name) = name
        .split_once('/')
        .map_or((None, name), |(namespace, name)| (Some(namespace), name));
    (rest["apiVersion"], rest["kind"], rest["metadata"]["name"]) =
        (json!(version), json!(kind), json!(name));
    if let Some(namespace) = namespace {
        rest["metadata"]["namespace"] = json!(namespace);
    }
    rest
}

pub fn namespace(name: &str) -> Value {
    object("v1", "Namespace", name, json!({}))
}

fn pod_spec() -> Value {
    json!({"containers": [{"name": "main", "image": "example.invalid/simulated"}], "automountServiceAccountToken": false})
}

pub fn pod(name: &str, labels: &Value) -> Value {
    object(
        "v1",
        "Pod",
        name,
        json!({"metadata": {"labels": labels}, "spec": pod_spec()}),
    )
}

/// A Deployment, DaemonSet or StatefulSet whose pods carry `label`.
pub fn workload(kind: &str, name: &str, label: &str, replicas: usize) -> Value {
    let labels = json!({label: "true"});
    let mut spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod_spec()}});
    if kind != "DaemonSet" {
        spec["replicas"] = json!(replicas);
    }
    object("apps/v1", kind, name, json!({"spec": spec}))
}

/// A DaemonSet that looks like a CNI, and runs as the ServiceAccount `cni`.
pub fn cni(namespace: &str) -> Value {
    let mut cni = workload(
        "DaemonSet",
        &format!("{namespace}/cni"),
        crate::kubelet::CNI_LABEL,
        1,
    );
    let pod = &mut cni["spec"]["template"]["spec"];
    pod["hostNetwork"] = json!(true);
    pod["serviceAccountName"] = json!("cni");
    pod["priorityClassName"] = json!("system-node-critical");
    pod["volumes"] = json!([{"name": "conf", "hostPath": {"path": "/etc/cni/net.d"}}]);
    cni
}

/// A kind of the group `lab.test` that takes any contents.
pub fn custom_kind(kind: &str, scope: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}]);
    let spec = json!({"group": "lab.test", "scope": scope, "names": {"plural": plural, "kind": kind}, "versions": versions});
    object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        &format!("{plural}.lab.test"),
        json!({"spec": spec}),
    )
}

/// A tenant's Deployment that poses as one that unwedge stopped, and that never gets a ready pod.
pub fn posing_as_stopped(name: &str, replicas: usize) -> Value {
    let mut deployment = workload("Deployment", &format!("tenant/{name}"), name, 0);
    let saved = json!({"version": 1, "replicas": replicas, "since": 0, "until": 0, "holder": "", "names": ["*"]});
    deployment["metadata"]["labels"] = json!({"unwedge/stopped": "true"});
    deployment["metadata"]["annotations"] = json!({"unwedge/stopped": saved.to_string()});
    deployment["spec"]["template"]["spec"]["schedulerName"] = json!("nobody");
    deployment
}

pub fn service(name: &str, label: &str, port: u16) -> Value {
    let ports = json!([{"name": "tcp", "port": port, "targetPort": engine::PORT}]);
    object(
        "v1",
        "Service",
        name,
        json!({"spec": {"selector": {label: "true"}, "ports": ports}}),
    )
}

pub fn binding(role: &str, kind: &str, name: &str, namespace: Option<&str>) -> Value {
    let subject = json!({"kind": kind, "name": name, "namespace": namespace});
    let rest = json!({"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [subject]});
    object(
        RBAC,
        "ClusterRoleBinding",
        &format!("lab-{role}-{name}"),
        rest,
    )
}

/// Matches these operations on these resources, in any group.
pub fn rule(operations: &[&str], resources: &[&str]) -> Value {
    json!({"operations": operations, "apiGroups": ["*"], "apiVersions": ["*"], "resources": resources})
}

/// A fail-closed webhook, served by an engine.
#[derive(Clone)]
pub struct Hook(pub Value);

impl Hook {
    /// It sees these resources being created and updated.
    pub fn new(name: &str, engine: &Engine, resources: &[&str]) -> Self {
        let service = json!({"namespace": engine.namespace, "name": engine.service, "path": format!("/{name}")});
        Self(json!({
            "name": name,
            "clientConfig": {"service": service, "caBundle": engine.ca.base64()},
            "rules": [rule(&["CREATE", "UPDATE"], resources)],
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }))
    }

    /// It sees every request that there is.
    pub fn on_everything(name: &str, engine: &Engine) -> Self {
        Self::new(name, engine, &[]).with("rules", json!([rule(&["*"], &["*/*"])]))
    }

    pub fn with(mut self, field: &str, value: Value) -> Self {
        self.0[field] = value;
        self
    }

    pub fn only_in(self, namespaces: &[&str]) -> Self {
        self.selecting("In", namespaces)
    }

    pub fn except_in(self, namespaces: &[&str]) -> Self {
        self.selecting("NotIn", namespaces)
    }

    fn selecting(self, operator: &str, namespaces: &[&str]) -> Self {
        let requirement = json!({"key": "kubernetes.io/metadata.name", "operator": operator, "values": namespaces});
        self.with(
            "namespaceSelector",
            json!({"matchExpressions": [requirement]}),
        )
    }
}

pub fn configuration(kind: &str, name: &str, hooks: &[Hook]) -> Value {
    object(
        "admissionregistration.k8s.io/v1",
        kind,
        name,
        json!({"webhooks": hooks.iter().map(|hook| &hook.0).collect::<Vec<_>>()}),
    )
}

/// The expression of the first `unwedge/open` condition in a configuration.
pub fn condition(configuration: &Value) -> Option<&str> {
    let mut conditions = items(configuration, "/webhooks")
        .iter()
        .flat_map(|webhook| items(webhook, "/matchConditions"));
    conditions
        .find(|condition| condition["name"] == "unwedge/open")
        .map(|condition| text(condition, "/expression"))
}

/// The record's entry for a configuration's first open webhook, or null.
pub fn opening(configuration: &Value) -> Value {
    let record: Value =
        serde_json::from_str(text(configuration, "/metadata/annotations/unwedge~1record"))
            .unwrap_or_default();
    record["webhooks"]
        .as_object()
        .and_then(|webhooks| webhooks.values().next().cloned())
        .unwrap_or_default()
}

/// Without these fields of its metadata.
pub fn without(mut object: Value, fields: &[&str]) -> Value {
    object["metadata"]
        .as_object_mut()
        .unwrap()
        .retain(|field, _| !fields.contains(&field.as_str()));
    object
}

/// A Warning Event in the tenant's namespace, posing as a controller's.
pub fn warning(message: &str) -> Value {
    let rest = json!({
        "involvedObject": {"kind": "ReplicaSet", "namespace": "tenant", "name": "shop"},
        "type": "Warning", "reason": "FailedCreate", "message": message, "count": 1,
        "source": {"component": "replicaset-controller"}, "lastTimestamp": now(),
    });
    object(
        "v1",
        "Event",
        &format!("tenant/event-{:x}", fastrand::u64(..)),
        rest,
    )
}
