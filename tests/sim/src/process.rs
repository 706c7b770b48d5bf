//! One `unwedge` process: the real command line, on an environment that is all in memory.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;
use unwedge_kube::access::Server;

use bytes::Bytes;
use clap::Parser;
use serde_json::Value;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep, timeout_at};
use unwedge::cli::Cli;
use unwedge_core::model::{Address, Now, Probe, Target, Tick, Wiring};
use unwedge_daemon::environment::{Clock, Environment, Node, Page, Terminal};
use unwedge_daemon::observe::bpf::{BpfError, Routes};
use unwedge_daemon::observe::evidence::Evidence;
use unwedge_daemon::observe::log_files::LogError;
use unwedge_daemon::observe::log_lines::LogParser;
use unwedge_daemon::observe::observations::Origin;
use unwedge_kube::file::yaml_documents;
use unwedge_kube::{Api, ApiError, Connection, Request, Skipped, Stream};

use crate::cluster::Cluster;
use crate::objects::items;
use crate::server::{Call, Caller, status};

const LATENCY: Duration = Duration::from_millis(2);
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);

/// The rules of all roles in a manifest.
pub fn rules_in(manifest: &str) -> Vec<Value> {
    let documents = yaml_documents(manifest.as_bytes()).unwrap();
    documents
        .iter()
        .flat_map(|role| items(&role["rules"]))
        .cloned()
        .collect()
}

static SHIPPED_RULES: LazyLock<Vec<Value>> =
    LazyLock::new(|| rules_in(include_str!("../../../manifests/rbac.yaml")));

/// What becomes of one request.
pub enum Fault {
    None,
    Status(u16, &'static str),
    /// A 429 with this `Retry-After`.
    Busy(Duration),
    LoseRequest,
    LoseReply,
    /// The reply is out of date when it arrives.
    SlowReply(Duration),
    /// The request arrives this long after its sender has given up.
    Late(Duration),
    /// The request goes through, and the process dies before the reply.
    Crash,
}

type Chooser = Box<dyn FnMut(&Call) -> Fault>;

pub struct Process {
    cluster: Rc<Cluster>,
    /// `None` on a laptop.
    node: Option<usize>,
    rules: Option<Vec<Value>>,
    faults: RefCell<Chooser>,
    /// How long the person takes to say yes. `None` without a terminal.
    thinks_for: Option<Duration>,
    started: Instant,
    /// The `--hold` of an agent.
    hold: Duration,
    reads_audit_log: bool,
    parser: RefCell<LogParser>,
    /// How much of the log and of the audit log it has read.
    lines_read: [Cell<usize>; 2],
    skipped: Skipped,
    printed: RefCell<String>,
    writes: RefCell<Vec<(Duration, Call)>>,
    metrics: RefCell<Option<Page>>,
    has_crashed: Cell<bool>,
    crash: tokio::sync::Notify,
}

impl Cluster {
    /// A process on a control-plane node, with the shipped RBAC.
    pub fn on_node(self: &Rc<Self>, node: usize) -> Process {
        Process {
            node: Some(node),
            rules: Some(SHIPPED_RULES.clone()),
            ..self.on_laptop()
        }
    }

    /// An administrator's process.
    pub fn on_laptop(self: &Rc<Self>) -> Process {
        Process {
            cluster: self.clone(),
            node: None,
            rules: None,
            faults: RefCell::new(Box::new(|_| Fault::None)),
            thinks_for: None,
            started: Instant::now(),
            hold: Duration::from_secs(30),
            reads_audit_log: false,
            parser: RefCell::default(),
            lines_read: Default::default(),
            skipped: Skipped::default(),
            printed: RefCell::default(),
            writes: RefCell::default(),
            metrics: RefCell::default(),
            has_crashed: Cell::default(),
            crash: tokio::sync::Notify::new(),
        }
    }

    /// An agent on the first node.
    pub fn agent(self: &Rc<Self>, flags: &str) -> Running {
        self.on_node(0).agent(flags)
    }

