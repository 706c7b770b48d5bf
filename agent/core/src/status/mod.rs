//! What is so after a step, as data for the log, the metrics and `check`.

pub mod conditions;
pub mod finding;
pub mod obstacle;
