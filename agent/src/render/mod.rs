//! Every sentence, table, metric and Event.
//!
//! These functions turn the core's types into text, and print nothing. No decision depends on what they
//! return. Text from a cluster is escaped as it leaves, by `Terminal::line` or by [`output::json`].

pub mod advice;
pub mod check;
pub mod commands;
pub mod conditions;
pub mod drill;
pub mod events;
pub mod findings;
pub mod history;
pub mod issuer;
pub mod journal;
pub mod line;
pub mod metrics;
pub mod names;
pub mod output;
pub mod problems;
pub mod proposal;
pub mod report;
pub mod services;
pub mod status;
pub mod story;
pub mod text;
