//! The admitted writes in copies of the audit log.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::Path;
use std::rc::Rc;

use unwedge_core::model::User;
use unwedge_daemon::lines::Lines;
use unwedge_daemon::observe::audit::Line;
use unwedge_daemon::observe::audit::{Part, part};
use unwedge_kube::text::clip;

use crate::inputs::{self, InputError};
use crate::report::account::Gap;
use crate::report::admitted_write::{AdmittedWrite, ObjectId, Writer};
use crate::report::tally::TRACE_REACH;
use crate::report::window::Window;

/// A line at the level RequestResponse holds an object twice.
const LINE_LIMIT: usize = 4 << 20;
const NAME_LIMIT: usize = 512;
const MOST_SERVERS: usize = 100;
/// An API server renews its Lease every 10 s, so a longer silence, in seconds, is a hole in its log.
const LONGEST_SILENCE: i64 = 30;
const CONNECTIONS: [&str; 4] = ["exec", "attach", "portforward", "proxy"];
const MUTATION: &str = "mutation.webhook.admission.k8s.io/";

/// What the logs show of themselves.
#[derive(Default)]
pub struct Logs {
    /// Of all lines, in Unix microseconds.
    reach: Option<(i64, i64)>,
    pub has_the_opening: bool,
    /// When each API server renewed its Lease, in Unix seconds. It does that through itself.
    servers: BTreeMap<Rc<str>, BTreeSet<i64>>,
    gaps: Vec<Gap>,
}

impl Logs {
    pub fn read_file(
        &mut self,
        path: &Path,
        window: &Window,
        visit: impl FnMut(AdmittedWrite, &[String]),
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
        mut visit: impl FnMut(AdmittedWrite, &[String]),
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
        visit: &mut impl FnMut(AdmittedWrite, &[String]),
    ) -> Option<()> {
        let line: Line = serde_json::from_slice(line).ok()?;
        let (from, to) = line.times()?;
        let (first, last) = self.reach.unwrap_or((to, to));
        self.reach = Some((first.min(to), last.max(to)));
        let may_explain_a_trace = window.is_near(from - TRACE_REACH, to + TRACE_REACH);
        let margin = LONGEST_SILENCE * 1_000_000;
        let may_name_a_server = line.uri.contains("/kube-system/leases/apiserver-")
            && window.is_near(from - margin, to + margin);
        if let Some(write) = (may_explain_a_trace || may_name_a_server)
            .then(|| admitted_write(&line))
            .flatten()
        {
            let is_renewal = may_name_a_server
                && write
                    .writer
                    .user
                    .as_ref()
                    .is_some_and(|user| user.name == "system:apiserver");
            if let Some(name) = write
                .object
                .name
                .clone()
                .filter(|_| is_renewal && self.servers.len() < MOST_SERVERS)
            {
                self.servers.entry(name).or_default().insert(to / 1_000_000);
            }
            if may_explain_a_trace {
                self.has_the_opening |= window.is_near(from, to)
                    && write.object.resource.ends_with("webhookconfigurations");
                visit(write, &seen_by(&line));
            }
        }
        Some(())
    }

