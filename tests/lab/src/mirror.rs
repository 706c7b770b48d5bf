//! A local copy of a list, kept current by a watch.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use serde_json::Value;

use crate::api::{Api, items, text};

#[derive(Clone)]
pub struct Mirror(Arc<Mutex<Contents>>);

#[derive(Default)]
pub struct Contents {
    pub objects: BTreeMap<String, Arc<Value>>,
    /// Goes up with each change.
    pub generation: u64,
}

impl Mirror {
    pub fn new(api: &Api, path: &'static str) -> Self {
        let (mirror, api) = (Self(Arc::default()), api.clone());
        let copy = mirror.clone();
        std::thread::spawn(move || {
            loop {
                copy.follow(&api, path);
                std::thread::sleep(Duration::from_millis(100));
            }
        });
        mirror
    }

    fn follow(&self, api: &Api, path: &str) {
        let Ok(list) = api.get(path) else { return };
        let entry = |object: &Value| {
            (
                text(object, "/metadata/uid").to_owned(),
                Arc::new(object.clone()),
            )
        };
        self.change(|objects| *objects = items(&list, "/items").iter().map(entry).collect());
        for change in api.watch(path, text(&list, "/metadata/resourceVersion")) {
            let (uid, object) = entry(&change["object"]);
            match text(&change, "/type") {
                "ADDED" | "MODIFIED" => self.change(|objects| _ = objects.insert(uid, object)),
                "DELETED" => self.change(|objects| _ = objects.remove(&uid)),
                _ => return,
            }
        }
    }

    fn change(&self, edit: impl FnOnce(&mut BTreeMap<String, Arc<Value>>)) {
        let mut contents = self.contents();
        edit(&mut contents.objects);
        contents.generation += 1;
    }

    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap()
    }

    /// What a reboot does to it.
    pub fn forget(&self) {
        self.change(BTreeMap::clear);
    }
}
