//! The service table, joined from Cilium's service and backend maps.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use serde::Serialize;
use unwedge_core::model::Route;
use unwedge_daemon::resources::cilium::{ANY, HOST_PORT, ServiceKey, ServiceValue, TCP};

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
            r#type: kind(master),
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

pub fn decode_key(key: &[u8]) -> Option<ServiceKey> {
    let (address, rest) = split_address(key, key.len() == 24)?;
    let &[slot_0, slot_1, protocol, scope, _, _] = rest else {
        return None;
    };
    Some(ServiceKey {
        address,
        protocol,
        scope,
        slot: u16::from_ne_bytes([slot_0, slot_1]),
    })
}

fn kind(master: &ServiceValue) -> &'static str {
    let kinds = [
        (HOST_PORT, "HostPort"),
        (0x02, "NodePort"),
        (0x20, "LoadBalancer"),
        (0x01, "ExternalIP"),
    ];
    kinds
        .iter()
        .find(|(bit, _)| master.flags & bit != 0)
        .map_or("ClusterIP", |(_, kind)| kind)
}

fn split_address(bytes: &[u8], is_v6: bool) -> Option<(SocketAddr, &[u8])> {
    let (ip, rest) = match is_v6 {
        true => bytes
            .split_first_chunk::<16>()
            .map(|(ip, rest)| (IpAddr::from(*ip), rest))?,
        false => bytes
            .split_first_chunk::<4>()
            .map(|(ip, rest)| (IpAddr::from(*ip), rest))?,
    };
    let (port, rest) = rest.split_first_chunk()?;
    Some((SocketAddr::new(ip, u16::from_be_bytes(*port)), rest))
}
