//! The `delete` remedy. At every moment the configuration exists, or its backup does, or both.

use serde_json::{Map, Value, json};

use super::{Failure, edit};
use crate::{
    decide::{Openings, record_of},
    kube::{
        Api, MANAGER, Request,
        configurations::{Wire, list_path, path},
    },
    model::*,
};

/// The API server's limit on all annotations of an object, less room for the record.
const SIZE_LIMIT: usize = 240 << 10;

pub async fn delete(
    api: &impl Api,
    config: &Configuration,
    record: &Record,
) -> Result<(), Failure> {
    let original = unchanged(api, config).await?;
    if original["metadata"]["finalizers"].is_array() {
        return Err(Failure::Impossible(
            "it has finalizers, so deleting it would not remove it".into(),
        ));
    }
    let text = original.to_string();
    if text.len() > SIZE_LIMIT {
        return Err(Failure::Impossible(format!(
            "it is too large for a backup ({} KiB)",
            text.len() >> 10
        )));
    }
    // No webhook can block a write to a webhook configuration. It has no labels, so that no owner prunes it.
    let vault = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": config.kind.api_kind(),
        "metadata": {
            "name": vault_name(&config.name),
            "annotations": {BACKUP_ANNOTATION: text, RECORD_ANNOTATION: json!(record).to_string()},
        },
    });
    api.call(Request::create(&list_path(config.kind), &vault))
        .await?;
    remove(api, config).await
}

pub async fn restore(api: &impl Api, backup: &Backup, openings: &Openings) -> Result<(), Failure> {
    let Backup { vault, original } = backup;
    let stored = stored_original(api, backup).await?;
    let live = match api
        .find::<Value>(&path(original.kind, &original.name))
        .await?
    {
        Some(live) => live,
        None => {
            api.send(Request::create(
                &list_path(original.kind),
                &with_openings(portable(stored.clone()), openings),
            ))
            .await?
        }
    };
    let managers = live["metadata"]["managedFields"].as_array();
    let recreated_by_us =
        managers.is_some_and(|all| all.iter().all(|entry| entry["manager"] == MANAGER));
    let live = serde_json::from_value::<Wire>(live)
        .map_err(|error| Failure::Impossible(error.to_string()))?
        .read(original.kind);

    if live.uid == original.uid && live.resource_version == original.resource_version {
        // The delete may still be on its way. A new version fails its precondition; the record is cleaned up later.
        edit::set_record(api, &live, &Record::default()).await?;
    } else if let Some(managers) = stored["metadata"]
        .get("managedFields")
        .filter(|_| recreated_by_us)
    {
        // Creating made us the owner of every field, which would conflict with the next server-side apply.
        edit::patch(
            api,
            &live,
            vec![json!({"op": "add", "path": "/metadata/managedFields", "value": managers})],
        )
        .await?;
    }
    remove(api, vault).await
}

/// The original in a backup, exactly as the API server had it.
pub async fn stored_original(api: &impl Api, backup: &Backup) -> Result<Value, Failure> {
    let vault = unchanged(api, &backup.vault).await?;
    let text = vault["metadata"]["annotations"][BACKUP_ANNOTATION]
        .as_str()
        .unwrap_or_default();
    serde_json::from_str(text)
        .map_err(|error| Failure::Impossible(format!("its backup is damaged: {error}")))
}

/// The object as stored, if it still is the version that we know.
pub async fn unchanged(api: &impl Api, config: &Configuration) -> Result<Value, Failure> {
    let object: Value = api
        .send(Request::get(path(config.kind, &config.name)))
        .await?;
    let meta = &object["metadata"];
    if meta["uid"] == config.uid && meta["resourceVersion"] == config.resource_version {
        Ok(object)
    } else {
        Err(Failure::Changed)
    }
}

/// Without the fields that the server sets, so that it can be created or applied.
pub fn portable(mut object: Value) -> Value {
    if let Some(meta) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        meta.retain(|key, _| {
            ![
                "uid",
                "resourceVersion",
                "generation",
                "creationTimestamp",
                "managedFields",
            ]
            .contains(&key.as_str())
        });
    }
    object
}

/// A configuration that returns exempted does so in one write, which also records that its time is spent.
fn with_openings(mut object: Value, openings: &Openings) -> Value {
    for webhook in object
        .get_mut("webhooks")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        let opening = webhook["name"].as_str().and_then(|name| openings.get(name));
        if let Some(((expression, _), webhook)) = opening.zip(webhook.as_object_mut())
            && let Value::Array(conditions) = webhook.entry("matchConditions").or_insert(json!([]))
        {
            conditions.push(json!({"name": OPEN, "expression": expression}));
        }
    }
    if let Some(meta) = object
        .get_mut("metadata")
        .and_then(Value::as_object_mut)
        .filter(|_| !openings.is_empty())
    {
        let record = json!(record_of(openings)).to_string();
        for (map, key, value) in [
            ("labels", OPEN, "true"),
            ("annotations", RECORD_ANNOTATION, &record),
        ] {
            if let Value::Object(map) = meta.entry(map).or_insert(Map::new().into()) {
                map.insert(key.into(), value.into());
            }
        }
    }
    object
}

async fn remove(api: &impl Api, config: &Configuration) -> Result<(), Failure> {
    let options =
        json!({"preconditions": {"uid": config.uid, "resourceVersion": config.resource_version}});
    api.call(Request::delete(&path(config.kind, &config.name), &options))
        .await?;
    Ok(())
}

/// The same on every node, so that creating it is also a lock.
fn vault_name(name: &str) -> String {
    const LONGEST_NAME: usize = 253;
    let whole = format!("{BACKUP_PREFIX}{name}");
    if whole.len() <= LONGEST_NAME {
        return whole;
    }
    let fnv = name.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    format!("{BACKUP_PREFIX}{fnv:016x}")
}
