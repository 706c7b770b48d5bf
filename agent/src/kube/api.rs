//! Requests, errors and paging, apart from any connection.

use std::ops::ControlFlow;

use hyper::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::text::clip;

/// The field manager of every write.
pub const MANAGER: &str = "unwedge";
const MOST_PAGES: usize = 10_000;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    Credentials(String),
    #[error("cannot connect to {server}: {cause}")]
    Connect { server: String, cause: String },
    #[error("TLS with {server} failed: {cause}")]
    Tls { server: String, cause: String },
    #[error("the connection to the API server broke: {0}")]
    Broken(String),
    #[error("the API server did not answer in time")]
    Timeout,
    #[error("the API server rejected the credential (401): it is revoked, or from another cluster")]
    Unauthorized,
    #[error("{message} ({code})")]
    Status {
        code: u16,
        message: String,
        has_causes: bool,
    },
    #[error("the API server's reply is unusable: {0}")]
    Reply(String),
}

impl ApiError {
    pub fn from_status(code: u16, body: &[u8]) -> Self {
        if code == 401 {
            return Self::Unauthorized;
        }
        let status: Value = serde_json::from_slice(body).unwrap_or_default();
        let message = status["message"]
            .as_str()
            .map_or_else(|| String::from_utf8_lossy(body), Into::into);
        Self::Status {
            code,
            message: clip(message.trim(), 400),
            has_causes: status["details"]["causes"].is_array(),
        }
    }

    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// The authorizer refused, not a policy. That can pass: a server that has just started refuses everything
    /// until it has loaded RBAC.
    pub fn lacks_permission(&self) -> bool {
        matches!(self, Self::Status { code: 403, message, .. } if message.contains("forbidden: User "))
    }

    /// A failed `test` in a JSON Patch is a 422 too, but unlike a validation error it lists no causes.
    pub fn is_conflict(&self) -> bool {
        matches!(
            self,
            Self::Status {
                code: 404 | 409,
                ..
            } | Self::Status {
                code: 422,
                has_causes: false,
                ..
            }
        )
    }
}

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

#[derive(Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
pub struct Page<T> {
    pub metadata: PageMeta,
    /// It may be null but not absent: a reply without it is no empty list.
    #[serde(deserialize_with = "Option::deserialize")]
    pub items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PageMeta {
    pub r#continue: String,
    pub resource_version: String,
}

#[expect(async_fn_in_trait, reason = "everything runs on one thread")]
pub trait Api {
    /// The body of a successful reply.
    async fn call(&self, request: Request) -> Result<Vec<u8>, ApiError>;

    async fn send<T: DeserializeOwned>(&self, request: Request) -> Result<T, ApiError> {
        serde_json::from_slice(&self.call(request).await?)
            .map_err(|error| ApiError::Reply(clip(&error.to_string(), 200)))
    }

    async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, ApiError> {
        match self.send(Request::get(path)).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Visits a list one page at a time, so that its size costs no memory.
    async fn each_until<T: DeserializeOwned>(
        &self,
        list: Request,
        page_size: usize,
        mut visit: impl FnMut(T) -> ControlFlow<()>,
    ) -> Result<(), ApiError> {
        let list = list.with("limit", &page_size.to_string());
        let mut request = list.clone();
        for _ in 0..MOST_PAGES {
            let page: Page<T> = self.send(request).await?;
            let stopped = page
                .items
                .into_iter()
                .flatten()
                .try_for_each(&mut visit)
                .is_break();
            if stopped || page.metadata.r#continue.is_empty() {
                return Ok(());
            }
            request = list.clone().with("continue", &page.metadata.r#continue);
        }
        Err(ApiError::Reply(format!(
            "a list has more than {MOST_PAGES} pages"
        )))
    }

    async fn each<T: DeserializeOwned>(
        &self,
        list: Request,
        page_size: usize,
        mut visit: impl FnMut(T),
    ) -> Result<(), ApiError> {
        self.each_until(list, page_size, |item| {
            visit(item);
            ControlFlow::Continue(())
        })
        .await
    }
}
