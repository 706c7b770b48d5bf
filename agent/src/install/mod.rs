//! What gets the agent onto a node: its pod, its RBAC, its credential and the Talos patch around them.

pub mod issue;
pub mod machine_config;
pub mod pod;
pub mod priority;
pub mod rbac;
pub mod secrets;
pub mod talos;
pub mod talos_patch;
