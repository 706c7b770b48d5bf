//! `unwedge history`

use std::{collections::BTreeSet, rc::Rc};

use unwedge_core::{history::History, policy::Policy};
use unwedge_kube::ApiError;

use super::{
    args::ConnectionArgs,
    exit::{CommandError, Exit, SUCCESS, print_json},
};
use crate::{
    driver::{command::Command, historian},
    environment::Environment,
    observe,
    render::{history as words, output::Format},
};

#[derive(clap::Args)]
pub struct HistoryArgs {
    /// How to print
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

pub async fn run<E: Environment>(env: Rc<E>, args: HistoryArgs) -> Exit {
    let mut command = Command::new(env.clone(), Policy::by_hand(Vec::new()), false);
    let history = read(&*env, &mut command)
        .await
        .map_err(CommandError::cannot_tell)?;
    match args.output {
        Format::Table => env.lines(words::lines(&history)),
        Format::Json => print_json(&*env, &words::json(&history))?,
    }
    SUCCESS
}

/// With what is open now, whether or not anyone has recorded it.
pub async fn read<E: Environment>(env: &E, command: &mut Command<E>) -> Result<History, ApiError> {
    let (stored, _) = observe::history::read(env.api()).await?;
    command.survey(|_, _| BTreeSet::new()).await?;
    Ok(historian::up_to_date(
        stored,
        &command.chronicle(),
        &command.driver.world(),
        env,
    ))
}

/// What this command alone has seen.
pub fn recall<E: Environment>(env: &E, command: &Command<E>) -> History {
    historian::up_to_date(
        History::default(),
        &command.chronicle(),
        &command.driver.world(),
        env,
    )
}
