//! Whether each webhook is failing, which needs it blocks, and with what grade.

pub mod diagnose;
pub mod facts;
pub mod full_bypass;
pub mod grading;
