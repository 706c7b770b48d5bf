//! Whether the credential will work when it is needed.

use std::{cell::Cell, rc::Rc, time::Duration};

use serde_json::Value;
use tokio::time::{sleep, timeout};
use unwedge_core::{
    model::seconds_between,
    timing::{EXPIRES_SOON, RECONNECT, SELF_TEST, SLOW_RETRY, WARM_UP},
};
use unwedge_kube::{Api, ApiError, Request, text::clip};

use super::shared::{Shared, retry};
use crate::{
    environment::Environment,
    observe::permissions,
    render::problems::{self, Job},
};

/// The test has passed for the first time, or again after failing.
pub struct Passed {
    pub server_version: Option<String>,
}

/// Tests the permissions and the credential's dates now, hourly, and whenever a request is forbidden.
pub async fn repeat<E: Environment>(
    shared: Rc<Shared<E>>,
    uncordon: bool,
    news: Rc<Cell<Option<Passed>>>,
) {
    let mut was_passing = false;
    loop {
        let passed = retry(SLOW_RETRY, async || {
            warn_of_expiry(&shared);
            let server_version = version_once_warm(&shared).await;
            let missing = shared.check(Job::SelfTest, missing(&shared, uncordon).await)?;
            shared.metrics.borrow_mut().permissions_ok = Some(missing.is_empty());
            if missing.is_empty() {
                shared.set_problem(Job::Permissions, None);
                return Some(Passed { server_version });
            }
            shared.set_problem(
                Job::Permissions,
                Some(problems::missing_permissions(&missing)),
            );
            was_passing = false;
            None
        })
        .await;
        if !was_passing {
            was_passing = true;
            news.set(Some(passed));
            shared.wake.notify_one();
        }
        sleep(SLOW_RETRY.longest).await;
        let _ = timeout(SELF_TEST - SLOW_RETRY.longest, shared.forbidden.notified()).await;
    }
}

async fn missing<E: Environment>(
    shared: &Shared<E>,
    uncordon: bool,
) -> Result<Vec<String>, ApiError> {
    let missing = permissions::missing(shared.env.api(), uncordon).await?;
    if missing.is_empty() || shared.problems.borrow().contains_key(&Job::Permissions) {
        return Ok(missing);
    }
    // RBAC may have been half loaded.
    sleep(Duration::from_secs(1)).await;
    permissions::missing(shared.env.api(), uncordon).await
}

/// Everyone may read the version, so a server that forbids it has not loaded RBAC yet.
async fn version_once_warm<E: Environment>(shared: &Shared<E>) -> Option<String> {
    let answer = retry(RECONNECT, async || {
        match shared
            .env
            .api()
            .send::<Value>(Request::get("/version"))
            .await
        {
            Err(ApiError::Forbidden(_)) => None,
            other => Some(other),
        }
    });
    let version = timeout(WARM_UP, answer).await.ok()?.ok()?;
    Some(clip(version["gitVersion"].as_str()?, 40))
}

pub fn warn_of_expiry<E: Environment>(shared: &Shared<E>) {
    let expiry = shared
        .env
        .api()
        .connection()
        .and_then(|connection| connection.expiry);
    shared.metrics.borrow_mut().credential_expiry = expiry;
    let now = shared.env.now().unix;
    let soon =
        expiry.filter(|expiry| *expiry >= now && seconds_between(now, *expiry) < EXPIRES_SOON);
    shared.set_problem(
        Job::Credential,
        soon.map(|expiry| problems::expires_soon(expiry, now)),
    );
}
