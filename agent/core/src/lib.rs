//! The decisions of `unwedge`, with no I/O, clock or prose.
//!
//! This library is internal to `unwedge`, and may change in any release.
//!
//! [`step::step`] takes what has been observed, and returns a plan. The folders are its stages:
//!
//! 1. [`outage`] compares the cluster with what was last seen, and keeps the evidence against each backend.
//! 2. [`diagnosis`] says whether each webhook is failing, which needs it blocks, and with what grade. It asks
//!    [`admission`] what the API server would send to a webhook.
//! 3. [`opening`] decides what to open, close, guard, requeue or delete.
//! 4. [`reconcile`] turns the difference from the cluster into the ordered writes of a [`plan`].
//! 5. [`status`] says what is so, and [`reads`] what the next step needs.
//!
//! A person's command uses stages 1, 2 and 4, and brings its own decisions.
//!
//! The same inputs give the same plan. All that must survive a crash is in the cluster, so losing the
//! memory can only delay.
#![deny(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::string_slice
)]
#![deny(clippy::print_stdout, clippy::print_stderr)]

pub mod admission;
pub mod diagnosis;
pub mod history;
pub mod model;
pub mod opening;
pub mod outage;
pub mod plan;
pub mod reads;
pub mod reconcile;
pub mod status;
pub mod step;
pub mod timing;
