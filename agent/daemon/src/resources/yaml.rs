//! Writing YAML.

use serde_json::Value;

pub type YamlError = serde_saphyr::ser::Error;

/// Long lines are left whole, so that a key or an expression can be found and copied.
pub fn yaml(documents: &[Value]) -> Result<String, YamlError> {
    let mut options = serde_saphyr::SerializerOptions::default();
    options.folded_wrap_chars = 1 << 20;
    serde_saphyr::to_string_multiple_with_options(documents, options)
}
