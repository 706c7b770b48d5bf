//! Tests that need no cluster.

mod command_line;
mod deciding;
mod formats;
mod logs;
mod properties;
mod shipping;
mod simulation;
mod wordings;
