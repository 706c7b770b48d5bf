//! Creating, patching and deleting one webhook configuration. Opening and closing are one JSON Patch each.

use std::rc::Rc;

use serde_json::{Value, json};
use unwedge_core::model::{Configuration, Kind, OPEN, RECORD_ANNOTATION, Record, Stored, Webhook};
use unwedge_core::plan::write::{Openings, WriteError, record_of};
use unwedge_kube::{Api, Request};

use super::request::{call, send};
use crate::resources::configurations::{API_VERSION, Wire, list_path, path};

pub async fn set_openings(
    api: &impl Api,
    config: &Configuration,
    openings: &Openings,
) -> Result<(), WriteError> {
    let after = patch(api, config, operations(config, openings)).await?;
    let has_held =
        |webhook: &Webhook| webhook.condition().is_some() == openings.contains_key(&webhook.name);
    if after.webhooks.iter().all(has_held) {
        return Ok(());
    }
    // If this fails too, the record is stale and the next pass removes it.
    let _ = patch(api, &after, operations(&after, &Openings::new())).await;
    Err(WriteError::ConditionsDiscarded)
}

pub async fn set_record(
    api: &impl Api,
    config: &Configuration,
    record: &Record,
) -> Result<(), WriteError> {
    set_annotation(api, config, RECORD_ANNOTATION, &json!(record).to_string()).await
}

pub async fn set_annotation(
    api: &impl Api,
    config: &Configuration,
    key: &str,
    value: &str,
) -> Result<(), WriteError> {
    let operation = put("annotations", config.has_annotations, key, value);
    patch(api, config, vec![operation]).await.map(drop)
}

/// Applies operations to the very version that the decision was made on.
pub async fn patch(
    api: &impl Api,
    config: &Configuration,
    operations: Vec<Value>,
) -> Result<Configuration, WriteError> {
    let mut guarded = vec![
        json!({"op": "test", "path": "/metadata/uid", "value": config.uid}),
        json!({"op": "test", "path": "/metadata/resourceVersion", "value": config.resource_version}),
    ];
    guarded.extend(operations);
    let after: Wire = send(api, Request::json_patch(&path(&config.id), guarded)).await?;
    Ok(after.read(config.id.kind))
}

/// A configuration that only holds state. It has no labels, so that no owner prunes it.
pub async fn create_empty(
    api: &impl Api,
    kind: Kind,
    name: &str,
    annotations: Value,
) -> Result<(), WriteError> {
    let object = json!({
        "apiVersion": API_VERSION,
        "kind": kind,
        "metadata": {"name": name, "annotations": annotations},
    });
    call(api, Request::create(&list_path(kind), &object)).await
}

pub async fn remove(api: &impl Api, config: &Configuration) -> Result<(), WriteError> {
    let options =
        json!({"preconditions": {"uid": config.uid, "resourceVersion": config.resource_version}});
    call(api, Request::delete(&path(&config.id), &options)).await
}

fn operations(config: &Configuration, openings: &Openings) -> Vec<Value> {
    let mut operations = Vec::new();
    for (index, webhook) in config.webhooks.iter().enumerate() {
        let wanted = openings
            .get(&webhook.name)
            .map(|(expression, _)| expression);
        if webhook.condition() != wanted {
            operations.push(set_condition(index, webhook, wanted));
        }
    }
    if !openings.is_empty() {
        let record = json!(record_of(openings)).to_string();
        operations.push(put("labels", config.has_labels, OPEN, "true"));
        operations.push(put(
            "annotations",
            config.has_annotations,
            RECORD_ANNOTATION,
            &record,
        ));
        return operations;
    }
    if config.labelled_open {
        operations.push(json!({"op": "remove", "path": pointer("labels", OPEN)}));
    }
    if config.record != Stored::Nothing {
        operations.push(json!({"op": "remove", "path": pointer("annotations", RECORD_ANNOTATION)}));
    }
    operations
}

fn set_condition(index: usize, webhook: &Webhook, expression: Option<&Rc<str>>) -> Value {
    let list = format!("/webhooks/{index}/matchConditions");
    let conditions = &webhook.match_conditions;
    let condition = json!({"name": OPEN, "expression": expression});
    match (
        conditions
            .iter()
            .position(|condition| condition.name == OPEN),
        expression,
    ) {
        (Some(at), None) => json!({"op": "remove", "path": format!("{list}/{at}")}),
        (Some(at), Some(_)) => {
            json!({"op": "replace", "path": format!("{list}/{at}"), "value": condition})
        }
        (None, _) if conditions.is_empty() => {
            json!({"op": "add", "path": list, "value": [condition]})
        }
        (None, _) => json!({"op": "add", "path": format!("{list}/-"), "value": condition}),
    }
}

fn put(map: &str, map_exists: bool, key: &str, value: &str) -> Value {
    if map_exists {
        json!({"op": "add", "path": pointer(map, key), "value": value})
    } else {
        json!({"op": "add", "path": format!("/metadata/{map}"), "value": {key: value}})
    }
}

fn pointer(map: &str, key: &str) -> String {
    format!("/metadata/{map}/{}", key.replace('/', "~1"))
}