    /// Runs a command from a laptop, and checks its exit code.
    pub async fn unwedge(self: &Rc<Self>, words: &str, code: u8) -> String {
        self.on_laptop().start(words).exits(code).await
    }
}

impl Process {
    pub fn with_rules(self, rules: Vec<Value>) -> Self {
        Self {
            rules: Some(rules),
            ..self
        }
    }

    pub fn with_faults(self, choose: impl FnMut(&Call) -> Fault + 'static) -> Self {
        Self {
            faults: RefCell::new(Box::new(choose)),
            ..self
        }
    }

    pub fn answering_after(self, seconds: u64) -> Self {
        Self {
            thinks_for: Some(Duration::from_secs(seconds)),
            ..self
        }
    }

    pub fn with_audit_log(self, reads_audit_log: bool) -> Self {
        Self {
            reads_audit_log,
            ..self
        }
    }

    pub fn agent(mut self, flags: &str) -> Running {
        let hold = flags.split_whitespace().find_map(|flag| {
            flag.strip_prefix("--hold=")?
                .strip_suffix('s')?
                .parse()
                .ok()
        });
        self.hold = hold.map_or(self.hold, Duration::from_secs);
        let node = self.node.unwrap() + 1;
        self.start(&format!(
            "run --node-name=cp{node} --metrics-addr=:9772 {flags}"
        ))
    }

    pub fn start(self, words: &str) -> Running {
        let backups = tempfile::tempdir().unwrap();
        let mut words: Vec<String> = format!("unwedge {words}")
            .split_whitespace()
            .map(String::from)
            .collect();
        if matches!(words[1].as_str(), "open" | "bounce") {
            words.insert(2, format!("--backup-dir={}", backups.path().display()));
        }
        let command = Cli::try_parse_from(words).unwrap().command;
        let process = Rc::new(self);
        let env = process.clone();
        let task = spawn_local(async move {
            let _backups = backups;
            tokio::select! {
                biased;
                () = env.crash.notified() => None,
                code = Box::pin(command.execute(env.clone())) => Some(code),
            }
        });
        Running { process, task }
    }

    fn caller(&self) -> Caller<'_> {
        Caller {
            node: self.node.unwrap_or(0),
            rules: self.rules.as_deref(),
        }
    }

    fn send_late(&self, request: Request, delay: Duration) {
        let cluster = self.cluster.clone();
        let node = self.caller().node;
        let boots = cluster.boots.get();
        spawn_local(async move {
            sleep(delay).await;
            if cluster.boots.get() == boots {
                let _ = cluster.serve(&Caller { node, rules: None }, &request);
            }
        });
    }
}

/// Killed when dropped.
pub struct Running {
    process: Rc<Process>,
    task: JoinHandle<Option<u8>>,
}

impl Running {
    pub fn log(&self) -> String {
        self.process.printed.borrow().clone()
    }

    /// The lines that hold this text, but for reminders.
    pub fn lines(&self, text: &str) -> Vec<String> {
        let log = self.process.printed.borrow();
        log.lines()
            .filter(|line| line.contains(text) && !line.contains("still: "))
            .map(String::from)
            .collect()
    }

    pub fn count(&self, text: &str) -> usize {
        self.lines(text).len()
    }

    pub async fn says(&self, seconds: u64, text: &str) -> f64 {
        crate::within(seconds, text, || self.count(text) > 0).await
    }

    pub fn metrics(&self) -> String {
        self.process.metrics.borrow().as_ref().unwrap()()
    }

    /// When it sent each write to a resource whose name holds this text, and to which object. Its Lease
    /// and the history count only by name.
    pub fn writes(&self, resource: &str) -> Vec<(Duration, String)> {
        let all = self.process.writes.borrow();
        let matching = all.iter().filter(|(_, call)| {
            call.resource().contains(resource)
                && (!matches!(&*call.key.resource, "leases" | "configmaps")
                    || call.key.resource == resource)
        });
        matching
            .map(|(at, call)| (*at, call.key.name.clone()))
            .collect()
    }

