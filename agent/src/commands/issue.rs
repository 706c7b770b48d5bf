//! `unwedge issue`

use std::{convert::Infallible, path::PathBuf, time::Duration};

use tokio::time::sleep;
use unwedge_core::timing::ISSUER_READ;
use unwedge_kube::access::Server;

use super::{
    args,
    exit::{CommandError, Exit, until_terminated},
};
use crate::{
    deploy::{issuer::Issuer, mint::Terms},
    environment::Environment,
    render::{
        issuer as words,
        line::{Line, LogFormat},
    },
};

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
    if args.valid_for < ISSUER_READ * 5 {
        return Err(CommandError::Usage(words::too_short(ISSUER_READ * 5)));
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

/// No error ends it: a static pod that has exited makes the whole Talos machine not ready.
async fn keep_fresh(env: &impl Environment, mut issuer: Issuer) -> Infallible {
    let mut last = String::new();
    let mut say = |line: Line| {
        if line.text != last {
            let _ = env.write(&LogFormat::Text.format(&line, "", 0));
            last = line.text;
        }
    };
    while let Err(error) = env.forbid_sockets() {
        say(words::unconfined(&error));
        sleep(ISSUER_READ).await;
    }
    loop {
        match issuer.renew_if_due(env.now().unix) {
            Ok(Some(renewal)) => say(words::issued(renewal.expiry, renewal.has_new_authority)),
            Ok(None) => {}
            Err(error) => say(words::cannot_issue(&error)),
        }
        sleep(ISSUER_READ).await;
    }
}
