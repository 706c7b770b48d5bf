//! What etcd holds, and who is watching it.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use crate::objects::text;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub resource: String,
    /// Empty for what is cluster-scoped.
    pub namespace: String,
    pub name: String,
}

impl Key {
    /// `name` is `NAME` or `NAMESPACE/NAME`.
    pub fn new(kind: &str, name: &str) -> Self {
        let (namespace, name) = name.split_once('/').unwrap_or(("", name));
        Self {
            resource: format!("{}s", kind.to_lowercase()),
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn of(object: &Value) -> Self {
        let namespace = text(object, "/metadata/namespace").into();
        Self {
            namespace,
            ..Self::new(text(object, "/kind"), text(object, "/metadata/name"))
        }
    }

    pub fn is_webhook_configuration(&self) -> bool {
        self.resource.ends_with("webhookconfigurations")
    }
}

pub struct Stored {
    pub value: Value,
    pub json: String,
}

#[derive(Clone, Default)]
pub struct Snapshot {
    objects: BTreeMap<Key, Rc<Stored>>,
    version: u64,
}

pub struct Watcher {
    pub resource: String,
    pub selects: Box<dyn Fn(&Value) -> bool>,
    pub lines: UnboundedSender<String>,
}

#[derive(Default)]
pub struct Store {
    pub data: Snapshot,
    pub watchers: Vec<Watcher>,
    /// Not part of a snapshot, since real ones are random.
    uids: u64,
}

impl Store {
    pub fn version(&self) -> u64 {
        self.data.version
    }

    pub fn get(&self, key: &Key) -> Option<&Rc<Stored>> {
        self.data.objects.get(key)
    }

    /// An empty namespace stands for all.
    pub fn list<'a>(
        &'a self,
        resource: &'a str,
        namespace: &'a str,
    ) -> impl Iterator<Item = (&'a Key, &'a Rc<Stored>)> {
        let first = Key {
            resource: resource.into(),
            namespace: namespace.into(),
            name: String::new(),
        };
        let is_within = move |key: &Key| {
            key.resource == resource && (namespace.is_empty() || key.namespace == namespace)
        };
        self.data
            .objects
            .range(first..)
            .take_while(move |(key, _)| is_within(key))
    }

    /// Creates or replaces an object. A write that changes nothing makes no new version.
    pub fn put(&mut self, key: Key, mut object: Value, now: &str) -> Rc<Stored> {
        drop_empty(&mut object["metadata"]);
        object
            .get_mut("webhooks")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
            .filter_map(Value::as_object_mut)
            .for_each(|webhook| webhook.retain(|_, value| *value != json!([])));
        let before = self.get(&key).cloned();
        let mut generation = 1;
        if let Some(before) = &before {
            let old = &before.value;
            for field in ["uid", "resourceVersion", "generation", "creationTimestamp"] {
                object["metadata"][field] = old["metadata"][field].clone();
            }
            if object == *old {
                return before.clone();
            }
            let is_new_spec = ["spec", "webhooks"]
                .iter()
                .any(|field| object[field] != old[field]);
            generation = old["metadata"]["generation"].as_u64().unwrap() + u64::from(is_new_spec);
        } else {
            self.uids += 1;
            object["metadata"]["uid"] = json!(format!("uid-{}", self.uids));
            object["metadata"]["creationTimestamp"] = json!(now);
        }
        self.data.version += 1;
        object["metadata"]["resourceVersion"] = json!(self.data.version.to_string());
        object["metadata"]["generation"] = json!(generation);
        let stored = Rc::new(Stored {
            json: object.to_string(),
            value: object,
        });
        self.notify(
            &key,
            if before.is_some() {
                "MODIFIED"
            } else {
                "ADDED"
            },
            &stored,
            before.as_deref(),
        );
        self.data.objects.insert(key, stored.clone());
        stored
    }

    pub fn remove(&mut self, key: &Key) {
        if let Some(stored) = self.data.objects.remove(key) {
            self.data.version += 1;
            self.notify(key, "DELETED", &stored, None);
        }
    }

    fn notify(&mut self, key: &Key, change: &str, object: &Stored, before: Option<&Stored>) {
        self.watchers.retain(|watcher| !watcher.lines.is_closed());
        for watcher in self
            .watchers
            .iter()
            .filter(|watcher| watcher.resource == key.resource)
        {
            if (watcher.selects)(&object.value)
                || before.is_some_and(|before| (watcher.selects)(&before.value))
            {
                let _ = watcher.lines.send(format!(
                    "{{\"type\":\"{change}\",\"object\":{}}}\n",
                    object.json
                ));
            }
        }
    }
}

fn drop_empty(fields: &mut Value) {
    let is_empty = |value: &Value| match value {
        Value::Object(map) => map.is_empty(),
        Value::Array(list) => list.is_empty(),
        other => other.is_null(),
    };
    fields
        .as_object_mut()
        .unwrap()
        .retain(|_, value| !is_empty(value));
}
