//! From the text of manifests to the objects that bear on a webhook.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;
use unwedge_core::model::{Address, Configuration, Kind, Rule, Webhook, WorkloadKind};
use unwedge_daemon::resources::configurations::{API_VERSION, Listed, Wire};
use unwedge_daemon::resources::objects::{Meta, Object, Service, Workload};
use unwedge_kube::file::yaml_within;
use unwedge_kube::text::clip;

use crate::inputs::{self, InputError};

/// Of one document, which may be a list of a whole cluster. A file may hold any number.
const SIZE_LIMIT: usize = 128 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error("{file}:{line}: {cause}")]
    Malformed {
        file: String,
        line: usize,
        cause: String,
    },
    #[error("there is no Kubernetes object in the input; if a program wrote it, did that fail?")]
    Empty,
}

#[derive(Default)]
pub struct Manifests {
    pub(super) configurations: Vec<Configuration>,
    pub(super) namespaces: Vec<Meta>,
    pub(super) services: Vec<Service>,
    pub(super) workloads: Vec<(WorkloadKind, Workload)>,
    /// Of any kind.
    pub(super) objects: usize,
}

impl Manifests {
    pub fn is_manifest(path: &Path) -> bool {
        let extension = path.extension().unwrap_or_default();
        ["yaml", "yml", "json"]
            .iter()
            .any(|known| extension.eq_ignore_ascii_case(known))
    }

    pub fn read_file(&mut self, path: &Path) -> Result<(), ManifestError> {
        let unreadable = |error| InputError(path.to_owned(), error);
        self.read(&inputs::name(path), inputs::open(path).map_err(unreadable)?)
            .map_err(unreadable)?
    }

    /// As kubectl does, it cuts at each line that starts with three dashes.
    pub fn read(&mut self, file: &str, text: impl Read) -> io::Result<Result<(), ManifestError>> {
        let (mut text, mut document, mut start) = (BufReader::new(text), Vec::new(), 1);
        let malformed = |line, cause| {
            Ok(Err(ManifestError::Malformed {
                file: file.to_owned(),
                line,
                cause,
            }))
        };
        for number in 1.. {
            let length = document.len();
            let size = text
                .by_ref()
                .take((SIZE_LIMIT + 1 - length) as u64)
                .read_until(b'\n', &mut document)?;
            if document.len() > SIZE_LIMIT {
                return malformed(
                    start,
                    format!("this document is larger than {} MiB", SIZE_LIMIT >> 20),
                );
            }
            if size > 0
                && !document
                    .get(length..)
                    .is_some_and(|line| line.starts_with(b"---"))
            {
                continue;
            }
            let next = document.split_off(length);
            if let Err(cause) = self.add_document(&String::from_utf8_lossy(&document), start) {
                return malformed(start, cause);
            }
            if size == 0 {
                break;
            }
            (document, start) = (next, number);
        }
        Ok(Ok(()))
    }

    fn add_document(&mut self, text: &str, start: usize) -> Result<(), String> {
        // Aliases may expand it, but not without bound.
        let parse = |text: &str| yaml_within(text, 50_000 + text.len(), (1 << 20) + text.len() * 4);
        // Parsed again in its place, so that the error counts lines as the file does.
        let placed = |_| parse(&("\n".repeat(start - 1) + text));
        for mut value in parse(text)
            .or_else(placed)
            .map_err(|error| error.to_string())?
        {
            without_nulls(&mut value);
            self.add(&value, "")?;
        }
        Ok(())
    }

    /// The items of a typed list have no kind of their own.
    fn add(&mut self, value: &Value, inherited: &str) -> Result<(), String> {
        let kind = value["kind"].as_str().unwrap_or(inherited);
        let items = value
            .as_array()
            .or(value["items"].as_array().filter(|_| kind.ends_with("List")));
        if let Some(items) = items {
            return items
                .iter()
                .try_for_each(|item| self.add(item, kind.trim_end_matches("List")));
        }
        if kind.is_empty() && value["webhooks"].is_array() && !value["metadata"].is_null() {
            return Err("this document has webhooks, but no kind".into());
        }
        self.objects += usize::from(!kind.is_empty());
        let name = value["metadata"]["name"]
            .as_str()
            .unwrap_or("without a name");
        self.add_object(kind, value)
            .map_err(|cause| clip(&format!("{kind} {name}: {cause}"), 400))
    }

