//! Talking to the API server.

pub mod access;
mod api;
mod client;
pub mod configurations;
mod exec;
pub mod kubeconfig;
pub mod objects;
pub mod permissions;
pub mod tls;

pub use api::{Api, ApiError, MANAGER, Page, Request, collection, encode};
pub use client::{Client, Stream};
