//! What a caller may ask of an API server, real or in memory: single replies, streams and pages.

use std::ops::ControlFlow;

use hyper::body::Bytes;
use serde::de::DeserializeOwned;

use crate::error::ApiError;
use crate::pages::{Pages, Skipped};
use crate::request::Request;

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

    fn skipped(&self) -> &Skipped;

    /// How many milliseconds the server's clock is ahead of this machine's. `None` until it has said.
    fn clock_offset(&self) -> Option<i64>;

    async fn stream(&self, request: Request) -> Result<Self::Stream, ApiError>;

    /// The body of a successful reply.
    async fn call(&self, request: Request) -> Result<Vec<u8>, ApiError>;

    async fn send<T: DeserializeOwned>(&self, request: Request) -> Result<T, ApiError> {
        Ok(serde_json::from_slice(&self.call(request).await?)?)
    }

    async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, ApiError> {
        match self.send(Request::get(path)).await {
            Err(ApiError::NotFound(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Visits a list one page at a time, so that its size costs no memory. Returns how many objects could not
    /// be parsed.
    async fn each_until<T: DeserializeOwned>(
        &self,
        list: Request,
        page_size: usize,
        mut visit: impl FnMut(T) -> ControlFlow<()>,
    ) -> Result<usize, ApiError> {
        let parse = &mut |item: &str| serde_json::from_slice(item.as_bytes()).map(&mut visit);
        each_item(self, Pages::of(list, page_size), parse).await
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
        .map(drop)
    }
}

/// Apart from the type of the objects, so that the binary holds it once.
async fn each_item(
    api: &(impl Api + ?Sized),
    mut pages: Pages,
    parse: &mut dyn FnMut(&str) -> serde_json::Result<ControlFlow<()>>,
) -> Result<usize, ApiError> {
    let mut unparsed = 0;
    while let Some(request) = pages.request()? {
        let reply = api.call(request).await;
        for item in pages.items(&reply)? {
            match parse(item.get()) {
                Ok(ControlFlow::Continue(())) => {}
                Ok(ControlFlow::Break(())) => return Ok(unparsed),
                Err(error) => {
                    pages.skip(item, error, api.skipped())?;
                    unparsed += 1;
                }
            }
        }
    }
    Ok(unparsed)
}
