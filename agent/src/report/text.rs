//! What `report` prints, and `close` and `bounce` end with. Its JSON field names are part of the contract.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::{Value, json};
use unwedge_core::model::Gather;
use unwedge_daemon::log::text::{plural, some_of};
use unwedge_kube::text::rfc3339;

use crate::output::shell_word;
use crate::report::account::{Account, Doubt, Gap, Item, Unproved, Verdict};
use crate::report::admitted_write::{AdmittedWrite, ObjectId};

const MOST_ROUTINE_ROWS: usize = 10;
const MOST_WRITES_OF_AN_OBJECT: usize = 3;

pub fn write_json(entry: &Item) -> Value {
    let Item { write, outcome, .. } = entry;
    json!({
        "time": rfc3339(write.from / 1_000_000),
        "user": write.writer.user.as_ref().map(|user| &user.name),
        "impersonatedBy": write.writer.impersonator,
        "manager": write.writer.manager,
        "verb": write.verb,
        "group": write.object.group,
        "resource": write.resource(),
        "namespace": write.object.namespace,
        "name": write.object.name,
        "webhooks": outcome.webhooks,
        "certain": entry.is_certain,
        "routine": entry.is_routine(),
        "verdict": word(&outcome.verdict),
        "replayedAs": outcome.replayed_as,
        "message": message(&outcome.verdict),
        "fix": fix(entry),
    })
}

/// The verdict, then at most `most` objects, the worst first, then the routine and what could not be seen.
pub fn lines(account: &Account, most: usize) -> Vec<String> {
    let mut lines = vec![summary(account)];
    if account.is_any_denied().is_none() {
        lines.push(
            "That is no all-clear: what is unknown, and the notes below, say what is missing."
                .into(),
        );
    }
    let mut objects: BTreeMap<(&Verdict, &ObjectId), Vec<&Item>> = BTreeMap::new();
    for entry in account.entries.iter().filter(|entry| !entry.is_routine()) {
        objects
            .entry((&entry.outcome.verdict, &entry.write.object))
            .or_default()
            .push(entry);
    }
    for entries in objects.values().take(most) {
        lines.extend(paragraph(entries));
    }
    if objects.len() > most {
        lines.push(format!(
            "... and {} more. Next: unwedge report",
            plural(objects.len() - most, "object")
        ));
    }
    lines.extend(routine(account));
    lines.extend(senders(account));
    lines.extend(
        warnings(account)
            .iter()
            .map(|warning| format!("Note: {warning}.")),
    );
    lines
}

fn summary(account: &Account) -> String {
    let mut counts: Vec<String> = Vec::new();
    for wanted in ["denied", "mutated", "unknown", "gone", "allowed"] {
        let count = account
            .entries
            .iter()
            .filter(|entry| word(&entry.outcome.verdict) == wanted)
            .count();
        counts.extend((count > 0).then(|| format!("{count} {wanted}")));
    }
    match account.entries.len() {
        0 if warnings(account).is_empty() => "No write skipped a webhook.".into(),
        0 => "No write is seen to have skipped a webhook.".into(),
        count => format!(
            "{} skipped a webhook. Now: {}.",
            plural(count, "write"),
            counts.join(", ")
        ),
    }
}

/// The writes to one object, which share a verdict.
fn paragraph(entries: &[&Item]) -> Vec<String> {
    let Some(first) = entries.first() else {
        return Vec::new();
    };
    let (object, verdict) = (&first.write.object, &first.outcome.verdict);
    let place = object
        .namespace
        .iter()
        .map(|namespace| format!("{namespace}/"))
        .collect::<String>();
    let name = object.name.as_deref().unwrap_or("(no name)");
    let mut details = Vec::new();
    for Item {
        write, is_certain, ..
    } in entries.iter().take(MOST_WRITES_OF_AN_OBJECT)
    {
        let doubt = if write.may_be_forged() {
            "; only its managedFields say so, which any editor can set"
        } else if *is_certain {
            ""
        } else {
            "; it may not have skipped"
        };
        let time = rfc3339(write.from / 1_000_000);
        details.push(format!(
            "{time}  {} {} by {}{doubt}",
            write.verb,
            write.resource(),
            writer(write)
        ));
    }
    if entries.len() > MOST_WRITES_OF_AN_OBJECT {
        details.push(format!(
            "and {} more",
            entries.len() - MOST_WRITES_OF_AN_OBJECT
        ));
    }
    details.extend(message(verdict));
    details.extend(fix(first).map(|command| format!("Next: {command}")));
    let heading = format!("{:8} {} {place}{name}", word(verdict), object.resource);
    std::iter::once(heading)
        .chain(details.iter().map(|detail| format!("{:8} {detail}", "")))
        .collect()
}

