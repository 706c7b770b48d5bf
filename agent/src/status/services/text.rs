//! The table of `unwedge services`.

use std::net::SocketAddr;

use super::table::Service;
use crate::output::table;

pub fn lines(services: &[Service]) -> Vec<String> {
    table(["FRONTEND", "TYPE", "BACKENDS"], services.iter().map(row))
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
