//! Reading the files that hold credentials, within limits.

use std::io::Read;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::yaml::{self, Booleans};

/// Kubeconfigs with hundreds of clusters, and machine configs with inline manifests, stay below this.
const SIZE_LIMIT: u64 = 8 << 20;

#[derive(Clone, Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: String },
    #[error("{} is larger than {} MiB", .0.display(), SIZE_LIMIT >> 20)]
    TooLarge(PathBuf),
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum YamlError {
    #[error("it is not UTF-8 or UTF-16 text")]
    NotText,
    /// It gives the place but quotes no line, which may hold a key.
    #[error("{0}")]
    Syntax(String),
    /// With what the field should be, and without what it is, which may be a key.
    #[error("a field is not {0}")]
    WrongType(String),
}

pub fn read(path: &Path) -> Result<Vec<u8>, FileError> {
    let mut bytes = Vec::new();
    let size = std::fs::File::open(path)
        .and_then(|file| file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes))
        .map_err(|error| FileError::Unreadable {
            path: path.to_owned(),
            cause: error.to_string(),
        })?;
    if size as u64 > SIZE_LIMIT {
        return Err(FileError::TooLarge(path.to_owned()));
    }
    Ok(bytes)
}

/// The documents of a YAML or JSON file.
pub fn yaml_documents(bytes: &[u8]) -> Result<Vec<Value>, YamlError> {
    // It goes by the byte order mark: Windows PowerShell's `>` writes UTF-16.
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        return Err(YamlError::NotText);
    }
    // A kubeconfig has about 30 nodes for each cluster.
    yaml::to_values(&text, 50_000, Booleans::AlsoYesAndOn).map_err(YamlError::Syntax)
}

/// Standard base64, which may be wrapped.
pub fn from_base64(text: &str) -> Option<Vec<u8>> {
    let unwrapped: String = text.split_ascii_whitespace().collect();
    STANDARD.decode(unwrapped).ok()
}

pub fn to_base64(bytes: &[u8]) -> String {
    STANDARD.encode(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_of_a_file_reads_the_same() {
        let marked = "\u{feff}name: é\r\n";
        for bytes in [
            "name: é\n".as_bytes().to_vec(),
            marked.as_bytes().to_vec(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ] {
            let documents: Vec<serde_json::Value> = yaml_documents(&bytes).unwrap();
            assert_eq!(documents, [serde_json::json!({"name": "é"})]);
        }
        let latin_1 = yaml_documents(b"name: \xe9\n");
        assert!(matches!(latin_1, Err(YamlError::NotText)));
    }
}
