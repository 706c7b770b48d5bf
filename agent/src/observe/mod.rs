//! Reading the world. Each module reads one source once; `run` decides how often.

pub mod backend;
pub mod bpf;
pub mod cilium;
pub mod cluster;
pub mod events;
pub mod evidence;
pub mod log_files;
pub mod log_lines;
pub mod probe;
pub mod stopped;
