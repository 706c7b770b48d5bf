//! `unwedge issue`

use std::path::PathBuf;
use std::time::Duration;

use unwedge_daemon::environment::Environment;
use unwedge_daemon::issuer::keeper::{ISSUER_READ, Issuer, keep_fresh};
use unwedge_daemon::issuer::mint::Terms;
use unwedge_daemon::log::text::span;
use unwedge_kube::access::Server;

use crate::args;
use crate::exit::{CommandError, Exit, until_terminated};

#[derive(clap::Args)]
pub struct IssueArgs {
    /// The directory with the cluster's ca.crt and ca.key
    #[arg(long, value_name = "DIR")]
    authority: PathBuf,
    /// The directory in which to keep the file kubeconfig
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// How long each certificate lasts; the next is signed half-way
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = args::duration)]
    valid_for: Duration,
    /// The API server's URL, for the kubeconfig [default: port 6443 of this node]
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// Put the certificate into system:masters, so that it needs no RBAC
    #[arg(long)]
    admin: bool,
}

pub async fn run(env: &impl Environment, args: IssueArgs) -> Exit {
    let least = ISSUER_READ * 5;
    if args.valid_for < least {
        let message = format!("--valid-for must be at least {}", span(least));
        return Err(CommandError::Usage(message));
    }
    let mut terms = Terms {
        is_admin: args.admin,
        ..Terms::lasting(args.valid_for)
    };
    if let Some(url) = args.server {
        Server::parse(&url, None).map_err(|error| CommandError::Usage(error.to_string()))?;
        terms.server = url;
    }
    until_terminated(
        env,
        keep_fresh(env, Issuer::new(args.authority, args.out, terms)),
    )
    .await
}
