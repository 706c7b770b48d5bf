//! How a background task tries again.

use std::time::Duration;

use tokio::time::sleep;
use unwedge_core::model::Pacer;
use unwedge_core::timing::Backoff;
use unwedge_kube::ApiError;

/// For what should succeed at any moment, and costs the server next to nothing.
pub const POLL: Backoff = Backoff::millis(250, 1000);

/// Asks for another try, no sooner than the server's `Retry-After`.
#[derive(Default)]
pub struct Retry(Duration);

impl From<ApiError> for Retry {
    fn from(error: ApiError) -> Self {
        Self(error.retry_after())
    }
}

/// Tries until it works, and pauses longer after each failure.
pub async fn retry<T>(backoff: Backoff, mut attempt: impl AsyncFnMut() -> Result<T, Retry>) -> T {
    let mut pacer = Pacer::default();
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(Retry(after)) => sleep(pacer.pause(backoff, after)).await,
        }
    }
}
