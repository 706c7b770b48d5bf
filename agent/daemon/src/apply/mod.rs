//! Every write that unwedge makes.
//!
//! [`perform`] makes one write of a plan, in as few requests as it can. Each request is bound to the
//! version of the object that the plan saw, none is retried here, and a crash between any two leaves a
//! state that the next plan can finish or undo. Requeues, Events, Leases, the history, dry runs and pod
//! deletions change nothing that needs undoing.

mod backup;
mod configuration;
mod deployment;
pub mod event;
mod guard;
pub mod history;
pub mod lease;
mod ledger;
pub mod pod;
mod request;
pub mod requeue;

pub use backup::export;

use std::cell::RefCell;

use serde_json::json;
use unwedge_core::plan::write::{Edit, Write, WriteError};
use unwedge_kube::{Request, encode};

use crate::environment::Environment;
use crate::observe::stuck::StuckObjects;

pub async fn perform(
    env: &impl Environment,
    write: &Write,
    resynced: &RefCell<StuckObjects>,
) -> Result<(), WriteError> {
    let api = env.api();
    match write {
        Write::Ledger { stored, ledger, .. } => ledger::store(api, stored.as_deref(), ledger).await,
        Write::Configuration { edit, .. } => match edit {
            Edit::Patch { config, openings } => {
                configuration::set_openings(api, config, openings).await
            }
            Edit::Delete { config, record } => backup::delete(api, config, record).await,
            Edit::Renew { backup, record } => {
                configuration::set_record(api, &backup.object, record).await
            }
            Edit::Restore { backup, openings } => backup::restore(api, backup, openings).await,
        },
        Write::ScaleDown { deployment, mark } => {
            deployment::set(api, deployment, Some(mark), 0).await
        }
        Write::Sign { deployment, mark } => {
            deployment::set(api, deployment, Some(mark), deployment.replicas).await
        }
        Write::ScaleBack {
            deployment,
            replicas,
        } => deployment::set(api, deployment, None, *replicas).await,
        Write::Guard { stored, owners } => guard::store(api, stored, owners).await,
        Write::Restart {
            pod, replacement, ..
        } => pod::delete(api, pod, replacement.as_ref()).await,
        Write::Requeue {
            of,
            is_blind,
            skips,
        } => requeue::perform(env, of, *is_blind, skips, resynced)
            .await
            .map_err(request::classify),
        Write::Uncordon(cordon) => {
            let path = format!("/api/v1/nodes/{}", encode(&cordon.node));
            let patch = json!({
                "metadata": {"resourceVersion": cordon.resource_version},
                "spec": {"unschedulable": null},
            });
            request::call(api, Request::merge_patch(&path, &patch)).await
        }
    }
}
