//! The writes that skipped a webhook, from both sources.
//!
//! The objects' own times come first. Each audit line then replaces the traces that it explains, so a trace
//! that is left shows a write that the logs lack. Memory is bounded, and what does not fit is counted.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use unwedge_core::model::{Gather, Labels};

use super::admitted_write::{AdmittedWrite, ObjectId, Writer};
use super::window::{Skip, Window};

const MOST_WRITES: usize = 20_000;
/// Apart, so that it crowds out nothing that matters.
const MOST_CHURN: usize = 4_000;
/// An object's time is rounded down to the second, and taken a moment before it is stored.
const SLACK: i64 = 100_000;
/// So a write may be this much further from an opening than its trace is, in microseconds.
pub const TRACE_REACH: i64 = 1_000_000 + SLACK;

#[derive(Default)]
pub struct Tally {
    /// By object, each with whether the server made its name up.
    traces: BTreeMap<ObjectId, Vec<(AdmittedWrite, bool)>>,
    /// A set, since rotated files may overlap.
    logged: BTreeSet<AdmittedWrite>,
    texts: BTreeSet<Rc<str>>,
    writers: BTreeSet<Rc<Writer>>,
    kept: [usize; 2],
    counted: Counted,
}

/// What is not listed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counted {
    pub churn: usize,
    pub others: usize,
}

impl Tally {
    pub fn add_trace(
        &mut self,
        trace: AdmittedWrite,
        labels: &Labels,
        is_generated: bool,
        window: &Window,
    ) {
        // One that its labels rule out must still claim its nameless line.
        let labels = (!is_generated).then_some(labels);
        if window.skip(&trace, labels) != Skip::No && self.has_room(&trace) {
            let trace = self.shared(trace);
            self.traces
                .entry(trace.object.clone())
                .or_default()
                .push((trace, is_generated));
        }
    }

    /// `seen_by` holds the webhooks that the line itself shows to have been called.
    pub fn add_line(&mut self, write: AdmittedWrite, seen_by: &[String], window: &Window) {
        if let Some(traces) = self.traces.get_mut(&write.object) {
            traces.retain(|(trace, _)| !explains(&write, trace));
        }
        let has_skipped = window
            .skipped(&write, None)
            .iter()
            .any(|id| !seen_by.contains(&id.name));
        // It may explain a trace, even if it skipped nothing.
        let is_nameless =
            is_nameless_creation(&write) && self.traces_beside(&write).next().is_some();
        if (has_skipped || is_nameless) && !self.logged.contains(&write) && self.has_room(&write) {
            let write = self.shared(write);
            self.logged.insert(write);
        }
    }

    /// The writes in order of time, and the count of those that did not fit.
    pub fn finish(self) -> (Vec<AdmittedWrite>, Counted) {
        let (mut nameless, mut writes) = (Vec::new(), BTreeSet::new());
        for write in self.logged {
            if is_nameless_creation(&write) {
                nameless.push(write);
            } else {
                writes.insert(write);
            }
        }
        for (trace, is_generated) in self.traces.into_values().flatten() {
            writes.insert(if is_generated {
                named(trace, &mut nameless)
            } else {
                trace
            });
        }
        writes.extend(nameless);
        (writes.into_iter().collect(), self.counted)
    }

    fn traces_beside(&self, write: &AdmittedWrite) -> impl Iterator<Item = &ObjectId> {
        let after = self.traces.range(write.object.clone()..).map(|(id, _)| id);
        after.take_while(|id| is_beside(id, &write.object))
    }

    fn has_room(&mut self, write: &AdmittedWrite) -> bool {
        let [churn, others] = &mut self.kept;
        let (kept, most, counted) = if write.is_churn() {
            (churn, MOST_CHURN, &mut self.counted.churn)
        } else {
            (others, MOST_WRITES, &mut self.counted.others)
        };
        let has_room = *kept < most;
        *(if has_room { kept } else { counted }) += 1;
        has_room
    }

    /// Thousands of writes have the same few users, resources and namespaces.
    fn shared(&mut self, write: AdmittedWrite) -> AdmittedWrite {
        let mut text = |text| intern(&mut self.texts, text);
        AdmittedWrite {
            object: ObjectId {
                group: text(write.object.group),
                resource: text(write.object.resource),
                namespace: write.object.namespace.map(&mut text),
                name: write.object.name,
            },
            version: text(write.version),
            subresource: text(write.subresource),
            verb: text(write.verb),
            writer: intern(&mut self.writers, write.writer),
            ..write
        }
    }
}

fn intern<T: Ord + ?Sized>(known: &mut BTreeSet<Rc<T>>, value: Rc<T>) -> Rc<T> {
    if let Some(found) = known.get(&value) {
        return found.clone();
    }
    known.insert(value.clone());
    value
}

/// A line for a creation by `generateName` has no name. It is paired with an object that the same program
/// made there in that second. Where several users did, nobody is named, rather than the wrong one.
fn named(trace: AdmittedWrite, nameless: &mut Vec<AdmittedWrite>) -> AdmittedWrite {
    let could_be = |line: &AdmittedWrite| {
        let has_its_manager =
            trace.writer.manager.is_none() || line.writer.manager == trace.writer.manager;
        trace.operation == "CREATE"
            && is_beside(&line.object, &trace.object)
            && overlap(&trace, line)
            && has_its_manager
    };
    let users: BTreeSet<_> = nameless
        .iter()
        .filter(|line| could_be(line))
        .map(|line| &line.writer.user)
        .gather();
    match nameless.iter().position(could_be) {
        Some(index) if users.len() == 1 => AdmittedWrite {
            object: trace.object,
            ..nameless.remove(index)
        },
        _ => trace,
    }
}

/// A binding or an eviction changes a pod's status too.
fn explains(line: &AdmittedWrite, trace: &AdmittedWrite) -> bool {
    let is_alike = line.operation == trace.operation && line.subresource == trace.subresource;
    overlap(line, trace) && (is_alike || &*trace.subresource == "status")
}

fn is_nameless_creation(write: &AdmittedWrite) -> bool {
    write.operation == "CREATE" && write.object.name.is_none()
}

fn is_beside(one: &ObjectId, other: &ObjectId) -> bool {
    (&one.group, &one.resource, &one.namespace) == (&other.group, &other.resource, &other.namespace)
}

fn overlap(one: &AdmittedWrite, other: &AdmittedWrite) -> bool {
    one.from <= other.to.saturating_add(SLACK) && other.from <= one.to.saturating_add(SLACK)
}
