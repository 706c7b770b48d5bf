//! Says what was seen, what was decided, and what a person should do next.

use std::time::Duration;

use super::{
    Policy,
    actions::Judged,
    diagnose::{Case, Cycle, STILL_FAILING},
    lifecycle::{Restraint, Verdict, current_opening},
    memory::{Health, elapsed},
    plan::{Finding, Level, Notice, Plan, State},
    vital::{Blocked, is_draining},
};
use crate::{
    model::{Address, Now, Remedy, Route, Stored, Wiring, World},
    text::{plural, rfc3339, some_of, span},
};

/// An opening that has not helped for this long needs a person.
const PATIENCE: Duration = Duration::from_secs(120);

pub(super) fn explain(judged: &[Judged], policy: &Policy, world: &World, now: Now, plan: &mut Plan) {
    for (case, _) in judged.iter().filter(|(case, _)| case.is(Health::Down) && case.failure.is_some()) {
        plan.notices.extend(failing(case, world));
    }
    plan.notices.extend(unrouted(judged, world));
    for (case, verdict) in judged {
        plan.notices.extend(deadlock(case));
        let (state, level, reason) = match verdict {
            Verdict::Leave(restraint) => left_alone(case, restraint, policy, world, now),
            Verdict::Open(opening) => (
                down_state(case),
                None,
                format!("{}; opening it with remedy {}", trouble(case), opening.remedy.word()),
            ),
            Verdict::Hold(_) | Verdict::Respect | Verdict::Close => open(case, verdict, policy, now),
        };
        // Once contested it stays so through each brief opening, or the alert would never fire.
        let state = if case.timers.contested && state.is_trouble() { State::Contested } else { state };
        if let Some(level) = level {
            let kind = match verdict {
                Verdict::Leave(restraint) => format!("{:?}", std::mem::discriminant(restraint)),
                _ => String::new(),
            };
            let heading = match state {
                State::Healthy | State::Unknown | State::Failing => "leaving",
                other => other.word(),
            };
            let key = format!("{heading} {kind} {:?}", case.id);
            plan.notices.push(Notice::new(
                level,
                key,
                format!("{heading}: {}: {reason}", world.label(&case.id)),
            ));
        }
        let advice = needs_a_person(case, verdict, policy, world, now);
        let reason = advice.as_ref().map_or(reason.clone(), |advice| format!("{reason}; {advice}"));
        if let Some(advice) = advice {
            let waited = span(case.streak.map_or(Duration::ZERO, |streak| streak.length()));
            plan.notices.push(Notice::new(
                Level::Error,
                advice.clone(),
                format!("needs you ({waited}): {advice}"),
            ));
        }
        let opening = case.is_open().then(|| current_opening(case, now));
        plan.findings.push(Finding { id: case.id.clone(), state, reason, opening });
    }
}

fn failing(case: &Case, world: &World) -> Option<Notice> {
    let calls = &world.failures.get(&case.id.name)?.calls;
    let text = format!(
        "failing: {}, {}: {}; the probe agrees",
        case.id.name,
        plural(calls.count, "call"),
        calls.text
    );
    Some(Notice::new(Level::Warn, format!("failing {}", case.id.name), text))
}

fn unrouted(judged: &[Judged], world: &World) -> Option<Notice> {
    let cluster = world.cluster.as_ref()?;
    let dead = judged.iter().map(|(case, _)| case).filter(|case| case.is(Health::Down));
    let mut backends: Vec<_> =
        dead.map(|case| (case.backend.and_then(|b| b.cluster_ip()), case.address().to_string())).collect();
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
    let empty =
        core.into_iter().chain(backends).filter_map(|(address, name)| match world.route(address)? {
            Route::Backends(0) => Some(format!("{} ({name})", address?)),
            Route::NotProgrammed => Some(format!("{} ({name}, not programmed)", address?)),
            Route::Backends(_) | Route::Proxied => None,
        });
    let empty = some_of(empty);
    (!empty.is_empty()).then(|| Notice::new(Level::Warn, "bpf", format!("bpf: no backends for {empty}")))
}

fn deadlock(case: &Case) -> Option<Notice> {
    let cycle = case.cycle.filter(|_| case.stuck && !case.is_orphaned())?;
    let text = match cycle {
        Cycle::Backend(write) if write.resource.starts_with("endpoint") => {
            format!("deadlock: {} has no endpoints, and its own webhook blocks writing them", case.address())
        }
        Cycle::Backend(write) => {
            format!(
                "deadlock: {} has no endpoints, and its own webhook blocks what it needs: {write}",
                case.address()
            )
        }
        Cycle::Api => {
            format!("deadlock: default/kubernetes has no endpoints, and {} blocks writing them", case.id.name)
        }
    };
    Some(Notice::new(Level::Warn, format!("deadlock {}", case.address()), text))
}

