//! Requests and their paths, apart from any connection.

use hyper::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

/// The field manager of every write.
pub const MANAGER: &str = "unwedge";

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    pub path: String,
    pub accept: &'static str,
    pub body: Option<(&'static str, Vec<u8>)>,
}

impl Request {
    pub fn get(path: impl Into<String>) -> Self {
        Self {
            method: Method::GET,
            path: path.into(),
            accept: "application/json, */*",
            body: None,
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
        self.path = format!("{}{separator}{key}={}", self.path, encode(value));
        self
    }
}

pub fn encode(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// The path of a `v1` resource, in one namespace or in all.
pub fn collection(group: &str, namespace: Option<&str>, resource: &str) -> String {
    let root = if group.is_empty() {
        "/api/v1".to_owned()
    } else {
        format!("/apis/{group}/v1")
    };
    match namespace {
        Some(namespace) => format!("{root}/namespaces/{}/{resource}", encode(namespace)),
        None => format!("{root}/{resource}"),
    }
}
