//! From the bytes of a container log to evidence: CRI, Docker or plain lines around klog text or JSON,
//! or around audit events.

use encoding_rs::UTF_8;
use memchr::memmem::Finder;
use serde::Deserialize;
use unwedge_core::model::Refused;
use unwedge_kube::text::parse_rfc3339;

use super::audit;
use super::evidence::{
    Evidence, LOOKALIKES, OWN_ENDPOINTS, in_dispatcher_message, in_own_endpoints_error, lookalike,
};
use super::observations::Origin;
use crate::lines::{Lines, append_within};

/// Runtimes split lines at 16 KiB, and what we need is at the start.
const LINE_LIMIT: usize = 64 << 10;
const AUDIT_EVENT: &[u8] = br#"{"kind":"Event""#;
const DISPATCHER: &str = "dispatcher.go:";

pub struct LogParser {
    lines: Lines,
    /// Unfinished lines of stdout and stderr.
    fragments: [Vec<u8>; 2],
    /// A line whose error follows on the next, as klog prints one that has several lines.
    heading: Vec<u8>,
    markers: Vec<Finder<'static>>,
}

impl Default for LogParser {
    fn default() -> Self {
        let markers = LOOKALIKES
            .iter()
            .map(|(marker, _)| *marker)
            .chain([DISPATCHER, OWN_ENDPOINTS])
            .map(Finder::new)
            .collect();
        Self {
            lines: Lines::new(LINE_LIMIT),
            fragments: Default::default(),
            heading: Vec::new(),
            markers,
        }
    }
}

impl LogParser {
    /// Visits each piece of evidence, with its Unix time where the runtime gave one.
    pub fn feed(&mut self, chunk: &[u8], mut visit: impl FnMut(Evidence, Origin, Option<i64>)) {
        let Self {
            lines,
            fragments,
            heading,
            markers,
        } = self;
        lines.feed(chunk, |line| {
            unwrap(line, |piece| {
                let [stdout, stderr] = &mut *fragments;
                let fragment = if piece.is_stdout { stdout } else { stderr };
                if piece.is_partial || !fragment.is_empty() {
                    append_within(fragment, piece.text, LINE_LIMIT);
                }
                if piece.is_partial {
                    return;
                }
                let joined = std::mem::take(fragment);
                let whole = if joined.is_empty() {
                    piece.text
                } else {
                    &joined
                };
                if whole.starts_with(AUDIT_EVENT) {
                    if let Some((evidence, refused, time)) = read_audit_event(whole) {
                        visit(evidence, Origin::Audit(refused), time);
                    }
                    return;
                }
                let error = whole.strip_prefix(b"\t").filter(|_| !heading.is_empty());
                let continued = error.map(|error| [&heading[..], error].concat());
                *heading = klog_heading(whole).unwrap_or_default().to_vec();
                let whole = continued.as_deref().unwrap_or(whole);
                let wanted = !whole.starts_with(b"I")
                    && markers.iter().any(|marker| marker.find(whole).is_some());
                if let Some((evidence, origin)) = wanted
                    .then(|| read_klog(&String::from_utf8_lossy(whole)))
                    .flatten()
                {
                    visit(
                        evidence,
                        origin,
                        str::from_utf8(piece.time).ok().and_then(parse_rfc3339),
                    );
                }
            });
        });
    }
}

struct Piece<'a> {
    time: &'a [u8],
    is_stdout: bool,
    is_partial: bool,
    text: &'a [u8],
}

/// Takes off what the container runtime put around a line.
fn unwrap(line: &[u8], visit: impl FnOnce(Piece)) {
    #[derive(Deserialize)]
    struct Docker {
        log: String,
        stream: String,
        time: String,
    }
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    let (line, _) = UTF_8.decode_with_bom_removal(line);
    if line.starts_with("{\"log\"")
        && let Ok(Docker { log, stream, time }) = serde_json::from_slice(line.as_bytes())
    {
        let text = log.trim_end_matches('\n').as_bytes();
        return visit(Piece {
            time: time.as_bytes(),
            is_stdout: stream == "stdout",
            is_partial: !log.ends_with('\n'),
            text,
        });
    }
    let line = line.as_bytes();
    let mut fields = line.splitn(4, |byte| *byte == b' ');
    match (fields.next(), fields.next(), fields.next()) {
        (Some(time), Some(stream @ (b"stdout" | b"stderr")), Some(tags)) => {
            let text = fields.next().unwrap_or_default();
            visit(Piece {
                time,
                is_stdout: stream == b"stdout",
                is_partial: tags.starts_with(b"P"),
                text,
            });
        }
        _ => visit(Piece {
            time: b"",
            is_stdout: false,
            is_partial: false,
            text: line,
        }),
    }
}