fn down_state(case: &Case) -> State {
    if case.is_orphaned() { State::Orphaned } else { State::Failing }
}

fn trouble(case: &Case) -> String {
    let detail = case.probe.map_or("", |probe| &probe.detail);
    let down = match case.is(Health::Down) {
        true => format!("{} is down ({detail})", case.address()),
        false => format!("calls to {} fail", case.address()),
    };
    case.blocks.map_or(down.clone(), |write| format!("{down} and it can block a vital write ({write})"))
}

fn left_alone(
    case: &Case,
    why: &Restraint,
    policy: &Policy,
    world: &World,
    now: Now,
) -> (State, Option<Level>, String) {
    let (down, trouble, config) = (down_state(case), trouble(case), case.config.reference());
    let next = next_step(case, world);
    let detail = case.probe.map_or("", |probe| &probe.detail);
    // Of the webhooks on a dead backend that need no action, only those that callers ran into get a line.
    let named = |level: Level| world.failures.contains_key(&case.id.name).then_some(level);
    match why {
        Restraint::Unobserved => (State::Unknown, None, "its backend has not been read".into()),
        Restraint::Answers => {
            let state = if case.is(Health::Up) { State::Healthy } else { State::Unknown };
            if !case.failed_within(STILL_FAILING, now) || now.within(case.timers.closed, STILL_FAILING) {
                return (state, None, detail.to_owned());
            }
            let reason = format!(
                "calls are reported to fail, but its backend is not down ({detail}), and a tenant can cause such \
                 reports. Next, if writes really fail: unwedge bounce {}",
                case.id.configuration
            );
            (state, named(Level::Info), reason)
        }
        Restraint::NoFailedCall => {
            (down, None, format!("{trouble}, but no failed call has been seen. Next: {next}"))
        }
        Restraint::FailsOpen => {
            let reason = format!(
                "it fails open without hanging, so it blocks nothing and checks nothing. Next: {next}"
            );
            (down, named(Level::Warn), reason)
        }
        Restraint::NothingVital => {
            (down, named(Level::Warn), format!("{trouble}, but it blocks nothing vital. Next: {next}"))
        }
        Restraint::Protected => {
            let by = if case.config.forbids_opening { "the annotation unwedge/remedy" } else { "--protect" };
            (
                down,
                Some(Level::Error),
                format!("{trouble}, but it is protected by {by}. Next: {next}; or lift the protection"),
            )
        }
        // The second probe is half a second away, so there is nothing to announce.
        Restraint::NotYetStuck if matches!(case.cycle, Some(Cycle::Backend(_))) && case.is(Health::Down) => {
            (down, None, trouble)
        }
        Restraint::NotYetStuck => {
            let hold = span(policy.hold);
            (
                down,
                Some(Level::Info),
                format!("{trouble}; it may be a restart. Next: wait; it is opened after {hold} of this"),
            )
        }
        Restraint::RemedyNone => {
            let next = format!("unwedge open {}", case.id.configuration);
            (
                down,
                Some(Level::Error),
                format!("{trouble}; would open it, but the remedy is none. Next: {next}"),
            )
        }
        Restraint::Refused(why) => {
            let next = match policy.remedy {
                Remedy::Delete => format!("save and delete it by hand: kubectl get -o yaml {config}"),
                _ => format!(
                    "unwedge open {} --remedy delete, or run the agent with --remedy delete",
                    case.id.configuration
                ),
            };
            (State::CannotOpen, Some(Level::Error), format!("{why}. Next: {next}"))
        }
        Restraint::Contested => {
            let reason = format!(
                "the owner of {config} keeps reverting it; retrying once a minute. Next: unwedge open {} \
                 --stop-backend, or pause the owner (GitOps self-heal; Kyverno's --autoUpdateWebhooks=false)",
                case.id.configuration
            );
            (State::Contested, Some(Level::Error), reason)
        }
    }
}

