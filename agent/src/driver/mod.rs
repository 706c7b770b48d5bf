//! Owns the world, and runs the core on it. The agent and the commands are the same [`Driver`].
//!
//! A pass lists the configurations, calls [`Driver::step`], and hands the plan's writes to
//! [`Driver::execute`]. [`agent`] repeats that for ever, while background tasks keep the world fresh.
//! [`command`] repeats it until nothing is awaited, reading everything afresh each time.
//!
//! No step sees configurations older than our own last write to them. No pass waits for a write that a
//! webhook can hold up. Everything runs on one thread, and every task ends with its owner.

pub mod agent;
pub mod command;
pub mod examination;
mod executor;
mod heartbeat;
pub mod hindrances;
pub mod historian;
pub mod inquiry;
mod nudges;
mod reporter;
mod self_test;
mod shared;
mod sources;
mod trials;
mod verdicts;
mod watches;

pub use executor::Driver;
pub use sources::ReadError;