    pub fn has_ended(&self) -> bool {
        self.task.is_finished()
    }

    /// Returns all that it printed.
    pub async fn exits(mut self, code: u8) -> String {
        assert_eq!((&mut self.task).await.unwrap(), Some(code));
        self.log()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
        // The page refers back to the process.
        self.process.metrics.take();
        if std::thread::panicking() {
            println!("--- on {:?}\n{}", self.process.node, self.log());
        }
    }
}

pub struct Watch {
    lines: UnboundedReceiver<String>,
    ends: Instant,
}

impl Stream for Watch {
    async fn next(&mut self) -> Result<Option<Bytes>, ApiError> {
        match timeout_at(self.ends, self.lines.recv()).await {
            Ok(Some(line)) => Ok(Some(line.into())),
            Ok(None) => Err(ApiError::Broken("connection reset".into())),
            Err(_) => Ok(None),
        }
    }
}

impl Api for Process {
    type Stream = Watch;

    fn connection(&self) -> Option<Connection> {
        Some(Connection {
            server: "127.0.0.1:6443".into(),
            context: Some(("admin@lab".into(), "lab".into())),
            subject: Some((
                if self.node.is_some() {
                    "unwedge"
                } else {
                    "alice"
                }
                .into(),
                Vec::new(),
            )),
            expiry: Some(self.cluster.epoch.get() + 365 * 86_400),
            valid_from: Some(self.cluster.epoch.get()),
        })
    }

    fn skipped(&self) -> &Skipped {
        &self.skipped
    }

    fn clock_offset(&self) -> Option<i64> {
        Some(0)
    }

    async fn stream(&self, request: Request) -> Result<Watch, ApiError> {
        sleep(LATENCY).await;
        let call = Call::of(&request);
        let seconds = call.number("timeoutSeconds").unwrap_or(0) as u64;
        let lines = self.cluster.watch(&self.caller(), &call)?;
        Ok(Watch {
            lines,
            ends: Instant::now() + Duration::from_secs(seconds),
        })
    }

    async fn call(&self, request: Request) -> Result<Vec<u8>, ApiError> {
        if self.has_crashed.get() {
            std::future::pending::<()>().await;
        }
        let call = Call::of(&request);
        let fault = self.faults.borrow_mut()(&call);
        if call.is_write() && self.cluster.is_up.get() {
            self.writes
                .borrow_mut()
                .push((self.cluster.elapsed(), call.clone()));
        }
        let serve = || {
            self.cluster
                .serve_call(&self.caller(), call, &request)
                .map(String::into_bytes)
        };
        let (reply, delay) = match fault {
            Fault::None => (serve(), LATENCY),
            Fault::SlowReply(delay) => (serve(), delay),
            Fault::Status(code, message) => (Err(status(code, message)), LATENCY),
            Fault::Busy(retry_after) => (
                Err(ApiError::from_status(
                    429,
                    retry_after,
                    br#"{"message":"Too many requests"}"#,
                )),
                LATENCY,
            ),
            Fault::LoseRequest => (Err(ApiError::Timeout), CLIENT_TIMEOUT),
            Fault::LoseReply => {
                let _ = serve();
                (Err(ApiError::Broken("connection reset".into())), LATENCY)
            }
            Fault::Late(delay) => {
                self.send_late(request, CLIENT_TIMEOUT + delay);
                (Err(ApiError::Timeout), CLIENT_TIMEOUT)
            }
            Fault::Crash => {
                self.has_crashed.set(true);
                self.crash.notify_one();
                (serve(), Duration::from_secs(3600))
            }
        };
        sleep(delay).await;
        reply
    }
}

impl Environment for Process {
    type Api = Self;

    fn api(&self) -> &Self {
        self
    }
}

