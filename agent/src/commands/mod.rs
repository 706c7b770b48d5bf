//! The commands. Each parses its flags, asks if it must, drives an intent, and prints.

pub mod args;
pub mod bounce;
pub mod check;
pub mod close;
pub mod drill;
pub mod exit;
pub mod history;
pub mod issue;
pub mod open;
pub mod pause;
mod question;
pub mod report;
pub mod run;
pub mod services;
pub mod status;
pub mod talos_patch;
