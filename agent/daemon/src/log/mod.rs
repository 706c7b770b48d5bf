//! Every sentence, table, metric and Event.
//!
//! These functions turn the core's types into text, and print nothing. No decision depends on what they
//! return. Text from a cluster is escaped as it leaves, by `Terminal::line` or by [`output::json`].

pub mod advice;
pub mod conditions;
pub mod events;
pub mod findings;
pub mod journal;
pub mod line;
pub mod metrics;
pub mod names;
pub mod problems;
pub mod steps;
pub mod story;
pub mod text;
