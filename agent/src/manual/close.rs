//! `unwedge close`, and the second half of `bounce`.

use crate::report::lapses;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;
use unwedge_core::history::Lapse;
use unwedge_daemon::runtime::history_writer;

use unwedge_core::admission::sources;
use unwedge_core::model::{Gather, Glob, Opening, Placed, Policy, Source, WebhookId, World};
use unwedge_core::outage::outages::Outages;
use unwedge_core::outage::proof;
use unwedge_core::plan::write::Requeue;
use unwedge_daemon::environment::Environment;
use unwedge_daemon::log::conditions;

use super::command::{Command, Unfinished};
use super::intent::Intent;
use super::intent::close::{self, CloseIntent, Request};
use super::text as words;
use crate::args::{self, ConnectionArgs};
use crate::exit::{CommandError, Exit, SUCCESS};
use crate::manual::text::Reopening;
use crate::predict::predict;
use crate::{question, report};

#[derive(clap::Args)]
pub struct CloseArgs {
    /// Configurations or webhooks; * and ? are wildcards
    #[arg(required_unless_present = "all", conflicts_with = "all", value_name = "NAME", value_delimiter = ',', value_parser = args::glob)]
    names: Vec<Glob>,
    /// Undo everything that unwedge has opened or stopped
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    patience: Patience,
    /// Close without waiting for the backend
    #[arg(long)]
    force: bool,
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

impl CloseArgs {
    /// As `close --all`.
    pub fn everything(dry_run: bool) -> Self {
        Self {
            names: Vec::new(),
            all: true,
            patience: Patience {
                timeout: Duration::from_secs(300),
            },
            force: false,
            dry_run,
            connection: ConnectionArgs::default(),
        }
    }
}

#[derive(clap::Args)]
pub struct Patience {
    /// How long to wait for the backend to be ready
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = args::duration)]
    pub timeout: Duration,
}

pub async fn run<E: Environment>(env: Rc<E>, args: CloseArgs) -> Exit {
    let request = if args.all {
        Request::Everything
    } else {
        Request::Names(&args.names)
    };
    let patience = if args.force {
        None
    } else {
        Some(args.patience.timeout)
    };
    let mut command = Command::new(env.clone(), Vec::new());
    let intent = select(&*env, &mut command, &request, patience).await?;
    if args.dry_run {
        return dry_run(&*env, &mut command, &intent).await;
    }
    command.identify();
    let result = close(&*env, &mut command, &intent).await;
    if command.session.history_buffer().has_acted {
        report::command::summarize(&*env, &mut command.session, intent.began).await;
    }
    command.finish().await;
    result
}

/// `patience` is `None` to close without waiting.
pub async fn select<E: Environment>(
    env: &E,
    command: &mut Command<E>,
    request: &Request<'_>,
    patience: Option<Duration>,
) -> Result<CloseIntent, CommandError> {
    command
        .session
        .survey(|policy, world| close::sources(request, policy, world))
        .await?;
    // Otherwise a webhook could be closed on a backend that is still scaled down.
    if let Some((_, error)) = command
        .session
        .errors()
        .find(|(_, error)| error.is_transient())
    {
        return Err(CommandError::failed(error));
    }
    let selected = close::select(
        request,
        patience,
        command.session.policy(),
        &command.session.world(),
        env.now(),
    );
    let mut intent =
        selected.map_err(|error| CommandError::of_selection(&error, &command.session))?;
    let world = command.session.world().clone();
    let is_dismissed = patience.is_none()
        && intent.scale_downs.is_empty()
        && open_webhooks(&intent, &world).is_empty();
    // Closing must not depend on the history.
    for lapse in lapses::standing(env.api(), &world)
        .await
        .unwrap_or_default()
    {
        let (id, lapse) = (
            lapse.configuration.clone(),
            Lapse {
                is_dismissed,
                ..lapse
            },
        );
        if request.names_configuration(&id) || intent.scales_back(&id.name) {
            history_writer::edit(&command.session.driver.shared, |history_buffer| {
                history_buffer.adopt(&lapse, &world)
            });
            intent.lapsed.push(id);
        }
    }
    let unproven = proof::unproven(&intent.scale_downs, &command.session.world());
    if intent.everything && !unproven.is_empty() {
        env.line(&format!("note: {}", conditions::unproven(&unproven)));
    }

    Ok(intent)
}

