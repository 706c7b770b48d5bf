//! The Services that list a host among their addresses.

use std::net::IpAddr;

use unwedge_core::model::{Claim, Listing};
use unwedge_kube::{Api, ApiError, Request};

use super::listing;
use crate::resources::objects::Service;

/// Any Service can list an external address, so their number is bounded.
const MOST_CLAIMS: usize = 100;

pub async fn claims(api: &impl Api, host: &str) -> Result<Listing<Vec<Claim>>, ApiError> {
    let ip = host.parse::<IpAddr>().ok();
    let is_host = |listed: &String| listed == host || ip.is_some() && listed.parse().ok() == ip;
    let mut claims = Vec::new();
    let read = listing::visit(
        api,
        Request::get("/api/v1/services"),
        100,
        |service: Service| {
            let Service {
                metadata,
                spec,
                status,
            } = service;
            let is_exclusive = is_host(&spec.cluster_ip) || spec.cluster_ips.iter().any(is_host);
            let mut balanced = status.load_balancer.ingress.iter();
            let is_listed = spec.external_ips.iter().any(is_host)
                || balanced.any(|ingress| is_host(&ingress.ip) || is_host(&ingress.hostname));
            if is_listed && !is_exclusive && claims.len() >= MOST_CLAIMS {
                api.skipped().note(&format!(
                    "the Services that list {host} after the first {MOST_CLAIMS}"
                ));
                return false;
            }
            if let Ok(namespace) = metadata.namespace.parse()
                && (is_exclusive || is_listed)
            {
                claims.push(Claim {
                    namespace,
                    name: metadata.name,
                    is_exclusive,
                });
            }
            true
        },
    );
    let is_complete = read.await?;
    Ok(Listing::of(claims, is_complete))
}
