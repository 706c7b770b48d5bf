//! The command line.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;
use std::rc::Rc;

use clap::{Args, CommandFactory, Parser, Subcommand};
use unwedge_daemon::environment::{Environment, Terminal};
use unwedge_daemon::log::text::escape;
use unwedge_daemon::system::System;
use unwedge_kube::kubeconfig::Overrides;

use crate::args::{ConnectionArgs, NodeArgs};
use crate::check::command as check;
use crate::exit::{CommandError, Exit, SUCCESS, print_document};
use crate::install::{issue, talos_patch};
use crate::manual::{bounce, close, open, pause};
use crate::report::{command as report, history};
use crate::status::command as status;
use crate::status::drill::command as drill;
use crate::status::services::command as services;
use crate::{run, uninstall};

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
        after_help = "Examples:\n  unwedge run --remedy none\n  unwedge run --recovery-namespace metallb-system --protect 'vault-*'"
    )]
    Run(run::RunArgs),
    /// Show what is failing and why, and what would deadlock. It changes nothing
    #[command(
        after_help = "Exits 0 if nothing is failing or open, 1 if something is, 2 on wrong usage, 3 if it cannot tell.\n\n\
        Examples:\n  unwedge check\n  unwedge check 'kyverno-*' -o wide\n  helm template ./chart | unwedge check -f -"
    )]
    Check(check::CheckArgs),
    /// Show whether each control-plane node has an agent that would act. Read-only
    #[command(
        after_help = "Exits 0 if each has, 1 if not, 2 on wrong usage, 3 if it cannot tell.\n\nExamples:\n  unwedge status -o json\n  unwedge status --wait 2m"
    )]
    Status(status::StatusArgs),
    /// Make a harmless deadlock, and wait for a running agent to break it
    #[command(
        after_help = "Exits 0 if one does, 1 if none does in time, 2 on wrong usage, 3 if it cannot tell.\n\nExample:\n  unwedge drill --yes"
    )]
    Drill(drill::DrillArgs),
    /// Show this node's BPF service table. Read-only
    #[command(
        after_help = "Examples:\n  unwedge services\n  unwedge services --bpffs /run/cilium/bpffs -o json"
    )]
    Services(services::ServicesArgs),
    /// Open webhooks by hand, for a limited time
    #[command(
        after_help = "Examples:\n  unwedge open 'kyverno-*' --remedy drop --stop-backend --for 30m\n  \
        unwedge open 'kyverno-*' --stop-backend --whole-namespace --for 2h"
    )]
    Open(open::OpenArgs),
    /// Scale stopped backends back and close their webhooks
    #[command(after_help = "Examples:\n  unwedge close 'kyverno-*'\n  unwedge close --all")]
    Close(close::CloseArgs),
    /// Open webhooks, restart their backend's pods, wait for them, and close the webhooks
    #[command(after_help = "Example:\n  unwedge bounce 'kyverno-resource-*' --yes")]
    Bounce(bounce::BounceArgs),
    /// Keep every agent from opening anything, for a limited time
    #[command(after_help = "Example:\n  unwedge pause --for 1h --reason 'debugging Kyverno'")]
    Pause(pause::PauseArgs),
    /// End a pause
    #[command(after_help = "Example:\n  unwedge resume")]
    Resume(pause::ResumeArgs),
    /// Show past openings, as a timeline. Read-only
    #[command(after_help = "Example:\n  unwedge history -o json")]
    History(history::HistoryArgs),
    /// Show what went through an opening, and whether it would pass now. It sends only dry runs
    #[command(
        after_help = "Exits 0 if nothing that went through is denied now, 1 if something is, 2 on wrong usage, 3 if it cannot tell.\n\n\
Examples:\n  unwedge report\n  talosctl read /var/log/audit/kube/kube-apiserver.log | unwedge report --audit-log -"
    )]
    Report(report::ReportArgs),
    /// Print a Talos machine-config patch that installs, upgrades or removes the agent
    #[command(
        after_help = "Examples:\n  unwedge talos-patch --image IMAGE\n  unwedge talos-patch --image IMAGE -- --remedy none\n  \
        unwedge talos-patch --image IMAGE --rescue\n  \
        talosctl -n NODE get machineconfig v1alpha1 -o jsonpath='{.spec}' | unwedge talos-patch --current - --image IMAGE"
    )]
    TalosPatch(talos_patch::TalosPatchArgs),
    /// Close what is open, and delete all that unwedge has made in the cluster but its history
    #[command(
        after_help = "Exits 1, and changes nothing, while an agent is alive.\n\nExample:\n  unwedge uninstall --dry-run"
    )]
    Uninstall(uninstall::UninstallArgs),
    /// Keep the agent's kubeconfig fresh, from the node's CA. The static pod runs this
    #[command(
        after_help = "Example:\n  unwedge issue --authority /etc/kubernetes/pki --out /run/unwedge"
    )]
    Issue(issue::IssueArgs),
    /// Print shell completions
    #[command(after_help = "Example:\n  source <(unwedge completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Print the version
    #[command(after_help = "Example:\n  unwedge version")]
    Version,
}

