//! `unwedge bounce`

use std::rc::Rc;

use unwedge_core::intent::{
    bounce,
    close::Request,
    open::{Selection, Stopping},
};

use super::{
    args::ConnectionArgs,
    close::{self, Patience},
    exit::{CommandError, Exit, SUCCESS},
    open::OpeningArgs,
    report,
};
use crate::{
    driver::{command::Command, hindrances},
    environment::Environment,
    render::{commands as words, proposal},
};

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
    let world = command.driver.world().clone();
    let hindrances = hindrances::find(&*env, &selection, command.driver.policy(), &world).await;
    if !hindrances.is_empty() && !args.force {
        return Err(CommandError::Failed(proposal::will_not_bounce(&hindrances)));
    }
    args.opening.propose(&*env, &command, &selection);
    env.lines(hindrances.iter().map(proposal::bouncing_despite));
    if args.opening.dry_run {
        return args.opening.rehearse(&*env, &mut command, selection).await;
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
        report::summarize(&*env, &mut command, intent.began).await;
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
        .survey(|policy, world| bounce::sources(&request, policy, world))
        .await?;
    bounce::select(&request, command.driver.policy(), &command.driver.world())
        .map_err(|error| CommandError::of_selection(&error, command))
}