fn senders(account: &Account) -> Option<String> {
    let mut outcomes = account
        .entries
        .iter()
        .map(|entry| &entry.outcome)
        .filter(|outcome| outcome.replayed_as.is_some());
    Some(
        match outcomes.clone().find(|outcome| outcome.has_stand_in) {
            Some(outcome) => format!(
                "Dry runs were sent as {}, where the writer is unknown or the server did not take one as from them; -o json says which.",
                outcome.replayed_as.as_ref()?
            ),
            None => outcomes
                .next()
                .map(|_| "Each dry run was sent as the user who had made the write.".into())?,
        },
    )
}

fn writer(write: &AdmittedWrite) -> String {
    let writer = &write.writer;
    match (&writer.user, &writer.impersonator, &writer.manager) {
        (Some(user), Some(real), _) => format!("{real} as {}", user.name),
        (Some(user), None, _) => user.name.clone(),
        (None, _, Some(manager)) => format!("an unknown user of {manager}"),
        (None, _, None) => "an unknown user".into(),
    }
}

fn routine(account: &Account) -> Vec<String> {
    let mut counts: BTreeMap<(String, Rc<str>, String), usize> = BTreeMap::new();
    for Item { write, .. } in account.entries.iter().filter(|entry| entry.is_routine()) {
        *counts
            .entry((write.resource(), write.verb.clone(), writer(write)))
            .or_default() += 1;
    }
    if counts.is_empty() {
        return Vec::new();
    }
    let total: usize = counts.values().sum();
    let mut lines = vec![format!(
        "Routine, by system components ({total}; -o json lists each):"
    )];
    let by_count: BTreeMap<_, _> = counts
        .iter()
        .map(|(row, count)| ((Reverse(*count), row), ()))
        .gather();
    for (Reverse(count), (resource, verb, writer)) in by_count.keys().take(MOST_ROUTINE_ROWS) {
        lines.push(format!("{count:8} {verb} {resource} by {writer}"));
    }
    if counts.len() > MOST_ROUTINE_ROWS {
        lines.push(format!(
            "{:8} and {} more like these",
            "",
            counts.len() - MOST_ROUTINE_ROWS
        ));
    }
    lines
}

fn word(verdict: &Verdict) -> &'static str {
    match verdict {
        Verdict::Denied(_) => "denied",
        Verdict::Mutated { .. } => "mutated",
        Verdict::Unknown(_) => "unknown",
        Verdict::Gone => "gone",
        Verdict::Allowed => "allowed",
    }
}

fn message(verdict: &Verdict) -> Option<String> {
    Some(match verdict {
        Verdict::Allowed | Verdict::Gone => return None,
        Verdict::Denied(message) => message.clone(),
        Verdict::Mutated { fields, .. } => format!("it missed {}", some_of(fields)),
        Verdict::Unknown(Doubt::StillOpen(name)) => {
            format!("{name} is open, so a dry run would skip it too")
        }
        Verdict::Unknown(Doubt::Removed(name)) => {
            format!("{name} no longer exists, or has no rules")
        }
        Verdict::Unknown(Doubt::Down(name)) => format!("the backend of {name} has no endpoints"),
        Verdict::Unknown(Doubt::Unmatched(name)) => {
            format!("{name} would no longer be called for it")
        }
        Verdict::Unknown(Doubt::Unproved { webhook, why, and }) => format!(
            "nothing proves what {webhook} makes of it: {}; {and}",
            unproved(why)
        ),
        Verdict::Unknown(Doubt::Failed(cause)) => format!("it could not be tried: {cause}"),
        Verdict::Unknown(Doubt::NotReplayable) => {
            "such a request leaves nothing to try again".into()
        }
        Verdict::Unknown(Doubt::Nameless) => "the log does not say which object it made".into(),
    })
}

fn unproved(why: &Unproved) -> String {
    match why {
        Unproved::Failed(cause) => format!("its dry run failed: {cause}"),
        Unproved::FailsOpen => "it fails open, so a dry run passes either way".into(),
        Unproved::MayNotMatch => "its match conditions may have spared the dry run".into(),
        Unproved::OtherUser => "the dry run could not be sent as the writer".into(),
        Unproved::Changed(fields) if fields.is_empty() => {
            "the dry run does not show the object".into()
        }
        Unproved::Changed(fields) => format!(
            "it, the API server or another has changed {}",
            some_of(fields)
        ),
    }
}

