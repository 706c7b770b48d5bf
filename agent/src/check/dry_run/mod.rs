//! Dry runs that show whether calls to a webhook fail.
//!
//! [`design`] finds a request that the webhook would see, [`send`] makes it, and [`tries`] says what its outcome
//! proves.

pub mod design;
pub mod send;
pub mod tries;
