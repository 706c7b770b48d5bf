//! The service table, joined from Cilium's service and backend maps.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::Serialize;
use unwedge_core::model::Route;
use unwedge_daemon::resources::cilium::{ANY, ServiceKey, ServiceValue, TCP, split_address};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Backend {
    pub address: IpAddr,
    pub port: u16,
    pub state: &'static str,
}

/// An entry of a v2 or v3 backend map.
pub fn decode_backend(key: &[u8], value: &[u8]) -> Option<(u32, Backend)> {
    let (address, rest) = split_address(value, value.len() >= 20)?;
    let (&[_, state] | &[_, state, _, _, _, _]) = rest else {
        return None;
    };
    let state = ["active", "terminating", "quarantined", "maintenance"]
        .get(usize::from(state))
        .unwrap_or(&"unknown");
    Some((
        u32::from_ne_bytes(key.try_into().ok()?),
        Backend {
            address: address.ip(),
            port: address.port(),
            state,
        },
    ))
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    pub address: IpAddr,
    pub port: u16,
    pub protocol: &'static str,
    pub r#type: &'static str,
    pub scope: &'static str,
    /// An L7 proxy takes its traffic, so having no backends is normal.
    pub proxied: bool,
    /// Those that take new connections.
    pub backends: Vec<Backend>,
    /// Slots whose backend is not in the map, as happens in the middle of an update.
    pub missing_backends: usize,
}

pub fn join(
    entries: &BTreeMap<ServiceKey, ServiceValue>,
    backends: &BTreeMap<u32, Backend>,
) -> Vec<Service> {
    // Port 0 is the wildcard entry of 1.19 and later, which never has backends.
    let masters = entries
        .iter()
        .filter(|(key, _)| key.slot == 0 && key.address.port() != 0);
    let service = |(key, master): (&ServiceKey, &ServiceValue)| {
        let slots = entries
            .range(
                *key..=ServiceKey {
                    slot: master.count,
                    ..*key
                },
            )
            .skip(1);
        let found: Vec<Backend> = slots
            .filter_map(|(_, slot)| backends.get(&slot.backend_id))
            .cloned()
            .collect();
        Service {
            address: key.address.ip(),
            port: key.address.port(),
            protocol: match key.protocol {
                ANY => "ANY",
                TCP => "TCP",
                17 => "UDP",
                132 => "SCTP",
                _ => "unknown",
            },
            r#type: master.kind(),
            scope: if key.scope == 0 {
                "external"
            } else {
                "internal"
            },
            proxied: master.route() == Route::Proxied,
            missing_backends: usize::from(master.count) - found.len(),
            backends: found,
        }
    };
    masters.map(service).collect()
}
