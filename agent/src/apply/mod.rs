//! Every write that unwedge makes.
//!
//! [`perform`] makes one write of a plan, in as few requests as it can. Each request is bound to the
//! version of the object that the plan saw, none is retried here, and a crash between any two leaves a
//! state that the next plan can finish or undo. Nudges, Events, Leases, the history, dry runs and pod
//! deletions change nothing that needs undoing.

mod backup;
mod configuration;
mod deployment;
pub mod drill;
pub mod event;
mod guard;
pub mod history;
pub mod lease;
mod ledger;
pub mod nudge;
pub mod pod;
pub mod replay;
mod request;
pub mod review;
pub mod trial;

pub use backup::export;
use serde_json::json;
use unwedge_core::write::{Edit, Write, WriteError};
use unwedge_kube::{Api, Request, encode};

pub async fn perform(api: &impl Api, write: &Write) -> Result<(), WriteError> {
    match write {
        Write::Ledger { stored, ledger, .. } => ledger::store(api, stored.as_deref(), ledger).await,
        Write::Configuration { edit, .. } => match edit {
            Edit::Patch { config, openings } => {
                configuration::set_openings(api, config, openings).await
            }
            Edit::Delete { config, record } => backup::delete(api, config, record).await,
            Edit::Renew { backup, record } => {
                configuration::set_record(api, &backup.vault, record).await
            }
            Edit::Restore { backup, openings } => backup::restore(api, backup, openings).await,
        },
        Write::Stop { deployment, mark } => deployment::set(api, deployment, Some(mark), 0).await,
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