    /// What they cannot show of a time, in Unix milliseconds, in a cluster with this many API servers.
    pub fn gaps(mut self, window: &Window, (start, end): (i64, i64), servers: usize) -> Vec<Gap> {
        // The write that closes an opening is logged just before its end.
        let is_short = |(from, to): &(i64, i64)| from / 1000 > start || to / 1000 < end - 1000;
        if let Some((from, to)) = self.reach.filter(is_short) {
            self.gaps.push(Gap::ShortLogs {
                from: from / 1_000_000,
                to: to / 1_000_000,
            });
        }
        let hole = self.servers.values().find_map(|renewals| {
            let times = || {
                [start / 1000]
                    .into_iter()
                    .chain(renewals.iter().copied())
                    .chain([end / 1000])
            };
            let mut pairs = times().zip(times().skip(1));
            let is_open_within = |from: i64, to: i64| {
                window.is_near(
                    (from + LONGEST_SILENCE / 2) * 1_000_000,
                    (to - LONGEST_SILENCE / 2) * 1_000_000,
                )
            };
            pairs.find(|(from, to)| to - from > LONGEST_SILENCE && is_open_within(*from, *to))
        });
        self.gaps
            .extend(hole.map(|(from, to)| Gap::Hole { from, to }));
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

/// `None` unless it is a write that the server carried out.
pub fn admitted_write(line: &Line) -> Option<AdmittedWrite> {
    let (target, code) = (part(line.object_ref), part(line.response_status).code);
    let operation = match &*line.verb {
        _ if CONNECTIONS.contains(&target.subresource.as_str()) => "CONNECT",
        "create" => "CREATE",
        "update" | "patch" if code == 201 => "CREATE",
        "update" | "patch" => "UPDATE",
        "delete" | "deletecollection" => "DELETE",
        _ => return None,
    };
    // A deletion with a body ignores its query, so only the object can tell.
    let is_dry =
        matches!(operation, "CREATE" | "UPDATE") && parameter(line, "dryRun") == Some("All");
    if is_dry
        || line.stage == "RequestReceived"
        || !(101..300).contains(&code)
        || target.resource.is_empty()
    {
        return None;
    }
    let (from, to) = line.times()?;
    let text = |text: &str| (!text.is_empty()).then(|| Rc::from(clip(text, NAME_LIMIT)));
    let answered = || text(&part(line.response_object).metadata?.name);
    let is_namespace = target.api_group.is_empty() && target.resource == "namespaces";
    Some(AdmittedWrite {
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
        verb: line.verb.as_ref().into(),
        operation,
        writer: Rc::new(writer(line)),
        is_tenants: true,
    })
}

fn writer(line: &Line) -> Writer {
    let Part {
        username, groups, ..
    } = part(line.impersonated_user.or(Some(line.user)));
    // The server names a field manager in the same way.
    let manager = parameter(line, "fieldManager").or(line.user_agent.split('/').next());
    Writer {
        user: Some(User {
            name: username,
            groups,
        }),
        impersonator: line
            .impersonated_user
            .map(|_| part(Some(line.user)).username),
        manager: manager.map(|manager| clip(manager, 128)),
    }
}

fn parameter<'a>(line: &'a Line, key: &str) -> Option<&'a str> {
    let mut pairs = line.uri.split_once('?')?.1.split('&');
    pairs.find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
}

/// The mutating webhooks that were called. Validating ones leave no mark.
pub fn seen_by(line: &Line) -> Vec<String> {
    let parsed = line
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

#[cfg(test)]
mod tests {
    use serde_json::json;
    use unwedge_core::model::{Kind, Labels, WebhookId};

    use super::*;
    use crate::report::tally::Tally;
    use crate::report::window::Skip;

    /// From 10.75 s to 20.5 s, on the first day of 1970.
    fn opening() -> Window {
        let webhook = WebhookId {
            kind: Kind::Validating,
            configuration: "policy".into(),
            name: "policy.test".into(),
        };
        let rule = json!({"operations": ["*"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "scope": "*"});
        let span = json!({
            "key": {"webhook": webhook, "since": 10, "isManual": true, "remedy": "drop"},
            "start": 10_750, "isExact": true, "end": {"at": 20_500, "why": "requested"},
            "coverage": {"rules": [rule]},
        });
        Window {
            spans: vec![serde_json::from_value(span).unwrap()],
            namespaces: BTreeMap::new(),
        }
    }

    #[test]
    fn a_line_says_when_an_object_was_made_whose_own_time_is_only_near_the_opening() {
        let window = opening();
        for (seconds, expected) in [
            ("09.100000", Skip::No),
            ("09.900000", Skip::Doubtful),
            ("15.000000", Skip::Certain),
            ("21.100000", Skip::Doubtful),
            ("21.900000", Skip::No),
        ] {
            let time = format!("1970-01-01T00:00:{seconds}Z");
            let line = json!({
                "stage": "ResponseComplete", "verb": "create", "requestURI": "/", "user": {"username": "tenant"},
                "objectRef": {"resource": "pods", "namespace": "shop", "name": "web"}, "responseStatus": {"code": 201},
                "requestReceivedTimestamp": time, "stageTimestamp": time,
            })
            .to_string();
            let write = admitted_write(&serde_json::from_slice(line.as_bytes()).unwrap()).unwrap();
            let second = write.from / 1_000_000 * 1_000_000;
            let trace = AdmittedWrite {
                from: second,
                to: second + 999_999,
                writer: Rc::default(),
                is_tenants: false,
                ..write
            };
            let mut tally = Tally::default();
            tally.add_trace(trace, &Labels::new(), false, &window);
            let add = |write, seen_by: &[String]| tally.add_line(write, seen_by, &window);
            Logs::default()
                .read("audit.log", line.as_bytes(), &window, add)
                .unwrap();

            let (writes, _) = tally.finish();
            let skip = writes.iter().map(|write| window.skip(write, None)).max();
            assert_eq!(skip.unwrap_or(Skip::No), expected, "{seconds}");
            assert!(writes.iter().all(|write| write.writer.user.is_some()));
        }
    }
}
