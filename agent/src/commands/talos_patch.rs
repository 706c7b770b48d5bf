//! `unwedge talos-patch`

use std::{path::PathBuf, time::Duration};

use clap::Parser;
use unwedge_kube::{access::Server, file, text::rfc3339};

use super::{
    args,
    exit::{CommandError, Exit, SUCCESS, print_document},
    run::RunArgs,
};
use crate::{
    deploy::{
        mint::{Authority, mint},
        pod::Settings,
        talos::{self, Dialect, Patch},
    },
    environment::{Clock, Terminal},
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("credential").required(true))]
pub struct TalosPatchArgs {
    /// The image, in a registry outside the cluster
    #[arg(long, required_unless_present = "only_credential")]
    image: Option<String>,
    /// secrets.yaml or controlplane.yaml, to mint the agent's own credential from
    #[arg(long, value_name = "FILE", group = "credential")]
    secrets: Option<PathBuf>,
    /// Borrow the API server's client certificate: no secrets, RBAC or reboot, but full power
    #[arg(long, group = "credential")]
    rescue: bool,
    /// Print only the credential, to go with a ready patch
    #[arg(long, conflicts_with_all = ["rescue", "image", "agent_flags"])]
    only_credential: bool,
    /// How long the credential lasts
    #[arg(long, value_name = "DURATION", default_value = "365d", value_parser = args::duration, conflicts_with = "rescue")]
    valid_for: Duration,
    /// From 1.14 on, print the new documents instead of the v1alpha1 fields
    #[arg(long, value_name = "VERSION", default_value = "1.12")]
    talos_version: Dialect,
    /// Flags for `unwedge run`
    #[arg(
        trailing_var_arg = true,
        allow_hyphen_values = true,
        value_name = "AGENT FLAGS"
    )]
    agent_flags: Vec<String>,
}

pub fn run(env: &(impl Clock + Terminal), args: &TalosPatchArgs) -> Exit {
    let mut patch = match &args.image {
        Some(image) if args.rescue => talos::rescue(&settings(image, &args.agent_flags)?),
        Some(image) => talos::install(&settings(image, &args.agent_flags)?, args.talos_version),
        None => Patch::default(),
    };
    let mut heading = String::new();
    if let Some(path) = &args.secrets {
        let secrets = file::read(path).map_err(CommandError::failed)?;
        let credential = Authority::read(&secrets)
            .and_then(|authority| mint(&authority, env.now().unix, args.valid_for))
            .map_err(|why| CommandError::Failed(format!("{}: {why}", path.display())))?;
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
    Settings::new(image, flags, run.policy.uncordon)
        .map_err(|error| CommandError::Usage(error.to_string()))
}
