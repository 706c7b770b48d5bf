//! `unwedge close`

use std::{collections::BTreeSet, process::ExitCode, time::Duration};

use super::{
    Exit, Stop,
    manual::{self, Writer},
    start_backend::{bring_back, wait_for_owners},
};
use crate::{
    apply::nudge,
    decide::{self, Action, Change, Glob, Nudge, Openings, Transition},
    kube::{
        Api, ApiError, Client, Request,
        kubeconfig::Source,
        objects::{Object, metadata_only},
    },
    model::*,
    observe::backend,
    report::output,
    run::clock,
    text::{parse_duration, parse_rfc3339, plural, rfc3339, some_of},
};

#[derive(clap::Args)]
pub struct Options {
    /// Configurations or webhooks; * and ? are wildcards
    #[arg(
        required_unless_present = "all",
        conflicts_with = "all",
        value_name = "NAME",
        value_delimiter = ','
    )]
    names: Vec<Glob>,
    /// Undo everything that unwedge has opened or stopped
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    patience: Patience,
    /// Close without waiting for the backend
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    source: Source,
}

#[derive(clap::Args)]
pub struct Patience {
    /// How long to wait for the backend to be ready
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    pub timeout: Duration,
}

pub async fn run(options: Options) -> Exit {
    let client = Client::new(options.source);
    manual::require_matches(&options.names, &manual::read(&client).await?)?;
    let names = if options.all {
        vec!["*".parse()?]
    } else {
        options.names
    };
    let mut writer = Writer::new(&client);
    let result = close(
        &mut writer,
        names,
        (!options.force).then_some(options.patience.timeout),
    )
    .await;
    writer.send_events().await;
    result
}

/// An open webhook, the configuration that it belongs to, and the object that carries its record.
struct Open<'a> {
    config: &'a Configuration,
    webhook: &'a Webhook,
    opening: Option<&'a Opening>,
}

fn open_webhooks<'a>(world: &'a World, names: &[Glob]) -> Vec<Open<'a>> {
    let live = world
        .configurations
        .iter()
        .map(|config| (config, config, false));
    let deleted = world
        .backups
        .iter()
        .map(|backup| (&backup.original, &backup.vault, true));
    let mut open = Vec::new();
    for (config, holder, is_deleted) in live.chain(deleted) {
        let is_open = |webhook: &&Webhook| is_deleted || webhook.condition().is_some();
        let named = config
            .webhooks
            .iter()
            .filter(is_open)
            .filter(|webhook| names.iter().any(|glob| glob.names(config, webhook)));
        open.extend(named.map(|webhook| Open {
            config,
            webhook,
            opening: holder.opening(webhook),
        }));
    }
    open
}

/// `patience` is `None` to close without waiting.
pub async fn close(
    writer: &mut Writer<'_>,
    mut names: Vec<Glob>,
    patience: Option<Duration>,
) -> Exit {
    let client = writer.client;
    let before = manual::read(client).await?;
    let everything = names.iter().any(|glob| glob.matches(""));
    let stopped: Vec<&Stopped> = before
        .stopped
        .iter()
        .filter(|s| everything || manual::names_stopped(&names, s))
        .collect();
    // A tenant can mark its own Deployments as stopped, so only those beside a backend may hold up a closing.
    let backend_namespaces: BTreeSet<Namespace> = before
        .all_webhooks()
        .filter_map(|(_, webhook)| webhook.target.address.namespace())
        .collect();
    let (backends, others): (Vec<&Stopped>, Vec<&Stopped>) = stopped.iter().partition(|stopped| {
        backend_namespaces
            .iter()
            .any(|name| name.as_str() == stopped.namespace)
    });
    // What was opened because a backend was stopped closes with it.
    names.extend(
        backends
            .iter()
            .flat_map(|s| &s.saved.names)
            .filter_map(|name| name.parse().ok()),
    );
    let open = open_webhooks(&before, &names);

    // An automatic opening is simply undone. One made by hand was made to get its backend back.
    let by_hand = open
        .iter()
        .filter(|open| open.opening.is_some_and(|opening| opening.until.is_some()));
    let addresses = by_hand
        .map(|open| open.webhook.target.address.clone())
        .collect();
    if let Some(awaited) = bring_back(writer, &backends, &addresses, patience).await? {
        let world = manual::read(client).await?;
        let still_open = some_of(
            open_webhooks(&world, &names)
                .iter()
                .map(|open| &open.webhook.name),
        );
        let still_open = if still_open.is_empty() {
            "nothing"
        } else {
            &still_open
        };
        let next = "fix the backend and run unwedge close again, or close now with --force";
        return Err(Stop::Failed(format!(
            "gave up waiting for {awaited}. Left open: {still_open}. Next: {next}"
        )));
    }
    // Removing a backup beside its original leaves an empty record, which the second round removes.
    for _ in 0..2 {
        writer
            .write(async |world| closings(client, world, &names).await)
            .await?;
    }
    if open.is_empty() && stopped.is_empty() {
        output::line("nothing is open or stopped");
        return Ok(ExitCode::SUCCESS);
    }
    warn_of_dead_backends(client, &open).await?;

    // A backend that deleted its own configurations on the way down is among the others.
    let awaited = match bring_back(writer, &others, &BTreeSet::new(), patience).await? {
        None => wait_for_owners(client, &stopped, patience).await,
        awaited => awaited,
    };
    if let Err(error) = nudge::perform(client, &Nudge::Everywhere { blind: false }, || false).await
    {
        output::line(&format!(
            "note: some controllers could not be woken, and will retry by themselves: {error}"
        ));
    }
    let openings = open.iter().filter_map(|open| Some(open.opening?.since));
    if let Some(since) = openings
        .chain(stopped.iter().map(|stopped| stopped.saved.since))
        .min()
    {
        list_new_pods(client, since).await?;
    }
    awaited.map_or(Ok(ExitCode::SUCCESS), |awaited| {
        Err(Stop::Failed(format!("gave up waiting for {awaited}. A backend that has not registered its webhooks enforces nothing. Next: read its log")))
    })
}

