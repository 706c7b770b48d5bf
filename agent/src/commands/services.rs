//! `unwedge services`

use std::collections::BTreeMap;

use super::{
    args::MapArgs,
    exit::{CommandError, Exit, SUCCESS, print_json},
};
use crate::{
    environment::Terminal,
    render::{self, output::Format},
};

#[derive(clap::Args)]
pub struct ServicesArgs {
    /// How to print
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,
    #[command(flatten)]
    maps: MapArgs,
}

pub async fn run(terminal: &impl Terminal, args: ServicesArgs) -> Exit {
    let read = args.maps.maps().services().await;
    let services = read.map_err(|error| CommandError::CannotTell(error.to_string()))?;
    match args.output {
        Format::Json => print_json(terminal, &BTreeMap::from([("services", &services)]))?,
        Format::Table => terminal.lines(render::services::lines(&services)),
    }
    SUCCESS
}
