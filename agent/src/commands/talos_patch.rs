//! `unwedge talos-patch`

use std::{path::PathBuf, process::ExitCode, time::Duration};

use super::{Exit, Stop};
use crate::{
    deploy::{
        mint::{Authority, mint},
        pod::Settings,
        talos::{self, Dialect, Patch},
    },
    input::read_file,
    report::output,
    run::clock,
    text::{parse_duration, rfc3339},
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("credential").required(true))]
pub struct Options {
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
    #[arg(long, value_name = "DURATION", default_value = "365d", value_parser = parse_duration, conflicts_with = "rescue")]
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

pub fn run(options: &Options) -> Exit {
    let settings = options
        .image
        .as_deref()
        .map(|image| Settings::new(image, &options.agent_flags))
        .transpose()
        .map_err(Stop::Usage)?;
    let (mut patch, mut heading) = (Patch::default(), String::new());
    if let Some(path) = &options.secrets {
        let authority = Authority::read(&read_file(path)?)
            .map_err(|why| format!("{}: {why}", path.display()))?;
        let credential = mint(&authority, clock::now().unix, options.valid_for)
            .map_err(|why| format!("{}: {why}", path.display()))?;
        heading = format!(
            "# Holds a private key with near-admin power, valid until {}. Keep it secret.\n",
            rfc3339(credential.expiry)
        );
        patch.kubeconfig = Some(credential.kubeconfig);
    }
    match settings {
        Some(settings) if options.rescue => patch = talos::rescue(&settings),
        Some(settings) => {
            patch = Patch {
                kubeconfig: patch.kubeconfig,
                ..talos::install(&settings, options.talos_version)
            }
        }
        None => {}
    }
    output::document(&(heading + &patch.render(options.talos_version)?))?;
    Ok(ExitCode::SUCCESS)
}
