//! `unwedge status`

use unwedge_daemon::environment::Environment;

use super::{posts, presence, text};
use crate::args::ConnectionArgs;
use crate::exit::{CommandError, Exit, print_json};
use crate::output::Format;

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
    let pause = posts::pause(env.api(), now)
        .await
        .map_err(CommandError::cannot_tell)?;
    match args.output {
        Format::Table => env.lines(text::lines(&posts, pause.as_ref(), now)),
        Format::Json => print_json(env, &text::json(&posts, pause.as_ref(), now))?,
    }
    Ok(u8::from(
        pause.is_some() || !presence::is_armed(&posts, now),
    ))
}
