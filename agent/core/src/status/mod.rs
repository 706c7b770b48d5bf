//! What is so after a step, as data for the log, the metrics and `check`.

pub mod bypass;
pub mod conditions;
pub mod controllers;
pub mod finding;
pub mod network;
pub mod obstacle;
