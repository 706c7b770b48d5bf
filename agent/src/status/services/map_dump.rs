//! Dumps Cilium's maps whole.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use unwedge_core::model::Gather;
use unwedge_daemon::observe::bpf::{BpfError, Entry, Maps, bytes, complaint};
use unwedge_daemon::resources::cilium::ServiceValue;
use unwedge_kube::subprocess::{self, Limits, Output};

use super::table::{self, Service};

/// A full map of the default size prints 12 MB.
const DUMP_LIMITS: Limits = Limits {
    time: Duration::from_secs(20),
    bytes: 128 << 20,
};

pub async fn services(maps: &Maps) -> Result<Vec<Service>, BpfError> {
    // Updates are not atomic, so a slot may briefly lack its backend.
    let first = services_once(maps).await?;
    if first.iter().all(|service| service.missing_backends == 0) {
        Ok(first)
    } else {
        services_once(maps).await
    }
}

async fn services_once(maps: &Maps) -> Result<Vec<Service>, BpfError> {
    let mut services: Option<Vec<Service>> = None;
    for family in [4, 6] {
        let Some(pin) = maps.pin(family, &["services_v2"])? else {
            continue;
        };
        let entries = dump(maps, &pin, |key, value| {
            table::decode_key(key).zip(ServiceValue::decode(value))
        })
        .await?;
        let pin = maps.pin(family, &["backends_v3", "backends_v2"])?;
        let pin = pin.ok_or(BpfError::NoBackendMap(family))?;
        services.get_or_insert_default().extend(table::join(
            &entries,
            &dump(maps, &pin, table::decode_backend).await?,
        ));
    }
    services.ok_or_else(|| maps.absent())
}

async fn dump<K: Ord, V>(
    maps: &Maps,
    pin: &Path,
    decode: Decoder<K, V>,
) -> Result<BTreeMap<K, V>, BpfError> {
    let mut command = maps.command();
    command.args(["map", "dump", "pinned"]).arg(pin);
    let Output { succeeded, printed } = subprocess::output(&mut command, &[], DUMP_LIMITS).await?;
    let entries = read_dump(&printed, decode)?;
    if succeeded {
        Ok(entries)
    } else {
        Err(BpfError::Incomplete(pin.to_owned()))
    }
}

type Decoder<K, V> = fn(&[u8], &[u8]) -> Option<(K, V)>;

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
    let decoded: Option<Vec<_>> = decoded.collect();
    Ok(decoded.ok_or(BpfError::UnknownLayout)?.into_iter().gather())
}
