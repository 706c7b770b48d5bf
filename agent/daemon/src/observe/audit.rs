//! One line of the API server's audit log, and the refusal that it may show.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;
use unwedge_core::model::Refused;
use unwedge_kube::text::{clip, parse_rfc3339_micros};

use super::evidence::{Evidence, in_client_error};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Line<'a> {
    pub stage: &'a str,
    #[serde(borrow)]
    pub verb: Cow<'a, str>,
    #[serde(borrow, rename = "requestURI")]
    pub uri: Cow<'a, str>,
    #[serde(borrow, default)]
    pub user_agent: Cow<'a, str>,
    pub request_received_timestamp: &'a str,
    pub stage_timestamp: &'a str,
    // These are read only in the few lines that matter.
    pub user: &'a RawValue,
    pub impersonated_user: Option<&'a RawValue>,
    pub object_ref: Option<&'a RawValue>,
    pub response_status: Option<&'a RawValue>,
    pub response_object: Option<&'a RawValue>,
    pub annotations: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Part {
    pub username: String,
    pub groups: Vec<String>,
    pub api_group: String,
    pub api_version: String,
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    pub code: u16,
    pub message: String,
    pub webhook: String,
    pub metadata: Option<Box<Part>>,
}

pub fn part(json: Option<&RawValue>) -> Part {
    json.and_then(|json| serde_json::from_slice(json.get().as_bytes()).ok())
        .unwrap_or_default()
}

impl Line<'_> {
    /// In Unix microseconds.
    pub fn times(&self) -> Option<(i64, i64)> {
        parse_rfc3339_micros(self.request_received_timestamp)
            .zip(parse_rfc3339_micros(self.stage_timestamp))
    }

    /// What a webhook did to it, if one refused it. Only the start of the message counts, since a tenant can
    /// get text into the rest. A dry run names no write, and counts only if its call failed.
    pub fn refusal(&self) -> Option<(Evidence, Option<Refused>)> {
        let message = part(self.response_status).message;
        let heads = [
            "Internal error occurred: failed calling webhook ",
            "admission webhook ",
        ];
        if !heads.iter().any(|head| message.starts_with(head)) {
            return None;
        }
        let evidence = in_client_error(&message)?;
        if self.uri.contains("dryRun=All") {
            return matches!(evidence, Evidence::FailedCall { .. }).then_some((evidence, None));
        }
        let (target, by) = (
            part(self.object_ref),
            part(self.impersonated_user.or(Some(self.user))).username,
        );
        let text = |text: &str| (!text.is_empty()).then(|| clip(text, 253));
        let refused = Refused {
            verb: clip(&self.verb, 20),
            resource: format!("{}/{}", target.resource, target.subresource)
                .trim_end_matches('/')
                .into(),
            namespace: text(&target.namespace).filter(|_| target.resource != "namespaces"),
            name: text(&target.name),
            is_by_person: !by.starts_with("system:"),
            by: clip(&by, 253),
        };
        Some((evidence, Some(refused)))
    }
}
