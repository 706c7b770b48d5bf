//! `unwedge services`

use std::collections::BTreeMap;

use super::{
    args::MapArgs,
    exit::{CommandError, Exit, SUCCESS, print_document},
};
use crate::{
    environment::Terminal,
    render::{
        self,
        output::{self, Format},
    },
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
        Format::Json => {
            let json = output::pretty_json(&BTreeMap::from([("services", &services)]));
            print_document(terminal, &json.map_err(CommandError::failed)?)?;
        }
        Format::Table => terminal.lines(render::services::lines(&services)),
    }
    SUCCESS
}
