//! A small Kubernetes client: kubeconfigs, TLS and HTTP/1.1, behind the [`Api`] trait.
//!
//! This library is internal to `unwedge`, and may change in any release. It imports nothing of ours.
//!
//! A request goes through three stages. [`kubeconfig`] finds the server and the credential, again for
//! each new connection, so that a renewed file is picked up. [`tls`] checks and loads them. [`Client`]
//! sends the request and turns the reply into bytes or an [`ApiError`]. Every file, reply and subprocess
//! is bounded in size and time, no error holds a key, and a write is never sent twice.
#![deny(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::string_slice
)]
#![deny(clippy::print_stdout, clippy::print_stderr)]

pub mod access;
mod api;
mod client;
mod clock;
pub mod dns;
mod error;
mod exec;
pub mod file;
pub mod kubeconfig;
mod pages;
pub mod proxy;
mod request;
pub mod subprocess;
pub mod text;
pub mod tls;
pub mod yaml;

pub use api::{Api, Connection, Stream};
pub use client::{Client, call_anonymously};
pub use error::{ApiError, Refuser};
pub use pages::{Page, Skipped};
pub use request::{MANAGER, Request, collection, collection_under, encode, root};
