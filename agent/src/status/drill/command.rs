//! `unwedge drill`
//!
//! It makes the canary, shows that its slice is refused, and waits for an agent to open it. It then writes
//! that slice through the opening, and waits for the agent to close it. However that ends, the canary is
//! removed.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use unwedge_core::model::Holder;
use unwedge_daemon::environment::Environment;
use unwedge_daemon::observe::evidence::{Evidence, in_client_error};
use unwedge_daemon::runtime::retry::POLL;
use unwedge_kube::{Api, ApiError};

use super::canary::{Destination, webhook_name};
use super::observe::Canary;
use super::text as words;
use crate::args::{self, ConnectionArgs};
use crate::exit::{CommandError, Exit, SUCCESS};
use crate::question;
use crate::status::presence::Presence;
use crate::status::{drill, posts};

/// Every agent that runs has reported on a drill well within this time.
const AGENT_ANSWER: Duration = Duration::from_secs(4);

#[derive(clap::Args)]
pub struct DrillArgs {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// How long an agent has to open the canary and close it again
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = args::duration)]
    timeout: Duration,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

struct Drill<'a, E> {
    env: &'a E,
    webhook: String,
    destination: Destination,
    was_opened: Cell<bool>,
}

pub async fn run(env: &impl Environment, args: DrillArgs) -> Exit {
    let posts = posts::read(env.api(), env.now().unix)
        .await
        .map_err(CommandError::cannot_tell)?;
    let destination = drill::observe::destination(env.api())
        .await
        .map_err(CommandError::cannot_tell)?;
    let destination = destination.ok_or_else(|| CommandError::cannot_tell(words::NO_API))?;
    env.line(words::PROPOSAL);
    let pause = posts::pause(env.api(), env.now().unix)
        .await
        .map_err(CommandError::cannot_tell)?;
    if pause.is_some()
        || !posts
            .iter()
            .any(|post| post.presence(env.now().unix) == Presence::Armed)
    {
        env.line(words::NOBODY_ARMED);
    }
    question::confirm(env, args.yes).await?;
    let drill = Drill {
        env,
        webhook: webhook_name(env.now().unix),
        destination,
        was_opened: Cell::new(false),
    };
    let outcome = tokio::select! {
        biased;
        Ok(()) = env.terminated() => Err(CommandError::cannot_tell(words::INTERRUPTED)),
        outcome = drill.carry_out(args.timeout) => outcome,
    };
    let removal = remove(env.api()).await;
    match &removal {
        Ok(()) => env.line(words::REMOVED),
        Err(error) if outcome.is_err() => env.line(&words::not_removed(error)),
        Err(_) => {}
    }
    outcome?;
    removal.map_err(|error| CommandError::cannot_tell(words::not_removed(&error)))?;
    env.line(words::PASSED);
    SUCCESS
}

async fn remove(api: &impl Api) -> Result<(), ApiError> {
    drill::apply::remove(api).await?;
    for name in drill::observe::slices(api).await? {
        drill::apply::remove_slice(api, &name).await?;
    }
    Ok(())
}

/// Tries until there is a result, or an error that waiting will not mend.
async fn poll<T>(
    mut attempt: impl AsyncFnMut() -> Result<Option<T>, ApiError>,
) -> Result<T, ApiError> {
    loop {
        match attempt().await {
            Ok(Some(value)) => return Ok(value),
            Ok(None) => sleep(POLL.first).await,
            Err(error) if error.is_transient() => sleep(POLL.first.max(error.retry_after())).await,
            Err(error) => return Err(error),
        }
    }
}

impl<E: Environment> Drill<'_, E> {
    async fn carry_out(&self, limit: Duration) -> Result<(), CommandError> {
        let deadlock = timeout(limit, self.deadlock()).await;
        let deadlock =
            deadlock.map_err(|_| CommandError::cannot_tell(words::never_refused(limit)))?;
        deadlock.map_err(CommandError::cannot_tell)?;
        let recovery = timeout(limit, self.recovery()).await;
        self.print_evidence().await;
        let recovery = recovery
            .map_err(|_| CommandError::Failed(words::timed_out(self.was_opened.get(), limit)))?;
        recovery.map_err(CommandError::cannot_tell)
    }

    async fn deadlock(&self) -> Result<(), ApiError> {
        let api = self.env.api();
        // An earlier run may have been killed.
        remove(api).await?;
        drill::apply::create(api, &self.webhook).await?;
        poll(
            async || match drill::apply::dry_run(api, &self.destination).await {
                Err(error) if self.is_refusal(&error) => Ok(Some(())),
                other => other.map(|()| None),
            },
        )
        .await?;
        drill::apply::involve_controller(api).await
    }

    fn is_refusal(&self, error: &ApiError) -> bool {
        let evidence = in_client_error(&error.to_string());
        matches!(evidence, Some(Evidence::FailedCall { callee, .. }) if callee.webhook == self.webhook)
    }

    async fn recovery(&self) -> Result<(), ApiError> {
        let (api, began) = (self.env.api(), self.env.now().tick);
        let say = |what: &str| {
            self.env
                .line(&words::step(self.env.now().since(began), what))
        };
        say(words::STUCK);
        let opened = poll(async || {
            let Canary::Open(opening) = drill::observe::canary(api).await? else {
                return Ok(None);
            };
            let Holder::Agent(node) = &opening.holder else {
                return Ok(None);
            };
            Ok(Some(words::opened(node, opening.remedy())))
        });
        say(&opened.await?);
        self.was_opened.set(true);
        poll(async || {
            drill::apply::publish(api, &self.destination)
                .await
                .map(Some)
        })
        .await?;
        say(words::PUBLISHED);
        poll(async || {
            let canary = drill::observe::canary(api).await?;
            Ok(matches!(canary, Canary::Closed).then_some(()))
        })
        .await?;
        say(words::CLOSED);
        Ok(())
    }

    /// It only explains the outcome, so it is left out if it cannot be read.
    async fn print_evidence(&self) {
        let mut latest = Vec::new();
        let all_have_reported = poll(async || {
            let now = self.env.now().unix;
            latest = posts::read(self.env.api(), now).await?;
            let mut live = latest
                .iter()
                .filter(|post| matches!(post.presence(now), Presence::Armed | Presence::Shadow));
            Ok(live
                .all(|post| words::observation(post, &self.webhook).is_some())
                .then_some(()))
        });
        let _ = timeout(AGENT_ANSWER, all_have_reported).await;
        if !latest.is_empty() {
            self.env
                .lines(words::evidence(&latest, &self.webhook, self.env.now().unix));
        }
    }
}
