//! The part of an API server that holds webhook configurations, and a connection to it that can fail.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
};

use serde_json::{Value, json};
use unwedge::kube::{Api, ApiError, Request};

#[derive(Clone, Default)]
pub struct Store {
    pub objects: BTreeMap<String, Value>,
    version: u64,
}

fn refusal(code: u16) -> ApiError {
    ApiError::Status {
        code,
        message: String::new(),
        has_causes: false,
    }
}

impl Store {
    pub fn put(&mut self, mut object: Value) -> Value {
        self.version += 1;
        object["metadata"]["resourceVersion"] = json!(self.version.to_string());
        if object["metadata"]["uid"].is_null() {
            object["metadata"]["uid"] = json!(format!("uid-{}", self.version));
        }
        let drop_empty = |fields: &mut Value| {
            fields
                .as_object_mut()
                .unwrap()
                .retain(|_, value| *value != json!({}) && *value != json!([]))
        };
        drop_empty(&mut object["metadata"]);
        object
            .get_mut("webhooks")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
            .for_each(drop_empty);
        self.objects.insert(
            object["metadata"]["name"].as_str().unwrap().into(),
            object.clone(),
        );
        object
    }

    pub fn serve(&mut self, request: &Request) -> Result<Value, ApiError> {
        let name = request.path.split('?').next().unwrap().split('/').nth(5);
        let mut body: Value = request
            .body
            .as_ref()
            .map(|(_, body)| serde_json::from_slice(body).unwrap())
            .unwrap_or_default();
        let existing = name
            .map(|name| self.objects.get(name).cloned().ok_or(refusal(404)))
            .transpose()?;
        match (request.method.as_str(), existing) {
            ("GET", None) => {
                Ok(json!({"metadata": {}, "items": self.objects.values().collect::<Vec<_>>()}))
            }
            ("GET", Some(object)) => Ok(object),
            ("POST", None)
                if self
                    .objects
                    .contains_key(body["metadata"]["name"].as_str().unwrap()) =>
            {
                Err(refusal(409))
            }
            ("POST", None) => {
                body["metadata"]["managedFields"] = json!([{"manager": "unwedge"}]);
                Ok(self.put(body))
            }
            ("PATCH", Some(mut object)) => {
                json_patch::patch(
                    &mut object,
                    &serde_json::from_value::<json_patch::Patch>(body).unwrap(),
                )
                .map_err(|_| refusal(422))?;
                Ok(self.put(object))
            }
            ("DELETE", Some(object)) => {
                let holds = body["preconditions"]
                    .as_object()
                    .unwrap()
                    .iter()
                    .all(|(field, value)| object["metadata"][field] == *value);
                holds
                    .then(|| self.objects.remove(name.unwrap()).unwrap())
                    .ok_or(refusal(409))
            }
            other => panic!("{other:?}"),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Loss {
    Request,
    Reply,
    /// The request arrives long after its sender has given up.
    Delay,
}

pub struct Link<'a> {
    pub store: &'a RefCell<Store>,
    pub delayed: &'a RefCell<Vec<Request>>,
    /// After this many requests one is lost in this way, and so are all that follow.
    pub breaks: Cell<Option<(usize, Loss)>>,
    pub writes: Cell<usize>,
}

impl Api for Link<'_> {
    async fn call(&self, request: Request) -> Result<Vec<u8>, ApiError> {
        let loss = self
            .breaks
            .get()
            .filter(|(left, _)| *left == 0)
            .map(|(_, loss)| loss);
        self.breaks.set(self.breaks.get().map(|(left, loss)| {
            left.checked_sub(1)
                .map_or((0, Loss::Request), |left| (left, loss))
        }));
        self.writes
            .set(self.writes.get() + usize::from(request.body.is_some()));
        match loss {
            None => {
                return self
                    .store
                    .borrow_mut()
                    .serve(&request)
                    .map(|reply| reply.to_string().into_bytes());
            }
            Some(Loss::Reply) => _ = self.store.borrow_mut().serve(&request),
            Some(Loss::Delay) => self.delayed.borrow_mut().push(request),
            Some(Loss::Request) => {}
        }
        Err(ApiError::Timeout)
    }
}
