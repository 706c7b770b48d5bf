//! `unwedge close`, and the second half of `bounce`.

use std::{collections::BTreeSet, rc::Rc, time::Duration};

use unwedge_core::{
    causes,
    intent::{
        Intent,
        close::{self, CloseIntent, Request},
    },
    model::{Address, Glob, Placed, Source, World},
    phase::Phase,
    policy::Policy,
    proof,
    recovery::Nudge,
};

use super::{
    args::{self, ConnectionArgs},
    exit::{CommandError, Exit, SUCCESS},
};
use crate::{
    driver::command::{Command, Unfinished},
    environment::Environment,
    observe::extras,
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
    let result = close(&*env, &mut command, &request, patience).await;
    command.finish().await;
    result
}

/// `patience` is `None` to close without waiting.
pub async fn close<E: Environment>(
    env: &E,
    command: &mut Command<E>,
    request: &Request<'_>,
    patience: Option<Duration>,
) -> Exit {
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
    let before = Before::of(&intent, &command.driver.world(), env.now().unix);
    let unproven = proof::unproven(&intent.stops, &command.driver.world());
    if intent.everything && !unproven.is_empty() {
        env.line(&format!("note: {}", conditions::unproven(&unproven)));
    }

    let pursued = command
        .pursue(&Intent::Close(intent.clone()), patience.unwrap_or_default())
        .await;
    let left_open: Vec<String> = open_webhooks(&intent, &command.driver.world())
        .map(|placed| placed.webhook.name.clone())
        .collect();
    let has_closed = match &pursued {
        Ok(()) => true,
        Err(Unfinished::TimedOut(_)) => left_open.is_empty(),
        Err(_) => false,
    };
    match before.since {
        Some(since) if has_closed => {
            tidy_up(env, command, &intent, &before.backends, since).await?
        }
        None if has_closed => env.line(words::NOTHING_TO_CLOSE),
        _ => {}
    }
    pursued.map_err(|unfinished| {
        CommandError::of_unfinished(unfinished, |pending| {
            words::gave_up_closing(pending, &left_open)
        })
    })?;
    SUCCESS
}

fn open_webhooks<'a>(
    intent: &'a CloseIntent,
    world: &'a World,
) -> impl Iterator<Item = Placed<'a>> + Clone {
    world
        .webhooks()
        .filter(|placed| placed.is_open() && intent.webhooks.contains(&placed.id()))
}

/// What there was to close.
struct Before {
    /// When the first of it began. `None` if there was nothing.
    since: Option<i64>,
    backends: BTreeSet<Address>,
}

impl Before {
    fn of(intent: &CloseIntent, world: &World, now: i64) -> Self {
        let open = open_webhooks(intent, world);
        let opened = |placed| {
            Phase::of(placed)
                .opening()
                .and_then(|opening| opening.since)
                .unwrap_or(now)
        };
        let stopped = intent.stops.iter().map(|stop| stop.since);
        Self {
            since: open.clone().map(opened).chain(stopped).min(),
            backends: open
                .map(|placed| placed.webhook.target.address.clone())
                .collect(),
        }
    }
}

/// Warns of what is still wrong, wakes controllers, and lists what may have slipped through.
async fn tidy_up<E: Environment>(
    env: &E,
    command: &mut Command<E>,
    intent: &CloseIntent,
    backends: &BTreeSet<Address>,
    since: i64,
) -> Result<(), CommandError> {
    let sources = |_: &Policy, world: &World| {
        let ties = backends
            .iter()
            .flat_map(|address| causes::ties(address, world));
        backends
            .iter()
            .cloned()
            .map(Source::Backend)
            .chain(ties)
            .collect()
    };
    command.survey(sources).await?;
    {
        let world = command.driver.world();
        let left = world
            .backups
            .iter()
            .filter(|backup| intent.configurations.contains(&backup.original.id));
        env.lines(left.map(words::not_recreated));
        let down = backends.iter().filter(|address| {
            world
                .serving(address)
                .is_some_and(|backend| backend.lacks_endpoints())
        });
        env.lines(down.map(words::still_down));
    }
    if let Err(error) = command.nudge(&Nudge::Sweep { blind: false }).await {
        env.line(&words::not_woken(&error));
    }
    env.lines(words::new_pods(
        extras::pods_created_since(env.api(), since).await,
        since,
    ));
    Ok(())
}
