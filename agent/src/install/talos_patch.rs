//! `unwedge talos-patch`

use std::fmt::Display;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Parser;
use unwedge_daemon::environment::{Clock, Terminal};
use unwedge_daemon::issuer::mint::{API_PORT, Terms, mint, server};
use unwedge_daemon::log::text::escape;
use unwedge_kube::access::Server;
use unwedge_kube::file;
use unwedge_kube::text::rfc3339;

use super::machine_config::MachineConfig;
use super::pod::Settings;
use super::secrets;
use super::talos::{self, Dialect, POD, Parts, Patch, RESCUE_POD};
use crate::exit::{CommandError, Exit, SUCCESS, print_document};
use crate::run::RunArgs;
use crate::{args, inputs};

const LARGEST_CONFIG: u64 = 8 << 20;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("credential"))]
pub struct TalosPatchArgs {
    /// The image, in a registry outside the cluster
    #[arg(long, required_unless_present_any = ["only_credential", "remove"])]
    image: Option<String>,
    /// One node's present machine config, or - for standard input. The patch then replaces what that has of unwedge
    #[arg(long, value_name = "FILE")]
    current: Option<PathBuf>,
    /// Take unwedge out of that config. With --rescue, only the rescue pod; with --without-credential, all but a minted credential
    #[arg(long, requires = "current", conflicts_with_all = ["image", "secrets", "agent_flags"])]
    remove: bool,
    /// Mint the agent's credential now, from secrets.yaml or controlplane.yaml, so that its pod mounts no CA
    #[arg(long, value_name = "FILE", group = "credential")]
    secrets: Option<PathBuf>,
    /// Issue a credential in system:masters, which works before any RBAC exists
    #[arg(long, group = "credential")]
    rescue: bool,
    /// Print only the minted credential
    #[arg(long, requires = "secrets", conflicts_with_all = ["rescue", "image", "agent_flags"])]
    only_credential: bool,
    /// Print only the pod and the RBAC that go with a minted credential, so that changing them needs no reboot
    #[arg(long, group = "credential")]
    without_credential: bool,
    /// Leave out the FlowSchema, which needs Kubernetes 1.29
    #[arg(long)]
    without_flow_schema: bool,
    /// The API server's port on each node [default: that of the --current or --secrets file, else 6443]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    api_port: Option<u16>,
    /// How long the minted credential lasts
    #[arg(long, value_name = "DURATION", default_value = "365d", value_parser = args::duration, requires = "secrets")]
    valid_for: Duration,
    /// From 1.14 on, print the new documents instead of the v1alpha1 fields [default: as in --current, else 1.12]
    #[arg(long, value_name = "VERSION")]
    talos_version: Option<Dialect>,
    /// Mount the API server's audit log, so that the agent names each refused write. It adds CAP_DAC_OVERRIDE
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = talos::AUDIT_LOG, requires = "image")]
    audit_log: Option<String>,
    /// Flags for `unwedge run`
    #[arg(
        trailing_var_arg = true,
        allow_hyphen_values = true,
        value_name = "AGENT FLAGS"
    )]
    agent_flags: Vec<String>,
}

pub fn run(env: &(impl Clock + Terminal), args: &TalosPatchArgs) -> Exit {
    let current = args.current.as_deref().map(read_current).transpose()?;
    let present_dialect = current.as_ref().map(MachineConfig::dialect);
    let dialect = args
        .talos_version
        .or(present_dialect)
        .unwrap_or(Dialect::Fields);
    let (mut heading, patch) = build(env, args, current.as_ref(), dialect)?;
    let body = match &current {
        None => patch.render(dialect),
        Some(current) => {
            heading += "# For the one node whose config it was made from.\n";
            warn_of_changes(env, current, &patch);
            let (mut fields, documents) = patch.contents(dialect).map_err(CommandError::failed)?;
            let deletions = current.replace(&parts(args), &mut fields, &documents);
            talos::render([deletions, vec![fields], documents].concat())
        }
    };
    print_document(env, &(heading + &body.map_err(CommandError::failed)?))?;
    SUCCESS
}

fn read_current(path: &Path) -> Result<MachineConfig, CommandError> {
    let failed = |why: &dyn Display| CommandError::Failed(format!("{}: {why}", inputs::name(path)));
    let mut text = String::new();
    let read =
        inputs::open(path).and_then(|file| file.take(LARGEST_CONFIG + 1).read_to_string(&mut text));
    if read.map_err(|why| failed(&why))? as u64 > LARGEST_CONFIG {
        return Err(failed(&format!(
            "it is larger than {} MiB",
            LARGEST_CONFIG >> 20
        )));
    }
    MachineConfig::parse(&text).map_err(|why| failed(&why))
}

fn parts(args: &TalosPatchArgs) -> Parts {
    let pods: &[&str] = match args {
        _ if args.rescue => &[RESCUE_POD],
        _ if args.remove => &[POD, RESCUE_POD],
        _ if args.only_credential => &[],
        _ => &[POD],
    };
    Parts {
        pods,
        manifests: pods.contains(&POD),
        credential: args.secrets.is_some()
            || args.remove && !args.rescue && !args.without_credential,
    }
}

