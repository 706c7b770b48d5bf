//! Breaks admission-webhook deadlocks.
//!
//! [`observe`] fills a [`model::World`], [`decide`] turns it into a plan without I/O or a clock,
//! [`apply`] carries the plan out, and [`run`] repeats that for ever.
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
pub mod decide;
pub mod deploy;
pub mod input;
pub mod kube;
pub mod model;
pub mod observe;
pub mod report;
pub mod run;
mod subprocess;
pub mod text;
