//! Sending a stored object through admission again, as dry runs.
//!
//! A creation under its own name reaches the webhooks before the name conflicts, so a conflict means that it
//! passed. That reply holds no object, so a mutation shows only under another name. An update is the weaker
//! test, since engines spare old violations. Each is sent as the original writer where the credential may.

use serde_json::{Value, json};
use unwedge_kube::file::from_base64;
use unwedge_kube::{Api, ApiError, Refuser, Request, collection_under, encode, root};

use super::resubmission;
use crate::report::account::Verdict;
use crate::report::admitted_write::{AdmittedWrite, ObjectId};

/// Its length is kept, since some kinds have short limits.
const OTHER_ENDING: &str = "zq7xk";

pub struct Replay<'a> {
    /// The last write to it.
    pub write: &'a AdmittedWrite,
    pub object: &'a Value,
    /// A webhook that it skipped sees creations.
    pub as_creation: bool,
    pub may_mutate: bool,
}

enum Answer {
    /// With the object as admitted, if the server gives it.
    Passed(Option<Value>),
    Denied(String),
}

impl Replay<'_> {
    pub async fn run(&self, api: &impl Api) -> Result<Verdict, ApiError> {
        let mut has_passed_as_new = false;
        if self.as_creation {
            match self.ask(api, self.creation(self.name())).await {
                Ok(Answer::Denied(message)) => return Ok(self.denied(&message)),
                Ok(Answer::Passed(_)) => has_passed_as_new = true,
                Err(error) if error.is_transient() => return Err(error),
                Err(_) => {}
            }
        }
        let mut missed = None;
        if has_passed_as_new && self.may_mutate {
            missed = self.missed_as_new(api).await?;
        }
        let is_settled = has_passed_as_new && (!self.may_mutate || missed.is_some());
        let mut missed_by_update = Vec::new();
        if !is_settled
            || self.write.operation == "UPDATE"
            || missed.iter().flatten().next().is_some()
        {
            match self.ask(api, self.update()).await {
                Ok(Answer::Denied(message)) => return Ok(self.denied(&message)),
                Ok(Answer::Passed(admitted)) => {
                    missed_by_update = self.missed_in(admitted.as_ref())
                }
                Err(error) if !is_settled => return Err(error),
                Err(_) => {}
            }
        }
        let fields = missed
            .filter(|fields| !fields.is_empty())
            .unwrap_or(missed_by_update.clone());
        if fields.is_empty() {
            return Ok(Verdict::Allowed);
        }
        Ok(Verdict::Mutated {
            by_update: fields == missed_by_update,
            fields,
        })
    }

    /// `None` for a kind whose name cannot be chosen.
    async fn missed_as_new(&self, api: &impl Api) -> Result<Option<Vec<String>>, ApiError> {
        let length = self
            .name()
            .chars()
            .count()
            .saturating_sub(OTHER_ENDING.len());
        let other = self.name().chars().take(length).collect::<String>() + OTHER_ENDING;
        let admitted = match self.ask(api, self.creation(&other)).await {
            Ok(Answer::Passed(Some(admitted))) => admitted,
            Err(error) if error.is_transient() => return Err(error),
            _ => return Ok(None),
        };
        // Whatever was derived from the name is no mutation.
        let renamed = admitted.to_string().replace(&other, self.name());
        let admitted = serde_json::from_slice(renamed.as_bytes()).ok();
        Ok(admitted.map(|admitted| resubmission::differences(self.object, &admitted)))
    }

    /// An object that has changed meanwhile shows nothing.
    fn missed_in(&self, admitted: Option<&Value>) -> Vec<String> {
        let version = |object: &Value| object["metadata"]["resourceVersion"].clone();
        let is_comparable = |admitted: &&Value| {
            self.may_mutate
                && admitted["kind"] == self.object["kind"]
                && version(admitted) == version(self.object)
        };
        let admitted = admitted.filter(is_comparable);
        admitted
            .map(|admitted| resubmission::differences(self.object, admitted))
            .unwrap_or_default()
    }

    async fn ask(&self, api: &impl Api, request: Request) -> Result<Answer, ApiError> {
        let request = request.with("dryRun", "All");
        if let Some(user) = &self.write.writer.user {
            let as_writer = request.clone().impersonating(&user.name, &user.groups);
            match answer(api.send(as_writer).await) {
                Err(error) if !error.is_transient() => {}
                answered => return answered,
            }
        }
        answer(api.send(request).await)
    }

    fn name(&self) -> &str {
        self.write.object.name.as_deref().unwrap_or_default()
    }

    fn creation(&self, name: &str) -> Request {
        let mut object = resubmission::as_new(self.object.clone());
        if let Some(own) = object.pointer_mut("/metadata/name") {
            *own = name.into();
        }
        Request::create(
            &collection_of(&self.write.object, &self.write.version),
            &object,
        )
    }

    fn update(&self) -> Request {
        let AdmittedWrite {
            object,
            version,
            subresource,
            ..
        } = self.write;
        let path = format!(
            "{}/{}/{}",
            collection_of(object, version),
            encode(self.name()),
            encode(subresource)
        );
        Request::merge_patch(path.trim_end_matches('/'), &json!({}))
    }

    fn denied(&self, message: &str) -> Verdict {
        Verdict::Denied(without_data(message, self.object))
    }
}

fn answer(reply: Result<Value, ApiError>) -> Result<Answer, ApiError> {
    match reply {
        Ok(admitted) => Ok(Answer::Passed(Some(admitted))),
        Err(error) => match (error.denial(), &error) {
            (Some(message), _) => Ok(Answer::Denied(message.to_owned())),
            // Quota comes after the webhooks, and has counted the stored object.
            (
                None,
                ApiError::Conflict { code: 409, .. }
                | ApiError::Refused {
                    by: Refuser::Quota, ..
                },
            ) => Ok(Answer::Passed(None)),
            _ => Err(error),
        },
    }
}

/// A message may quote a Secret, whole or in part. Whatever it has in common with a value is blanked out.
pub fn without_data(message: &str, object: &Value) -> String {
    const RUN: usize = 5;
    if object["kind"] != "Secret" {
        return message.to_owned();
    }
    let mut shown = message.as_bytes().to_vec();
    let encoded = object["data"]
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(_, value)| value.as_str());
    let values = encoded.flat_map(|text| {
        [
            text.as_bytes().to_vec(),
            from_base64(text).unwrap_or_default(),
        ]
    });
    for value in values.filter(|value| !value.is_empty()) {
        let length = value.len().min(RUN);
        for (start, run) in message.as_bytes().windows(length).enumerate() {
            if memchr::memmem::find(&value, run).is_some() {
                shown
                    .iter_mut()
                    .skip(start)
                    .take(length)
                    .for_each(|byte| *byte = b'*');
            }
        }
    }
    String::from_utf8_lossy(&shown).into_owned()
}

/// The collection that holds an object of any kind.
pub fn collection_of(object: &ObjectId, version: &str) -> String {
    collection_under(
        &root(&object.group, version),
        object.namespace.as_deref(),
        &encode(&object.resource),
    )
}
