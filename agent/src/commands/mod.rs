//! The commands. Each parses its flags, asks if it must, drives an intent, and prints.

pub mod args;
pub mod bounce;
pub mod check;
pub mod close;
pub mod exit;
pub mod open;
pub mod run;
pub mod services;
pub mod talos_patch;
