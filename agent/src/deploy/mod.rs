//! What gets the agent onto a node: its pod, its RBAC, its credential and the Talos patch around them.

pub mod mint;
pub mod pod;
pub mod rbac;
pub mod talos;

use serde_json::Value;

/// Long lines are left whole, so that a key or an expression can be found and copied.
pub fn yaml(documents: &[Value]) -> Result<String, String> {
    let mut options = serde_saphyr::SerializerOptions::default();
    options.folded_wrap_chars = 1 << 20;
    serde_saphyr::to_string_multiple_with_options(documents, options)
        .map_err(|error| error.to_string())
}
