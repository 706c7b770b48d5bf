//! The layout of Cilium's service and backend maps, from 1.11 to 1.20.

use std::net::{IpAddr, SocketAddr};

use unwedge_core::model::Route;

pub const TCP: u8 = 6;
/// The only protocol in keys up to 1.16.
pub const ANY: u8 = 0;

pub const HOST_PORT: u8 = 0x08;
const L7_PROXY: u8 = 0x04;
/// Without [`HOST_PORT`] only.
const L7_DELEGATE: u8 = 0x08;
const TWO_SCOPES: u8 = 0x20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServiceKey {
    pub address: SocketAddr,
    pub protocol: u8,
    pub scope: u8,
    /// 0 is the master entry; slots from 1 point at backends.
    pub slot: u16,
}

impl ServiceKey {
    pub fn encode(&self) -> Vec<u8> {
        let ip = match self.address.ip() {
            IpAddr::V4(ip) => ip.octets().to_vec(),
            IpAddr::V6(ip) => ip.octets().to_vec(),
        };
        [
            &ip,
            &self.address.port().to_be_bytes()[..],
            &self.slot.to_ne_bytes(),
            &[self.protocol, self.scope, 0, 0],
        ]
        .concat()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ServiceValue {
    /// In a slot only. The master keeps other things here.
    pub backend_id: u32,
    pub count: u16,
    pub flags: u8,
    flags2: u8,
}

impl ServiceValue {
    pub fn decode(value: &[u8]) -> Option<Self> {
        let &[a, b, c, d, count_0, count_1, _, _, flags, flags2, _, _] = value else {
            return None;
        };
        Some(Self {
            backend_id: u32::from_ne_bytes([a, b, c, d]),
            count: u16::from_ne_bytes([count_0, count_1]),
            flags,
            flags2,
        })
    }

    pub fn has_two_scopes(&self) -> bool {
        self.flags2 & TWO_SCOPES != 0
    }

    pub fn route(&self) -> Route {
        let proxied = self.flags2 & L7_PROXY != 0
            || self.flags2 & L7_DELEGATE != 0 && self.flags & HOST_PORT == 0;
        if proxied {
            Route::Proxied
        } else {
            Route::Backends(self.count)
        }
    }
}
