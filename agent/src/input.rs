//! Reading files and streams, within limits.

use std::{io::Read, path::Path};

use base64::Engine;
use serde::de::DeserializeOwned;

/// Kubeconfigs with hundreds of clusters, and machine configs with inline manifests, stay below this.
const FILE_LIMIT: u64 = 8 << 20;

pub fn read_file(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(FILE_LIMIT + 1).read_to_end(&mut bytes));
    match read {
        Err(error) => Err(format!("cannot read {}: {error}", path.display())),
        Ok(size) if size as u64 > FILE_LIMIT => Err(format!(
            "{} is larger than {} MiB",
            path.display(),
            FILE_LIMIT >> 20
        )),
        Ok(_) => Ok(bytes),
    }
}

/// The documents of a YAML or JSON file. Errors give the place but quote no line, which may hold a key.
pub fn yaml_documents<T: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<T>, String> {
    let mut options = serde_saphyr::Options::default();
    options.with_snippet = false;
    // Counted after aliases are expanded. A kubeconfig has about 30 nodes for each cluster.
    let budget = options.budget.get_or_insert_default();
    (budget.max_nodes, budget.max_total_scalar_bytes) = (50_000, 16 << 20);
    // As kubectl does.
    options.duplicate_keys = serde_saphyr::DuplicateKeyPolicy::LastWins;
    serde_saphyr::from_multiple_with_options(&decode(bytes)?, options)
        .map_err(|error| crate::text::clip(&error.to_string(), 160))
}

/// Windows PowerShell's `>` writes UTF-16.
fn decode(bytes: &[u8]) -> Result<String, String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(
            &rest
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(unit)
                .collect::<Vec<_>>(),
        )
        .ok()
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    text.ok_or_else(|| "it is not UTF-8 or UTF-16 text".into())
}

/// Standard base64, which may be wrapped.
pub fn from_base64(text: &str) -> Option<Vec<u8>> {
    base64::engine::general_purpose::STANDARD
        .decode(text.split_ascii_whitespace().collect::<String>())
        .ok()
}

pub fn to_base64(bytes: &[u8]) -> String {
    base64::engine::general_purpose::STANDARD.encode(bytes)
}

/// Cuts a stream into lines, keeping only the first `limit` bytes of each.
pub struct Lines {
    limit: usize,
    partial: Vec<u8>,
}

impl Lines {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            partial: Vec::new(),
        }
    }

    pub fn feed(&mut self, mut chunk: &[u8], mut visit: impl FnMut(&[u8])) {
        while let Some(end) = memchr::memchr(b'\n', chunk) {
            let (line, rest) = chunk.split_at(end);
            if self.partial.is_empty() {
                visit(line.get(..self.limit).unwrap_or(line));
            } else {
                append_within(&mut self.partial, line, self.limit);
                visit(&std::mem::take(&mut self.partial));
            }
            chunk = rest.get(1..).unwrap_or_default();
        }
        append_within(&mut self.partial, chunk, self.limit);
    }
}

pub fn append_within(buffer: &mut Vec<u8>, more: &[u8], limit: usize) {
    buffer.extend_from_slice(
        more.get(..limit.saturating_sub(buffer.len()))
            .unwrap_or(more),
    );
}
