//! The restore, a cold start, the runbooks, a drain and the printed fix, against a real Gatekeeper or Kyverno.
//! docs/contributing.md says how to name their binaries and manifests.

mod agreement;
mod prevention;
mod products;
mod runbooks;
mod scenarios;
mod trial;

use std::path::PathBuf;
use std::process::ExitCode;

use lab::sandbox;

use crate::products::{GATEKEEPER, KYVERNO, Product};

const PRODUCTS: [Product; 2] = [GATEKEEPER, KYVERNO];

pub struct Files {
    pub binary: PathBuf,
    pub manifests: PathBuf,
    /// Without it, the printed fix is not tried.
    pub chart: Option<PathBuf>,
}

fn main() -> ExitCode {
    let named = match named() {
        Ok(named) => named,
        Err(message) => {
            eprintln!("error: {message}");
            return ExitCode::from(2);
        }
    };
    if let Some(sandbox) = sandbox::inside() {
        let chosen = std::env::args().nth(1).unwrap();
        let (product, files) = named
            .iter()
            .find(|(product, _)| product.name == chosen)
            .unwrap();
        scenarios::run(&sandbox, product, files);
        return ExitCode::SUCCESS;
    }
    let failures = named
        .iter()
        .filter(|(product, _)| !passes(product.name))
        .count();
    if failures == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

fn passes(name: &'static str) -> bool {
    // A lab's directory is named after its thread.
    let thread = std::thread::Builder::new().name(format!("engines.{name}"));
    let run = move || {
        sandbox::run_self(&[name.into()], |command| {
            command.status().unwrap().success()
        })
    };
    let has_passed = thread.spawn(run).unwrap().join().unwrap();
    if !has_passed {
        eprintln!("error: {name} failed; the logs are in target/lab/engines.{name}");
    }
    has_passed
}

fn named() -> Result<Vec<(&'static Product, Files)>, String> {
    let mut named = Vec::new();
    for product in &PRODUCTS {
        let prefix = product.name.to_uppercase();
        match (
            path(&format!("{prefix}_BIN"))?,
            path(&format!("{prefix}_MANIFESTS"))?,
        ) {
            (Some(binary), Some(manifests)) => {
                let chart = path(&format!("{prefix}_CHART"))?;
                named.push((
                    product,
                    Files {
                        binary,
                        manifests,
                        chart,
                    },
                ))
            }
            (None, None) => {}
            _ => return Err(format!("set both {prefix}_BIN and {prefix}_MANIFESTS")),
        }
    }
    if named.is_empty() {
        return Err(
            "set GATEKEEPER_BIN and GATEKEEPER_MANIFESTS, or KYVERNO_BIN and KYVERNO_MANIFESTS"
                .into(),
        );
    }
    Ok(named)
}

fn path(variable: &str) -> Result<Option<PathBuf>, String> {
    let Some(value) = std::env::var_os(variable) else {
        return Ok(None);
    };
    let path = std::fs::canonicalize(&value);
    path.map(Some)
        .map_err(|error| format!("{variable}: {}: {error}", value.display()))
}
