//! Evidence from Warning Events.

use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use unwedge_core::model::Refused;
use unwedge_kube::text::{clip, parse_rfc3339};
use unwedge_kube::{Api, ApiError, Page, Request, Stream};

use super::evidence::{Evidence, in_client_error};
use super::observations::Origin;
use crate::lines::Lines;

/// The server ends each watch after this long, which also proves that it was alive.
pub const WATCH: Duration = Duration::from_secs(5 * 60);

const PAGE: usize = 250;
/// Far above an Event's usual kilobyte. A longer one is skipped.
const LINE_LIMIT: usize = 256 << 10;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    metadata: Named,
    involved_object: Named,
    reason: String,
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

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    kind: String,
    namespace: String,
    name: String,
}

impl Event {
    fn origin(&self, count: usize) -> Origin {
        let Named {
            kind,
            namespace,
            name,
        } = &self.involved_object;
        let mut refused = refused_by_controller(&self.reason, kind, &self.metadata.namespace, name);
        // An Event that names no namespace is stored in `default`, wherever its object was to be.
        if let Some(refused) = refused.as_mut().filter(|_| namespace.is_empty()) {
            refused.namespace = None;
        }
        Origin::Event {
            namespace: clip(&self.metadata.namespace, 63),
            count,
            refused,
        }
    }
}

/// The write that a controller's reason, on an Event or a condition of this object, tells of.
pub fn refused_by_controller(
    reason: &str,
    kind: &str,
    namespace: &str,
    name: &str,
) -> Option<Refused> {
    let (verb, resource) = match reason {
        "FailedCreate" if kind == "CronJob" => ("create", "jobs"),
        "FailedCreate" => ("create", "pods"),
        "FailedDelete" => ("delete", "pods"),
        "FailedScheduling" => ("create", "pods/binding"),
        "FailedMount" => ("create", "serviceaccounts/token"),
        "ReplicaSetCreateError" => ("create", "replicasets"),
        "FailedToUpdateEndpointSlices" => ("write", "endpointslices"),
        "FailedToCreateEndpoint" | "FailedToUpdateEndpoint" => ("write", "endpoints"),
        _ => ("write", "something"),
    };
    (!kind.is_empty()).then(|| Refused {
        verb: verb.into(),
        resource: resource.into(),
        namespace: Some(namespace.into()),
        name: None,
        by: clip(&format!("the controller of {kind} {name}"), 120),
        is_by_person: false,
    })
}

fn warnings() -> Request {
    Request::get("/api/v1/events").with("fieldSelector", "type=Warning")
}

/// Visits the stored evidence, with its last time.
pub async fn backlog(
    api: &impl Api,
    mut visit: impl FnMut(Evidence, Origin, i64),
) -> Result<(), ApiError> {
    api.each(warnings(), PAGE, |event: Event| {
        let origin = event.origin(
            event
                .count
                .max(event.series.as_ref().map_or(1, |series| series.count))
                .max(1),
        );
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
            visit(evidence, origin, last);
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
    mut visit: impl FnMut((Evidence, Origin)),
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
            Ok(None) if line.len() == LINE_LIMIT => api
                .skipped()
                .note(&format!("an Event of more than {} KiB", LINE_LIMIT >> 10)),
            Ok(evidence) => evidence.into_iter().for_each(&mut visit),
            Err(error) => ended = Some(error),
        });
        ended.take().map_or(Ok(()), Err)?;
        // A flood must not starve the recovery.
        tokio::task::yield_now().await;
    }
    Ok(())
}

pub fn read_watch_line(line: &[u8]) -> Result<Option<(Evidence, Origin)>, ApiError> {
    #[derive(Deserialize)]
    struct Change {
        r#type: String,
        object: Event,
    }
    let Ok(Change { r#type, object }) = serde_json::from_slice(line) else {
        return Ok(None);
    };
    match r#type.as_str() {
        "ADDED" | "MODIFIED" => {
            Ok(in_client_error(&object.message).map(|evidence| (evidence, object.origin(1))))
        }
        "ERROR" => Err(ApiError::Broken(clip(&object.message, 200))),
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_refused_write_is_placed_only_where_the_event_shows_its_namespace() {
        let cases = [
            ("shop", "shop", Some("shop")),
            ("default", "", None),
            ("shop", "kube-system", Some("shop")),
        ];
        for (stored_in, claimed, expected) in cases {
            let event: Event = serde_json::from_slice(
                json!({
                    "metadata": {"namespace": stored_in},
                    "involvedObject": {"kind": "Endpoints", "namespace": claimed, "name": "cart"},
                    "reason": "FailedToCreateEndpoint",
                })
                .to_string()
                .as_bytes(),
            )
            .unwrap();
            let Origin::Event {
                refused: Some(refused),
                ..
            } = event.origin(1)
            else {
                panic!("no write is named")
            };
            assert_eq!(refused.namespace.as_deref(), expected);
        }
    }
}
