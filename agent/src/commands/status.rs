//! `unwedge status`

use unwedge_core::presence;

use super::{
    args::ConnectionArgs,
    exit::{CommandError, Exit, print_json},
};
use crate::{
    environment::Environment,
    observe::{configurations, posts},
    render::{output::Format, status},
};

#[derive(clap::Args)]
pub struct StatusArgs {
    /// How to print
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

pub async fn run(env: &impl Environment, args: StatusArgs) -> Exit {
    let posts = posts::read(env.api())
        .await
        .map_err(CommandError::cannot_tell)?;
    let now = env.now().unix;
    let pause = configurations::pause(env.api(), now)
        .await
        .map_err(CommandError::cannot_tell)?;
    match args.output {
        Format::Table => env.lines(status::lines(&posts, pause.as_ref(), now)),
        Format::Json => print_json(env, &status::json(&posts, pause.as_ref(), now))?,
    }
    Ok(u8::from(
        pause.is_some() || !presence::is_armed(&posts, now),
    ))
}
