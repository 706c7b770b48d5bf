//! Sending a stored object through admission again, as a dry run.
//!
//! A creation under its own name reaches the webhooks before the name conflicts, so a conflict means that it
//! passed. That reply holds no object, so a mutation shows only under another name.

use serde_json::{Value, json};
use unwedge_core::model::User;
use unwedge_kube::file::from_base64;
use unwedge_kube::{Api, ApiError, Refuser, Request, collection_under, encode, root};

use super::admitted_write::{AdmittedWrite, ObjectId};
use super::resubmission::{self, Difference};
use crate::review::impersonating;

/// Its length is kept, since some kinds have short limits.
const OTHER_ENDING: &str = "zq7xk";

pub struct Replay<'a> {
    pub write: &'a AdmittedWrite,
    pub object: &'a Value,
    /// `CREATE` or `UPDATE`.
    pub operation: &'a str,
    pub posing_as: Option<&'a User>,
    pub looks_for_changes: bool,
}

pub enum Answer {
    /// With what admission has changed, where that was looked for and the server shows it.
    Passed(Option<Vec<Difference>>),
    Denied(String),
    /// For a reason that may have come before any webhook.
    Failed(String),
}

impl Replay<'_> {
    /// The error is one that may pass.
    pub async fn run(&self, api: &impl Api) -> Result<Answer, ApiError> {
        let request = match self.operation {
            "CREATE" => self.creation(self.name()),
            _ => self.update(),
        };
        let admitted = match self.send(api, request).await {
            Ok(admitted) => Some(admitted),
            Err(error) => match (denial(&error), &error) {
                (Some(message), _) => return Ok(Answer::Denied(message.to_owned())),
                // Quota comes after the webhooks, and has counted the stored object.
                (
                    _,
                    ApiError::Conflict { code: 409, .. }
                    | ApiError::Refused {
                        by: Refuser::Quota, ..
                    },
                ) => None,
                _ if error.is_transient() => return Err(error),
                _ => return Ok(Answer::Failed(error.to_string())),
            },
        };
        let admitted = match self.operation {
            _ if !self.looks_for_changes => None,
            "CREATE" => self.under_another_name(api).await?,
            _ => admitted.filter(|admitted| self.is_comparable(admitted)),
        };
        Ok(Answer::Passed(admitted.map(|admitted| {
            resubmission::differences(self.object, &admitted)
        })))
    }

    /// `None` for a kind whose name cannot be chosen.
    async fn under_another_name(&self, api: &impl Api) -> Result<Option<Value>, ApiError> {
        let length = self
            .name()
            .chars()
            .count()
            .saturating_sub(OTHER_ENDING.len());
        let other = self.name().chars().take(length).collect::<String>() + OTHER_ENDING;
        match self.send(api, self.creation(&other)).await {
            // Whatever was derived from the name is no mutation.
            Ok(admitted) => Ok(serde_json::from_slice(
                admitted.to_string().replace(&other, self.name()).as_bytes(),
            )
            .ok()),
            Err(error) if error.is_transient() => Err(error),
            Err(_) => Ok(None),
        }
    }

    /// An object that has changed meanwhile shows nothing.
    fn is_comparable(&self, admitted: &Value) -> bool {
        let fields = ["/kind", "/metadata/resourceVersion"];
        fields
            .iter()
            .all(|field| admitted.pointer(field) == self.object.pointer(field))
    }

    async fn send(&self, api: &impl Api, request: Request) -> Result<Value, ApiError> {
        let request = request.with("dryRun", "All");
        api.send(match self.posing_as {
            Some(user) => impersonating(request, user),
            None => request,
        })
        .await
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

/// The message of a webhook or an admission policy that said no. Either may choose any status.
fn denial(error: &ApiError) -> Option<&str> {
    match error {
        ApiError::Refused {
            message,
            by: Refuser::Policy(_),
            ..
        } => Some(message),
        ApiError::Forbidden(message)
        | ApiError::NotFound(message)
        | ApiError::Conflict { message, .. }
        | ApiError::Refused { message, .. }
        | ApiError::Status { message, .. } => {
            message.starts_with("admission webhook ").then_some(message)
        }
        _ => None,
    }
}