async fn dry_run<E: Environment>(env: &E, command: &mut Command<E>, intent: &CloseIntent) -> Exit {
    let open = open_webhooks(intent, &command.session.world());
    env.lines(intent.scale_downs.iter().map(words::would_scale_back));
    env.lines(open.keys().map(|id| words::would_close(&id.name)));
    if open.is_empty() && intent.scale_downs.is_empty() {
        env.line(words::NOTHING_TO_CLOSE);
    } else if intent.scale_downs.is_empty() {
        warn_of_reopening(env, command, &open).await?;
    }
    env.line(&words::dry_run(&question::cluster(env)));
    SUCCESS
}

pub async fn close<E: Environment>(
    env: &E,
    command: &mut Command<E>,
    intent: &CloseIntent,
) -> Exit {
    let open = open_webhooks(intent, &command.session.world());
    let pursued = command
        .pursue(
            &Intent::Close(intent.clone()),
            intent.patience.unwrap_or_default(),
        )
        .await;
    let left_open: Vec<String> = open_webhooks(intent, &command.session.world())
        .into_keys()
        .map(|id| id.name)
        .collect();
    let has_closed = match &pursued {
        Ok(()) => true,
        Err(Unfinished::TimedOut(_)) => left_open.is_empty(),
        Err(_) => false,
    };
    if has_closed && open.is_empty() && intent.scale_downs.is_empty() && intent.lapsed.is_empty() {
        env.line(words::NOTHING_TO_CLOSE);
    } else if has_closed {
        warn_of_reopening(env, command, &open).await?;
        tidy_up(env, command, intent).await;
        let lapsed = intent.lapsed.iter().filter(|_| intent.patience.is_none());
        env.lines(lapsed.map(words::not_awaited));
    }
    pursued.map_err(|unfinished| {
        CommandError::of_unfinished(unfinished, |pending| {
            words::gave_up_closing(pending, &left_open)
        })
    })?;
    SUCCESS
}

/// Each with whether an agent opened it.
type Open = BTreeMap<WebhookId, bool>;

fn open_webhooks(intent: &CloseIntent, world: &World) -> Open {
    let chosen = world
        .webhooks()
        .filter(|placed| intent.webhooks.contains(&placed.id()));
    chosen
        .filter_map(|placed| Some((placed.id(), !Opening::of(placed)?.is_manual())))
        .gather()
}

async fn warn_of_reopening<E: Environment>(
    env: &E,
    command: &mut Command<E>,
    closed: &Open,
) -> Result<(), CommandError> {
    let sources = |policy: &Policy, world: &World| {
        let mut sources = BTreeSet::from([Source::Cluster]);
        for Placed { webhook, .. } in closed.keys().filter_map(|id| world.webhook(id)) {
            sources.extend(sources::basics(webhook, policy, world));
            sources.extend(sources::needs(webhook, policy, world));
        }
        sources
    };
    command.session.survey(sources).await?;
    let mut world = command.session.world().clone();
    for finding in predict(
        command.session.policy(),
        &mut world,
        Outages::default(),
        env.now(),
    ) {
        let when = closed
            .get(&finding.id)
            .and_then(|was_automatic| Reopening::of(&finding, *was_automatic, &world, env.now()));
        env.lines(when.map(|when| words::reopening(&finding.id.name, &when)));
    }
    Ok(())
}

async fn tidy_up<E: Environment>(env: &E, command: &Command<E>, intent: &CloseIntent) {
    let mut left = command.session.world().backups.clone();
    left.retain(|backup| intent.configurations.contains(&backup.original.id));
    env.lines(left.iter().map(words::not_recreated));

    if let Err(error) = command.requeue(&Requeue::Resync, false, &[]).await {
        env.line(&words::not_requeued(&error));
    }
}
