//! What a process remembers between steps: an outage for each backend in trouble, and what it last saw of each
//! webhook, of the guard and of the ledger. Nothing here is needed to undo a change, so losing it can only delay.

pub mod budgets;
pub mod cluster_services;
pub mod deletions;
pub mod drill;
pub mod enforcement;
pub mod guard_track;
pub mod outages;
pub mod pause;
pub mod proof;
pub mod requeues;
pub mod revert_loop;
pub mod scale_down;
pub mod state;
pub mod streak;
pub mod track;
pub mod unlisted;
