//! All of `unwedge` that runs unattended, with `unwedge_core` and `unwedge_kube`. It cannot import the commands
//! that a person runs.
//!
//! This library is internal to `unwedge`, and may change in any release.
//!
//! The [`runtime`] fills a world with [`observe`], has the core turn it into a plan, makes the plan's writes
//! with [`apply`], and has [`log`] put it into words. It meets the outside only through an [`environment`], so
//! the same code runs on the real [`system`] and in memory. The [`issuer`] is the pod's other container.

#![deny(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::string_slice
)]
#![deny(clippy::print_stdout, clippy::print_stderr)]

pub mod apply;
pub mod environment;
pub mod issuer;
pub mod lines;
pub mod log;
pub mod observe;
pub mod permissions;
pub mod resources;
pub mod runtime;
pub mod system;
