//! The command line.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::{
    commands::{self, Stop, bounce, check, close, open, services, talos_patch},
    report::output,
    run,
};

/// Breaks admission-webhook deadlocks, and puts the webhook back
#[derive(Parser)]
#[command(name = "unwedge", version, args_override_self = true, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

const EXAMPLES: &str = "Examples:
  unwedge check                     what is failing, open or at risk
  unwedge bounce 'kyverno-*'        restart a backend that answers but is broken
  unwedge close --all               undo everything that unwedge has done";

#[derive(Subcommand)]
pub enum Command {
    /// Run the agent on a control-plane node
    #[command(
        after_help = "Examples:\n  unwedge run --remedy none\n  unwedge run --recovery-namespace cilium --protect 'vault-*'"
    )]
    Run(run::Options),
    /// Show each webhook's state and risks, and what the agent would do. Read-only
    #[command(
        after_help = "Exits 0 if nothing is failing or open, 1 if something is, 2 on wrong usage, 3 if it cannot tell.\n\n\
        Examples:\n  unwedge check\n  unwedge check --strict -o json"
    )]
    Check(check::Options),
    /// Show this node's BPF service table. Read-only
    #[command(
        after_help = "Examples:\n  unwedge services\n  unwedge services --bpffs /run/cilium/bpffs -o json"
    )]
    Services(services::Options),
    /// Open webhooks by hand, for a limited time
    #[command(
        after_help = "Examples:\n  unwedge open 'kyverno-*' --remedy drop --stop-backend --for 30m\n  \
        unwedge open 'kyverno-*' --stop-backend --whole-namespace --for 2h"
    )]
    Open(open::Options),
    /// Scale stopped backends back and close their webhooks
    #[command(after_help = "Examples:\n  unwedge close 'kyverno-*'\n  unwedge close --all")]
    Close(close::Options),
    /// Open webhooks, restart their backend, wait for it, and close them
    #[command(after_help = "Example:\n  unwedge bounce 'kyverno-resource-*' --yes")]
    Bounce(bounce::Options),
    /// Print a Talos machine-config patch that installs the agent
    #[command(
        after_help = "Examples:\n  unwedge talos-patch --image IMAGE --secrets secrets.yaml -- --remedy none\n  \
        unwedge talos-patch --image IMAGE --rescue"
    )]
    TalosPatch(talos_patch::Options),
    /// Print shell completions
    #[command(after_help = "Example:\n  source <(unwedge completions bash)")]
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let result = match tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(4)
        .build()
    {
        Ok(runtime) => {
            let result =
                tokio::task::LocalSet::new().block_on(&runtime, Box::pin(dispatch(command)));
            // A name lookup may still be hanging.
            runtime.shutdown_background();
            result
        }
        Err(error) => Err(Stop::Failed(format!("cannot start: {error}"))),
    };
    result.unwrap_or_else(|stop| {
        output::complain(&format!("error: {stop}"));
        stop.exit_code()
    })
}

async fn dispatch(command: Command) -> commands::Exit {
    match command {
        Command::Run(options) => run::run(options).await,
        Command::Check(options) => check::run(options).await,
        Command::Services(options) => services::run(options).await,
        Command::Open(options) => open::run(options).await,
        Command::Close(options) => close::run(options).await,
        Command::Bounce(options) => bounce::run(options).await,
        Command::TalosPatch(options) => talos_patch::run(&options),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "unwedge", &mut script);
            output::document(&String::from_utf8_lossy(&script))?;
            Ok(ExitCode::SUCCESS)
        }
    }
}
