//! Dry runs that show whether calls to a webhook still fail.

pub mod design;
pub mod send;
pub mod tries;
