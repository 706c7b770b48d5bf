//! What went through an opening.
//!
//! A [`Passage`] is one write, from an audit log or from an object's own times. A [`Window`] says whether it
//! skipped a webhook: by the rules that the webhook had, the exemption and the times, since a skip leaves no
//! mark. The [`Tally`] keeps those that did, within bounds, and holds the two sources against each other.
//! [`replay`] prepares a survivor for its dry run, and reads the answer.

mod account;
mod passage;
pub mod replay;
mod tally;
mod window;

pub use account::*;
pub use passage::*;
pub use tally::{Counted, Tally};
pub use window::{Skip, Window};
