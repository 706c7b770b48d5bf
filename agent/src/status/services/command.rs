//! `unwedge services`

use std::collections::BTreeMap;

use unwedge_daemon::environment::Terminal;

use super::text;
use crate::args::MapArgs;
use crate::exit::{CommandError, Exit, SUCCESS, print_json};
use crate::output::Format;
use crate::status::services::map_dump;

#[derive(clap::Args)]
pub struct ServicesArgs {
    /// How to print
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,
    #[command(flatten)]
    maps: MapArgs,
}

pub async fn run(terminal: &impl Terminal, args: ServicesArgs) -> Exit {
    let maps = args.maps.maps();
    let read = map_dump::services(&maps).await;
    let services = read.map_err(|error| CommandError::CannotTell(error.to_string()))?;
    match args.output {
        Format::Json => print_json(terminal, &BTreeMap::from([("services", &services)]))?,
        Format::Table => terminal.lines(text::lines(&services)),
    }
    SUCCESS
}
