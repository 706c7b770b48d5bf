//! Whether the credential will work when it is needed.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{sleep, timeout};
use unwedge_core::model::Policy;
use unwedge_core::timing::SLOW_RETRY;
use unwedge_kube::text::clip;
use unwedge_kube::{Api, ApiError, Request};

use super::shared::Shared;
use crate::environment::Environment;
use crate::issuer::renewal;
use crate::log::problems::{self, Job};
use crate::observe::permissions;
use crate::permissions::{Ability, Missing, Powers};
use crate::runtime::retry::{POLL, Retry, retry};

const SELF_TEST: Duration = Duration::from_secs(60 * 60);
/// How long a starting server gets to load RBAC, and the issuer to write the first credential.
pub const WARM_UP: Duration = Duration::from_secs(30);

/// The test has passed for the first time, again after failing, or with another result.
pub struct Passed {
    pub server_version: Option<String>,
    /// The permissions that it can heal without, and lacks.
    pub lacks: Vec<(Ability, String)>,
    pub is_read_only: bool,
}

/// Tests the permissions and the credential's dates now, hourly, and whenever a request is forbidden.
pub async fn repeat<E: Environment>(
    shared: Rc<Shared<E>>,
    policy: Policy,
    news: Rc<Cell<Option<Passed>>>,
) {
    let mut last = None;
    loop {
        let passed = retry(SLOW_RETRY, async || {
            warn_of_expiry(&shared);
            let server_version = version_once_warm(&shared).await;
            let missing = shared.check(
                Job::SelfTest,
                missing(&shared, &policy, last.as_ref()).await,
            )?;
            let is_enough = missing.essential.is_empty();
            let mut metrics = shared.metrics.borrow_mut();
            metrics.permissions_ok = Some(is_enough);
            metrics.optional_permissions_missing = Some(missing.optional.len());
            let problem = (!is_enough).then(|| problems::missing_permissions(&missing.essential));
            shared.set_problem(Job::Permissions, problem);
            let is_news = last.replace(missing.clone()).as_ref() != Some(&missing);
            if is_news {
                shared.missing.replace(Some(missing.clone()));
                shared.has_news.notify_one();
                shared.history_changed.notify_one();
            }
            let Missing {
                optional: lacks,
                is_read_only,
                ..
            } = missing;
            let passed = Passed {
                server_version,
                lacks,
                is_read_only,
            };
            is_enough
                .then_some(is_news.then_some(passed))
                .ok_or_else(Retry::default)
        })
        .await;
        if passed.is_some() {
            news.set(passed);
            shared.wake.notify_one();
        }
        sleep(SLOW_RETRY.longest).await;
        let _ = timeout(SELF_TEST - SLOW_RETRY.longest, shared.forbidden.notified()).await;
    }
}

async fn missing<E: Environment>(
    shared: &Shared<E>,
    policy: &Policy,
    last: Option<&Missing>,
) -> Result<Missing, ApiError> {
    let missing = permissions::missing(shared.env.api(), Powers::of(policy)).await?;
    if missing == Missing::default() || last == Some(&missing) {
        return Ok(missing);
    }
    // RBAC may have been half loaded.
    sleep(POLL.longest).await;
    permissions::missing(shared.env.api(), Powers::of(policy)).await
}

/// Everyone may read the version, so a server that forbids it has not loaded RBAC yet.
async fn version_once_warm<E: Environment>(shared: &Shared<E>) -> Option<String> {
    let answer = retry(POLL, async || {
        match shared
            .env
            .api()
            .send::<Value>(Request::get("/version"))
            .await
        {
            Err(ApiError::Forbidden(_)) => Err(Retry::default()),
            other => Ok(other),
        }
    });
    let version = timeout(WARM_UP, answer).await.ok()?.ok()?;
    Some(clip(version["gitVersion"].as_str()?, 40))
}

pub fn warn_of_expiry<E: Environment>(shared: &Shared<E>) {
    let connection = shared.env.api().connection();
    let expiry = connection.as_ref().and_then(|connection| connection.expiry);
    let valid_from = connection.and_then(|connection| connection.valid_from);
    let now = shared.env.now().unix;
    let overdue = expiry.filter(|expiry| renewal::is_overdue(valid_from, *expiry, now));
    let mut metrics = shared.metrics.borrow_mut();
    metrics.credential_expiry = expiry;
    metrics.is_renewal_overdue = overdue.is_some();
    // An expired one is reported by whatever tries to use it.
    let soon = overdue.filter(|expiry| *expiry >= now);
    shared.set_problem(
        Job::Credential,
        soon.map(|expiry| problems::expires_soon(expiry, now)),
    );
}
