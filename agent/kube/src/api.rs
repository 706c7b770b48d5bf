//! What a caller may ask of an API server, real or in memory: single replies, streams and pages.

use std::ops::ControlFlow;

use hyper::body::Bytes;
use serde::{Deserialize, de::DeserializeOwned};

use crate::{error::ApiError, request::Request, text::clip};

const MOST_PAGES: usize = 10_000;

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

/// Where requests go, as the credential's files say now.
#[derive(Default)]
pub struct Connection {
    pub server: String,
    /// The names of the kubeconfig's context, and of its cluster.
    pub context: Option<(String, String)>,
    /// The user and the groups in its certificate.
    pub subject: Option<(String, Vec<String>)>,
    /// When the credential expires, if it says.
    pub expiry: Option<i64>,
    pub valid_from: Option<i64>,
}

/// The body of a long reply, such as a watch.
#[expect(async_fn_in_trait, reason = "everything runs on one thread")]
pub trait Stream {
    /// The next piece, or `None` at a clean end.
    async fn next(&mut self) -> Result<Option<Bytes>, ApiError>;
}

#[expect(async_fn_in_trait, reason = "everything runs on one thread")]
pub trait Api {
    type Stream: Stream;

    /// `None` while the credential cannot be read.
    fn connection(&self) -> Option<Connection>;

    async fn stream(&self, request: Request) -> Result<Self::Stream, ApiError>;

    /// The body of a successful reply.
    async fn call(&self, request: Request) -> Result<Vec<u8>, ApiError>;

    async fn send<T: DeserializeOwned>(&self, request: Request) -> Result<T, ApiError> {
        serde_json::from_slice(&self.call(request).await?)
            .map_err(|error| ApiError::Reply(clip(&error.to_string(), 200)))
    }

    async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, ApiError> {
        match self.send(Request::get(path)).await {
            Err(ApiError::NotFound(_)) => Ok(None),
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
