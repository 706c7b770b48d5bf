//! Real BPF maps in Cilium's layout, written through `bpftool`. It shares no code with the agent's decoder.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::api::items;
use crate::tools::{ok, run_with_input, shell, tool};

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;

/// The backends of each Service address and protocol.
pub type Table = BTreeMap<(SocketAddr, u8), Vec<SocketAddr>>;
/// By pin name and key.
type Entries = BTreeMap<(String, Vec<u8>), Vec<u8>>;

pub struct Maps {
    pub bpffs: PathBuf,
    written: Entries,
    backend_ids: BTreeMap<SocketAddr, u32>,
}

fn bpftool() -> Command {
    Command::new(tool("bpftool"))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect::<Vec<_>>()
        .join(" ")
}

fn wire(address: SocketAddr) -> Vec<u8> {
    let ip = match address.ip() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    [ip, address.port().to_be_bytes().to_vec()].concat()
}

fn name(address: SocketAddr, map: &str) -> String {
    format!("lb{}_{map}", if address.is_ipv4() { 4 } else { 6 })
}

impl Maps {
    /// A private bpffs, with no maps yet.
    pub fn mount(bpffs: &Path) -> Self {
        shell(&format!(
            "mkdir -p {0}; mount -t bpf bpf {0}; mkdir -p {0}/tc/globals",
            bpffs.display()
        ));
        Self {
            bpffs: bpffs.to_owned(),
            written: Entries::new(),
            backend_ids: BTreeMap::new(),
        }
    }

    pub fn pin(&self, name: &str) -> String {
        format!("{}/tc/globals/cilium_{name}", self.bpffs.display())
    }

    pub fn create(&self, name: &str, key: usize, value: usize) {
        self.batch([format!(
            "map create {} type hash key {key} value {value} entries 131072 name cilium_lb flags 1",
            self.pin(name)
        )]);
    }

    /// Creates the maps of a current Cilium, and makes them decide every connect() in a cgroup.
    pub fn attach(&self, cgroup: &Path) {
        let (programs, mut load) = (self.bpffs.join("programs"), bpftool());
        load.args(["prog", "loadall"])
            .arg(tool("connect.bpf.o"))
            .arg(&programs);
        for (family, size) in [(4, 12), (6, 24)] {
            for (inner, pin, key, value) in [
                ("services", "services_v2", size, 12),
                ("backends", "backends_v3", 4, size),
            ] {
                let pin = format!("lb{family}_{pin}");
                self.create(&pin, key, value);
                load.args([
                    "map",
                    "name",
                    &format!("{inner}{family}"),
                    "pinned",
                    &self.pin(&pin),
                ]);
            }
        }
        ok(&mut load);
        for hook in ["connect4", "connect6"] {
            ok(bpftool()
                .args(["cgroup", "attach"])
                .arg(cgroup)
                .args([hook, "pinned"])
                .arg(programs.join(hook))
                .arg("multi"));
        }
    }

    pub fn batch(&self, commands: impl IntoIterator<Item = String>) {
        let script: String = commands.into_iter().map(|command| command + "\n").collect();
        if !script.is_empty() {
            run_with_input(bpftool().args(["batch", "file", "-"]), script.as_bytes()).exits(0);
        }
    }

    pub fn update(&self, name: &str, key: &str, value: &str) -> String {
        format!(
            "map update pinned {} key hex {key} value hex {value}",
            self.pin(name)
        )
    }

    /// Makes the maps hold this table, with the wildcard entries of Cilium 1.19.
    pub fn program(&mut self, table: &Table) {
        let mut wanted = Entries::new();
        for (&(address, protocol), backends) in table {
            let mut put = |address: SocketAddr, protocol: u8, slot: u16, id: u32, count: u16| {
                let key = [
                    &wire(address)[..],
                    &slot.to_ne_bytes(),
                    &[protocol, 0, 0, 0],
                ]
                .concat();
                wanted.insert(
                    (name(address, "services_v2"), key),
                    [&id.to_ne_bytes()[..], &count.to_ne_bytes(), &[0; 6]].concat(),
                );
            };
            const RANDOM_ALGORITHM: u32 = 1 << 24;
            put(
                address,
                protocol,
                0,
                RANDOM_ALGORITHM,
                backends.len() as u16,
            );
            put(SocketAddr::new(address.ip(), 0), 0, 0, 0, 0);
            for (slot, backend) in (1..).zip(backends) {
                let next = self.backend_ids.len() as u32 + 1;
                put(
                    address,
                    protocol,
                    slot,
                    *self.backend_ids.entry(*backend).or_insert(next),
                    0,
                );
            }
        }
        for (backend, id) in &self.backend_ids {
            wanted.insert(
                (name(*backend, "backends_v3"), id.to_ne_bytes().to_vec()),
                [&wire(*backend)[..], &[TCP, 0, 0, 0, 0, 0]].concat(),
            );
        }
        // Backends, then slots, then masters, then deletions: a connect() never meets a hole.
        let mut changed: Vec<_> = wanted
            .iter()
            .filter(|(key, value)| self.written.get(key) != Some(value))
            .collect();
        changed.sort_by_key(|((name, key), _)| {
            (
                name.contains("services"),
                key.len() > 4 && key[key.len() - 6..][..2] == [0, 0],
            )
        });
        let updates = changed
            .into_iter()
            .map(|((name, key), value)| self.update(name, &hex(key), &hex(value)));
        let gone = self.written.keys().filter(|key| !wanted.contains_key(key));
        self.batch(updates.chain(gone.map(|(name, key)| {
            format!("map delete pinned {} key hex {}", self.pin(name), hex(key))
        })));
        self.written = wanted;
    }

    /// The backend count of a TCP Service, read back from the kernel.
    pub fn count(&self, address: SocketAddr) -> usize {
        let key = hex(&[&wire(address)[..], &[0, 0, TCP, 0, 0, 0]].concat());
        let mut lookup = bpftool();
        lookup
            .args([
                "-j",
                "map",
                "lookup",
                "pinned",
                &self.pin(&name(address, "services_v2")),
                "key",
                "hex",
            ])
            .args(key.split(' '));
        let entry = run_with_input(&mut lookup, b"").json();
        items(&entry, "/value").get(4).map_or(0, |byte| {
            usize::from_str_radix(&byte.as_str().unwrap()[2..], 16).unwrap()
        })
    }
}
