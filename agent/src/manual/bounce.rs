//! `unwedge bounce`

use std::rc::Rc;

use unwedge_daemon::environment::Environment;

use super::close::{self, Patience};
use super::command::Command;
use super::intent::bounce;
use super::intent::close::Request;
use super::intent::open::{Selection, Stopping};
use super::open::OpeningArgs;
use super::{hindrances, proposal, text as words};
use crate::args::ConnectionArgs;
use crate::exit::{CommandError, Exit, SUCCESS};
use crate::report;

#[derive(clap::Args)]
pub struct BounceArgs {
    #[command(flatten)]
    opening: OpeningArgs,
    #[command(flatten)]
    patience: Patience,
    /// Restart the pods even if it seems that new ones could not start
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

pub async fn run<E: Environment>(env: Rc<E>, args: BounceArgs) -> Exit {
    let mut command = args.opening.command(env.clone());
    let selection = select(&args.opening, &mut command).await?;
    let world = command.session.world().clone();
    let hindrances = hindrances::find(&*env, &selection, command.session.policy(), &world).await;
    if !hindrances.is_empty() && !args.force {
        return Err(CommandError::Failed(proposal::will_not_bounce(&hindrances)));
    }
    args.opening.propose(&*env, &command, &selection);
    env.lines(hindrances.iter().map(proposal::bouncing_despite));
    if args.opening.dry_run {
        return args.opening.dry_run(&*env, &mut command, selection).await;
    }
    let intent = args.opening.confirm(&*env, &command, selection).await?;
    let result = async {
        env.line(words::BOUNCE_STOPPING);
        let stopped = args.opening.carry_out(&*env, &mut command, &intent).await;
        stopped.map_err(|error| CommandError::Failed(words::bounce_failed(&error)))?;
        env.line(words::BOUNCE_STARTING);
        let request = Request::Opened(&intent.selection);
        let closing =
            close::select(&*env, &mut command, &request, Some(args.patience.timeout)).await?;
        close::close(&*env, &mut command, &closing).await?;
        env.line(words::BOUNCED);
        report::command::summarize(&*env, &mut command.session, intent.began).await;
        SUCCESS
    };
    let result = result.await;
    command.finish().await;
    result
}

async fn select<E: Environment>(
    opening: &OpeningArgs,
    command: &mut Command<E>,
) -> Result<Selection, CommandError> {
    let request = opening.request(Stopping::Nothing)?;
    command
        .session
        .survey(|policy, world| bounce::sources(&request, policy, world))
        .await?;
    bounce::select(&request, command.session.policy(), &command.session.world())
        .map_err(|error| CommandError::of_selection(&error, &command.session))
}
