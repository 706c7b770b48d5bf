//! `unwedge pause` and `unwedge resume`

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use unwedge_core::model::Pause;
use unwedge_daemon::environment::Environment;

use super::command::Command;
use super::intent::Intent;
use super::text as words;
use crate::args::{self, ConnectionArgs, ReasonArgs};
use crate::exit::{CommandError, Exit, SUCCESS};
use crate::question;
use crate::status::posts;
use crate::status::presence::Presence;

#[derive(clap::Args)]
pub struct PauseArgs {
    /// When the agents resume by themselves
    #[arg(long = "for", value_name = "DURATION", value_parser = args::duration)]
    length: Duration,
    #[command(flatten)]
    reason: ReasonArgs,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

pub async fn pause<E: Environment>(env: Rc<E>, args: PauseArgs) -> Exit {
    if args.length.as_secs() == 0 {
        return Err(CommandError::Usage(words::TOO_SHORT.into()));
    }
    let mut command = Command::new(env.clone(), Vec::new());
    command.identify();
    command.session.survey(|_, _| BTreeSet::new()).await?;
    let now = env.now();
    let pause = Pause {
        since: now.unix,
        until: now.plus(args.length).unix,
        attribution: args.reason.by(command.user()),
    };
    store(&mut command, Some(pause.clone())).await?;
    env.line(&words::paused(&pause, &question::cluster(&*env)));

    // It only warns, so the pause stands if it cannot be read.
    let mut posts = posts::read(env.api(), now.unix)
        .await
        .inspect_err(|error| env.line(&words::agents_unread(error)))
        .unwrap_or_default();
    posts.retain(|post| post.presence(now.unix) == Presence::Unreported);
    let nodes: Vec<String> = posts.into_iter().map(|post| post.node).collect();
    if !nodes.is_empty() {
        env.line(&words::may_ignore_pause(&nodes));
    }
    SUCCESS
}

pub async fn resume<E: Environment>(env: Rc<E>) -> Exit {
    let mut command = Command::new(env.clone(), Vec::new());
    command.session.survey(|_, _| BTreeSet::new()).await?;
    let was_paused = command
        .session
        .world()
        .ledger()
        .pause_at(env.now().unix)
        .is_some();
    store(&mut command, None).await?;
    env.line(if was_paused {
        words::RESUMED
    } else {
        words::NOT_PAUSED
    });
    SUCCESS
}

async fn store<E: Environment>(
    command: &mut Command<E>,
    pause: Option<Pause>,
) -> Result<(), CommandError> {
    let pursued = command.pursue(&Intent::Pause(pause), Duration::ZERO).await;
    pursued.map_err(|unfinished| CommandError::of_unfinished(unfinished, words::gave_up))
}
