//! `unwedge drill`: a harmless deadlock around a [`canary`] webhook.

pub mod apply;
pub mod canary;
pub mod command;
pub mod observe;
pub mod text;
