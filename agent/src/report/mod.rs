//! `unwedge history` and `unwedge report`: past openings, and what went through them.
//!
//! An [`admitted_write`] comes from an audit log or from an object's own times. A skipped call leaves no mark, so
//! the [`window`] works it out from the rules, the exemption and the times. The [`tally`] keeps the writes that
//! skipped a webhook, within bounds, and [`proof`] finds out what the webhooks make of what is left of them.

pub mod account;
pub mod admitted_write;
pub mod audit_logs;
pub mod command;
pub mod direct_review;
pub mod exemption;
pub mod history;
pub mod history_entry;
pub mod history_text;
pub mod inquiry;
pub mod lapses;
pub mod proof;
pub mod replay;
pub mod resubmission;
pub mod senders;
pub mod stretches;
pub mod tally;
pub mod text;
pub mod traces;
pub mod verdicts;
pub mod window;
