//! Each webhook's state, and the reason for it.

use std::time::Duration;

use super::{
    Policy,
    actions::Judged,
    advice::{needs_a_person, next_step, removal},
    diagnose::{Case, Cycle, STILL_FAILING},
    lifecycle::{Restraint, Verdict, current_opening},
    memory::Health,
    plan::{Finding, Level, Notice, Plan, State},
};
use crate::{
    model::{Now, Remedy, Stored, World},
    text::{rfc3339, span},
};

pub(super) fn explain(
    judged: &[Judged],
    policy: &Policy,
    world: &World,
    now: Now,
    plan: &mut Plan,
) {
    for (case, verdict) in judged {
        // A retry is no news, so a refusal stands until an opening succeeds.
        let verdict = match (verdict, &case.timers.refusal) {
            (Verdict::Open(_), Some(refusal)) => {
                &Verdict::Leave(Restraint::Refused(refusal.why.clone()))
            }
            _ => verdict,
        };
        let (state, level, reason) = match verdict {
            Verdict::Leave(restraint) => left_alone(case, restraint, policy, world, now),
            Verdict::Open(opening) => (
                down_state(case),
                None,
                format!(
                    "{}; opening it with remedy {}",
                    trouble(case),
                    opening.remedy.word()
                ),
            ),
            Verdict::Hold(_) | Verdict::Respect | Verdict::Close => {
                open(case, verdict, policy, now)
            }
        };
        // Once contested it stays so through each brief opening, or the alert would never fire.
        let state = if case.timers.contested && state.is_trouble() {
            State::Contested
        } else {
            state
        };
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
        let reason = advice
            .as_ref()
            .map_or(reason.clone(), |advice| format!("{reason}; {advice}"));
        if let Some(advice) = advice {
            let waited = span(case.streak.map_or(Duration::ZERO, |streak| streak.length()));
            plan.notices.push(Notice::new(
                Level::Error,
                advice.clone(),
                format!("needs you ({waited}): {advice}"),
            ));
        }
        let opening = case.is_open().then(|| current_opening(case, now));
        plan.findings.push(Finding {
            id: case.id.clone(),
            state,
            reason,
            opening,
        });
    }
}

fn down_state(case: &Case) -> State {
    if case.is_orphaned() {
        State::Orphaned
    } else {
        State::Failing
    }
}

fn trouble(case: &Case) -> String {
    let detail = case.probe.map_or("", |probe| &probe.detail);
    let down = match case.is(Health::Down) {
        true => format!("{} is down ({detail})", case.address()),
        false => format!("calls to {} fail", case.address()),
    };
    case.blocks.map_or(down.clone(), |write| {
        format!("{down} and it can block a vital write ({write})")
    })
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
            let state = if case.is(Health::Up) {
                State::Healthy
            } else {
                State::Unknown
            };
            if !case.failed_within(STILL_FAILING, now)
                || now.within(case.timers.closed, STILL_FAILING)
            {
                return (state, None, detail.to_owned());
            }
            let reason = format!(
                "calls are reported to fail, but its backend is not down ({detail}), and a tenant can cause such \
                 reports. Next, if writes really fail: unwedge bounce {}",
                case.id.configuration
            );
            (state, named(Level::Info), reason)
        }
        Restraint::NoFailedCall => (
            down,
            None,
            format!("{trouble}, but no failed call has been seen. Next: {next}"),
        ),
        Restraint::FailsOpen => {
            let reason = format!(
                "it fails open without hanging, so it blocks nothing and checks nothing. Next: {next}"
            );
            (down, named(Level::Warn), reason)
        }
        Restraint::NothingVital => (
            down,
            named(Level::Warn),
            format!("{trouble}, but it blocks nothing vital. Next: {next}"),
        ),
        Restraint::Protected => {
            let by = if case.config.forbids_opening {
                "the annotation unwedge/remedy"
            } else {
                "--protect"
            };
            (
                down,
                Some(Level::Error),
                format!(
                    "{trouble}, but it is protected by {by}. Next: {next}; or lift the protection"
                ),
            )
        }
        // The second probe is half a second away, so there is nothing to announce.
        Restraint::NotYetStuck
            if matches!(case.cycle, Some(Cycle::Backend(_))) && case.is(Health::Down) =>
        {
            (down, None, trouble)
        }
        Restraint::NotYetStuck => {
            let hold = span(policy.hold);
            (
                down,
                Some(Level::Info),
                format!(
                    "{trouble}; it may be a restart. Next: wait; it is opened after {hold} of this"
                ),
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
                Remedy::Delete => {
                    format!("save and delete it by hand: kubectl get -o yaml {config}")
                }
                _ => format!(
                    "unwedge open {} --remedy delete, or run the agent with --remedy delete",
                    case.id.configuration
                ),
            };
            (
                State::CannotOpen,
                Some(Level::Error),
                format!("{why}. Next: {next}"),
            )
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

fn open(
    case: &Case,
    verdict: &Verdict,
    policy: &Policy,
    now: Now,
) -> (State, Option<Level>, String) {
    if case.carrier().record == Stored::Newer {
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
        None => (
            format!("held by {}", opening.holder),
            opening.holder != policy.node || !case.timers.expect_open,
        ),
    };
    if case.is_orphaned() {
        return (
            State::Orphaned,
            Some(Level::Error),
            format!(
                "{extent}; the Service {} does not exist. Next: {}",
                case.address(),
                removal(case)
            ),
        );
    }
    (
        State::Open,
        (announce && *verdict != Verdict::Close).then_some(Level::Warn),
        format!("{extent}, {by}"),
    )
}
