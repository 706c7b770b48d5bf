//! The writes in the API server's audit log, one line at a time.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    io::{self, Read},
    path::Path,
    rc::Rc,
};

use serde::Deserialize;
use serde_json::value::RawValue;
use unwedge_core::{
    model::{Refused, User},
    report::{Gap, ObjectId, Passage, Window, Writer},
};
use unwedge_kube::text::{clip, parse_rfc3339_micros};

use super::evidence::{Evidence, in_client_error};
use crate::{
    inputs::{self, InputError},
    lines::Lines,
};

/// A line at the level RequestResponse holds an object twice.
const LINE_LIMIT: usize = 4 << 20;

const NAME_LIMIT: usize = 512;
const MOST_SERVERS: usize = 100;
const CONNECTIONS: [&str; 4] = ["exec", "attach", "portforward", "proxy"];
const MUTATION: &str = "mutation.webhook.admission.k8s.io/";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Line<'a> {
    stage: &'a str,
    #[serde(borrow)]
    verb: Cow<'a, str>,
    #[serde(borrow, rename = "requestURI")]
    uri: Cow<'a, str>,
    #[serde(borrow, default)]
    user_agent: Cow<'a, str>,
    request_received_timestamp: &'a str,
    stage_timestamp: &'a str,
    // These are read only in the few lines that matter.
    user: &'a RawValue,
    impersonated_user: Option<&'a RawValue>,
    object_ref: Option<&'a RawValue>,
    response_status: Option<&'a RawValue>,
    response_object: Option<&'a RawValue>,
    annotations: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Part {
    username: String,
    groups: Vec<String>,
    api_group: String,
    api_version: String,
    resource: String,
    subresource: String,
    namespace: String,
    name: String,
    code: u16,
    message: String,
    webhook: String,
    metadata: Option<Box<Part>>,
}

fn part(json: Option<&RawValue>) -> Part {
    json.and_then(|json| serde_json::from_slice(json.get().as_bytes()).ok())
        .unwrap_or_default()
}

impl Line<'_> {
    /// In Unix microseconds.
    pub fn times(&self) -> Option<(i64, i64)> {
        parse_rfc3339_micros(self.request_received_timestamp)
            .zip(parse_rfc3339_micros(self.stage_timestamp))
    }

    /// `None` unless it is a write that the server carried out.
    pub fn write(&self) -> Option<Passage> {
        let (target, code) = (part(self.object_ref), part(self.response_status).code);
        let operation = match &*self.verb {
            _ if CONNECTIONS.contains(&target.subresource.as_str()) => "CONNECT",
            "create" => "CREATE",
            "update" | "patch" if code == 201 => "CREATE",
            "update" | "patch" => "UPDATE",
            "delete" | "deletecollection" => "DELETE",
            _ => return None,
        };
        // A deletion with a body ignores its query, so only the object can tell.
        let is_dry =
            matches!(operation, "CREATE" | "UPDATE") && self.parameter("dryRun") == Some("All");
        if is_dry
            || self.stage == "RequestReceived"
            || !(101..300).contains(&code)
            || target.resource.is_empty()
        {
            return None;
        }
        let (from, to) = self.times()?;
        let text = |text: &str| (!text.is_empty()).then(|| Rc::from(clip(text, NAME_LIMIT)));
        let answered = || text(&part(self.response_object).metadata?.name);
        let is_namespace = target.api_group.is_empty() && target.resource == "namespaces";
        Some(Passage {
            from,
            to: if operation == "CONNECT" { from } else { to },
            object: ObjectId {
                group: target.api_group.into(),
                resource: target.resource.into(),
                namespace: text(&target.namespace).filter(|_| !is_namespace),
                name: text(&target.name).or_else(answered),
            },
            version: target.api_version.into(),
            subresource: target.subresource.into(),
            verb: self.verb.as_ref().into(),
            operation,
            writer: Rc::new(self.writer()),
        })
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

    fn writer(&self) -> Writer {
        let Part {
            username, groups, ..
        } = part(self.impersonated_user.or(Some(self.user)));
        // The server names a field manager in the same way.
        let manager = self
            .parameter("fieldManager")
            .or(self.user_agent.split('/').next());
        Writer {
            user: Some(User {
                name: username,
                groups,
            }),
            impersonator: self
                .impersonated_user
                .map(|_| part(Some(self.user)).username),
            manager: manager.map(|manager| clip(manager, 128)),
        }
    }

    fn parameter(&self, key: &str) -> Option<&str> {
        let mut pairs = self.uri.split_once('?')?.1.split('&');
        pairs.find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    }

    /// The mutating webhooks that were called. Validating ones leave no mark.
    pub fn seen_by(&self) -> Vec<String> {
        let parsed = self
            .annotations
            .and_then(|json| serde_json::from_slice(json.get().as_bytes()).ok());
        let annotations: BTreeMap<String, String> = parsed.unwrap_or_default();
        let marks = annotations
            .iter()
            .filter(|(key, _)| key.starts_with(MUTATION));
        marks
            .filter_map(|(_, mark)| {
                Some(
                    serde_json::from_slice::<Part>(mark.as_bytes())
                        .ok()?
                        .webhook,
                )
            })
            .collect()
    }
}

