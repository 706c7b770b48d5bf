//! From the text of manifests to their objects. Only one object at a time is held as a tree.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use serde_json::Value;
use serde_json::value::RawValue;
use unwedge_kube::text::clip;
use unwedge_kube::yaml::{self, Booleans};

use super::objects::Manifests;
use crate::inputs::{self, InputError};
use crate::json::without_nulls;

/// Of one document, which may be a list of a whole cluster. A file may hold any number.
const SIZE_LIMIT: usize = 128 << 20;
/// Of an object that is read. The API server takes less than half of this.
const OBJECT_LIMIT: usize = 8 << 20;
const DEEPEST_LIST: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error("{file}:{line}: {cause}")]
    Malformed {
        file: String,
        line: usize,
        cause: String,
    },
    #[error("there is no Kubernetes object in the input; if a program wrote it, did that fail?")]
    Empty,
    #[error("the input has more than {0} {1}; check it in parts")]
    TooMany(usize, &'static str),
}

impl Manifests {
    pub fn is_manifest(path: &Path) -> bool {
        let extension = path.extension().unwrap_or_default();
        ["yaml", "yml", "json"]
            .iter()
            .any(|known| extension.eq_ignore_ascii_case(known))
    }

    pub fn read_file(&mut self, path: &Path) -> Result<(), ManifestError> {
        let unreadable = |error| InputError(path.to_owned(), error);
        self.read(&inputs::name(path), inputs::open(path).map_err(unreadable)?)
            .map_err(unreadable)?
    }

    /// As kubectl does, it cuts at each line that starts with three dashes.
    pub fn read(&mut self, file: &str, text: impl Read) -> io::Result<Result<(), ManifestError>> {
        let (mut text, mut document, mut start) = (BufReader::new(text), Vec::new(), 1);
        let malformed = |line, cause| {
            Ok(Err(ManifestError::Malformed {
                file: file.to_owned(),
                line,
                cause,
            }))
        };
        for number in 1.. {
            let length = document.len();
            let size = text
                .by_ref()
                .take((SIZE_LIMIT + 1 - length) as u64)
                .read_until(b'\n', &mut document)?;
            if document.len() > SIZE_LIMIT {
                return malformed(
                    start,
                    format!("this document is larger than {} MiB", SIZE_LIMIT >> 20),
                );
            }
            if size > 0
                && !document
                    .get(length..)
                    .is_some_and(|line| line.starts_with(b"---"))
            {
                continue;
            }
            let next = document.split_off(length);
            if let Err(cause) = self.add_document(&String::from_utf8_lossy(&document), start) {
                return malformed(start, cause);
            }
            if size == 0 {
                break;
            }
            (document, start) = (next, number);
        }
        Ok(Ok(()))
    }

    fn add_document(&mut self, text: &str, start: usize) -> Result<(), String> {
        // As kubectl does, it takes JSON objects that follow one another, which are no YAML.
        let as_json =
            serde_json::Deserializer::from_slice(text.as_bytes()).into_iter::<&RawValue>();
        if let Ok(values) = as_json.collect::<Result<Vec<_>, _>>() {
            return values
                .iter()
                .try_for_each(|json| self.add_json(json.get(), "", 0));
        }
        // Aliases may expand it, but not without bound.
        let parse = |text: &str| {
            yaml::to_json(
                text,
                1_000_000 + text.len(),
                (32 << 20) + text.len() * 2,
                Booleans::AlsoYesAndOn,
            )
        };
        // Parsed again in its place, so that the error counts lines as the file does.
        let placed = |_| parse(&("\n".repeat(start - 1) + text));
        let documents = parse(text).or_else(placed)?;
        documents
            .iter()
            .try_for_each(|json| self.add_json(json, "", 0))
    }

    /// The items of a typed list have no kind of their own.
    fn add_json(&mut self, json: &str, inherited: &str, depth: usize) -> Result<(), String> {
        let fields: BTreeMap<String, &RawValue> =
            serde_json::from_slice(json.as_bytes()).unwrap_or_default();
        let field = |name: &str| fields.get(name).map_or("", |value| value.get());
        let text = |name: &str| serde_json::from_slice::<String>(field(name).as_bytes()).ok();
        let kind = text("kind").unwrap_or_else(|| inherited.to_owned());
        let list = if kind.ends_with("List") {
            field("items")
        } else {
            json
        };
        if let Ok(items) = serde_json::from_slice::<Vec<&RawValue>>(list.as_bytes()) {
            if depth == DEEPEST_LIST {
                return Err(format!("lists are nested more than {DEEPEST_LIST} deep"));
            }
            let kind = kind.trim_end_matches("List");
            return items
                .iter()
                .try_for_each(|item| self.add_json(item.get(), kind, depth + 1));
        }
        if kind.is_empty() && field("webhooks").starts_with('[') && fields.contains_key("metadata")
        {
            return Err("this document has webhooks, but no kind".into());
        }
        self.objects += usize::from(!kind.is_empty());
        if !Self::is_read(&kind, text("apiVersion").as_deref()) {
            return Ok(());
        }
        if json.len() > OBJECT_LIMIT {
            return Err(format!(
                "a {kind} is larger than {} MiB",
                OBJECT_LIMIT >> 20
            ));
        }
        let value: Value = serde_json::from_slice(json.as_bytes())
            .map_err(|error| format!("a {kind}: {error}"))?;
        let name = value["metadata"]["name"]
            .as_str()
            .unwrap_or("without a name")
            .to_owned();
        self.add(&kind, without_nulls(value))
            .map_err(|cause| clip(&format!("{kind} {name}: {cause}"), 400))
    }
}