fn open(case: &Case, verdict: &Verdict, policy: &Policy, now: Now) -> (State, Option<Level>, String) {
    if case.backup.map_or(case.config, |backup| &backup.vault).record == Stored::Newer {
        return (
            State::Open,
            Some(Level::Warn),
            "by a later release of unwedge. Next: upgrade this agent".into(),
        );
    }
    let opening = current_opening(case, now);
    let extent = match opening.remedy {
        Remedy::Delete => "deleted, with a backup",
        Remedy::Drop => "skipped by everyone",
        Remedy::Exempt | Remedy::None => "skipped by recovery writes only",
    };
    let (by, announce) = match opening.until {
        Some(until) => (format!("by hand until {}", rfc3339(until)), true),
        None if opening.holder.is_empty() => ("with no record".to_owned(), true),
        None => {
            (format!("held by {}", opening.holder), opening.holder != policy.node || !case.timers.expect_open)
        }
    };
    if case.is_orphaned() {
        return (
            State::Orphaned,
            Some(Level::Error),
            format!("{extent}; the Service {} does not exist. Next: {}", case.address(), removal(case)),
        );
    }
    (State::Open, (announce && *verdict != Verdict::Close).then_some(Level::Warn), format!("{extent}, {by}"))
}

fn removal(case: &Case) -> String {
    let object = case.backup.map_or(case.config, |backup| &backup.vault).reference();
    format!("if its product was uninstalled, kubectl delete {object}")
}

/// The likeliest way to get a backend running.
fn next_step(case: &Case, world: &World) -> String {
    match case.address() {
        _ if case.is_orphaned() => removal(case),
        _ if blocks_itself_in_default(case, world) => IN_DEFAULT.to_owned(),
        Address::Service { namespace, .. } => format!("kubectl -n {namespace} get pods,endpointslices"),
        Address::Url(_) => format!("bring {} back", case.address()),
    }
}

const IN_DEFAULT: &str =
    "its backend is in default, which tenants share; move it, or pass --recovery-namespace default";

fn blocks_itself_in_default(case: &Case, world: &World) -> bool {
    let unexempted = case.address().namespace().filter(|own| !case.exemption.namespaces.contains(own));
    unexempted
        .is_some_and(|own| Blocked { webhook: case.webhook, world }.workloads_in(own.as_str()).is_some())
}

/// Why opening will not be enough, once that is certain or has gone on too long.
fn needs_a_person(
    case: &Case,
    verdict: &Verdict,
    policy: &Policy,
    world: &World,
    now: Now,
) -> Option<String> {
    let (backend, cluster, address) = (case.backend?, world.cluster.as_ref()?, case.address());
    let by_hand = case.opening().is_some_and(|opening| opening.until.is_some());
    if by_hand
        || case.is_orphaned()
        || *verdict == Verdict::Close
        || !case.is_open() && case.failure.is_none()
    {
        return None;
    }
    let no_pods = case.is(Health::Down) && backend.lacks_endpoints();
    if let Some(cordon) = cluster.nodes.cordoned.first().filter(|_| no_pods && is_draining(world)) {
        let which = if cluster.nodes.total == 1 {
            ", the only node, is cordoned"
        } else {
            " is cordoned and no other node is schedulable"
        };
        return Some(format!(
            "{0}{which}, so {address} cannot start. Next: kubectl uncordon {0}",
            cordon.node
        ));
    }
    if !case.is_open() {
        return None;
    }
    if no_pods && backend.replicas == Some(0) {
        let namespace = address.namespace()?;
        return Some(format!(
            "{address} is scaled to 0. Next: unwedge close --all if unwedge stopped it, else kubectl -n {namespace} scale"
        ));
    }
    if no_pods && blocks_itself_in_default(case, world) {
        return Some(format!("{address} stays blocked. Next: {IN_DEFAULT}"));
    }
    if !elapsed(case.timers.open_since, PATIENCE, now)
        || case.opening().is_some_and(|o| o.holder != policy.node)
    {
        return None;
    }
    let (cause, next) = match backend.wiring {
        Wiring::Unusable(why) => (why, "correct the Service or the webhook's clientConfig".to_owned()),
        _ if no_pods && !cluster.nodes.any_schedulable => {
            ("has no node to run on", "add a worker node".to_owned())
        }
        _ if no_pods => (
            "still has no endpoints",
            format!("{}; a CNI outside kube-system needs --recovery-namespace", next_step(case, world)),
        ),
        _ if cluster.api.ready == 0 => {
            ("waits for endpoints of default/kubernetes", "unwedge check".to_owned())
        }
        _ => (
            "still fails from this node",
            "check its certificate, the CNI and any firewall between them".to_owned(),
        ),
    };
    Some(format!("{address} {cause}. Next: {next}"))
}
