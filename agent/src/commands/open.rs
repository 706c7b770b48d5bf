//! `unwedge open`

use std::{process::ExitCode, time::Duration};

use super::{
    Exit, Stop,
    manual::{self, Writer},
    opener::{Opener, Wish},
};
use crate::{
    kube::{Client, kubeconfig::Source},
    model::World,
    report::output,
    run::clock,
    text::rfc3339,
};

/// An agent that runs sees a change well within this time.
const AGENT_ANSWER: Duration = Duration::from_secs(4);

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    wish: Wish,
    /// Scale the backend's Deployments to 0, saving their replica counts on them
    #[arg(long)]
    stop_backend: bool,
    /// With --stop-backend, stop every Deployment in the backend's namespace
    #[arg(long, requires = "stop_backend")]
    whole_namespace: bool,
    #[command(flatten)]
    source: Source,
}

pub async fn run(options: Options) -> Exit {
    let client = Client::new(options.source);
    let mut writer = Writer::new(&client);
    let stop = options.stop_backend.then_some(options.whole_namespace);
    let opener = Opener::prepare(&client, &options.wish, stop).await?;
    manual::confirm(options.wish.yes)?;
    opener.open(&mut writer).await?;
    let result = report(&opener, &client).await;
    writer.send_events().await;
    result
}

/// Says who will end the opening, and whether it has held.
async fn report(opener: &Opener<'_>, client: &Client) -> Exit {
    let began = clock::now().tick;
    let (world, agent) = loop {
        tokio::time::sleep(manual::POLL).await;
        let world = manual::read(client).await?;
        let agent = signature(&world, opener.until);
        if agent.is_some() || clock::now().since(began) >= AGENT_ANSWER {
            break (world, agent);
        }
    };
    if let Some(reverted) = opener
        .openings(&world)
        .first()
        .filter(|_| clock::now().unix < opener.until)
    {
        let next = "--stop-backend, or pause whatever manages it";
        return Err(Stop::Failed(format!(
            "the owner of {} has reverted it. Next: {next}",
            reverted.object()
        )));
    }
    let end = rfc3339(opener.until);
    output::line(&match agent {
        Some(node) => {
            format!("The agent on {node} will undo this at {end}. Sooner: unwedge close --all")
        }
        None => format!(
            "No agent has answered, so nothing will undo this at {end}. Undo it yourself: unwedge close --all"
        ),
    });
    Ok(ExitCode::SUCCESS)
}

/// The node whose agent has signed something that ends at `until`.
fn signature(world: &World, until: i64) -> Option<String> {
    let openings = world.all_configurations().flat_map(|(config, backup)| {
        let carrier = backup.map_or(config, |backup| &backup.vault);
        config
            .webhooks
            .iter()
            .filter_map(|webhook| carrier.opening(webhook))
    });
    let on_webhooks = openings
        .filter(|opening| opening.until == Some(until))
        .map(|opening| &opening.holder);
    let saved = world
        .stopped
        .iter()
        .map(|stopped| &stopped.saved)
        .filter(|saved| saved.until == until);
    on_webhooks
        .chain(saved.map(|saved| &saved.holder))
        .find(|holder| !holder.is_empty())
        .cloned()
}