    fn add_object(&mut self, kind: &str, value: &Value) -> Result<(), String> {
        // Other groups have kinds of the same names.
        let is_in = |version: &str| {
            value["apiVersion"]
                .as_str()
                .is_none_or(|own| own == version)
        };
        match kind {
            "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration"
                if !is_in(API_VERSION) =>
            {
                return Err(format!("its apiVersion is not {API_VERSION}"));
            }
            "MutatingWebhookConfiguration" => self.add_configuration(Kind::Mutating, value)?,
            "ValidatingWebhookConfiguration" => self.add_configuration(Kind::Validating, value)?,
            "Namespace" if is_in("v1") => self.namespaces.push(typed::<Object>(value)?.metadata),
            "Service" if is_in("v1") => self.services.push(typed(value)?),
            "Deployment" if is_in("apps/v1") => self
                .workloads
                .push((WorkloadKind::ReplicaSet, typed(value)?)),
            "DaemonSet" if is_in("apps/v1") => self
                .workloads
                .push((WorkloadKind::DaemonSet, typed(value)?)),
            "StatefulSet" if is_in("apps/v1") => self
                .workloads
                .push((WorkloadKind::StatefulSet, typed(value)?)),
            _ => {}
        }
        Ok(())
    }

    fn add_configuration(&mut self, kind: Kind, value: &Value) -> Result<(), String> {
        let Listed::Configuration(config) = typed::<Wire>(value)?.classify(kind) else {
            return Ok(());
        };
        let mut config = Configuration::clone(&config);
        for webhook in &mut config.webhooks {
            if webhook.failure_policy.is_empty() {
                webhook.failure_policy = "Fail".into();
            }
            if let Some(flaw) = flaw(webhook) {
                return Err(format!("the webhook {:?} {flaw}", webhook.name));
            }
        }
        // As an apply would, a later one replaces an earlier.
        self.configurations
            .retain(|earlier| earlier.id != config.id);
        self.configurations.push(config);
        Ok(())
    }
}

/// What the API server would refuse, and we would misread.
fn flaw(webhook: &Webhook) -> Option<&'static str> {
    let selectors = [&webhook.namespace_selector, &webhook.object_selector];
    let mut requirements = selectors
        .into_iter()
        .flat_map(|selector| &selector.match_expressions);
    let is_incomplete = |rule: &Rule| {
        [
            &rule.operations,
            &rule.api_groups,
            &rule.api_versions,
            &rule.resources,
        ]
        .iter()
        .any(|list| list.is_empty())
    };
    if webhook.name.is_empty() {
        Some("has no name")
    } else if *webhook.address() == Address::default() {
        Some("has neither a service nor a url")
    } else if !["Fail", "Ignore"].contains(&&*webhook.failure_policy) {
        Some("has a failurePolicy that is neither Fail nor Ignore")
    } else if webhook.rules.iter().any(is_incomplete) {
        Some("has a rule that lacks operations, apiGroups, apiVersions or resources")
    } else if requirements
        .any(|one| !["In", "NotIn", "Exists", "DoesNotExist"].contains(&&*one.operator))
    {
        Some("has a selector with an unknown operator")
    } else {
        None
    }
}

/// It goes through text, so that it is read by the very code that reads the server's replies.
fn typed<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    serde_json::from_slice(value.to_string().as_bytes()).map_err(|error| {
        let text = error.to_string();
        text.rsplit_once(" at line ")
            .map_or(&*text, |(cause, _)| cause)
            .to_owned()
    })
}

/// A template leaves an empty key where it has nothing to say.
fn without_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(without_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(without_nulls),
        _ => {}
    }
}
