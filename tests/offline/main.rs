//! Tests that need no cluster.

mod command_line;
mod formats;
mod logs;
mod properties;
mod shipping;
mod simulation;
mod wordings;
