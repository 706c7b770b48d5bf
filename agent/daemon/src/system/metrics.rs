//! Serves `/metrics`, to a few clients at a time.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::spawn_local;
use tokio::time::timeout;

use crate::environment::Page;

const CONNECTIONS: usize = 8;
const TIME_LIMIT: Duration = Duration::from_secs(5);

pub async fn serve(
    address: SocketAddr,
    page: Page,
    listening: impl FnOnce(),
) -> std::io::Result<Infallible> {
    let listener = TcpListener::bind(address).await?;
    listening();
    let slots = Arc::new(Semaphore::new(CONNECTIONS));
    loop {
        let slot = slots.clone().acquire_owned().await;
        let (stream, _) = listener.accept().await?;
        let page = page.clone();
        let answer = service_fn(move |request: hyper::Request<_>| {
            let (status, body) = match request.uri().path() {
                "/metrics" => (StatusCode::OK, page()),
                _ => (StatusCode::NOT_FOUND, "see /metrics\n".to_owned()),
            };
            let head = Response::builder()
                .status(status)
                .header(CONTENT_TYPE, "text/plain; version=0.0.4");
            std::future::ready(head.body(Full::<Bytes>::from(body)))
        });
        spawn_local(async move {
            let connection = Builder::new()
                .keep_alive(false)
                .max_buf_size(16 << 10)
                .serve_connection(TokioIo::new(stream), answer);
            let _ = timeout(TIME_LIMIT, connection).await;
            drop(slot);
        });
    }
}
