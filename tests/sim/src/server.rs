//! The API server's REST semantics, as far as `unwedge` relies on them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use unwedge_kube::{ApiError, Request};

use crate::admission::Write;
use crate::cluster::Cluster;
use crate::objects::{items, text};
use crate::store::{Key, Watcher};

const MOST_CONDITIONS: usize = 64;

/// Who sends a request, and to which node's API server.
pub struct Caller<'a> {
    pub node: usize,
    /// The rules of its role. `None` for an administrator.
    pub rules: Option<&'a [Value]>,
}

/// A request, taken apart.
#[derive(Clone)]
pub struct Call {
    pub verb: &'static str,
    pub key: Key,
    pub subresource: String,
    query: BTreeMap<String, String>,
}

impl Call {
    pub fn of(request: &Request) -> Self {
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        let query: BTreeMap<String, String> = form_urlencoded::parse(query.as_bytes())
            .into_owned()
            .collect();
        let parts: Vec<&str> = path
            .split('/')
            .skip(if path.starts_with("/apis/") { 4 } else { 3 })
            .collect();
        let (namespace, rest) = match &parts[..] {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            rest => ("", rest),
        };
        let part = |index: usize| rest.get(index).copied().unwrap_or_default().to_owned();
        let verb = match request.method.as_str() {
            "GET" if query.contains_key("watch") => "watch",
            "GET" if rest.len() == 1 => "list",
            "GET" => "get",
            "POST" => "create",
            "PATCH" => "patch",
            _ => "delete",
        };
        Self {
            verb,
            key: Key {
                resource: part(0),
                namespace: namespace.into(),
                name: part(1),
            },
            subresource: part(2),
            query,
        }
    }

    /// With its subresource.
    pub fn resource(&self) -> String {
        match &*self.subresource {
            "" => self.key.resource.clone(),
            subresource => [&self.key.resource, subresource].join("/"),
        }
    }

    pub fn is_write(&self) -> bool {
        matches!(self.verb, "create" | "patch" | "delete") && !self.query.contains_key("dryRun")
    }

    pub fn number(&self, parameter: &str) -> Option<usize> {
        self.query.get(parameter)?.parse().ok()
    }

    fn selector(&self) -> impl Fn(&Value) -> bool + use<> {
        let mut terms: Vec<(String, Option<String>)> = Vec::new();
        for (parameter, root, separator) in [
            ("labelSelector", "/metadata/labels/", '/'),
            ("fieldSelector", "/", '.'),
        ] {
            for term in self
                .query
                .get(parameter)
                .into_iter()
                .flat_map(|all| all.split(','))
            {
                let (key, value) = term
                    .split_once('=')
                    .map_or((term, None), |(key, value)| (key, Some(value.into())));
                let key = key.replace(separator, if separator == '/' { "~1" } else { "/" });
                terms.push((format!("{root}{key}"), value));
            }
        }
        move |object| {
            terms.iter().all(|(pointer, wanted)| {
                let found = object.pointer(pointer);
                found.is_some_and(|found| wanted.as_ref().is_none_or(|wanted| found == wanted))
            })
        }
    }
}

pub fn status(code: u16, message: &str) -> ApiError {
    ApiError::from_status(
        code,
        Duration::ZERO,
        json!({"message": message}).to_string().as_bytes(),
    )
}

impl Cluster {
    fn authorize(&self, caller: &Caller, call: &Call) -> Result<(), ApiError> {
        if !self.is_up.get() {
            return Err(ApiError::Connect {
                server: "127.0.0.1:6443".into(),
                cause: "Connection refused".into(),
            });
        }
        let Some(rules) = caller.rules.filter(|_| !call.key.resource.is_empty()) else {
            return Ok(());
        };
        let resource = call.resource();
        let lists = |list: &Value, word: &str| items(list).iter().any(|listed| listed == word);
        if rules.iter().any(|rule| {
            lists(&rule["resources"], &resource)
                && lists(&rule["verbs"], call.verb)
                && (rule["resourceNames"].is_null()
                    || lists(&rule["resourceNames"], &call.key.name))
        }) {
            return Ok(());
        }
        Err(status(
            403,
            &format!(
                "{resource} is forbidden: User \"unwedge\" cannot {}",
                call.verb
            ),
        ))
    }

    pub fn watch(
        &self,
        caller: &Caller,
        call: &Call,
    ) -> Result<UnboundedReceiver<String>, ApiError> {
        self.authorize(caller, call)?;
        let (lines, receiver) = unbounded_channel();
        let watcher = Watcher {
            resource: call.key.resource.clone(),
            selects: Box::new(call.selector()),
            lines,
        };
        self.store.borrow_mut().watchers.push(watcher);
        Ok(receiver)
    }

    pub fn serve(&self, caller: &Caller, request: &Request) -> Result<String, ApiError> {
        self.serve_call(caller, Call::of(request), request)
    }

