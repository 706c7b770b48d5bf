//! `unwedge services`: this node's BPF service table.

pub mod command;
pub mod map_dump;
pub mod table;
pub mod text;
