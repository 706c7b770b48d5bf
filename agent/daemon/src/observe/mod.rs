//! Reading the world. Each function reads one source once, and the driver decides how often.
//!
//! Nothing here writes. Whatever is read is bounded in size, and text that a tenant can write is kept for
//! display only.

pub mod api_services;
pub mod audit;
pub mod backend;
pub mod bpf;
pub mod cluster;
pub mod configurations;
pub mod deployments;
pub mod events;
pub mod evidence;
pub mod faults;
pub mod guard;
pub mod history;
pub mod hosts;
pub mod leaders;
pub mod listing;
pub mod log_files;
pub mod log_lines;
pub mod observations;
pub mod permissions;
mod pod_status;
pub mod pods;
pub mod probe;
pub mod rbac;
pub mod stuck;
pub mod workloads;
