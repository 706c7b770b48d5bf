//! Renews the agent's Lease once a minute, and sooner when it has something new to say.

use std::rc::Rc;
use std::time::Duration;

use humantime::format_duration;
use tokio::time::{sleep, timeout};
use unwedge_core::model::{FORMAT_VERSION, Heartbeat, Pacer, Policy};
use unwedge_core::timing::{SLOW_RETRY, WRITE_INTERVAL};
use unwedge_kube::{Api, ApiError};

use super::self_test;
use super::shared::Shared;
use crate::apply;
use crate::environment::Environment;
use crate::log::problems::{self, Job};
use crate::permissions::Ability;
use crate::runtime::shared::FINAL_WRITES;

const HEARTBEAT: Duration = Duration::from_secs(60);

pub async fn repeat<E: Environment>(shared: Rc<Shared<E>>, policy: Policy) {
    let mut pacer = Pacer::default();
    loop {
        // Neither a crash loop nor a stream of news renews it faster than this.
        sleep(WRITE_INTERVAL).await;
        self_test::warn_of_expiry(&shared);
        let mut pause = HEARTBEAT - WRITE_INTERVAL;
        if let Some(heartbeat) = compose(&shared, &policy) {
            let result =
                apply::lease::renew(shared.env.api(), &heartbeat, shared.env.now().unix).await;
            match &result {
                Ok(()) | Err(ApiError::Forbidden(_)) => pacer = Pacer::default(),
                Err(error) => pause = pause.min(pacer.pause(SLOW_RETRY, error.retry_after())),
            }
            report(&shared, &result);
        }
        let _ = timeout(pause, shared.has_news.notified()).await;
    }
}

/// So that `status` need not wait for the Lease to grow old.
pub async fn sign_off<E: Environment>(shared: &Shared<E>, policy: &Policy) {
    if let Some(heartbeat) = compose(shared, policy) {
        let last = Heartbeat {
            stopped: true,
            ..heartbeat
        };
        let _ = timeout(
            FINAL_WRITES,
            apply::lease::renew(shared.env.api(), &last, shared.env.now().unix),
        )
        .await;
    }
}

/// `None` until it knows its permissions.
fn compose<E: Environment>(shared: &Shared<E>, policy: &Policy) -> Option<Heartbeat> {
    let missing = shared.missing.borrow().clone()?;
    let problems = shared.problems.borrow();
    let unread = [Job::Log, Job::AuditLog, Job::Events, Job::Maps]
        .into_iter()
        .filter_map(|job| problems.get(&job));
    let optional = missing
        .optional
        .into_iter()
        .map(|(_, permission)| permission);
    Some(Heartbeat {
        version: FORMAT_VERSION,
        node: policy.node.clone(),
        release: env!("CARGO_PKG_VERSION").into(),
        remedy: policy.remedy,
        flags: flags(policy),
        credential_expiry: shared
            .env
            .api()
            .connection()
            .and_then(|connection| connection.expiry),
        missing: missing.essential,
        lacks: optional
            .chain(unread.map(|line| line.text.clone()))
            .collect(),
        stopped: false,
        drill: shared.drilled.borrow().clone(),
    })
}

/// A reply that contradicts the last permission test calls for another.
fn report<E: Environment>(shared: &Shared<E>, result: &Result<(), ApiError>) {
    let was_forbidden = !shared.has(Ability::Report);
    let (is_forbidden, problem) = match result {
        Ok(()) => (false, None),
        Err(ApiError::Forbidden(_)) => (true, None),
        Err(error) if error.is_disconnection() => (was_forbidden, None),
        Err(error) => (was_forbidden, Some(problems::failed(Job::Heartbeat, error))),
    };
    if is_forbidden != was_forbidden {
        shared.forbidden.notify_one();
    }
    shared.set_problem(Job::Heartbeat, problem);
}

/// Those that decide what an agent does, but for its remedy.
fn flags(policy: &Policy) -> Vec<String> {
    let mut flags = vec![format!("--hold={}", format_duration(policy.hold))];
    flags.extend(
        policy
            .drop_after
            .map(|after| format!("--drop-after={}", format_duration(after))),
    );
    if policy.allows_full_bypass() {
        flags.push(format!("--max-drop={}", format_duration(policy.max_drop)));
    }
    flags.extend(
        policy
            .protect
            .iter()
            .map(|glob| format!("--protect={glob}")),
    );
    flags.extend(
        policy
            .recovery_namespaces
            .iter()
            .map(|name| format!("--recovery-namespace={name}")),
    );
    flags.extend(policy.uncordon.then(|| "--uncordon".into()));
    flags.extend((!policy.restarts).then(|| "--no-restart".into()));
    flags
}
