//! The real environment: the only clock, this machine, and the process's own terminal.

mod metrics;
#[cfg(target_os = "linux")]
mod sockets;

use std::cell::RefCell;
use std::io::{self, BufRead, IsTerminal, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use tokio::signal::unix::{SignalKind, signal};
use unwedge_core::model::{Now, Probe, Target, Tick, Wiring, millis};
use unwedge_kube::access::Server;
use unwedge_kube::kubeconfig::Overrides;
use unwedge_kube::{Api, ApiError, Client, Request, call_anonymously};

use crate::environment::{Clock, Environment, Node, Page, Terminal};
use crate::observe::bpf::{BpfError, Maps, Routes};
use crate::observe::evidence::Evidence;
use crate::observe::log_files::{LogError, LogFiles};
use crate::observe::observations::Origin;
use crate::observe::probe;

pub struct System {
    client: Client,
    maps: Maps,
    log: RefCell<LogFiles>,
    audit_log: Option<RefCell<LogFiles>>,
    started: Instant,
}

#[expect(clippy::disallowed_methods, reason = "this is the clock")]
impl System {
    pub fn new(
        overrides: Overrides,
        maps: Maps,
        pod_logs: PathBuf,
        audit_log: Option<PathBuf>,
    ) -> Self {
        Self {
            client: Client::new(overrides),
            maps,
            log: RefCell::new(LogFiles::new(pod_logs)),
            audit_log: audit_log.map(|path| RefCell::new(LogFiles::new(path))),
            started: Instant::now(),
        }
    }

    /// By this machine's clock, this many milliseconds later.
    fn local_time(&self, offset: i64) -> Now {
        let wall = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        let wall = millis(wall).saturating_add(offset);
        Now {
            tick: Tick(0).plus(self.started.elapsed()),
            unix: wall / 1000,
            millis: (wall % 1000).try_into().unwrap_or(0),
        }
    }

    /// The container runtime dates the lines of a log.
    fn log_time(&self) -> Now {
        self.local_time(0)
    }
}

impl Environment for System {
    type Api = Client;

    fn api(&self) -> &Client {
        &self.client
    }
}

impl Clock for System {
    fn now(&self) -> Now {
        self.local_time(self.client.clock_offset().unwrap_or(0))
    }
}

impl Node for System {
    fn host_name(&self) -> String {
        match nix::unistd::gethostname() {
            Ok(name) => name.to_string_lossy().to_ascii_lowercase(),
            Err(_) => "unnamed".into(),
        }
    }

    #[cfg(target_os = "linux")]
    fn booted(&self) -> Option<i64> {
        let uptime = nix::sys::sysinfo::sysinfo().ok()?.uptime();
        Some(self.now().unix.saturating_sub_unsigned(uptime.as_secs()))
    }

    async fn probe(&self, target: &Target, wiring: &Wiring) -> Probe {
        probe::probe(target, wiring).await
    }

    async fn call_webhook(
        &self,
        server: Server,
        authority: Option<&[u8]>,
        request: &Request,
    ) -> Result<Vec<u8>, ApiError> {
        call_anonymously(server, authority, request).await
    }

    async fn routes(&self, addresses: &[SocketAddr]) -> Result<Routes, BpfError> {
        self.maps.routes(addresses).await
    }

    fn scan_log(&self) -> Result<(), LogError> {
        self.log.borrow_mut().rescan(self.log_time())
    }

    fn scan_audit_log(&self) -> Result<(), LogError> {
        self.audit_log
            .iter()
            .try_for_each(|log| log.borrow_mut().rescan(self.log_time()))
    }

    fn read_log(&self, mut visit: impl FnMut(Evidence, Origin, Tick)) -> bool {
        let mut has_grown = false;
        for log in self.audit_log.iter().chain([&self.log]) {
            has_grown |= log.borrow_mut().read(self.log_time(), &mut visit);
        }
        has_grown
    }

    async fn serve_metrics(
        &self,
        address: SocketAddr,
        page: Page,
        listening: impl FnOnce(),
    ) -> io::Error {
        let Err(error) = metrics::serve(address, page, listening).await;
        error
    }

    #[cfg(target_os = "linux")]
    fn forbid_sockets(&self) -> io::Result<()> {
        sockets::forbid()
    }

    async fn terminated(&self) -> io::Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        tokio::select! {
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    }
}

impl Terminal for System {
    fn write(&self, text: &str) -> io::Result<()> {
        let mut stdout = io::stdout();
        stdout.write_all(text.as_bytes())?;
        stdout.flush()
    }

    fn write_error(&self, text: &str) {
        let _ = io::stderr().write_all(text.as_bytes());
    }

    fn is_interactive(&self) -> bool {
        io::stdin().is_terminal()
    }

    fn takes_colour(&self) -> bool {
        io::stdout().is_terminal()
            && anstyle_query::term_supports_color()
            && !anstyle_query::no_color()
    }

    /// It blocks, which is harmless: nothing else is under way while a person is asked.
    async fn read_answer(&self) -> String {
        let answer = io::stdin().lock().lines().next();
        answer.and_then(Result::ok).unwrap_or_default()
    }
}
