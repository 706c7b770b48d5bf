//! The configurations that are not enforced now. Only the history remembers one that has been deleted.

use serde_json::{Value, json};
use unwedge_core::history::Lapse;
use unwedge_core::model::World;
use unwedge_daemon::log::names;
use unwedge_daemon::observe;
use unwedge_daemon::resources::objects::Object;
use unwedge_kube::text::rfc3339;
use unwedge_kube::{Api, ApiError, collection, encode};

/// It dismisses them once there is nothing else to close.
pub const DISMISS: &str = "unwedge close --all --force";

/// Without those whose Service is gone too, since they have been uninstalled.
pub async fn standing(api: &impl Api, world: &World) -> Result<Vec<Lapse>, ApiError> {
    let (history, _) = observe::history::read(api).await?;
    let mut standing = Vec::new();
    for lapse in history
        .open_lapses()
        .filter(|lapse| !lapse.is_dismissed && !world.has_rules(&lapse.configuration))
    {
        if let Some((namespace, name)) = lapse
            .backend
            .split_once('/')
            .filter(|(first, _)| *first != "https:")
        {
            let path = format!(
                "{}/{}",
                collection("", Some(namespace), "services"),
                encode(name)
            );
            if api.find::<Object>(&path).await?.is_none() {
                continue;
            }
        }
        standing.push(Lapse {
            is_deleted: world.configuration(&lapse.configuration).is_none(),
            ..lapse.clone()
        });
    }
    Ok(standing)
}

pub fn json(lapse: &Lapse) -> Value {
    json!({
        "kind": lapse.configuration.kind,
        "configuration": lapse.configuration.name,
        "backend": lapse.backend,
        "deleted": lapse.is_deleted,
        "since": rfc3339(lapse.start / 1000),
    })
}

pub fn line(lapse: &Lapse) -> String {
    format!(
        "Not enforced since {}: {} was {} by its owner or a person. Next: read the log of {}; or, if that was meant to last: {DISMISS}",
        rfc3339(lapse.start / 1000),
        names::configuration(&lapse.configuration),
        if lapse.is_deleted {
            "deleted"
        } else {
            "emptied"
        },
        lapse.backend
    )
}