/// An upgrade takes the whole command line anew, so one that leaves something out should not go unnoticed.
fn warn_of_changes(terminal: &impl Terminal, current: &MachineConfig, patch: &Patch) {
    let Some(new) = &patch.pod else { return };
    let Some(old) = new["metadata"]["name"]
        .as_str()
        .and_then(|name| current.pod(name))
    else {
        return;
    };
    let [old, new] = [old, new].map(|pod| &pod["spec"]["containers"]);
    let (before, after) = (&old[0]["args"], &new[0]["args"]);
    if before != after {
        let note = format!("note: the agent's arguments change from {before} to {after}");
        terminal.write_error(&(escape(&note) + "\n"));
    }
    if old[1].is_null() && !new[1].is_null() {
        terminal.write_error("note: the new pod mounts the cluster's CA key, and the present one does not. To keep its minted credential, add --without-credential\n");
    }
}

/// What is to be added, and the comment that goes above it.
fn build(
    clock: &impl Clock,
    args: &TalosPatchArgs,
    current: Option<&MachineConfig>,
    dialect: Dialect,
) -> Result<(String, Patch), CommandError> {
    let mut flags = args.agent_flags.clone();
    flags.extend(
        args.audit_log
            .iter()
            .map(|path| format!("--audit-log={path}")),
    );
    let settings = args
        .image
        .as_ref()
        .map(|image| settings(image, &flags))
        .transpose()?;
    let secrets = args
        .secrets
        .as_deref()
        .map(file::read)
        .transpose()
        .map_err(CommandError::failed)?;
    let api_port = args
        .api_port
        .or_else(|| talos::api_port(&current?.documents))
        .or_else(|| talos::api_port(&file::yaml_documents(secrets.as_deref()?).ok()?))
        .unwrap_or(API_PORT);
    // A pod and its credential must agree on the directory, so one that comes alone goes by the other.
    let is_alone = args.only_credential || args.without_credential;
    let placed = current
        .filter(|_| is_alone)
        .and_then(MachineConfig::credential_dialect);
    let credential_dialect = placed.unwrap_or(dialect);

    let mut patch = Patch::default();
    if let Some(mut settings) = settings {
        settings.api_port = api_port;
        patch = if args.rescue {
            talos::rescue(&settings)
        } else if secrets.is_some() || args.without_credential {
            talos::install_minted(&settings, credential_dialect)
        } else {
            talos::install(&settings)
        };
    }
    patch.flow_schema.take_if(|_| args.without_flow_schema);
    let mut heading = String::new();
    if let Some((path, secrets)) = args.secrets.as_ref().zip(secrets) {
        let terms = Terms {
            server: server(api_port),
            ..Terms::lasting(args.valid_for)
        };
        let failed = |why: &dyn Display| CommandError::Failed(format!("{}: {why}", path.display()));
        let credential = mint(
            &secrets::authority(&secrets).map_err(|why| failed(&why))?,
            clock.now().unix,
            &terms,
        )
        .map_err(|why| failed(&why))?;
        heading = format!(
            "# Holds a private key with near-admin power, valid until {}. Keep it secret.\n",
            rfc3339(credential.expiry)
        );
        patch.kubeconfig = Some((credential.kubeconfig, credential_dialect));
    }
    Ok((heading, patch))
}

#[derive(Parser)]
#[command(no_binary_name = true, args_override_self = true)]
struct AgentFlags {
    #[command(flatten)]
    run: RunArgs,
}

/// The pod's image and flags, if the agent would start with them.
pub fn settings(image: &str, flags: &[String]) -> Result<Settings, CommandError> {
    let run = match AgentFlags::try_parse_from(flags) {
        Ok(parsed) => parsed.run,
        Err(error) if error.use_stderr() => {
            // Its first paragraph, without the word "error:".
            let text = error.to_string();
            let paragraph = text.split("\n\n").next().unwrap_or_default();
            let cause: Vec<&str> = paragraph.split_whitespace().skip(1).collect();
            let cause = cause.join(" ");
            return Err(CommandError::Usage(format!(
                "the agent would not start: {cause}. Its flags go last, after --"
            )));
        }
        Err(_) => {
            return Err(CommandError::Usage(
                "for the agent's flags, see unwedge run --help".into(),
            ));
        }
    };
    let given = run.connection.overrides();
    let files = [
        &given.kubeconfig,
        &given.certificate_authority,
        &given.client_key,
        &given.token_file,
    ];
    if given.context.is_some() || files.iter().any(|path| path.is_some()) {
        return Err(CommandError::Usage(
            "the patch sets the agent's credential, so its flags may not".into(),
        ));
    }
    if let Some(url) = &given.server {
        Server::parse(url, None).map_err(|error| CommandError::Usage(error.to_string()))?;
    }
    let mut settings = Settings::new(image, flags, run.policy.powers())
        .map_err(|error| CommandError::Usage(error.to_string()))?;
    if let Some(file) = &run.audit_log {
        // Any other mount could hide the image's own files, or show the agent a key.
        let directory = file.parent().filter(|path| {
            path.starts_with("/var/log")
                && path.components().count() > 3
                && !file.iter().any(|part| part == "..")
        });
        let directory = directory
            .filter(|path| !path.starts_with("/var/log/pods"))
            .and_then(Path::to_str);
        let misplaced = || {
            CommandError::Usage(
                "the audit log must be in a folder of its own under /var/log".into(),
            )
        };
        settings.audit_directory = Some(directory.ok_or_else(misplaced)?.into());
    }
    Ok(settings)
}
