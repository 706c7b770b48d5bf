//! The log lines that lay out the evidence.

use super::{
    actions::Judged,
    diagnose::{Case, Cycle},
    memory::Health,
    plan::{Level, Notice},
};
use crate::{
    model::{Route, World},
    text::{plural, some_of},
};

pub(super) fn explain(judged: &[Judged], world: &World, notices: &mut Vec<Notice>) {
    let cases = judged.iter().map(|(case, _)| case);
    let dead = cases
        .clone()
        .filter(|case| case.is(Health::Down) && case.failure.is_some());
    notices.extend(dead.filter_map(|case| failing(case, world)));
    notices.extend(unrouted(judged, world));
    notices.extend(cases.filter_map(deadlock));
}

fn failing(case: &Case, world: &World) -> Option<Notice> {
    let calls = &world.failures.get(&case.id.name)?.calls;
    let text = format!(
        "failing: {}, {}: {}; the probe agrees",
        case.id.name,
        plural(calls.count, "call"),
        calls.text
    );
    Some(Notice::new(
        Level::Warn,
        format!("failing {}", case.id.name),
        text,
    ))
}

fn unrouted(judged: &[Judged], world: &World) -> Option<Notice> {
    let cluster = world.cluster.as_ref()?;
    let dead = judged
        .iter()
        .map(|(case, _)| case)
        .filter(|case| case.is(Health::Down));
    let mut backends: Vec<_> = dead
        .map(|case| {
            (
                case.backend.and_then(|b| b.cluster_ip()),
                case.address().to_string(),
            )
        })
        .collect();
    backends.sort();
    backends.dedup();
    let core = [
        (cluster.api.address, "API".to_owned()),
        (cluster.dns.and_then(|dns| dns.address), "DNS".to_owned()),
    ];
    // It is one line for all, so it waits until all have been read.
    if backends.is_empty()
        || core
            .iter()
            .chain(&backends)
            .any(|(address, _)| address.is_some() && world.route(*address).is_none())
    {
        return None;
    }
    let empty = core
        .into_iter()
        .chain(backends)
        .filter_map(|(address, name)| match world.route(address)? {
            Route::Backends(0) => Some(format!("{} ({name})", address?)),
            Route::NotProgrammed => Some(format!("{} ({name}, not programmed)", address?)),
            Route::Backends(_) | Route::Proxied => None,
        });
    let empty = some_of(empty);
    (!empty.is_empty())
        .then(|| Notice::new(Level::Warn, "bpf", format!("bpf: no backends for {empty}")))
}

fn deadlock(case: &Case) -> Option<Notice> {
    let cycle = case.cycle.filter(|_| case.stuck && !case.is_orphaned())?;
    let text = match cycle {
        Cycle::Backend(write) if write.resource.starts_with("endpoint") => {
            format!(
                "deadlock: {} has no endpoints, and its own webhook blocks writing them",
                case.address()
            )
        }
        Cycle::Backend(write) => {
            format!(
                "deadlock: {} has no endpoints, and its own webhook blocks what it needs: {write}",
                case.address()
            )
        }
        Cycle::Api => {
            format!(
                "deadlock: default/kubernetes has no endpoints, and {} blocks writing them",
                case.id.name
            )
        }
    };
    Some(Notice::new(
        Level::Warn,
        format!("deadlock {}", case.address()),
        text,
    ))
}
