//! Requests and their paths, apart from any connection.

use std::borrow::Cow;
use std::time::Duration;

use hyper::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

/// The field manager of every write.
pub const MANAGER: &str = "unwedge";

/// etcd stores 1.5 MiB of an object, which JSON's escapes can make six times as long.
const REPLY_LIMIT: usize = 16 << 20;
pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    pub path: String,
    pub accept: &'static str,
    pub body: Option<(&'static str, Vec<u8>)>,
    pub headers: Vec<(&'static str, String)>,
    /// In bytes.
    pub reply_limit: usize,
    /// For the head of the reply.
    pub time_limit: Duration,
}

impl Request {
    pub fn get(path: impl Into<String>) -> Self {
        Self {
            method: Method::GET,
            path: path.into(),
            accept: "application/json, */*",
            body: None,
            headers: Vec::new(),
            reply_limit: REPLY_LIMIT,
            time_limit: TIME_LIMIT,
        }
    }

    fn write(method: Method, path: &str, content_type: &'static str, body: &Value) -> Self {
        let body = Some((content_type, body.to_string().into_bytes()));
        Self {
            method,
            body,
            ..Self::get(path)
        }
    }

    pub fn create(path: &str, object: &Value) -> Self {
        Self::write(Method::POST, path, "application/json", object).with("fieldManager", MANAGER)
    }

    pub fn json_patch(path: &str, operations: Vec<Value>) -> Self {
        Self::write(
            Method::PATCH,
            path,
            "application/json-patch+json",
            &operations.into(),
        )
        .with("fieldManager", MANAGER)
    }

    pub fn merge_patch(path: &str, patch: &Value) -> Self {
        Self::write(Method::PATCH, path, "application/merge-patch+json", patch)
            .with("fieldManager", MANAGER)
    }

    /// Unlike a POST, it can create an object under a role that is limited to its name.
    pub fn apply(path: &str, object: &Value) -> Self {
        Self::write(Method::PATCH, path, "application/apply-patch+yaml", object)
            .with("fieldManager", MANAGER)
    }

    pub fn delete(path: &str, options: &Value) -> Self {
        Self::write(Method::DELETE, path, "application/json", options)
    }

    /// Asks for a list without the objects' bodies.
    pub fn metadata_only(self) -> Self {
        let accept =
            "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, application/json";
        Self { accept, ..self }
    }

    /// Adds a query parameter.
    pub fn with(mut self, key: &str, value: &str) -> Self {
        let separator = if self.path.contains('?') { '&' } else { '?' };
        self.path.push(separator);
        self.path.extend([key, "=", &encode(value)]);
        self
    }
}

pub fn encode(text: &str) -> Cow<'_, str> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED).into()
}

pub fn root(group: &str, version: &str) -> String {
    match group {
        "" => ["/api", &encode(version)].join("/"),
        _ => ["/apis", &encode(group), &encode(version)].join("/"),
    }
}

/// The path of a `v1` resource, in one namespace or in all.
pub fn collection(group: &str, namespace: Option<&str>, resource: &str) -> String {
    collection_under(&root(group, "v1"), namespace, resource)
}

pub fn collection_under(root: &str, namespace: Option<&str>, resource: &str) -> String {
    match namespace {
        Some(namespace) => [root, "namespaces", &encode(namespace), resource].join("/"),
        None => [root, resource].join("/"),
    }
}
