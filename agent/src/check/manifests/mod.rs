//! Rendered manifests, as the cluster that they would make.
//!
//! [`documents`] cuts a file into objects and keeps the kinds that matter. [`world`] fills in what every
//! cluster has. A malformed document is an error, since a gate that skips one would pass it.

mod documents;
mod world;

pub use documents::{ManifestError, Manifests};