    pub(crate) fn serve_call(
        &self,
        caller: &Caller,
        call: Call,
        request: &Request,
    ) -> Result<String, ApiError> {
        self.authorize(caller, &call)?;
        let (content_type, body) = match &request.body {
            Some((content_type, bytes)) => (*content_type, serde_json::from_slice(bytes).unwrap()),
            None => ("", Value::Null),
        };
        let existing = || {
            self.store
                .borrow()
                .get(&call.key)
                .cloned()
                .ok_or_else(|| status(404, "not found"))
        };
        match call.verb {
            _ if request.path == "/readyz" => Ok("ok".into()),
            _ if request.path == "/version" => Ok(json!({"gitVersion": "v1.34.0"}).to_string()),
            _ if request.path == "/api" => {
                let own = json!([{"serverAddress": format!("{}:6443", self.address.get())}]);
                Ok(json!({"serverAddressByClientCIDRs": own}).to_string())
            }
            // Only the self-test's, which has a malformed selector, is sent as a single request.
            "watch" => Err(status(400, "unable to parse requirement")),
            "list" => Ok(self.page(&call)),
            "get" => Ok(existing()?.json.clone()),
            "create" => self.create(caller, call, body),
            "patch" if content_type == "application/apply-patch+yaml" && existing().is_err() => {
                self.create(caller, call, body)
            }
            "patch" => {
                let patched = patched(&existing()?.value, &call, content_type, body)?;
                self.commit(caller, &call, patched)
            }
            _ => {
                let meta = &existing()?.value["metadata"];
                let mut preconditions = body["preconditions"].as_object().into_iter().flatten();
                if preconditions.any(|(field, value)| meta[field] != *value) {
                    return Err(status(409, "Precondition failed"));
                }
                if call.is_write() && call.key.resource == "pods" && caller.rules.is_some() {
                    let pod = format!("{}/{}", call.key.namespace, call.key.name);
                    self.truth.note_deletion(&pod, self);
                }
                if call.is_write() {
                    self.store.borrow_mut().remove(&call.key);
                }
                Ok("{}".into())
            }
        }
    }

    fn page(&self, call: &Call) -> String {
        let store = self.store.borrow();
        let selects = call.selector();
        let skipped = call.number("continue").unwrap_or(0);
        let limit = call.number("limit").unwrap_or(usize::MAX);
        let all = store.list(&call.key.resource, &call.key.namespace);
        let mut rest = all
            .filter(|(_, stored)| selects(&stored.value))
            .skip(skipped);
        let page: Vec<&str> = rest
            .by_ref()
            .take(limit)
            .map(|(_, stored)| stored.json.as_str())
            .collect();
        let next = rest
            .next()
            .map(|_| (skipped + limit).to_string())
            .unwrap_or_default();
        let version = store.version();
        format!(
            r#"{{"metadata":{{"resourceVersion":"{version}","continue":"{next}"}},"items":[{}]}}"#,
            page.join(",")
        )
    }

    fn create(
        &self,
        caller: &Caller,
        mut call: Call,
        mut object: Value,
    ) -> Result<String, ApiError> {
        if !object["metadata"].is_object() {
            return Err(status(400, "cannot unmarshal"));
        }
        call.key.name = text(&object, "/metadata/name").into();
        if self.store.borrow().get(&call.key).is_some() {
            return Err(status(409, "already exists"));
        }
        object["metadata"]["managedFields"] = json!([{"manager": call.query.get("fieldManager")}]);
        self.commit(caller, &call, object)
    }

    fn commit(&self, caller: &Caller, call: &Call, object: Value) -> Result<String, ApiError> {
        if call.key.is_webhook_configuration() {
            validate(&object)?;
        } else if !call.key.resource.starts_with("validatingadmissionpolic") {
            let operation = if call.verb == "create" {
                "CREATE"
            } else {
                "UPDATE"
            };
            self.admit(
                caller.node,
                &Write {
                    operation,
                    resource: &call.resource(),
                    namespace: &call.key.namespace,
                    by: "unwedge",
                },
            )?;
        }
        if !call.is_write() {
            return Ok(object.to_string());
        }
        let stored = self
            .store
            .borrow_mut()
            .put(call.key.clone(), object, &self.timestamp());
        Ok(stored.json.clone())
    }
}

fn patched(
    before: &Value,
    call: &Call,
    content_type: &str,
    patch: Value,
) -> Result<Value, ApiError> {
    let mut after = before.clone();
    if content_type == "application/json-patch+json" {
        let operations: json_patch::Patch = serde_json::from_value(patch).unwrap();
        json_patch::patch(&mut after, &operations)
            .map_err(|_| status(422, "the server rejected our request"))?;
    } else {
        json_patch::merge(&mut after, &patch);
    }
    if after["metadata"]["resourceVersion"] != before["metadata"]["resourceVersion"] {
        return Err(status(409, "the object has been modified"));
    }
    let out_of_reach = if call.subresource == "status" {
        "spec"
    } else {
        "status"
    };
    if let Some(kept) = before.get(out_of_reach) {
        after[out_of_reach] = kept.clone();
    }
    Ok(after)
}

fn validate(configuration: &Value) -> Result<(), ApiError> {
    for webhook in items(&configuration["webhooks"]) {
        let conditions = items(&webhook["matchConditions"]);
        let names: BTreeSet<&str> = conditions
            .iter()
            .map(|condition| text(condition, "/name"))
            .collect();
        if names.len() < conditions.len() || conditions.len() > MOST_CONDITIONS {
            let invalid =
                json!({"message": "matchConditions is invalid", "details": {"causes": [{}]}});
            return Err(ApiError::from_status(
                422,
                Duration::ZERO,
                invalid.to_string().as_bytes(),
            ));
        }
    }
    Ok(())
}
