//! The account of past openings.
//!
//! Every process keeps a [`Chronicle`] of the spans that it has seen, its own and others'. It merges them
//! into the [`History`] as read, and stores the difference if nobody has written meanwhile. Merging twice
//! changes nothing, and whoever made a change has the last word on it. So any number may write, in any order.
//!
//! No decision of a recovery reads any of this.

mod book;
mod chronicle;
mod episode;

pub use book::History;
pub use chronicle::Chronicle;
pub use episode::*;
