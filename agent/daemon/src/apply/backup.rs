//! The `delete` remedy. At every moment the configuration exists, or its backup does, or both.
//!
//! A backup holds the owner's object, so our own marks are taken out as it is made. They are taken out
//! again as it is restored, because commit f9d99e9 could leave them in.

use std::hash::Hasher;
use std::time::Duration;

use serde_json::{Map, Value, json};
use unwedge_core::model::{
    BACKUP_ANNOTATION, BACKUP_PREFIX, Backup, Configuration, OPEN, RECORD_ANNOTATION, Record,
};
use unwedge_core::plan::write::{Openings, WriteError, record_of};
use unwedge_kube::{Api, ApiError, MANAGER, Request};

use super::configuration::{create_empty, patch, remove, set_openings, set_record};
use super::request::{classify, send};
use crate::resources::configurations::{Wire, list_path, path};

/// The API server's limit on all annotations of an object, less room for the record.
const SIZE_LIMIT: usize = 240 << 10;
const SET_BY_SERVER: [&str; 5] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "managedFields",
];

pub async fn delete(
    api: &impl Api,
    config: &Configuration,
    record: &Record,
) -> Result<(), WriteError> {
    let original = without_marks(unchanged(api, config).await?);
    if original["metadata"]["finalizers"].is_array() {
        return Err(WriteError::HasFinalizers);
    }
    let text = original.to_string();
    if text.len() > SIZE_LIMIT {
        return Err(WriteError::TooLargeForBackup { bytes: text.len() });
    }
    let annotations =
        json!({BACKUP_ANNOTATION: text, RECORD_ANNOTATION: json!(record).to_string()});
    create_empty(
        api,
        config.id.kind,
        &backup_name(&config.id.name),
        annotations,
    )
    .await?;
    remove(api, config).await
}

pub async fn restore(
    api: &impl Api,
    backup: &Backup,
    openings: &Openings,
) -> Result<(), WriteError> {
    let Backup { object, original } = backup;
    let stored = stored_original(api, object).await?;
    let current: Value = match api.find(&path(&original.id)).await.map_err(classify)? {
        Some(live) => live,
        None => {
            let restored = with_openings(portable(stored.clone()), openings);
            send(
                api,
                Request::create(&list_path(original.id.kind), &restored),
            )
            .await?
        }
    };
    let live = serde_json::from_slice::<Wire>(current.to_string().as_bytes())
        .map_err(|error| WriteError::Failed(error.to_string(), Duration::ZERO))?
        .read(original.id.kind);
    let managers = current["metadata"]["managedFields"].as_array();
    let is_recreated_by_us = managers.is_some_and(|all| all.iter().all(is_our_entry));

    if live.uid == original.uid && live.resource_version == original.resource_version {
        fence(api, &live).await?;
    } else if is_recreated_by_us && let Some(managers) = stored["metadata"].get("managedFields") {
        // Creating made us the owner of every field, which would conflict with the next server-side apply.
        let repair = json!({"op": "add", "path": "/metadata/managedFields", "value": managers});
        patch(api, &live, vec![repair]).await?;
    }
    remove(api, object).await
}

/// The deletion may still be on its way, and any new version fails its precondition. An empty record is
/// cleaned up by a later pass.
async fn fence(api: &impl Api, live: &Configuration) -> Result<(), WriteError> {
    let mut record = live
        .record
        .valid()
        .cloned()
        .unwrap_or_else(|| Record::of([]));
    if record.webhooks.is_empty() && live.record.valid().is_some() {
        return set_openings(api, live, &Openings::new()).await;
    }
    for entry in record.webhooks.values_mut() {
        entry.renewals = entry.renewals.wrapping_add(1);
    }
    set_record(api, live, &record).await
}

/// The owner's object, as `kubectl apply` takes it.
pub async fn export(api: &impl Api, config: &Configuration) -> Result<Option<Value>, ApiError> {
    let object = api.find(&path(&config.id)).await?;
    Ok(object.map(without_marks).map(portable))
}