async fn closings(client: &Client, world: &World, names: &[Glob]) -> Result<Vec<Action>, Stop> {
    let open = open_webhooks(world, names);
    let changes = |config: &Configuration| -> Vec<Change> {
        let own = open.iter().filter(|open| std::ptr::eq(open.config, config));
        own.map(|open| Change {
            id: config.id(open.webhook),
            what: Transition::Closed {
                after: open.opening.map(|opening| opening.age(clock::now())),
            },
        })
        .collect()
    };
    let is_named = |config: &Configuration| {
        names.iter().any(|glob| glob.matches(&config.name)) || !changes(config).is_empty()
    };
    let mut actions = Vec::new();
    for backup in world
        .backups
        .iter()
        .filter(|backup| is_named(&backup.original))
    {
        if backup.vault.record == Stored::Newer {
            return Err(Stop::Failed(format!(
                "{} was made by a later release of unwedge; use that one",
                backup.vault.reference()
            )));
        }
        if !world.has_original(backup) && is_uninstalled(client, &backup.original).await? {
            continue;
        }
        actions.push(Action::Restore {
            backup: backup.clone(),
            openings: Openings::new(),
            changes: changes(&backup.original),
        });
    }
    for config in world
        .configurations
        .iter()
        .filter(|config| config.is_marked() && is_named(config))
    {
        let changes = changes(config);
        let mut openings = manual::present_openings(config);
        openings.retain(|name, _| !changes.iter().any(|change| change.id.name == *name));
        actions.extend(
            (!decide::is_as_wanted(config, &openings)).then(|| Action::Edit {
                config: config.clone(),
                openings,
                changes,
            }),
        );
    }
    Ok(actions)
}

async fn is_uninstalled(client: &Client, config: &Configuration) -> Result<bool, ApiError> {
    for webhook in &config.webhooks {
        if backend::read(client, &webhook.target.address).await?.wiring != Wiring::ServiceMissing {
            return Ok(false);
        }
    }
    Ok(true)
}

async fn warn_of_dead_backends(client: &Client, closed: &[Open<'_>]) -> Result<(), ApiError> {
    for backup in manual::read(client).await?.backups {
        if closed.iter().any(|open| backup.is_of(open.config)) {
            let (original, vault) = (backup.original.reference(), backup.vault.reference());
            output::line(&format!(
                "{original} was not re-created, because its Service is gone. If it was uninstalled: kubectl delete {vault}"
            ));
        }
    }
    for address in closed
        .iter()
        .map(|open| &open.webhook.target.address)
        .collect::<BTreeSet<_>>()
    {
        if backend::read(client, address).await?.lacks_endpoints() {
            output::line(&format!(
                "warning: {address} has no ready endpoints. An agent opens its webhooks again if they block vital writes"
            ));
        }
    }
    Ok(())
}

async fn list_new_pods(client: &Client, since: i64) -> Result<(), ApiError> {
    let mut pods = Vec::new();
    let listed = client.each(
        metadata_only(Request::get("/api/v1/pods")),
        250,
        |Object { metadata }| {
            let created = metadata.creation_timestamp.unwrap_or_default();
            if parse_rfc3339(&created).is_some_and(|created| created >= since) {
                pods.push(format!(
                    "  {}/{}  {created}",
                    metadata.namespace, metadata.name
                ));
            }
        },
    );
    match listed.await {
        Err(error) if error.code() == Some(403) => output::line(&format!(
            "note: cannot list the pods created meanwhile: {error}"
        )),
        listed => {
            listed?;
            output::line(&format!(
                "{} created since {} may have missed a check or a mutation",
                plural(pods.len(), "pod"),
                rfc3339(since)
            ));
            pods.iter().for_each(|pod| output::line(pod));
        }
    }
    Ok(())
}
