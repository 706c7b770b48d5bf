//! The simulated policy engine: an admission webhook that denies what is labelled as forbidden, and on
//! the path `/inject` adds a label to what asks for it. On `/status/CODE` it answers as a web server would.

use std::cell::Cell;
use std::io::Write;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::api::{Api, text};
use crate::container::{Image, Running};
use crate::http::{Listener, Request, listen, respond, serve_tls};
use crate::kubelet::{has_label, is_running};
use crate::pki::Pair;
use crate::wait::{Repeating, every};

pub const PORT: u16 = 9443;
/// Pods with this label run the engine of their namespace.
pub const LABEL: &str = "lab/engine";
pub const FORBIDDEN: &str = "pods labelled forbidden are not allowed";
pub const BROKEN: &str = "internal error: failed to load the policy context";

const RETRY: Duration = Duration::from_millis(500);

pub type Condition = Arc<dyn Fn() -> bool + Send + Sync>;
/// Repeated every 10 ms while a container runs. It exits at the first false.
pub type Work = Box<dyn FnMut() -> bool + Send>;

#[derive(Clone)]
pub struct Engine {
    pub namespace: String,
    pub service: String,
    pub ca: Pair,
    /// The label of its pods.
    pub label: &'static str,
    behaviour: Arc<Mutex<Behaviour>>,
}

pub struct Behaviour {
    pub tls: Arc<rustls::ServerConfig>,
    /// Its pods stay ready, but nothing listens.
    pub crashed: bool,
    /// It accepts connections and says nothing.
    pub hangs: bool,
    /// It denies every pod with an internal error, until a pod of its own starts.
    pub broken: bool,
    /// How long a container takes before it listens.
    pub start_up: Duration,
    /// Makes the work of each container.
    pub work: Option<Arc<dyn Fn() -> Work + Send + Sync>>,
    /// What a container keeps trying before it listens.
    pub starts_if: Condition,
    /// It answers 500 unless this holds.
    pub works_if: Condition,
    pub on_stop: Arc<dyn Fn() + Send + Sync>,
    /// Connections that ended without a call. The API server may dial at any time, but keeps what it has dialled.
    pub probes: usize,
    /// The path of each call.
    pub calls: Vec<String>,
}

impl Engine {
    pub fn new(namespace: &str, service: &str) -> Self {
        let ca = Pair::authority(service, 3650);
        let behaviour = Behaviour {
            tls: ca
                .server(&[&format!("{service}.{namespace}.svc"), "10.5.0.200"], 365)
                .tls(None),
            crashed: false,
            hangs: false,
            broken: false,
            start_up: Duration::ZERO,
            work: None,
            starts_if: Arc::new(|| true),
            works_if: Arc::new(|| true),
            on_stop: Arc::new(|| ()),
            probes: 0,
            calls: Vec::new(),
        };
        Self {
            namespace: namespace.into(),
            service: service.into(),
            ca,
            label: LABEL,
            behaviour: Arc::new(Mutex::new(behaviour)),
        }
    }

    /// Stands for any other program, in the pods with this label.
    pub fn in_pods(namespace: &str, label: &'static str) -> Self {
        let mut engine = Self::new(namespace, "none");
        engine.label = label;
        engine
    }

    /// Each container tries this once as it starts.
    pub fn exits_unless(&self, succeeds: impl Fn() -> bool + Clone + Send + Sync + 'static) {
        self.behaviour().work = Some(Arc::new(move || {
            let (succeeds, mut has_succeeded) = (succeeds.clone(), false);
            Box::new(move || {
                has_succeeded = has_succeeded || succeeds();
                has_succeeded
            })
        }));
    }

    /// Its Service, as `NAMESPACE/NAME`.
    pub fn name(&self) -> String {
        format!("{}/{}", self.namespace, self.service)
    }

