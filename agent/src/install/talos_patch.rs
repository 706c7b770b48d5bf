//! `unwedge talos-patch`

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Parser;
use unwedge_daemon::environment::{Clock, Terminal};
use unwedge_daemon::issuer::mint::{API_PORT, Terms, mint, server};
use unwedge_kube::access::Server;
use unwedge_kube::file;
use unwedge_kube::text::rfc3339;

use super::pod::Settings;
use super::secrets;
use super::talos::{self, Dialect, Patch};
use crate::args;
use crate::exit::{CommandError, Exit, SUCCESS, print_document};
use crate::run::RunArgs;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("credential"))]
pub struct TalosPatchArgs {
    /// The image, in a registry outside the cluster
    #[arg(long, required_unless_present = "only_credential")]
    image: Option<String>,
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
    /// The API server's port on each node [default: that of the --secrets file, else 6443]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    api_port: Option<u16>,
    /// How long the minted credential lasts
    #[arg(long, value_name = "DURATION", default_value = "365d", value_parser = args::duration, requires = "secrets")]
    valid_for: Duration,
    /// From 1.14 on, print the new documents instead of the v1alpha1 fields
    #[arg(long, value_name = "VERSION", default_value = "1.12")]
    talos_version: Dialect,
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
    let configured = secrets.as_deref().and_then(talos::api_port);
    let api_port = args.api_port.or(configured).unwrap_or(API_PORT);
    let mut patch = Patch::default();
    if let Some(mut settings) = settings {
        settings.api_port = api_port;
        patch = if args.rescue {
            talos::rescue(&settings)
        } else if secrets.is_some() || args.without_credential {
            talos::install_minted(&settings, args.talos_version)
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
            env.now().unix,
            &terms,
        )
        .map_err(|why| failed(&why))?;
        heading = format!(
            "# Holds a private key with near-admin power, valid until {}. Keep it secret.\n",
            rfc3339(credential.expiry)
        );
        patch.kubeconfig = Some(credential.kubeconfig);
    }
    let body = patch
        .render(args.talos_version)
        .map_err(CommandError::failed)?;
    print_document(env, &(heading + &body))?;
    SUCCESS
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
