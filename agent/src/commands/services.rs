//! `unwedge services`

use std::{collections::BTreeMap, net::SocketAddr, process::ExitCode};

use super::{Exit, Stop};
use crate::{
    observe::{bpf::Maps, cilium::Service},
    report::output::{self, Format},
};

#[derive(clap::Args)]
pub struct Options {
    /// How to print
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,
    #[command(flatten)]
    maps: Maps,
}

pub async fn run(options: Options) -> Exit {
    let services = options.maps.services().await.map_err(Stop::CannotTell)?;
    match options.output {
        Format::Json => output::pretty_json(&BTreeMap::from([("services", &services)]))?,
        Format::Table => output::table(["FRONTEND", "TYPE", "BACKENDS"], services.iter().map(row)),
    }
    Ok(ExitCode::SUCCESS)
}

fn row(service: &Service) -> [String; 3] {
    let scope = if service.scope == "internal" {
        " (internal)"
    } else {
        ""
    };
    let mut backends: Vec<String> = service
        .backends
        .iter()
        .map(|b| format!("{} ({})", SocketAddr::new(b.address, b.port), b.state))
        .collect();
    backends.extend(
        (service.missing_backends > 0)
            .then(|| format!("{} missing from the backend map", service.missing_backends)),
    );
    if backends.is_empty() {
        backends.push(if service.proxied { "L7 proxy" } else { "none" }.into());
    }
    [
        format!(
            "{}/{}{scope}",
            SocketAddr::new(service.address, service.port),
            service.protocol
        ),
        service.r#type.into(),
        backends.join(", "),
    ]
}
