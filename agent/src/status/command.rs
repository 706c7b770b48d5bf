//! `unwedge status`

use super::bypasses::Bypasses;
use std::rc::Rc;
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

pub async fn run<E: Environment>(env: Rc<E>, args: StatusArgs) -> Exit {
    let posts = posts::read(env.api())
        .await
        .map_err(CommandError::cannot_tell)?;
    let now = env.now().unix;
    let pause = posts::pause(env.api(), now)
        .await
        .map_err(CommandError::cannot_tell)?;
    let bypasses = Bypasses::read(&env).await;
    match args.output {
        Format::Table => {
            let mut lines = text::lines(&posts, pause.as_ref(), now);
            lines.splice(1..1, bypasses.lines());
            env.lines(lines);
        }
        Format::Json => {
            let mut status = text::json(&posts, pause.as_ref(), now);
            bypasses.add_to(&mut status);
            print_json(&*env, &status)?
        }
    }
    Ok(u8::from(
        pause.is_some() || !presence::is_armed(&posts, now),
    ))
}
