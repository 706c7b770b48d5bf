//! Backends that are ready, and cannot be reached. Several of those point at the network, not at each of them.

use super::finding::Finding;
use crate::model::{Address, Fault, Probe};

/// Empty unless they are in several namespaces, since one product may have several Services.
pub fn unreachable<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> Vec<&'a Finding> {
    let found: Vec<&Finding> = findings
        .into_iter()
        .filter(|one| is_unreachable(one))
        .collect();
    let are_apart = found
        .windows(2)
        .any(|two| two[0].namespace != two[1].namespace);
    if are_apart { found } else { Vec::new() }
}

pub fn backends(findings: &[&Finding]) -> Vec<Address> {
    let mut backends = Vec::new();
    for finding in findings {
        if !backends.contains(&finding.backend) {
            backends.push(finding.backend.clone());
        }
    }
    backends
}

fn is_unreachable(finding: &Finding) -> bool {
    let has_no_connection = match finding.probe {
        Some(Probe::Passed { .. } | Probe::WantsClientCertificate) => false,
        Some(Probe::Failed(_)) if finding.fault.is_none() => true,
        _ => matches!(
            finding.fault,
            Some(Fault::NoRoute | Fault::NotListening | Fault::Hang)
        ),
    };
    has_no_connection
        && finding.state.is_trouble()
        && finding.namespace.is_some()
        && finding.trouble.is_none()
        && finding.deadlock().is_none()
}
