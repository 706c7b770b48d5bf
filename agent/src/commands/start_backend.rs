//! Scaling stopped backends back, and waiting for them.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Stop,
    manual::{self, Writer},
};
use crate::{
    apply::nudge,
    decide::{self, Action, Nudge},
    kube::{Api, Client, objects::Workload},
    model::{Address, Stopped, Wiring},
    observe::backend,
    run::clock,
};

/// Returns what was still awaited when the patience ran out.
pub async fn bring_back(
    writer: &mut Writer<'_>,
    stopped: &[&Stopped],
    addresses: &BTreeSet<Address>,
    patience: Option<Duration>,
) -> Result<Option<String>, Stop> {
    let client = writer.client;
    let is_meant = |other: &&Stopped| {
        stopped
            .iter()
            .any(|one| one.namespace == other.namespace && one.name == other.name)
    };
    writer
        .write(async |world| {
            Ok(world
                .stopped
                .iter()
                .filter(is_meant)
                .cloned()
                .map(Action::ScaleBack)
                .collect())
        })
        .await?;
    let Some(limit) = patience else {
        return Ok(None);
    };
    let (mut nudges, mut last_nudge) = (0, None);
    let pending = async || {
        let mut pending = Vec::new();
        for stopped in stopped {
            let deployment = client
                .find::<Workload>(&Workload::path(
                    &stopped.namespace,
                    "deployments",
                    &stopped.name,
                ))
                .await?;
            if deployment.is_some_and(|deployment| {
                deployment.wanted() > 0 && deployment.status.ready_replicas == 0
            }) {
                pending.push(format!("a ready pod of deployment {stopped}"));
            }
        }
        for address in addresses {
            let backend = backend::read(client, address).await?;
            if backend.lacks_endpoints() && backend.wiring != Wiring::ServiceMissing {
                pending.push(format!("a ready endpoint of {address}"));
            }
        }
        if !pending.is_empty()
            && !clock::now().within(
                last_nudge,
                decide::backoff(Duration::from_secs(2), nudges, limit),
            )
        {
            (nudges, last_nudge) = (nudges + 1, Some(clock::now().tick));
            let namespaces = addresses.iter().filter_map(Address::namespace).collect();
            let wanted = Nudge::Recovery {
                backends: addresses.clone(),
                namespaces,
                blind: false,
            };
            // It only saves time.
            let _ = nudge::perform(client, &wanted, || false).await;
        }
        Ok(pending)
    };
    Ok(manual::wait(limit, pending).await)
}

/// A backend that deleted its own configurations must register them again. Their names may have changed in
/// part, so one is enough.
pub async fn wait_for_owners(
    client: &Client,
    stopped: &[&Stopped],
    patience: Option<Duration>,
) -> Option<String> {
    let absent = async || {
        let world = manual::read(client).await?;
        let is_back = |stopped: &Stopped| {
            world
                .configurations
                .iter()
                .any(|config| stopped.saved.names.contains(&config.name))
        };
        Ok(stopped
            .iter()
            .filter(|stopped| !is_back(stopped))
            .map(|stopped| format!("the webhooks of {stopped}"))
            .collect())
    };
    manual::wait(patience?, absent).await
}
