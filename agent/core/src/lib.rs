//! The decisions of `unwedge`, with no I/O, clock or prose.
//!
//! This library is internal to `unwedge`, and may change in any release.
//!
//! [`step`] takes what has been observed and an intent, and returns a plan. Its stages are:
//!
//! 1. [`memory`] compares the cluster with what it last saw. Each difference is an event. It holds an
//!    [`outage`] for each backend in trouble, with the evidence against its webhooks.
//! 2. [`diagnose`] says of each webhook whether it is failing, which needs it blocks, and with what grade.
//! 3. [`lifecycle`] gives each its next phase, and the reason.
//! 4. [`reconcile`] turns the difference from the cluster into ordered writes. `guard` holds an opening
//!    against its owner, and `restart` replaces pods that have crashed for want of what is back.
//! 5. [`recovery`], [`finding`] and [`progress`] say whom to wake, what is so, and what is awaited.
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

pub mod attempts;
pub mod blocking;
pub mod causes;
mod conditions;
pub mod contest;
mod deletions;
pub mod denials;
pub mod diagnose;
pub mod drill;
mod enforcement;
pub mod event;
pub mod examined;
mod facts;
pub mod finding;
mod foundations;
pub mod gather;
mod grading;
mod guard;
mod guard_track;
pub mod history;
pub mod intent;
pub mod ledger;
pub mod lifecycle;
pub mod memory;
pub mod model;
mod obstacle;
pub mod outage;
mod pause;
pub mod phase;
pub mod policy;
pub mod predict;
pub mod presence;
pub mod progress;
pub mod proof;
pub mod reconcile;
pub mod recovery;
pub mod renewal;
pub mod report;
mod restart;
mod situation;
mod step;
mod stops;
mod streak;
pub mod timing;
mod track;
pub mod triage;
pub mod trial;
mod uncordon;
mod watch;
mod wide;
pub mod write;

pub use situation::Situation;
pub use step::{Plan, step};
pub use streak::Health;
