//! An etcd restore as it really is: the node starts empty, and the snapshot is untouched. So every endpoint,
//! pod status and Lease in it is out of date.

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::time::Instant;

use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::tools::shell;
use crate::{Lab, wait};

/// Where the node comes back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Address {
    Same,
    New,
}

impl Lab {
    /// Of the running cluster.
    pub fn snapshot(&self) -> PathBuf {
        self.note_forecasts();
        self.plane.snapshot()
    }

    /// Waits for the first failed call in the API server's log, and returns when it was made.
    pub fn first_failed_call(&self) -> Instant {
        let line = wait::some("a failed call", || self.failed_calls().into_iter().next());
        let at = OffsetDateTime::parse(line.split(' ').next().unwrap(), &Rfc3339).unwrap();
        Instant::now() - (OffsetDateTime::now_utc() - at).unsigned_abs()
    }

    /// For a cluster of one node, on IPv4. It leaves the control plane stopped, so that an agent can start first.
    pub fn recover_from(&mut self, snapshot: &Path, address: Address) {
        self.restore(snapshot);
        self.runtime.pods.forget();
        self.runtime.settings().is_wiping = true;
        wait::until("the pods to go", || !self.runtime.settings().is_wiping);
        // A real engine listens on every address of the lab.
        for lost in &self.runtime.settings().lost_addresses {
            shell(&format!("ip route replace table local unreachable {lost}"));
        }
        let host = &mut self.plane.hosts[0];
        std::fs::remove_dir_all(host.pod_logs()).unwrap();
        std::fs::create_dir(host.pod_logs()).unwrap();
        if address == Address::New {
            let IpAddr::V4(old) = host.address else {
                panic!("this lab is on IPv6")
            };
            let new = Ipv4Addr::from_bits(old.to_bits() + 256);
            shell(&format!(
                "ip addr add {new}/24 dev lo; ip addr del {old}/24 dev lo"
            ));
            host.address = new.into();
            let flag = format!("--advertise-address={new}");
            host.api_server.arguments.push(flag.into());
            self.runtime.settings().lost_addresses.insert(old.into());
        }
    }
}
