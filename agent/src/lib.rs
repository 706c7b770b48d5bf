//! Breaks admission-webhook deadlocks.
//!
//! This library is internal to the `unwedge` binary and its tests, and may change in any release.
//!
//! [`cli`] picks a command. `run` and `issue` only parse their flags, and hand over to `unwedge_daemon`. The
//! others are for a person, and each keeps its reads, logic and words in one folder.

#![deny(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::string_slice
)]
#![deny(clippy::print_stdout, clippy::print_stderr)]

pub mod args;
pub mod check;
pub mod cli;
pub mod discovery;
pub mod exit;
pub mod inputs;
pub mod install;
pub mod json;
pub mod manual;
pub mod output;
pub mod predict;
pub mod question;
pub mod report;
pub mod review;
pub mod run;
pub mod session;
pub mod status;
pub mod uninstall;
