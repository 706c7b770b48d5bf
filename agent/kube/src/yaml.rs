//! YAML as JSON text, which takes a twentieth of the memory of a tree.

use std::fmt;

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use crate::text::clip;

#[derive(PartialEq)]
pub enum Booleans {
    /// As Talos reads them.
    TrueAndFalse,
    /// As kubectl does.
    AlsoYesAndOn,
}

/// Each document. The limits count after aliases are expanded. An error gives the place, and quotes no line.
pub fn to_json(
    text: &str,
    nodes: usize,
    bytes: usize,
    booleans: Booleans,
) -> Result<Vec<String>, String> {
    let mut options = serde_saphyr::Options::default();
    options.with_snippet = false;
    options.strict_booleans = booleans == Booleans::TrueAndFalse;
    // As both do.
    options.legacy_octal_numbers = true;
    options.duplicate_keys = serde_saphyr::DuplicateKeyPolicy::LastWins;
    options.non_finite_float_policy = serde_saphyr::NonFiniteFloatPolicy::AsString;

    let events = nodes * 2;
    options.alias_limits.max_total_replayed_events = events;
    let budget = options.budget.get_or_insert_default();
    budget.enforce_alias_anchor_ratio = false;
    (budget.max_nodes, budget.max_events) = (nodes, events);
    (budget.max_aliases, budget.max_anchors) = (nodes, nodes);
    (budget.max_merge_keys, budget.max_total_scalar_bytes) = (nodes, bytes);
    let documents: Vec<Json> = serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| clip(&error.to_string(), 160))?;
    Ok(documents.into_iter().map(|Json(text)| text).collect())
}

/// The same as trees, for small files.
pub fn to_values(text: &str, nodes: usize, booleans: Booleans) -> Result<Vec<Value>, String> {
    let parse =
        |json: &String| serde_json::from_slice(json.as_bytes()).map_err(|error| error.to_string());
    to_json(text, nodes, 16 << 20, booleans)?
        .iter()
        .map(parse)
        .collect()
}

struct Json(String);

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(yaml: D) -> Result<Self, D::Error> {
        let mut json = Self(String::new());
        DeserializeSeed::deserialize(&mut json, yaml)?;
        Ok(json)
    }
}

impl Json {
    fn scalar<E>(&mut self, value: impl Into<Value>) -> Result<(), E> {
        self.0 += &value.into().to_string();
        Ok(())
    }

    fn close<E>(&mut self, bracket: char) -> Result<(), E> {
        if self.0.ends_with(',') {
            self.0.pop();
        }
        self.0.push(bracket);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut Json {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, yaml: D) -> Result<(), D::Error> {
        yaml.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Json {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a value that JSON can hold")
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.scalar(())
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.0.push('[');
        while items.next_element_seed(&mut *self)?.is_some() {
            self.0.push(',');
        }
        self.close(']')
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        self.0.push('{');
        while let Some(key) = fields.next_key::<String>()? {
            self.scalar(key)?;
            self.0.push(':');
            fields.next_value_seed(&mut *self)?;
            self.0.push(',');
        }
        self.close('}')
    }
}
