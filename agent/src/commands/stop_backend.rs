//! `--stop-backend`: finding a backend's Deployments and scaling them to 0.

use std::{collections::BTreeSet, time::Duration};

use super::{Stop, manual};
use crate::{
    decide::{Action, Glob},
    kube::{Api, ApiError, Client, objects::Workload},
    model::{Address, Labels, STOPPED, Saved, Stopped, World},
    observe::{backend, stopped::as_stopped},
    report::output,
};

/// Twice the default grace period of a pod.
const STOP_LIMIT: Duration = Duration::from_secs(60);

pub struct Backends {
    /// Every webhook address that goes down with the Deployments.
    pub addresses: BTreeSet<Address>,
    deployments: Vec<Workload>,
}

impl Backends {
    pub async fn find(
        client: &Client,
        world: &World,
        named: &BTreeSet<Address>,
        names: &[Glob],
        whole_namespace: bool,
    ) -> Result<Self, Stop> {
        let mut deployments = Vec::new();
        // An earlier run may have stopped a backend that then deleted its own configurations.
        for stopped in world
            .stopped
            .iter()
            .filter(|stopped| manual::names_stopped(names, stopped))
        {
            deployments.extend(
                client
                    .find(&Workload::path(
                        &stopped.namespace,
                        "deployments",
                        &stopped.name,
                    ))
                    .await?,
            );
        }
        for address in named {
            let Some(namespace) = address.namespace() else {
                return Err(Stop::Failed(format!(
                    "{address} is no Service, so there is no backend to stop; nothing was changed"
                )));
            };
            if whole_namespace && matches!(namespace.as_str(), "default" | "kube-system") {
                return Err(Stop::Usage(format!(
                    "--whole-namespace would stop everything in {namespace}; leave it out"
                )));
            }
            let (selector, mut found) = (backend::read(client, address).await?.selector, false);
            client
                .each(
                    Workload::list(Some(namespace.as_str()), "deployments"),
                    Workload::PAGE,
                    |deployment: Workload| {
                        found |= deployment.is_behind(&selector);
                        let known = deployments
                            .iter()
                            .any(|other: &Workload| other.metadata.uid == deployment.metadata.uid);
                        if !known && (whole_namespace || deployment.is_behind(&selector)) {
                            deployments.push(deployment);
                        }
                    },
                )
                .await?;
            if !found {
                return Err(Stop::Failed(format!(
                    "no Deployment runs {address}, and only Deployments can be stopped; nothing was changed"
                )));
            }
        }
        let mut addresses = BTreeSet::new();
        let candidates: BTreeSet<&Address> = world
            .all_webhooks()
            .map(|(_, webhook)| &webhook.target.address)
            .collect();
        for address in candidates {
            let nearby = |deployment: &&Workload| {
                address
                    .namespace()
                    .is_some_and(|own| own.as_str() == deployment.metadata.namespace)
            };
            if deployments.iter().any(|deployment| nearby(&deployment)) {
                let selector = backend::read(client, address).await?.selector;
                addresses.extend(
                    deployments
                        .iter()
                        .filter(nearby)
                        .any(|d| d.is_behind(&selector))
                        .then(|| address.clone()),
                );
            }
        }
        Ok(Self {
            addresses,
            deployments,
        })
    }

    pub fn describe(&self) {
        output::line("These Deployments will be scaled to 0:");
        for deployment in &self.deployments {
            output::line(&format!(
                "  {}/{} (now {})",
                deployment.metadata.namespace,
                deployment.metadata.name,
                deployment.wanted()
            ));
        }
    }

    /// The writes that are still needed. A count that is already saved is never replaced.
    pub async fn stops(&self, client: &Client, template: &Saved) -> Result<Vec<Action>, Stop> {
        let mut actions = Vec::new();
        for Workload { metadata, .. } in &self.deployments {
            let Some(current) = client
                .find::<Workload>(&Workload::path(
                    &metadata.namespace,
                    "deployments",
                    &metadata.name,
                ))
                .await?
            else {
                continue;
            };
            let saved = match as_stopped(&current) {
                Some(earlier)
                    if earlier.saved.until == template.until && earlier.replicas_now == 0 =>
                {
                    continue;
                }
                Some(Stopped { saved: earlier, .. }) => {
                    let names: BTreeSet<String> = earlier
                        .names
                        .into_iter()
                        .chain(template.names.iter().cloned())
                        .collect();
                    Saved {
                        replicas: earlier.replicas,
                        since: earlier.since,
                        names: names.into_iter().collect(),
                        ..template.clone()
                    }
                }
                None if current.metadata.labels.contains_key(STOPPED) => {
                    return Err(Stop::Failed(format!(
                        "deployment {}/{} holds a saved count that this release cannot read",
                        metadata.namespace, metadata.name
                    )));
                }
                None => Saved {
                    replicas: current.wanted(),
                    ..template.clone()
                },
            };
            let (namespace, name, resource_version) = (
                current.metadata.namespace,
                current.metadata.name,
                current.metadata.resource_version,
            );
            actions.push(Action::Save(Stopped {
                namespace,
                name,
                resource_version,
                replicas_now: 0,
                saved,
            }));
        }
        Ok(actions)
    }

    pub async fn wait_until_stopped(&self, client: &Client) -> Result<(), Stop> {
        let running = async || -> Result<Vec<String>, ApiError> {
            let mut running = Vec::new();
            for Workload { metadata, spec, .. } in &self.deployments {
                let labels: &Labels = &spec.template.metadata.labels;
                if backend::has_pods(client, &metadata.namespace, labels, "status.phase=Running")
                    .await?
                {
                    running.push(format!(
                        "the pods of {}/{} to end",
                        metadata.namespace, metadata.name
                    ));
                }
            }
            Ok(running)
        };
        manual::wait(STOP_LIMIT, running)
            .await
            .map_or(Ok(()), |left| {
                Err(Stop::Failed(format!(
                    "gave up waiting for {left}; the webhooks stay open. Undo: unwedge close --all"
                )))
            })
    }
}
