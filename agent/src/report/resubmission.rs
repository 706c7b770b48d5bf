//! A stored object as it would be sent anew, and what admission then adds to it.

use serde_json::{Map, Value};
use unwedge_core::model::Gather;

const SET_BY_SERVER: [&str; 9] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
    "generateName",
];
const JOB_LABELS: [&str; 4] = [
    "controller-uid",
    "job-name",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-name",
];

/// Without what the server gives each object, and would refuse or give again.
pub fn as_new(mut object: Value) -> Value {
    remove(&mut object, "", &["status"]);
    remove(&mut object, "/metadata", &SET_BY_SERVER);
    let kind = object
        .get("kind")
        .and_then(Value::as_str)
        .unwrap_or_default()
        .to_owned();
    let is_set = |pointer: &str, value: Value| object.pointer(pointer) == Some(&value);
    let is_headless = is_set("/spec/clusterIP", "None".into());
    let has_own_selector = is_set("/spec/manualSelector", true.into());
    match kind.as_str() {
        "Pod" => remove(&mut object, "/spec", &["ephemeralContainers"]),
        "Service" if !is_headless => {
            remove(
                &mut object,
                "/spec",
                &["clusterIP", "clusterIPs", "healthCheckNodePort"],
            );
            let ports = object
                .pointer_mut("/spec/ports")
                .and_then(Value::as_array_mut);
            for port in ports.into_iter().flatten() {
                remove(port, "", &["nodePort"]);
            }
        }
        "Job" if !has_own_selector => {
            remove(&mut object, "/spec", &["selector"]);
            remove(&mut object, "/metadata/labels", &JOB_LABELS);
            remove(&mut object, "/spec/template/metadata/labels", &JOB_LABELS);
        }
        _ => {}
    }
    object
}

fn remove(object: &mut Value, pointer: &str, keys: &[&str]) {
    if let Some(Value::Object(fields)) = object.pointer_mut(pointer) {
        fields.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

/// A field that admission has changed.
#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    /// As in `spec.containers[sidecar]`. Only labels and images are given with their values, since any other
    /// may be a secret.
    pub text: String,
    /// Without its places in lists, which a patch counts differently.
    keys: Vec<String>,
}

impl Difference {
    /// Whether a JSON Patch that changes what is at this pointer reaches it.
    pub fn is_under(&self, pointer: &str) -> bool {
        let is_key = |part: &&str| *part != "-" && part.parse::<usize>().is_err();
        let parts = pointer.split('/').skip(1).filter(is_key);
        let keys = self.keys.iter().filter(|key| is_key(&key.as_str()));
        parts
            .zip(keys)
            .all(|(part, key)| part.replace("~1", "/").replace("~0", "~") == *key)
    }
}

pub fn differences(stored: &Value, admitted: &Value) -> Vec<Difference> {
    let (root, mut found) = (
        Difference {
            text: String::new(),
            keys: Vec::new(),
        },
        Vec::new(),
    );
    compare(
        root,
        &as_new(stored.clone()),
        &as_new(admitted.clone()),
        &mut found,
    );
    found
}

fn compare(mut place: Difference, old: &Value, new: &Value, found: &mut Vec<Difference>) {
    if old == new {
        return;
    }
    let (Some(old_parts), Some(new_parts)) = (parts(old), parts(new)) else {
        let path = &place.text;
        let is_plain = path.contains("metadata.labels.")
            || path.starts_with("spec.") && path.ends_with(".image");
        if let Some(value) = new.as_str().filter(|_| is_plain) {
            place.text += &format!("={value}");
        }
        return found.push(place);
    };
    let removed = old_parts.keys().filter(|key| !new_parts.contains_key(*key));
    for key in new_parts.keys().chain(removed) {
        let mut part = place.clone();
        part.text = format!("{}{key}", place.text)
            .trim_start_matches('.')
            .to_owned();
        part.keys.extend(key.strip_prefix('.').map(String::from));
        match (old_parts.get(key), new_parts.get(key)) {
            (None, _) | (_, None) if key.starts_with('[') => found.push(part),
            (old, new) => compare(
                part,
                old.unwrap_or(&Value::Null),
                new.unwrap_or(&Value::Null),
                found,
            ),
        }
    }
}

/// An object's fields, or a list's items if each has a name.
fn parts(value: &Value) -> Option<Map<String, Value>> {
    match value {
        Value::Null => Some(Map::new()),
        Value::Object(fields) => Some(
            fields
                .iter()
                .map(|(key, value)| (format!(".{key}"), value.clone()))
                .gather(),
        ),
        Value::Array(items) => {
            let named =
                |item: &Value| Some((format!("[{}]", item.get("name")?.as_str()?), item.clone()));
            let all: Option<Vec<_>> = items.iter().map(named).collect();
            Some(all?.into_iter().gather())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mutation_is_named_without_the_values_that_may_be_secret() {
        let container = |image: &str, password: &str| json!({"name": "main", "image": image, "env": [{"name": "KEY", "value": password}]});
        let stored = json!({"kind": "Pod", "metadata": {"uid": "1"}, "spec": {"containers": [container("a", "old")]}, "status": {"phase": "Running"}});
        let admitted = json!({"kind": "Pod", "metadata": {"uid": "2", "labels": {"mesh": "on"}}, "spec": {"containers": [{"name": "proxy"}, container("mirror/a", "new")]}});
        let found = differences(&stored, &admitted);
        let under = |pointer| found.iter().filter(|one| one.is_under(pointer)).count();
        let pointers = [
            "/metadata/labels",
            "/spec/containers/1/env/-",
            "/spec/volumes/0",
            "",
        ];
        assert_eq!(pointers.map(under), [1, 2, 0, 4]);
        assert_eq!(
            Vec::from_iter(found.iter().map(|one| &one.text)),
            [
                "metadata.labels.mesh=on",
                "spec.containers[main].env[KEY].value",
                "spec.containers[main].image=mirror/a",
                "spec.containers[proxy]"
            ]
        );
    }
}
