//! Opening and closing in place, with one JSON Patch.

use serde_json::{Value, json};

use super::Failure;
use crate::{
    decide::{Openings, record_of},
    kube::{
        Api, Request,
        configurations::{Wire, path},
    },
    model::{Configuration, OPEN, RECORD_ANNOTATION, Record, Stored},
};

pub async fn set_openings(
    api: &impl Api,
    config: &Configuration,
    openings: &Openings,
) -> Result<(), Failure> {
    let after = patch(api, config, operations(config, openings)).await?;
    if after
        .webhooks
        .iter()
        .all(|webhook| webhook.condition().is_some() == openings.contains_key(&webhook.name))
    {
        return Ok(());
    }
    // If this fails too, the record is stale and the next pass removes it.
    let _ = patch(api, &after, operations(&after, &Openings::new())).await;
    Err(Failure::Impossible(
        "this API server drops match conditions, as those before 1.28 do".into(),
    ))
}

pub async fn set_record(
    api: &impl Api,
    config: &Configuration,
    record: &Record,
) -> Result<(), Failure> {
    patch(
        api,
        config,
        vec![put(
            "annotations",
            config.has_annotations,
            RECORD_ANNOTATION,
            &json!(record).to_string(),
        )],
    )
    .await
    .map(drop)
}

/// Applies operations to the very version that the decision was made on.
pub async fn patch(
    api: &impl Api,
    config: &Configuration,
    operations: Vec<Value>,
) -> Result<Configuration, Failure> {
    let guards = [
        json!({"op": "test", "path": "/metadata/uid", "value": config.uid}),
        json!({"op": "test", "path": "/metadata/resourceVersion", "value": config.resource_version}),
    ];
    let request = Request::json_patch(
        &path(config.kind, &config.name),
        guards.into_iter().chain(operations).collect(),
    );
    Ok(api.send::<Wire>(request).await?.read(config.kind))
}

fn operations(config: &Configuration, openings: &Openings) -> Vec<Value> {
    let mut operations = Vec::new();
    for (index, webhook) in config.webhooks.iter().enumerate() {
        let list = format!("/webhooks/{index}/matchConditions");
        let position = webhook
            .match_conditions
            .iter()
            .position(|condition| condition.name == OPEN);
        let wanted = openings
            .get(&webhook.name)
            .map(|(expression, _)| expression.as_str());
        let condition = json!({"name": OPEN, "expression": wanted});
        operations.push(match (position, wanted) {
            _ if webhook.condition() == wanted => continue,
            (Some(at), None) => json!({"op": "remove", "path": format!("{list}/{at}")}),
            (Some(at), Some(_)) => {
                json!({"op": "replace", "path": format!("{list}/{at}"), "value": condition})
            }
            (None, _) if webhook.match_conditions.is_empty() => {
                json!({"op": "add", "path": list, "value": [condition]})
            }
            (None, _) => json!({"op": "add", "path": format!("{list}/-"), "value": condition}),
        });
    }
    if openings.is_empty() {
        let remove = |map: &str, key: &str| json!({"op": "remove", "path": pointer(map, key)});
        operations.extend(config.labelled_open.then(|| remove("labels", OPEN)));
        operations.extend(
            (config.record != Stored::Nothing).then(|| remove("annotations", RECORD_ANNOTATION)),
        );
    } else {
        operations.push(put("labels", config.has_labels, OPEN, "true"));
        operations.push(put(
            "annotations",
            config.has_annotations,
            RECORD_ANNOTATION,
            &json!(record_of(openings)).to_string(),
        ));
    }
    operations
}

fn put(map: &str, map_exists: bool, key: &str, value: &str) -> Value {
    match map_exists {
        true => json!({"op": "add", "path": pointer(map, key), "value": value}),
        false => json!({"op": "add", "path": format!("/metadata/{map}"), "value": {key: value}}),
    }
}

fn pointer(map: &str, key: &str) -> String {
    format!("/metadata/{map}/{}", key.replace('/', "~1"))
}
