//! Reads Cilium's pinned maps by running `bpftool`.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use serde::Deserialize;
use serde_json::value::RawValue;
use unwedge_core::model::Route;
use unwedge_kube::{
    subprocess::{self, Limits, Output, SubprocessError},
    text::clip,
};

use crate::resources::cilium::{self, ANY, Service, ServiceKey, ServiceValue, TCP};

const LOOKUP_LIMITS: Limits = Limits {
    time: Duration::from_secs(2),
    bytes: 64 << 10,
};
/// A full map of the default size prints 12 MB.
const DUMP_LIMITS: Limits = Limits {
    time: Duration::from_secs(20),
    bytes: 128 << 20,
};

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

#[derive(Clone, Debug)]
pub struct Maps {
    pub bpffs: PathBuf,
    pub bpftool: PathBuf,
}

impl Maps {
    /// The first of these maps that is pinned. Kernel names are cut short and ambiguous, so paths are used.
    fn pin(&self, family: u8, names: &[&str]) -> Result<Option<PathBuf>, BpfError> {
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

    fn absent(&self) -> BpfError {
        BpfError::NoMaps(self.bpffs.join("tc/globals"))
    }

    async fn run(
        &self,
        verb: &str,
        pin: &Path,
        key: &[u8],
        limits: Limits,
    ) -> Result<Output, BpfError> {
        let mut command = tokio::process::Command::new(&self.bpftool);
        command
            .args(["-j", "map", verb, "pinned"])
            .arg(pin)
            .stdin(Stdio::null())
            .stderr(Stdio::null());
        if !key.is_empty() {
            command
                .args(["key", "hex"])
                .args(key.iter().map(|byte| format!("{byte:02x}")));
        }
        Ok(subprocess::output(&mut command, limits).await?)
    }

    /// What happens to a TCP connection to this address. Lookups cost the same however full the map is.
    pub async fn route(&self, address: SocketAddr) -> Result<Route, BpfError> {
        let pin = self
            .pin(if address.is_ipv4() { 4 } else { 6 }, &["services_v2"])?
            .ok_or_else(|| self.absent())?;
        for protocol in [TCP, ANY] {
            let key = ServiceKey {
                address,
                protocol,
                scope: 0,
                slot: 0,
            };
            let master = match self.lookup(&pin, key).await? {
                Some(master) if master.has_two_scopes() => {
                    self.lookup(&pin, ServiceKey { scope: 1, ..key }).await?
                }
                other => other,
            };
            if let Some(master) = master {
                return Ok(master.route());
            }
        }
        Ok(Route::NotProgrammed)
    }

    async fn lookup(&self, pin: &Path, key: ServiceKey) -> Result<Option<ServiceValue>, BpfError> {
        read_lookup(
            &self
                .run("lookup", pin, &key.encode(), LOOKUP_LIMITS)
                .await?
                .printed,
        )
    }

    pub async fn services(&self) -> Result<Vec<Service>, BpfError> {
        // Updates are not atomic, so a slot may briefly lack its backend.
        let first = self.services_once().await?;
        if first.iter().all(|service| service.missing_backends == 0) {
            Ok(first)
        } else {
            self.services_once().await
        }
    }

    async fn services_once(&self) -> Result<Vec<Service>, BpfError> {
        let mut services: Option<Vec<Service>> = None;
        for family in [4, 6] {
            let Some(pin) = self.pin(family, &["services_v2"])? else {
                continue;
            };
            let entries = self
                .dump(&pin, |key, value| {
                    ServiceKey::decode(key).zip(ServiceValue::decode(value))
                })
                .await?;
            let pin = self.pin(family, &["backends_v3", "backends_v2"])?;
            let pin = pin.ok_or(BpfError::NoBackendMap(family))?;
            services.get_or_insert_default().extend(cilium::services(
                &entries,
                &self.dump(&pin, cilium::decode_backend).await?,
            ));
        }
        services.ok_or_else(|| self.absent())
    }

    async fn dump<K: Ord, V>(
        &self,
        pin: &Path,
        decode: Decoder<K, V>,
    ) -> Result<BTreeMap<K, V>, BpfError> {
        let Output { succeeded, printed } = self.run("dump", pin, &[], DUMP_LIMITS).await?;
        let entries = read_dump(&printed, decode)?;
        if succeeded {
            Ok(entries)
        } else {
            Err(BpfError::Incomplete(pin.to_owned()))
        }
    }
}

type Decoder<K, V> = fn(&[u8], &[u8]) -> Option<(K, V)>;

#[derive(Deserialize)]
struct Entry<'a> {
    #[serde(borrow)]
    key: &'a RawValue,
    value: &'a RawValue,
}

/// Reads `["0x0a", ...]`.
fn bytes(array: &RawValue) -> Option<Vec<u8>> {
    let texts: Vec<&str> = serde_json::from_slice(array.get().as_bytes()).ok()?;
    texts
        .iter()
        .map(|text| u8::from_str_radix(text.strip_prefix("0x")?, 16).ok())
        .collect()
}

/// A miss prints `null`; its exit code differs between versions.
pub fn read_lookup(printed: &[u8]) -> Result<Option<ServiceValue>, BpfError> {
    let entry: Option<Entry> = serde_json::from_slice(printed).map_err(|_| complaint(printed))?;
    entry
        .map(|entry| {
            bytes(entry.value)
                .and_then(|value| ServiceValue::decode(&value))
                .ok_or_else(|| complaint(printed))
        })
        .transpose()
}

/// A map removes the duplicates that a walk over a changing table yields.
pub fn read_dump<K: Ord, V>(
    printed: &[u8],
    decode: Decoder<K, V>,
) -> Result<BTreeMap<K, V>, BpfError> {
    let entries: Vec<Entry> = serde_json::from_slice(printed).map_err(|_| complaint(printed))?;
    // An entry deleted during the dump has an error object for a value.
    let present = entries
        .iter()
        .filter(|entry| !entry.value.get().starts_with('{'));
    let decoded = present.map(|entry| decode(&bytes(entry.key)?, &bytes(entry.value)?));
    decoded
        .collect::<Option<_>>()
        .ok_or(BpfError::UnknownLayout)
}

fn complaint(printed: &[u8]) -> BpfError {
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
