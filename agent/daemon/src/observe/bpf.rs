//! Reads Cilium's pinned maps by running `bpftool`.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::process::Command;
use unwedge_core::model::Route;
use unwedge_kube::subprocess::{self, Limits, SubprocessError};
use unwedge_kube::text::clip;

use crate::resources::cilium::{ANY, ServiceKey, ServiceValue, TCP};

const LOOKUP_LIMITS: Limits = Limits {
    time: Duration::from_secs(2),
    bytes: 64 << 10,
};
/// Each prints about 500 bytes.
const LOOKUPS_AT_ONCE: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum BpfError {
    #[error("no Cilium maps under {}", .0.display())]
    NoMaps(PathBuf),
    #[error("cannot read {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, std::io::Error),
    #[error(transparent)]
    Subprocess(#[from] SubprocessError),
    #[error("bpftool: {0}")]
    Complaint(String),
    #[error("bpftool printed something unexpected: {0:?}")]
    Unexpected(String),
    #[error("bpftool stopped part of the way through {}", .0.display())]
    Incomplete(PathBuf),
    #[error("the IPv{0} service map has no backend map of a known version")]
    NoBackendMap(u8),
    #[error("a map has a layout that no known Cilium version uses")]
    UnknownLayout,
}

pub type Routes = BTreeMap<SocketAddr, Route>;

#[derive(Clone, Debug)]
pub struct Maps {
    pub bpffs: PathBuf,
    pub bpftool: PathBuf,
}

impl Maps {
    /// The first of these maps that is pinned. Kernel names are cut short and ambiguous, so paths are used.
    pub fn pin(&self, family: u8, names: &[&str]) -> Result<Option<PathBuf>, BpfError> {
        for name in names {
            let path = self
                .bpffs
                .join(format!("tc/globals/cilium_lb{family}_{name}"));
            if path
                .try_exists()
                .map_err(|error| BpfError::Unreadable(path.clone(), error))?
            {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    pub fn absent(&self) -> BpfError {
        BpfError::NoMaps(self.bpffs.join("tc/globals"))
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.bpftool);
        command.arg("-j").stdin(Stdio::null()).stderr(Stdio::null());
        command
    }

    /// What happens to a TCP connection to each address. Lookups cost the same however full the map is.
    pub async fn routes(&self, addresses: &[SocketAddr]) -> Result<Routes, BpfError> {
        let first_key = |address: &SocketAddr| ServiceKey {
            address: *address,
            protocol: TCP,
            scope: 0,
            slot: 0,
        };
        let mut pending: VecDeque<ServiceKey> = addresses.iter().map(first_key).collect();
        let mut routes = Routes::new();
        while !pending.is_empty() {
            for found in self.look_up(pending.iter().take(LOOKUPS_AT_ONCE)).await? {
                let Some(key) = pending.pop_front() else {
                    break;
                };
                match found {
                    Some(master) if master.has_two_scopes() && key.scope == 0 => {
                        pending.push_back(ServiceKey { scope: 1, ..key })
                    }
                    Some(master) => _ = routes.insert(key.address, master.route()),
                    None if key.protocol == TCP => pending.push_back(ServiceKey {
                        protocol: ANY,
                        scope: 0,
                        ..key
                    }),
                    None => _ = routes.insert(key.address, Route::NotProgrammed),
                }
            }
        }
        Ok(routes)
    }

    /// One run of `bpftool`. It answers for at least one key, and stops at the first that is missing.
    async fn look_up(
        &self,
        keys: impl Iterator<Item = &ServiceKey>,
    ) -> Result<Vec<Option<ServiceValue>>, BpfError> {
        let mut script = String::new();
        for key in keys {
            let family = if key.address.is_ipv4() { 4 } else { 6 };
            let pin = self
                .pin(family, &["services_v2"])?
                .ok_or_else(|| self.absent())?;
            let hex: String = key
                .encode()
                .iter()
                .map(|byte| format!(" {byte:02x}"))
                .collect();
            script += &format!("map lookup pinned \"{}\" key hex{hex}\n", pin.display());
        }
        let mut command = self.command();
        command.args(["batch", "file", "-"]).stdin(Stdio::piped());
        let output = subprocess::output(&mut command, script.as_bytes(), LOOKUP_LIMITS).await?;
        read_lookups(&output.printed)
    }
}

#[derive(Deserialize)]
pub struct Entry<'a> {
    #[serde(borrow)]
    pub key: &'a RawValue,
    pub value: &'a RawValue,
}

/// Reads `["0x0a", ...]`.
pub fn bytes(array: &RawValue) -> Option<Vec<u8>> {
    let texts: Vec<&str> = serde_json::from_slice(array.get().as_bytes()).ok()?;
    texts
        .iter()
        .map(|text| u8::from_str_radix(text.strip_prefix("0x")?, 16).ok())
        .collect()
}

/// The output of a batch, which is never empty.
pub fn read_lookups(printed: &[u8]) -> Result<Vec<Option<ServiceValue>>, BpfError> {
    #[derive(Deserialize)]
    struct Step<'a> {
        #[serde(borrow)]
        output: &'a RawValue,
    }
    let steps: Vec<Step> = serde_json::from_slice(printed).unwrap_or_default();
    if steps.is_empty() {
        return Err(complaint(printed));
    }
    let outputs = steps.iter().map(|step| step.output.get().as_bytes());
    outputs.map(read_lookup).collect()
}

/// A miss prints `null`; its exit code differs between versions.
fn read_lookup(printed: &[u8]) -> Result<Option<ServiceValue>, BpfError> {
    let entry: Option<Entry> = serde_json::from_slice(printed).map_err(|_| complaint(printed))?;
    entry
        .map(|entry| {
            bytes(entry.value)
                .and_then(|value| ServiceValue::decode(&value))
                .ok_or_else(|| complaint(printed))
        })
        .transpose()
}

pub fn complaint(printed: &[u8]) -> BpfError {
    #[derive(Deserialize)]
    struct Failure {
        error: String,
    }
    match serde_json::from_slice::<Failure>(printed) {
        Ok(Failure { error }) => BpfError::Complaint(clip(&error, 200)),
        Err(_) => BpfError::Unexpected(
            String::from_utf8_lossy(printed.get(..60).unwrap_or(printed)).into(),
        ),
    }
}
