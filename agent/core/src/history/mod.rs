//! The account of past openings.
//!
//! Every process keeps a [`HistoryBuffer`] of the spans that it has seen, its own and others'. It merges them
//! into the [`History`] as read, and stores the difference if nobody has written meanwhile. Merging twice
//! changes nothing, and whoever made a change has the last word on it. So any number may write, in any order.
//!
//! No decision of a recovery reads any of this.

pub mod buffer;
mod episode;
pub mod store;

pub use buffer::{Grounds, HistoryBuffer};
pub use episode::*;
pub use store::History;
