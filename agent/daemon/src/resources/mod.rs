//! Others' formats: Kubernetes objects with their paths, and Cilium's maps. Readers and writers share these.

pub mod cilium;
pub mod configurations;
pub mod guard;
pub mod history;
pub mod lease;
pub mod objects;
pub mod yaml;
