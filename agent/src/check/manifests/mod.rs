//! Rendered manifests, as the cluster that they would make.
//!
//! [`documents`] cuts a file into objects, and [`objects`] keeps the kinds that matter. [`engines`] deals with webhooks
//! that are registered at run time, and [`world`] fills in what every cluster has. A malformed document is an error,
//! since a gate that skips one would pass it.

mod documents;
mod engines;
mod objects;
mod rbac;
mod world;

pub use documents::ManifestError;
pub use engines::NotJudged;
pub use objects::Manifests;
pub use world::Described;