    pub fn behaviour(&self) -> MutexGuard<'_, Behaviour> {
        self.behaviour.lock().unwrap()
    }

    /// A serving certificate that expires in `days`.
    pub fn certificate(&self, days: i64) -> Pair {
        self.ca
            .server(&[&format!("{}.{}.svc", self.service, self.namespace)], days)
    }

    pub fn listen(&self, address: SocketAddr) -> Listener {
        let engine = self.clone();
        listen(address, move |tcp| engine.serve(tcp))
    }

    fn serve(&self, mut tcp: TcpStream) {
        let (tls, hangs) = {
            let behaviour = self.behaviour();
            (behaviour.tls.clone(), behaviour.hangs)
        };
        let has_called = Cell::new(false);
        match hangs {
            true => _ = std::io::copy(&mut tcp, &mut std::io::sink()),
            false => serve_tls(tcp, tls, |request, stream| {
                has_called.set(true);
                self.review(request, stream)
            }),
        }
        self.behaviour().probes += usize::from(!has_called.get());
    }

    fn review(&self, request: &Request, stream: &mut dyn Write) -> std::io::Result<()> {
        let (works_if, broken) = {
            let mut behaviour = self.behaviour();
            behaviour
                .calls
                .push(request.path.split('?').next().unwrap().to_owned());
            (behaviour.works_if.clone(), behaviour.broken)
        };
        if !works_if() {
            return respond(stream, 500, "", b"not synced");
        }
        if let Some(code) = request.path.strip_prefix("/status/") {
            return respond(stream, code[..3].parse().unwrap(), "", b"<html>");
        }
        let review: Value = serde_json::from_slice(&request.body)?;
        let asked = &review["request"];
        let labels = &asked["object"]["metadata"]["labels"];
        // A user's name as its value forbids that user alone.
        let is_forbidden = labels["forbidden"].as_str().is_some_and(|whom| {
            whom.strip_prefix("for-")
                .is_none_or(|user| asked["userInfo"]["username"] == user)
        });
        let denial = match text(asked, "/resource/resource") {
            "pods" if broken => Some(BROKEN.to_owned()),
            "pods" if is_forbidden => Some(FORBIDDEN.to_owned()),
            _ if is_forbidden => Some(format!("not allowed to hold {}", asked["object"]["data"])),
            _ => None,
        };
        let mut response = json!({"uid": asked["uid"], "allowed": denial.is_none(), "status": {"message": denial}});
        if request.path.starts_with("/inject") && labels["inject"] == "please" {
            let patch = json!([{"op": "add", "path": "/metadata/labels/injected", "value": "yes"}]);
            response["patchType"] = json!("JSONPatch");
            response["patch"] = json!(unwedge_kube::file::to_base64(patch.to_string().as_bytes()));
        }
        let reply = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
        respond(stream, 200, "", reply.to_string().as_bytes())
    }
}

impl Image for Engine {
    fn is_for(&self, pod: &Value) -> bool {
        pod["metadata"]["namespace"] == *self.namespace && has_label(pod, self.label)
    }

    fn retire(&self) {
        let mut behaviour = self.behaviour();
        behaviour.work = None;
        behaviour.starts_if = Arc::new(|| true);
    }

    fn start(&self, pod: &Value, ip: IpAddr, _: &Api) -> Option<Box<dyn Running>> {
        let (start_up, make_work) = {
            let behaviour = self.behaviour();
            (behaviour.start_up, behaviour.work.clone())
        };
        let mut work = make_work.map(|make| make());
        let has_exited = Arc::new(AtomicBool::new(work.as_mut().is_some_and(|work| !work())));
        let exited = has_exited.clone();
        Some(Box::new(Instance {
            engine: self.clone(),
            address: SocketAddr::new(ip, PORT),
            // A pod that a snapshot brings back goes on as it was.
            has_started: is_running(pod) && work.is_none(),
            next_try: Instant::now() + start_up,
            listener: None,
            has_exited,
            work: work.map(|mut work| {
                every(10, move || {
                    exited.store(exited.load(Relaxed) || !work(), Relaxed)
                })
            }),
        }))
    }
}

struct Instance {
    engine: Engine,
    address: SocketAddr,
    has_started: bool,
    next_try: Instant,
    /// And whether it was hanging when it began to listen.
    listener: Option<(Listener, bool)>,
    has_exited: Arc<AtomicBool>,
    work: Option<Repeating>,
}

impl Instance {
    fn follow_behaviour(&mut self) {
        if !self.has_started && Instant::now() >= self.next_try {
            let starts_if = self.engine.behaviour().starts_if.clone();
            self.has_started = starts_if();
            self.next_try = Instant::now() + RETRY;
            self.engine.behaviour().broken &= !self.has_started;
        }
        let wanted = Some(self.engine.behaviour())
            .filter(|behaviour| self.has_started && !behaviour.crashed)
            .map(|behaviour| behaviour.hangs);
        if wanted != self.listener.as_ref().map(|(_, hangs)| *hangs) {
            self.listener = None;
            self.listener = wanted.map(|hangs| (self.engine.listen(self.address), hangs));
        }
    }
}

impl Running for Instance {
    fn has_exited(&mut self) -> bool {
        let has_exited = self.has_exited.load(Relaxed);
        if !has_exited {
            self.follow_behaviour();
        }
        has_exited
    }

    fn passes(&mut self, probe: &Value) -> bool {
        self.has_started && (probe.is_null() || matches!(self.listener, Some((_, false))))
    }

    fn stop(&mut self) -> bool {
        self.work = None;
        self.listener = None;
        let on_stop = self.engine.behaviour().on_stop.clone();
        on_stop();
        true
    }
}
