//! Breaks admission-webhook deadlocks.
//!
//! This library is internal to the `unwedge` binary and its tests, and may change in any release.
//!
//! Imports run one way. [`cli`] picks one of the [`commands`], and each drives an intent through the
//! [`driver`]. The driver fills a world with [`observe`], has `unwedge_core` turn it into a plan, makes the
//! plan's writes with [`apply`], and has [`render`] put it into words. It meets the outside only through an
//! [`environment`], so the same code runs on the real [`system`] and in memory.
#![deny(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::string_slice
)]
#![deny(clippy::print_stdout, clippy::print_stderr)]

pub mod apply;
pub mod cli;
pub mod commands;
pub mod deploy;
pub mod driver;
pub mod environment;
pub mod inputs;
pub mod lines;
pub mod observe;
pub mod permissions;
pub mod render;
pub mod resources;
pub mod system;