/// Only what the opening let in is deleted, and never something that holds data.
fn fix(entry: &Item) -> Option<String> {
    let ObjectId {
        group,
        resource,
        namespace,
        name,
    } = &entry.write.object;
    let kind = [&**resource, &**group].join(".");
    let object = shell_word(&format!(
        "{}/{}",
        kind.trim_end_matches('.'),
        name.as_ref()?
    ));
    let scope = namespace
        .iter()
        .map(|namespace| format!(" -n {}", shell_word(namespace)));
    let kubectl = format!("kubectl{}", scope.collect::<String>());
    let is_pod = &**resource == "pods";
    let holds_data = [
        "namespaces",
        "nodes",
        "persistentvolumes",
        "persistentvolumeclaims",
        "customresourcedefinitions",
        "secrets",
    ]
    .contains(&&**resource);
    let is_new = entry.write.operation == "CREATE";
    Some(match &entry.outcome.verdict {
        Verdict::Denied(_) if is_new && !holds_data => format!("{kubectl} delete {object}"),
        Verdict::Mutated {
            by_update: true, ..
        } => format!("{kubectl} patch {object} --type merge -p '{{}}'"),
        Verdict::Mutated { .. } if is_pod && entry.outcome.has_controller => {
            format!("{kubectl} delete {object}")
        }
        Verdict::Mutated { .. } if is_pod => {
            format!("{kubectl} get {object} -o yaml | kubectl replace --force -f -")
        }
        Verdict::Denied(_) | Verdict::Mutated { .. } => format!("{kubectl} edit {object}"),
        _ => return None,
    })
}

pub fn warnings(account: &Account) -> Vec<String> {
    let mut warnings: Vec<String> = account.gaps.iter().map(gap).collect();
    for (count, what) in [
        (account.counted.others, "further write"),
        (account.counted.churn, "further routine write"),
    ] {
        if count > 0 {
            warnings.push(format!(
                "{} did not fit, and went untried; narrow the report with --namespace",
                plural(count, what)
            ));
        }
    }
    warnings
}

fn gap(gap: &Gap) -> String {
    match gap {
        Gap::NoAuditLog { is_needed: true } => "tenants skipped a webhook too, and can hide a write from their objects' own times, which are all that this goes by and show no user and no deletion. To settle it, pass every API server's audit log: unwedge report --audit-log FOLDER".into(),
        Gap::NoAuditLog { .. } => "this goes by the objects' own times, which show no user, no deletion, nothing that is gone, and only each program's last update; for those, pass --audit-log to unwedge report".into(),
        Gap::Hole { from, to } => format!("one API server's audit log has nothing from {} to {}; unless it was down then, add its rotated files", rfc3339(*from), rfc3339(*to)),
        Gap::UnreadLines { file, count, first } => format!("{file} has {} that could not be read, the first at line {first}; any write there is missing, so fetch it again", plural(*count, "cut or malformed line")),
        Gap::ShortLogs { from, to } => format!("the audit logs reach from {} to {}, which is not the whole opening; add the rotated files", rfc3339(*from), rfc3339(*to)),
        Gap::OpeningNotLogged => "the audit logs lack the write that opened it, so they are of another node or time, or the audit policy omits writes".into(),
        Gap::NotLogged(count) => format!("the audit logs lack {} that the objects show, so the audit policy omits writes or a node's log is missing; deletions may be missing too", plural(*count, "write")),
        Gap::FewerLogs { servers, seen } => format!("default/kubernetes lists {servers} API servers, each with an audit log of its own, and these show {seen} of them; add the others"),
        Gap::Unlisted { resource, cause } => format!("cannot list {resource}: {cause}"),
        Gap::UnknownRules(name) => format!("the rules that {name} had are not in the history, so its present ones stand in, if it has any"),
        Gap::UnseenEnd => "nobody saw it close, so the later writes may have been checked, or its configuration may have been gone for a time; the audit log's writes to webhook configurations would show which".into(),
        Gap::NotOver => "it is still open, or not enforced; run this again once all is back".into(),
        Gap::UnrecordedLapse(name) => format!("{name} ceased to exist, and nobody recorded until when; the audit log's writes to its configuration would show that"),
        Gap::UnprovedClock => "its times are not known to be by the API server's clock, so they may be of another hour; an audit log that has the write which opened it would settle that".into(),
        Gap::LeftOut(count) => format!("{} left out, which nothing objects to now: by the clocks within a second outside the opening, or claimed only by an object's own managedFields", plural(*count, "write")),
        Gap::NothingToTry(count) => format!("{} left nothing to try, as the object is gone or was written again, or the request stores none; only its writer, or an audit log at the level Request, can say what it held", plural(*count, "write")),
    }
}
