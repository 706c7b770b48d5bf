//! Events on a configuration, for those who read `kubectl describe`.

use serde_json::json;

use crate::{
    decide::{Change, Transition},
    kube::{Api, ApiError, Request},
    model::Now,
    text::rfc3339,
};

/// The request that records a change, if it is an opening or a closing. It can be sent twice.
pub fn of(
    change: &Change,
    uid: &str,
    message: &str,
    node: &str,
    now: Now,
    serial: usize,
) -> Option<Request> {
    let (kind, reason) = match change.what {
        Transition::Opened(_) | Transition::Widened => ("Warning", "WebhookOpened"),
        Transition::Narrowed => ("Normal", "WebhookNarrowed"),
        Transition::Closed { .. } => ("Normal", "WebhookClosed"),
        Transition::TookOver { .. } => return None,
    };
    let event = json!({
        "metadata": {"name": format!("unwedge.{:x}.{:x}.{serial}", now.unix, now.tick.0)},
        "involvedObject": {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": change.id.kind.api_kind(),
            "name": change.id.configuration,
            "uid": uid,
        },
        "type": kind,
        "reason": reason,
        "message": message,
        "source": {"component": "unwedge", "host": node},
        "firstTimestamp": rfc3339(now.unix),
        "lastTimestamp": rfc3339(now.unix),
        "count": 1,
    });
    Some(Request::create("/api/v1/namespaces/default/events", &event))
}

/// An error means that it is worth sending again later.
pub async fn send(api: &impl Api, event: Request) -> Result<(), ApiError> {
    match api.call(event).await {
        Err(error)
            if error.lacks_permission() || !matches!(error.code(), Some(400 | 403 | 409 | 422)) =>
        {
            Err(error)
        }
        _ => Ok(()),
    }
}
