//! What gets the agent onto a node: its pod, its RBAC, its credential and the Talos patch around them.

pub mod issuer;
pub mod mint;
pub mod pod;
pub mod priority;
pub mod rbac;
pub mod talos;
pub mod yaml;