impl Clock for Process {
    fn now(&self) -> Now {
        let error = self
            .node
            .map_or(0, |node| self.cluster.nodes[node].clock_error.get());
        Now {
            tick: Tick(0).plus(self.started.elapsed()),
            unix: self.cluster.unix() + error,
            millis: self.cluster.elapsed().subsec_millis() as u16,
        }
    }
}

impl Node for Process {
    fn host_name(&self) -> String {
        "laptop".into()
    }

    fn booted(&self) -> Option<i64> {
        Some(self.cluster.epoch.get())
    }

    async fn probe(&self, target: &Target, wiring: &Wiring) -> Probe {
        let node = self.node.expect("a laptop must not dial a ClusterIP");
        if let Wiring::Undialable(why) = wiring {
            return Probe::Undialable(*why);
        }
        let Address::Service { namespace, .. } = &target.address else {
            return Probe::Hangs;
        };
        let backend = self.cluster.backend(namespace);
        let connects = !self.cluster.nodes[node].is_cut_off.get()
            && backend.as_ref().is_some_and(|one| one.takes_connections());
        match backend.and_then(|backend| backend.probe.borrow().clone()) {
            Some(probe) => probe,
            None if connects => Probe::Passed {
                certificate_expiry: None,
            },
            None => Probe::Failed("connection refused".into()),
        }
    }

    async fn call_webhook(
        &self,
        _: Server,
        _: Option<&[u8]>,
        _: &Request,
    ) -> Result<Vec<u8>, ApiError> {
        Err(ApiError::Timeout)
    }

    async fn routes(&self, _: &[SocketAddr]) -> Result<Routes, BpfError> {
        Err(BpfError::NoMaps("/sys/fs/bpf/tc/globals".into()))
    }

    fn scan_log(&self) -> Result<(), LogError> {
        self.node
            .map(drop)
            .ok_or_else(|| LogError::Absent("/var/log/pods".into()))
    }

    fn scan_audit_log(&self) -> Result<(), LogError> {
        Ok(())
    }

    fn read_log(&self, mut visit: impl FnMut(Evidence, Origin, Tick)) -> bool {
        let Some(node) = self.node else { return false };
        let node = &self.cluster.nodes[node];
        let logs = [&node.log, &node.audit_log]
            .into_iter()
            .zip(&self.lines_read);
        let mut has_read = false;
        for (log, lines_read) in logs.take(1 + usize::from(self.reads_audit_log)) {
            let log = log.borrow();
            for (at, line) in &log[lines_read.replace(log.len())..] {
                let at = self.now().tick.minus(at.elapsed());
                let visit = |evidence, origin, _| visit(evidence, origin, at);
                self.parser.borrow_mut().feed(line.as_bytes(), visit);
                has_read = true;
            }
        }
        has_read
    }

    async fn serve_metrics(
        &self,
        _: SocketAddr,
        page: Page,
        listening: impl FnOnce(),
    ) -> io::Error {
        self.metrics.replace(Some(page));
        listening();
        std::future::pending().await
    }

    fn forbid_sockets(&self) -> io::Result<()> {
        Ok(())
    }

    async fn terminated(&self) -> io::Result<()> {
        std::future::pending().await
    }
}

impl Terminal for Process {
    fn write(&self, text: &str) -> io::Result<()> {
        if let Some(node) = self.node {
            self.cluster
                .truth
                .hear(&self.cluster, text, &self.printed.borrow(), node, self.hold);
        }
        self.printed.borrow_mut().push_str(text);
        Ok(())
    }

    fn write_error(&self, text: &str) {
        self.printed.borrow_mut().push_str(text);
    }

    fn is_interactive(&self) -> bool {
        self.thinks_for.is_some()
    }

    fn takes_colour(&self) -> bool {
        false
    }

    async fn read_answer(&self) -> String {
        sleep(self.thinks_for.unwrap()).await;
        "y".into()
    }
}
