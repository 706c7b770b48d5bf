//! All that the driver and the commands need from outside: the API, a clock, the node and a terminal.
//!
//! Waiting is not here. It goes through tokio's timers, which a test can pause.
#![expect(async_fn_in_trait, reason = "everything runs on one thread")]

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;

use unwedge_core::model::{Now, Probe, Target, Tick, Wiring};
use unwedge_kube::access::Server;
use unwedge_kube::{Api, ApiError, Request};

use crate::log::text::escape;
use crate::observe::bpf::{BpfError, Routes};
use crate::observe::evidence::Evidence;
use crate::observe::log_files::LogError;
use crate::observe::observations::Origin;

pub trait Environment: Clock + Node + Terminal + 'static {
    type Api: Api;

    fn api(&self) -> &Self::Api;
}

pub trait Clock {
    /// The wall clock is the API server's, once that has replied.
    fn now(&self) -> Now;
}

/// Makes the page of metrics as they are now.
pub type Page = Rc<dyn Fn() -> String>;

/// The machine that the process runs on.
pub trait Node {
    fn host_name(&self) -> String;

    /// When it booted, in Unix seconds.
    fn booted(&self) -> Option<i64> {
        None
    }

    async fn probe(&self, target: &Target, wiring: &Wiring) -> Probe;

    /// Only `report` does, for a webhook that has a `url`.
    async fn call_webhook(
        &self,
        server: Server,
        authority: Option<&[u8]>,
        request: &Request,
    ) -> Result<Vec<u8>, ApiError>;

    async fn routes(&self, addresses: &[SocketAddr]) -> Result<Routes, BpfError>;

    /// Picks up the API server's new log files. The error says why there is nothing to follow.
    fn scan_log(&self) -> Result<(), LogError>;

    /// The same for its audit log, if one was asked for.
    fn scan_audit_log(&self) -> Result<(), LogError>;
    /// Reads a little more of both. Returns whether there was any.
    fn read_log(&self, visit: impl FnMut(Evidence, Origin, Tick)) -> bool;

    /// Serves until that fails, and calls `listening` once it has the address.
    async fn serve_metrics(
        &self,
        address: SocketAddr,
        page: Page,
        listening: impl FnOnce(),
    ) -> io::Error;

    /// From then on the process cannot open one. Only Linux can do that.
    fn forbid_sockets(&self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Ends on SIGTERM or SIGINT.
    async fn terminated(&self) -> io::Result<()>;
}

pub trait Terminal {
    /// Writes to standard output as it is, so nothing in it may come from a cluster unescaped.
    fn write(&self, text: &str) -> io::Result<()>;

    fn write_error(&self, text: &str);

    fn is_interactive(&self) -> bool;
    fn takes_colour(&self) -> bool;

    async fn read_answer(&self) -> String;

    /// A closed output is no reason to stop half-way through a change.
    fn line(&self, text: &str) {
        let _ = self.write(&format!("{}\n", escape(text)));
    }

    fn lines(&self, lines: impl IntoIterator<Item = String>) {
        lines.into_iter().for_each(|line| self.line(&line));
    }
}
