//! Whether the credential will work when it is needed.

use std::{rc::Rc, time::Duration};

use serde_json::Value;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

use super::{
    clock,
    shared::{Backoff, Shared},
};
use crate::{
    decide::Level,
    kube::{Api, ApiError, Request, permissions, tls},
    model::seconds_between,
    text::{clip, plural, rfc3339, span},
};

const HOUR: Duration = Duration::from_secs(3600);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
const EXPIRY_WARNING_SECONDS: i64 = 30 * 86_400;
/// Seconds that a starting server gets to load RBAC.
const WARM_UP: usize = 30;

/// Tests the permissions and the credential's dates now, hourly, and whenever a request is forbidden.
/// The first result comes with a greeting.
pub async fn repeat(shared: Rc<Shared>, greeting: mpsc::Sender<String>) {
    let (mut backoff, mut greeted) = (Backoff::default(), false);
    loop {
        warn_of_expiry(&shared);
        let Some((version, missing)) = shared.check("test the permissions", access(&shared).await)
        else {
            backoff.wait(LONGEST_RETRY).await;
            continue;
        };
        shared.metrics.borrow_mut().permissions_ok = Some(missing.is_empty());
        let text = format!(
            "permissions missing: {}. Next: apply the RBAC that came with this agent's patch or manifests",
            missing.join(", ")
        );
        shared.set_condition(
            "permissions",
            (!missing.is_empty()).then_some((Level::Error, text)),
        );
        if !missing.is_empty() {
            greeted = false;
            sleep(Duration::from_secs(3)).await;
            backoff.wait(LONGEST_RETRY).await;
            continue;
        }
        if !std::mem::replace(&mut greeted, true) {
            let _ = greeting.try_send(format!("API server {version}; permissions ok"));
            shared.wake.notify_one();
        }
        sleep(LONGEST_RETRY).await;
        let _ = timeout(HOUR - LONGEST_RETRY, shared.forbidden.notified()).await;
    }
}

async fn access(shared: &Shared) -> Result<(String, Vec<String>), ApiError> {
    let version = version_once_warm(shared).await;
    let mut missing = permissions::missing(&shared.client, shared.policy.uncordon).await?;
    if !missing.is_empty() {
        // RBAC may have been half loaded.
        sleep(Duration::from_secs(1)).await;
        missing = permissions::missing(&shared.client, shared.policy.uncordon).await?;
    }
    Ok((
        clip(
            version["gitVersion"]
                .as_str()
                .unwrap_or("of unknown version"),
            40,
        ),
        missing,
    ))
}

/// Everyone may read the version, so a server that forbids it has not loaded RBAC yet.
async fn version_once_warm(shared: &Shared) -> Value {
    for _ in 0..WARM_UP {
        match shared.client.send(Request::get("/version")).await {
            Err(error) if error.lacks_permission() => sleep(Duration::from_secs(1)).await,
            other => return other.unwrap_or_default(),
        }
    }
    Value::Null
}

/// Returns the credential's remaining life in words.
pub fn warn_of_expiry(shared: &Shared) -> Option<String> {
    let expiry = shared
        .client
        .access()
        .ok()
        .as_ref()
        .and_then(tls::credential_expiry);
    shared.metrics.borrow_mut().credential_expiry = expiry;
    let now = clock::now().unix;
    let left = |expiry: i64| match expiry.saturating_sub(now) / 86_400 {
        0 => span(seconds_between(now, expiry)),
        days => plural(days.try_into().unwrap_or(0), "day"),
    };
    let soon =
        expiry.filter(|expiry| (0..EXPIRY_WARNING_SECONDS).contains(&expiry.saturating_sub(now)));
    let warning = |expiry| {
        format!(
            "the credential expires in {}, on {}. Next: mint a new one with unwedge talos-patch",
            left(expiry),
            rfc3339(expiry)
        )
    };
    shared.set_condition(
        "credential",
        soon.map(|expiry| (Level::Warn, warning(expiry))),
    );
    expiry.filter(|expiry| *expiry > now).map(left)
}
