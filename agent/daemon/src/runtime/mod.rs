//! Owns the world, and runs the core on it. The agent and the commands are the same [`Driver`].
//!
//! A pass lists the configurations, calls [`Driver::step`], and hands the plan's writes to
//! [`Driver::execute`]. [`agent`] repeats that for ever, while background tasks keep the world fresh.
//! [`command`] repeats it until nothing is awaited, reading everything afresh each time.
//!
//! No step sees configurations older than our own last write to them. No pass waits for a write that a
//! webhook can hold up. Everything runs on one thread, and every task ends with its owner.

pub mod agent;
pub mod budget;
pub mod driver;
mod heartbeat;
pub mod history_writer;
mod reporter;
pub mod retry;
mod self_test;
pub mod shared;
pub mod sources;
mod watches;