async fn stored_original(api: &impl Api, object: &Configuration) -> Result<Value, WriteError> {
    let object = unchanged(api, object).await?;
    let text = object["metadata"]["annotations"][BACKUP_ANNOTATION]
        .as_str()
        .unwrap_or_default();
    serde_json::from_slice(text.as_bytes())
        .map(without_marks)
        .map_err(|_| WriteError::DamagedBackup)
}

/// The object as stored, if it still is the version that we know.
async fn unchanged(api: &impl Api, config: &Configuration) -> Result<Value, WriteError> {
    let object: Value = send(api, Request::get(path(&config.id))).await?;
    let meta = &object["metadata"];
    if meta["uid"] == config.uid && meta["resourceVersion"] == config.resource_version {
        Ok(object)
    } else {
        Err(WriteError::Conflict)
    }
}

fn is_our_entry(managed: &Value) -> bool {
    managed["manager"] == MANAGER
}

fn metadata(object: &mut Value) -> Option<&mut Map<String, Value>> {
    object.get_mut("metadata")?.as_object_mut()
}

fn webhooks(object: &mut Value) -> impl Iterator<Item = &mut Map<String, Value>> {
    let list = object.get_mut("webhooks").and_then(Value::as_array_mut);
    list.into_iter().flatten().filter_map(Value::as_object_mut)
}

fn without_marks(mut object: Value) -> Value {
    for webhook in webhooks(&mut object) {
        if let Some(Value::Array(conditions)) = webhook.get_mut("matchConditions") {
            conditions.retain(|condition| condition["name"] != OPEN);
        }
        webhook.retain(|key, value| key != "matchConditions" || *value != json!([]));
    }
    if let Some(meta) = metadata(&mut object) {
        for (map, key) in [("labels", OPEN), ("annotations", RECORD_ANNOTATION)] {
            if let Some(Value::Object(map)) = meta.get_mut(map) {
                map.remove(key);
            }
        }
        if let Some(Value::Array(managers)) = meta.get_mut("managedFields") {
            managers.retain(|entry| !is_our_entry(entry));
        }
        meta.retain(|_, value| *value != json!({}) && *value != json!([]));
    }
    object
}

fn portable(mut object: Value) -> Value {
    if let Some(meta) = metadata(&mut object) {
        meta.retain(|key, _| !SET_BY_SERVER.contains(&key.as_str()));
    }
    object
}

/// A configuration that returns exempted does so in one write, which also records that its time is spent.
fn with_openings(mut object: Value, openings: &Openings) -> Value {
    for webhook in webhooks(&mut object) {
        let name = webhook
            .get("name")
            .and_then(Value::as_str)
            .unwrap_or_default();
        if let Some((expression, _)) = openings.get(name)
            && let Value::Array(conditions) = webhook.entry("matchConditions").or_insert(json!([]))
        {
            conditions.push(json!({"name": OPEN, "expression": expression}));
        }
    }
    if !openings.is_empty()
        && let Some(meta) = metadata(&mut object)
    {
        let record = json!(record_of(openings)).to_string();
        for (map, key, value) in [
            ("labels", OPEN, "true"),
            ("annotations", RECORD_ANNOTATION, &record),
        ] {
            if let Value::Object(map) = meta.entry(map).or_insert(json!({})) {
                map.insert(key.into(), value.into());
            }
        }
    }
    object
}

/// The same on every node, so that creating it is also a lock.
fn backup_name(name: &str) -> String {
    const LONGEST_NAME: usize = 253;
    let whole = format!("{BACKUP_PREFIX}{name}");
    if whole.len() <= LONGEST_NAME {
        return whole;
    }
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(name.as_bytes());
    format!("{BACKUP_PREFIX}{:016x}", hasher.finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Old and new agents must agree on the name.
    #[test]
    fn a_long_name_becomes_the_hash_that_the_first_release_made() {
        assert_eq!(backup_name("policy"), "unwedge-backup-policy");
        assert_eq!(
            backup_name(&"a".repeat(240)),
            "unwedge-backup-8ebc3ca2aa94ae15"
        );
    }
}
