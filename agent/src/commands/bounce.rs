//! `unwedge bounce`

use std::rc::Rc;

use unwedge_core::intent::{close::Request, open::Stopping};

use super::{
    args::ConnectionArgs,
    close::{self, Patience},
    exit::{CommandError, Exit, SUCCESS},
    open::OpeningArgs,
};
use crate::{environment::Environment, render::commands as words};

#[derive(clap::Args)]
pub struct BounceArgs {
    #[command(flatten)]
    opening: OpeningArgs,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

pub async fn run<E: Environment>(env: Rc<E>, args: BounceArgs) -> Exit {
    let mut command = args.opening.command(env.clone());
    let selection = args
        .opening
        .propose(&*env, &mut command, Stopping::Backends)
        .await?;
    env.line(words::BOUNCE_PLAN);
    let intent = args.opening.confirm(&*env, selection).await?;
    let result = async {
        env.line(words::BOUNCE_STOPPING);
        let stopped = args.opening.carry_out(&*env, &mut command, &intent).await;
        stopped.map_err(|error| CommandError::Failed(words::bounce_failed(&error)))?;
        env.line(words::BOUNCE_STARTING);
        close::close(
            &*env,
            &mut command,
            &Request::Opened(&intent.selection),
            Some(args.patience.timeout),
        )
        .await?;
        env.line(words::BOUNCED);
        SUCCESS
    };
    let result = result.await;
    command.finish().await;
    result
}
