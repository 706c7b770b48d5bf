//! The simulated CNI agent: it copies Services and their ready endpoints into a node's datapath.

use std::collections::BTreeMap;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::api::{Api, items, text};
use crate::http::{Listener, listen};
use crate::maps::{Maps, TCP, Table, UDP};
use crate::mirror::Mirror;
use crate::tools::shell;
use crate::wait::{Repeating, every};

pub struct Datapath {
    state: Arc<Mutex<State>>,
    _agent: Repeating,
}

struct State {
    plane: Plane,
    sources: [Mirror; 2],
    /// This node knows the Services but none of their backends.
    blind: bool,
    applied: Option<(u64, u64, bool)>,
}

enum Plane {
    Bpf(Maps),
    /// As under kube-proxy: no maps, and a Service without backends refuses connections.
    Proxy(BTreeMap<SocketAddr, (Vec<SocketAddr>, Listener)>),
}

impl Datapath {
    /// With a cgroup it uses BPF maps under `bpffs`; without, a proxy in user space.
    pub fn start(api: &Api, bpffs: &Path, cgroup: Option<&Path>) -> Self {
        let plane = match cgroup {
            Some(cgroup) => {
                let maps = Maps::mount(bpffs);
                maps.attach(cgroup);
                Plane::Bpf(maps)
            }
            None => {
                shell(
                    "ip route replace local 10.96.0.0/12 dev lo; ip -6 route replace local fd00:96::/112 dev lo || true",
                );
                Plane::Proxy(BTreeMap::new())
            }
        };
        // The benchmark writes its filler's entries itself, so that this simulation's speed is not what it measures.
        let sources = [
            "/api/v1/services?labelSelector=!lab/filler",
            "/apis/discovery.k8s.io/v1/endpointslices",
        ]
        .map(|path| Mirror::new(api, path));
        let state = Arc::new(Mutex::new(State {
            plane,
            sources,
            blind: false,
            applied: None,
        }));
        let shared = state.clone();
        Self {
            state,
            _agent: every(25, move || shared.lock().unwrap().reconcile()),
        }
    }

    /// Empties the maps. Call it while the API server is down.
    pub fn reboot(&self) {
        let mut state = self.state.lock().unwrap();
        state.sources.iter().for_each(Mirror::forget);
        state.reconcile();
    }

    pub fn set_blind(&self, blind: bool) {
        let mut state = self.state.lock().unwrap();
        state.blind = blind;
        state.reconcile();
    }

    pub fn backends(&self, service: SocketAddr) -> usize {
        match &self.state.lock().unwrap().plane {
            Plane::Bpf(maps) => maps.count(service),
            Plane::Proxy(listeners) => listeners
                .get(&service)
                .map_or(0, |(backends, _)| backends.len()),
        }
    }

    pub fn with_maps(&self, edit: impl FnOnce(&Maps)) {
        let Plane::Bpf(maps) = &self.state.lock().unwrap().plane else {
            panic!("this lab has no BPF maps")
        };
        edit(maps);
    }
}

impl State {
    fn reconcile(&mut self) {
        let mut table = {
            let [services, slices] = self.sources.each_ref().map(Mirror::contents);
            let version = Some((services.generation, slices.generation, self.blind));
            if std::mem::replace(&mut self.applied, version) == version {
                return;
            }
            table(
                services.objects.values().map(Arc::as_ref),
                slices
                    .objects
                    .values()
                    .map(Arc::as_ref)
                    .filter(|_| !self.blind),
            )
        };
        match &mut self.plane {
            Plane::Bpf(maps) => maps.program(&table),
            Plane::Proxy(listeners) => {
                table.retain(|(_, protocol), backends| *protocol == TCP && !backends.is_empty());
                listeners
                    .retain(|address, (backends, _)| table.get(&(*address, TCP)) == Some(backends));
                for ((address, _), backends) in table {
                    let backend = backends[0];
                    listeners.entry(address).or_insert_with(|| {
                        (
                            backends,
                            listen(address, move |client| _ = relay(client, backend)),
                        )
                    });
                }
            }
        }
    }
}

fn table<'a>(
    services: impl Iterator<Item = &'a Value>,
    slices: impl Iterator<Item = &'a Value>,
) -> Table {
    let mut endpoints: BTreeMap<(&str, &str, &str), Vec<SocketAddr>> = BTreeMap::new();
    for slice in slices {
        let (namespace, service) = (
            text(slice, "/metadata/namespace"),
            text(slice, "/metadata/labels/kubernetes.io~1service-name"),
        );
        for port in items(slice, "/ports") {
            let ready = items(slice, "/endpoints")
                .iter()
                .filter(|endpoint| endpoint["conditions"]["ready"] != false);
            let address = |endpoint| socket(text(endpoint, "/addresses/0"), port);
            endpoints
                .entry((namespace, service, text(port, "/name")))
                .or_default()
                .extend(ready.filter_map(address));
        }
    }
    let mut table = Table::new();
    for service in services {
        for port in items(service, "/spec/ports") {
            let key = (
                text(service, "/metadata/namespace"),
                text(service, "/metadata/name"),
                text(port, "/name"),
            );
            let protocol = if port["protocol"] == "UDP" { UDP } else { TCP };
            let frontend = socket(text(service, "/spec/clusterIP"), port);
            table.extend(frontend.map(|frontend| {
                (
                    (frontend, protocol),
                    endpoints.get(&key).cloned().unwrap_or_default(),
                )
            }));
        }
    }
    table
}

pub fn socket(ip: &str, port: &Value) -> Option<SocketAddr> {
    Some(SocketAddr::new(
        ip.parse().ok()?,
        port["port"].as_u64()?.try_into().ok()?,
    ))
}

fn relay(mut client: TcpStream, backend: SocketAddr) -> std::io::Result<u64> {
    let mut server = TcpStream::connect(backend)?;
    let (mut from_client, mut to_server) = (client.try_clone()?, server.try_clone()?);
    std::thread::spawn(move || {
        let _ = std::io::copy(&mut from_client, &mut to_server);
        to_server.shutdown(Shutdown::Both)
    });
    std::io::copy(&mut server, &mut client)
}
