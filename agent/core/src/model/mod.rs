//! Plain data: what is in a cluster, what we store there, and what has been observed of it.
//!
//! The observers fill a [`World`]. The core only takes the failed calls out of it. A [`Listing`] says how much
//! of each list has been read, and every observation carries its time.

mod backend;
mod cluster;
mod collections;
mod configuration;
mod deployment;
mod evidence;
mod exemption;
mod grants;
mod guard;
mod heartbeat;
mod host;
mod listing;
mod names;
mod opening;
mod pacer;
mod policy;
mod situation;
mod stored;
mod time;
mod user;
mod webhook;
mod workload;
mod world;

pub use backend::*;
pub use cluster::*;
pub use collections::*;
pub use configuration::*;
pub use deployment::*;
pub use evidence::*;
pub use exemption::*;
pub use grants::*;
pub use guard::*;
pub use heartbeat::*;
pub use host::*;
pub use listing::*;
pub use names::*;
pub use opening::*;
pub use pacer::*;
pub use policy::*;
pub use situation::*;
pub use stored::*;
pub use time::*;
pub use user::*;
pub use webhook::*;
pub use workload::*;
pub use world::*;
