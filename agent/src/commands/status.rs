//! `unwedge status`

use unwedge_core::presence;

use super::{
    args::ConnectionArgs,
    exit::{CommandError, Exit, print_document},
};
use crate::{
    environment::Environment,
    observe::posts,
    render::{
        output::{self, Format},
        status,
    },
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
    match args.output {
        Format::Table => env.lines(status::lines(&posts, now)),
        Format::Json => {
            let document =
                output::pretty_json(&status::json(&posts, now)).map_err(CommandError::failed)?;
            print_document(env, &document)?;
        }
    }
    Ok(u8::from(!presence::is_armed(&posts, now)))
}
