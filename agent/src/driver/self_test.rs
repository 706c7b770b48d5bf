//! Whether the credential will work when it is needed.

use std::{cell::Cell, rc::Rc};

use serde_json::Value;
use tokio::time::{sleep, timeout};
use unwedge_core::{
    policy::Policy,
    renewal,
    timing::{RBAC_LOADING, RECONNECT, SELF_TEST, SLOW_RETRY, WARM_UP},
};
use unwedge_kube::{Api, ApiError, Request, text::clip};

use super::shared::{Shared, retry};
use crate::{
    environment::Environment,
    observe::permissions,
    permissions::{Ability, Missing, Powers},
    render::problems::{self, Job},
};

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
                shared.chronicled.notify_one();
            }
            let Missing {
                optional: lacks,
                is_read_only,
                ..
            } = missing;
            is_enough.then(|| {
                is_news.then_some(Passed {
                    server_version,
                    lacks,
                    is_read_only,
                })
            })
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
    sleep(RBAC_LOADING).await;
    permissions::missing(shared.env.api(), Powers::of(policy)).await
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