/// What the logs show of themselves.
#[derive(Default)]
pub struct Logs {
    /// Of all lines, in Unix microseconds.
    reach: Option<(i64, i64)>,
    has_the_opening: bool,
    /// Each API server renews a Lease of its own, through itself.
    servers: BTreeSet<Rc<str>>,
    gaps: Vec<Gap>,
}

impl Logs {
    pub fn read_file(
        &mut self,
        path: &Path,
        window: &Window,
        visit: impl FnMut(Passage, &[String]),
    ) -> Result<(), InputError> {
        inputs::open(path)
            .and_then(|text| self.read(&inputs::name(path), text, window, visit))
            .map_err(|error| InputError(path.to_owned(), error))
    }

    /// Visits each write near the window, with the webhooks that are known to have seen it.
    pub fn read(
        &mut self,
        file: &str,
        text: impl Read,
        window: &Window,
        mut visit: impl FnMut(Passage, &[String]),
    ) -> io::Result<()> {
        let (mut number, mut events, mut unread, mut first) = (0, 0, 0, None);
        let mut take = |line: &[u8]| {
            number += 1;
            if self.take(line, window, &mut visit).is_some() {
                events += 1;
            } else if !line.trim_ascii().is_empty() {
                unread += 1;
                first.get_or_insert(number);
            }
        };
        let mut lines = Lines::new(LINE_LIMIT);
        let is_cut = match inputs::chunks(text, |chunk| lines.feed(chunk, &mut take)) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => true,
            read => read.map(|()| false)?,
        };
        take(&lines.finish());
        if events == 0 && unread > 0 {
            return Err(io::Error::other(
                "no line of it is a Kubernetes audit event in JSON",
            ));
        }
        if let Some(first) = first.or(is_cut.then_some(number)) {
            self.gaps.push(Gap::UnreadLines {
                file: file.to_owned(),
                count: unread.max(1),
                first,
            });
        }
        Ok(())
    }

    /// `None` if it is no audit event.
    fn take(
        &mut self,
        line: &[u8],
        window: &Window,
        visit: &mut impl FnMut(Passage, &[String]),
    ) -> Option<()> {
        let line: Line = serde_json::from_slice(line).ok()?;
        let (from, to) = line.times()?;
        let (first, last) = self.reach.unwrap_or((to, to));
        self.reach = Some((first.min(to), last.max(to)));
        let is_near = window.is_near(from, to);
        let may_name_a_server = line.uri.contains("/kube-system/leases/apiserver-");
        if let Some(write) = (is_near || may_name_a_server)
            .then(|| line.write())
            .flatten()
        {
            if may_name_a_server && self.servers.len() < MOST_SERVERS {
                self.servers.extend(write.object.name.clone());
            }
            if is_near {
                self.has_the_opening |= write.object.resource.ends_with("webhookconfigurations");
                visit(write, &line.seen_by());
            }
        }
        Some(())
    }

    /// What they cannot show of a time, in Unix milliseconds, in a cluster with this many API servers.
    pub fn gaps(mut self, (start, end): (i64, i64), servers: usize) -> Vec<Gap> {
        // The write that closes an opening is logged just before its end.
        let is_short = |(from, to): &(i64, i64)| from / 1000 > start || to / 1000 < end - 1000;
        if let Some((from, to)) = self.reach.filter(is_short) {
            self.gaps.push(Gap::ShortLogs {
                from: from / 1_000_000,
                to: to / 1_000_000,
            });
        }
        if !self.has_the_opening {
            self.gaps.push(Gap::OpeningNotLogged);
        }
        if servers > self.servers.len().max(1) {
            self.gaps.push(Gap::FewerLogs {
                servers,
                seen: self.servers.len(),
            });
        }
        self.gaps
    }
}
