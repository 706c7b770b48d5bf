//! Evidence from Warning Events.

use serde::{Deserialize, de::IgnoredAny};
use unwedge_core::timing::WATCH;
use unwedge_kube::{
    Api, ApiError, Page, Request, Stream,
    text::{clip, parse_rfc3339},
};

use super::evidence::{Evidence, in_client_error};
use crate::lines::Lines;

const PAGE: usize = 250;
/// Far above an Event's usual kilobyte. A longer one is skipped.
const LINE_LIMIT: usize = 256 << 10;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    message: String,
    count: usize,
    last_timestamp: Option<String>,
    event_time: Option<String>,
    series: Option<Series>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Series {
    count: usize,
    last_observed_time: Option<String>,
}

fn warnings() -> Request {
    Request::get("/api/v1/events").with("fieldSelector", "type=Warning")
}

/// Visits the stored evidence, with its count and its last time.
pub async fn backlog(
    api: &impl Api,
    mut visit: impl FnMut(Evidence, usize, i64),
) -> Result<(), ApiError> {
    api.each(warnings(), PAGE, |event: Event| {
        let series = event.series.unwrap_or_default();
        let times = [
            series.last_observed_time,
            event.last_timestamp,
            event.event_time,
        ];
        if let Some(evidence) = in_client_error(&event.message)
            && let Some(last) = times
                .iter()
                .flatten()
                .filter_map(|time| parse_rfc3339(time))
                .max()
        {
            visit(evidence, event.count.max(series.count).max(1), last);
        }
    })
    .await
}

/// The version to watch from. It is fetched for each watch, because a restore moves versions backwards.
pub async fn current_version(api: &impl Api) -> Result<String, ApiError> {
    let page: Page<IgnoredAny> = api
        .send(Request::get("/api/v1/events").with("limit", "1"))
        .await?;
    Ok(page.metadata.resource_version)
}

/// Visits new evidence until the server ends the watch.
pub async fn follow(
    api: &impl Api,
    version: &str,
    mut visit: impl FnMut(Evidence),
) -> Result<(), ApiError> {
    let request = warnings()
        .with("watch", "true")
        .with("resourceVersion", version)
        .with("timeoutSeconds", &WATCH.as_secs().to_string());
    let mut stream = api.stream(request).await?;
    let mut lines = Lines::new(LINE_LIMIT);
    let mut ended = None;
    while let Some(chunk) = stream.next().await? {
        lines.feed(&chunk, |line| match read_watch_line(line) {
            Ok(evidence) => evidence.into_iter().for_each(&mut visit),
            Err(error) => ended = Some(error),
        });
        ended.take().map_or(Ok(()), Err)?;
        // A flood must not starve the recovery.
        tokio::task::yield_now().await;
    }
    Ok(())
}

pub fn read_watch_line(line: &[u8]) -> Result<Option<Evidence>, ApiError> {
    #[derive(Deserialize)]
    struct Change {
        r#type: String,
        object: Event,
    }
    let Ok(Change { r#type, object }) = serde_json::from_slice(line) else {
        return Ok(None);
    };
    match r#type.as_str() {
        "ADDED" | "MODIFIED" => Ok(in_client_error(&object.message)),
        "ERROR" => Err(ApiError::Broken(clip(&object.message, 200))),
        _ => Ok(None),
    }
}