/// The start of a line such as `E1225 08:51:01.734840 97 controller.go:146] "Unhandled Error" err=<`, up to its
/// message. Only the first line of that error is read, since a tenant may get text into the rest.
fn klog_heading(line: &[u8]) -> Option<&[u8]> {
    let line = line.strip_suffix(b" err=<")?;
    line.get(..memchr::memmem::find(line, b"] ")? + 2)
}

fn read_audit_event(line: &[u8]) -> Option<(Evidence, Option<Refused>, Option<i64>)> {
    memchr::memmem::find(line, br#" webhook \""#)?;
    let event: audit::Line = serde_json::from_slice(line).ok()?;
    let (evidence, refused) = event.refusal()?;
    Some((
        evidence,
        refused,
        event.times().map(|(_, to)| to / 1_000_000),
    ))
}

fn read_klog(line: &str) -> Option<(Evidence, Origin)> {
    #[derive(Deserialize)]
    struct Json {
        caller: String,
        msg: String,
        err: Option<String>,
    }
    if line.starts_with('{') {
        let Json { caller, msg, err } = serde_json::from_slice(line.as_bytes()).ok()?;
        let file = caller.rsplit('/').next()?;
        let error = err.filter(|_| !file.starts_with(DISPATCHER));
        return read_message(file, &msg).or_else(|| read_message(file, &error?));
    }
    // As in `W1225 08:51:01.734840      97 dispatcher.go:217] message`.
    let (header, message) = line.split_once("] ")?;
    let fields: Vec<&str> = header.split_ascii_whitespace().take(5).collect();
    let [severity, _, _, file] = fields[..] else {
        return None;
    };
    severity
        .starts_with(['W', 'E'])
        .then(|| read_message(file.rsplit('/').next()?, message))?
}

/// Reads what the source file of this name logged.
fn read_message(file: &str, message: &str) -> Option<(Evidence, Origin)> {
    if file.starts_with(DISPATCHER) {
        return Some((in_dispatcher_message(message)?, Origin::Log));
    }
    // From 1.31 the error is a quoted field of the message.
    let quoted = message.strip_prefix(r#""Unhandled Error" err=""#);
    let error = quoted.and_then(|rest| rest.rsplit_once(r#"" logger="#));
    let error = error.map_or(message, |(error, _)| error);
    match in_own_endpoints_error(error).filter(|_| file.starts_with("controller.go:")) {
        Some((evidence, refused)) => Some((evidence, Origin::OwnWrite(refused))),
        None => Some((lookalike(message)?, Origin::Log)),
    }
}

#[cfg(test)]
mod tests {
    use unwedge_core::model::Lookalike;

    use super::*;

    #[test]
    fn only_the_first_line_of_an_error_with_several_is_read() {
        let error = "loading OpenAPI spec failed with: failed to download v1.metrics.test: 503";
        for (heading, lines_before, is_read) in [("E", 0, true), ("E", 1, false), ("I", 0, false)] {
            let mut lines = vec![format!(
                r#"{heading}1230 01:02:03.000000 1 controller.go:102] "Unhandled Error" err=<"#
            )];
            lines.extend(vec!["\tanother".into(); lines_before]);
            lines.extend([format!("\t{error}"), r#" > logger="UnhandledError""#.into()]);
            let (mut parser, mut found) = (LogParser::default(), Vec::new());
            for line in lines {
                let line = format!("2026-12-30T01:02:03Z stderr F {line}\n");
                parser.feed(line.as_bytes(), |evidence, _, _| found.push(evidence));
            }
            let expected = Evidence::Lookalike(
                Lookalike::ApiService,
                "failed to download v1.metrics.test: 503".into(),
            );
            assert_eq!(found, Vec::from_iter(is_read.then_some(expected)));
        }
    }
}
