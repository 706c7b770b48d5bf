//! `unwedge close`, and the second half of `bounce`.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use unwedge_core::{
    causes,
    gather::Gather,
    intent::{
        Intent,
        close::{self, CloseIntent, Request},
    },
    model::{Glob, Placed, Source, WebhookId, World},
    outage::Outages,
    phase::Phase,
    policy::Policy,
    predict::{Reopening, predict},
    proof,
    recovery::Nudges,
};

use super::{
    args::{self, ConnectionArgs},
    exit::{CommandError, Exit, SUCCESS},
    question, report,
};
use crate::{
    driver::command::{Command, Unfinished},
    environment::Environment,
    render::{commands as words, conditions},
};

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
    let mut command = Command::new(env.clone(), Policy::by_hand(Vec::new()), false);
    let intent = select(&*env, &mut command, &request, patience).await?;
    if args.dry_run {
        return rehearse(&*env, &mut command, &intent).await;
    }
    command.identify();
    let result = close(&*env, &mut command, &intent).await;
    if command.chronicle().has_acted {
        report::summarize(&*env, &mut command, intent.began).await;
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
        .survey(|policy, world| close::sources(request, policy, world))
        .await?;
    // A stop that went unseen would be closed on.
    if let Some((_, error)) = command.errors().find(|(_, error)| error.is_transient()) {
        return Err(CommandError::failed(error));
    }
    let selected = close::select(
        request,
        patience,
        command.driver.policy(),
        &command.driver.world(),
        env.now(),
    );
    let intent = selected.map_err(|error| CommandError::of_selection(&error, command))?;

    let unproven = proof::unproven(&intent.stops, &command.driver.world());
    if intent.everything && !unproven.is_empty() {
        env.line(&format!("note: {}", conditions::unproven(&unproven)));
    }

    Ok(intent)
}

async fn rehearse<E: Environment>(env: &E, command: &mut Command<E>, intent: &CloseIntent) -> Exit {
    let open = open_webhooks(intent, &command.driver.world());
    env.lines(intent.stops.iter().map(words::would_scale_back));
    env.lines(open.keys().map(|id| words::would_close(&id.name)));
    if open.is_empty() && intent.stops.is_empty() {
        env.line(words::NOTHING_TO_CLOSE);
    } else if intent.stops.is_empty() {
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
    let open = open_webhooks(intent, &command.driver.world());
    let pursued = command
        .pursue(
            &Intent::Close(intent.clone()),
            intent.patience.unwrap_or_default(),
        )
        .await;
    let left_open: Vec<String> = open_webhooks(intent, &command.driver.world())
        .into_keys()
        .map(|id| id.name)
        .collect();
    let has_closed = match &pursued {
        Ok(()) => true,
        Err(Unfinished::TimedOut(_)) => left_open.is_empty(),
        Err(_) => false,
    };
    if has_closed && open.is_empty() && intent.stops.is_empty() {
        env.line(words::NOTHING_TO_CLOSE);
    } else if has_closed {
        warn_of_reopening(env, command, &open).await?;
        tidy_up(env, command, intent).await;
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
        .filter_map(|placed| Some((placed.id(), !Phase::of(placed).opening()?.is_manual())))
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
            sources.extend(causes::basics(webhook, policy, world));
            sources.extend(causes::needs(webhook, policy, world));
        }
        sources
    };
    command.survey(sources).await?;
    let mut world = command.driver.world().clone();
    for finding in predict(
        command.driver.policy(),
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
    let mut left = command.driver.world().backups.clone();
    left.retain(|backup| intent.configurations.contains(&backup.original.id));
    env.lines(left.iter().map(words::not_recreated));
    let sweep = Nudges {
        sweep: true,
        ..Nudges::default()
    };
    if let Err(error) = command.nudge(sweep).await {
        env.line(&words::not_woken(&error));
    }
}