impl Command {
    /// The real environment, as this command's flags describe it.
    fn system(&self) -> System {
        let nowhere = (&ConnectionArgs::default(), &NodeArgs::default());
        let (connection, node) = match self {
            Self::Run(args) => (&args.connection, &args.node),
            Self::Check(args) => (&args.connection, &args.node),
            Self::Open(args) => (&args.connection, nowhere.1),
            Self::Close(args) => (&args.connection, nowhere.1),
            Self::Bounce(args) => (&args.connection, nowhere.1),
            Self::Status(args) => (&args.connection, nowhere.1),
            Self::Drill(args) => (&args.connection, nowhere.1),
            Self::Pause(args) => (&args.connection, nowhere.1),
            Self::Resume(args) => (&args.connection, nowhere.1),
            Self::History(args) => (&args.connection, nowhere.1),
            Self::Report(args) => (&args.connection, nowhere.1),
            Self::Uninstall(args) => (&args.connection, nowhere.1),
            Self::Version
            | Self::Services(_)
            | Self::Issue(_)
            | Self::TalosPatch(_)
            | Self::Completions { .. } => nowhere,
        };
        let agent = match self {
            Self::Run(args) => Some(args),
            _ => None,
        };
        // The agent's probe stands for the API server's own calls, so it must be beside that server.
        let overrides = Overrides {
            refuses_proxy: agent.is_some(),
            ..connection.overrides()
        };
        System::new(
            overrides,
            node.maps.maps(),
            node.pod_logs.clone(),
            agent.and_then(|args| args.audit_log.clone()),
        )
    }

    /// Returns the exit code. It must run inside a `LocalSet`.
    pub async fn execute<E: Environment>(self, env: Rc<E>) -> u8 {
        let result = match self {
            Self::Run(_) | Self::Services(_) | Self::Issue(_) if cfg!(not(target_os = "linux")) => {
                Err(CommandError::Usage(
                    "this command runs on a node, and needs Linux".into(),
                ))
            }
            Self::Run(args) => run::run(env.clone(), args).await,
            Self::Check(args) => check::run(env.clone(), args).await,
            Self::Services(args) => services::run(&*env, args).await,
            Self::Open(args) => open::run(env.clone(), args).await,
            Self::Close(args) => close::run(env.clone(), args).await,
            Self::Bounce(args) => bounce::run(env.clone(), args).await,
            Self::Status(args) => status::run(env.clone(), args).await,
            Self::Drill(args) => drill::run(&*env, args).await,
            Self::Pause(args) => pause::pause(env.clone(), args).await,
            Self::Resume(_) => pause::resume(env.clone()).await,
            Self::History(args) => history::run(env.clone(), args).await,
            Self::Report(args) => report::run(env.clone(), args).await,
            Self::Issue(args) => issue::run(&*env, args).await,
            Self::TalosPatch(args) => talos_patch::run(&*env, &args),
            Self::Completions { shell } => completions(&*env, shell),
            Self::Uninstall(args) => uninstall::run(env.clone(), args).await,
            Self::Version => print_document(&*env, &Cli::command().render_version()).and(SUCCESS),
        };
        result.unwrap_or_else(|error| {
            env.write_error(&format!("error: {}\n", escape(&error.to_string())));
            error.exit_code()
        })
    }
}

fn completions(terminal: &impl Terminal, shell: clap_complete::Shell) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "unwedge", &mut script);
    print_document(terminal, &String::from_utf8_lossy(&script))?;
    SUCCESS
}

/// kubectl takes its connection flags before the verb too, and runs a plugin under another name.
fn as_kubectl_takes_them(mut words: Vec<OsString>) -> Vec<OsString> {
    let connection = ConnectionArgs::augment_args(clap::Command::new(""));
    let is_connection_flag = |flag: &str| {
        connection.get_arguments().any(|known| {
            flag.strip_prefix("--") == known.get_long()
                || known
                    .get_short()
                    .is_some_and(|short| flag == format!("-{short}"))
        })
    };
    let mut verb = 1;
    while let Some(word) = words.get(verb).map(|word| word.to_string_lossy()) {
        match word.split_once('=') {
            Some((flag, _)) if is_connection_flag(flag) => verb += 1,
            None if is_connection_flag(&word) => verb += 2,
            _ => break,
        }
    }
    if let Some(moved) = words.get_mut(1..=verb) {
        moved.rotate_right(1);
    }
    if let Some(program) = words
        .first_mut()
        .filter(|path| Path::new(path).ends_with("kubectl-unwedge"))
    {
        *program = "kubectl unwedge".into();
    }
    words
}

pub fn main() -> ExitCode {
    let command = Cli::parse_from(as_kubectl_takes_them(std::env::args_os().collect())).command;
    let system = Rc::new(command.system());
    let built = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(4)
        .build();
    let runtime = match built {
        Ok(runtime) => runtime,
        Err(error) => {
            system.write_error(&format!("error: cannot start: {error}\n"));
            return ExitCode::FAILURE;
        }
    };
    let code = tokio::task::LocalSet::new().block_on(&runtime, Box::pin(command.execute(system)));
    // A name lookup may still be hanging.
    runtime.shutdown_background();
    code.into()
}
