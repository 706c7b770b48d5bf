//! The simulated policy engine: an admission webhook that denies pods labelled as forbidden.

use std::{
    io::Write,
    net::{SocketAddr, TcpStream},
    sync::{Arc, Mutex, MutexGuard},
};

use serde_json::{Value, json};

use crate::{
    api::text,
    http::{Listener, Request, listen, respond, serve_tls},
    pki::Pair,
};

pub const PORT: u16 = 9443;
/// Pods with this label run the engine of their namespace.
pub const LABEL: &str = "lab/engine";
pub const FORBIDDEN: &str = "pods labelled forbidden are not allowed";
pub const BROKEN: &str = "internal error: failed to load the policy context";

pub type Condition = Arc<dyn Fn() -> bool + Send + Sync>;

#[derive(Clone)]
pub struct Engine {
    pub namespace: String,
    pub service: String,
    pub ca: Pair,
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
    /// What a pod must achieve before it is ready.
    pub starts_if: Condition,
    /// It answers 500 unless this holds.
    pub works_if: Condition,
    pub on_stop: Arc<dyn Fn() + Send + Sync>,
    pub connections: usize,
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
            starts_if: Arc::new(|| true),
            works_if: Arc::new(|| true),
            on_stop: Arc::new(|| ()),
            connections: 0,
            calls: Vec::new(),
        };
        Self {
            namespace: namespace.into(),
            service: service.into(),
            ca,
            behaviour: Arc::new(Mutex::new(behaviour)),
        }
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
            let mut behaviour = self.behaviour();
            behaviour.connections += 1;
            (behaviour.tls.clone(), behaviour.hangs)
        };
        match hangs {
            true => _ = std::io::copy(&mut tcp, &mut std::io::sink()),
            false => serve_tls(tcp, tls, |request, stream| self.review(request, stream)),
        }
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
        let review: Value = serde_json::from_slice(&request.body)?;
        let is_pod = text(&review, "/request/resource/resource") == "pods";
        let forbidden = review
            .pointer("/request/object/metadata/labels/forbidden")
            .is_some();
        let denial = if broken {
            Some(BROKEN)
        } else {
            forbidden.then_some(FORBIDDEN)
        }
        .filter(|_| is_pod);
        let response = json!({"uid": review["request"]["uid"], "allowed": denial.is_none(), "status": {"message": denial}});
        let reply = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
        respond(stream, 200, "", reply.to_string().as_bytes())
    }
}
