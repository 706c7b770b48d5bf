//! A running cluster with DNS and a tenant, and what scenarios ask of it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::api::{Api, Refusal, items, text};
use crate::container::Image;
use crate::control_plane::{ControlPlane, Host};
use crate::datapath::{Datapath, socket};
use crate::engine::{self, Engine};
use crate::kubelet::{self, Runtime};
use crate::mirror::Mirror;
use crate::objects::{self, RBAC, object};
use crate::pki::Pair;
use crate::sandbox::{self, Sandbox};
use crate::tools::{self, Ran, read, repository, run, tool, write};
use crate::wait::{self, Repeating};

pub const API: &str = "default/kubernetes";
pub const DNS: &str = "kube-system/kube-dns";
pub const SHOP: &str = "tenant/shop";

pub struct Setup {
    pub version: &'static str,
    pub servers: usize,
    pub ipv6: bool,
    /// Use BPF maps where root allows it.
    pub bpf: bool,
    pub leader_election: bool,
    /// Install the shipped RBAC.
    pub rbac: bool,
    /// As Talos does. Otherwise the audit log has only the agent.
    pub audits_everyone: bool,
    pub api_flags: &'static [&'static str],
    /// Each after a comma.
    pub more_controllers: &'static str,
    pub ca: Option<Pair>,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            version: "1.34",
            servers: 1,
            ipv6: false,
            bpf: true,
            leader_election: false,

            rbac: true,
            audits_everyone: false,
            api_flags: &[],
            more_controllers: "",
            ca: None,
        }
    }
}

pub struct Lab {
    pub directory: PathBuf,
    pub admin: Api,
    pub plane: ControlPlane,
    /// One for each control-plane node.
    pub datapaths: Vec<Datapath>,
    pub kubelets: BTreeMap<String, Repeating>,
    pub has_maps: bool,
    pub runtime: Runtime,
    /// Where this scenario begins in the first node's audit log, in bytes, and when, in microseconds.
    pub(crate) audited_from: (usize, i64),
    /// The row of `check` for each webhook, from before its outage.
    pub(crate) forecasts: Mutex<BTreeMap<String, Value>>,
}

impl Lab {
    /// For a test: `None` outside the sandbox, once the test has passed inside it.
    pub fn start(setup: Setup) -> Option<Self> {
        sandbox::enter().map(|sandbox| Self::inside(&sandbox, &setup))
    }

    pub fn inside(sandbox: &Sandbox, setup: &Setup) -> Self {
        let cgroup = sandbox.cgroup.as_deref().filter(|_| setup.bpf);
        let mut plane = ControlPlane::new(&sandbox.directory, cgroup, setup);
        // The engines run in this process, and on the first node.
        plane.hosts[0]
            .cgroup
            .iter()
            .for_each(|cgroup| std::fs::write(cgroup.join("cgroup.procs"), "0").unwrap());
        let datapath =
            |host: &Host| Datapath::start(&host.admin, &host.bpffs(), host.cgroup.as_deref());
        let datapaths = plane
            .hosts
            .iter()
            .take(if cgroup.is_some() { setup.servers } else { 1 })
            .map(datapath)
            .collect();
        plane.start();
        let admin = plane.hosts[0].admin.clone();
        let pods = Mirror::new(&admin, "/api/v1/pods");
        let runtime = Runtime {
            pods,
            ipv6: setup.ipv6,
            settings: Arc::default(),
        };
        let directory = sandbox.directory.clone();
        let mut lab = Self {
            directory,
            admin,
            plane,
            datapaths,
            kubelets: BTreeMap::new(),
            has_maps: cgroup.is_some(),
            audited_from: (0, 0),
            forecasts: Mutex::default(),
            runtime,
        };
        lab.add_node("cp1");
        lab.populate(setup);
        lab
    }

    fn populate(&self, setup: &Setup) {
        if setup.rbac {
            self.apply_file(&repository().join("manifests/rbac.yaml"));
        }
        let mut dns = objects::service(DNS, "dns", 53);
        dns["metadata"]["labels"] = json!({"k8s-app": "kube-dns"});
        dns["spec"]["clusterIP"] = json!(if setup.ipv6 {
            "fd00:96::a"
        } else {
            "10.96.0.10"
        });
        dns["spec"]["ports"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": "udp", "port": 53, "protocol": "UDP"}));
        let owns_its_namespace = json!({"roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}, "subjects": [{"kind": "User", "name": "tenant"}]});
        let all = [
            objects::namespace("tenant"),
            object(RBAC, "RoleBinding", "tenant/owner", owns_its_namespace),
            dns,
            objects::service(SHOP, "shop", 80),
            objects::workload("Deployment", "kube-system/coredns", "dns", 2),
            objects::workload("Deployment", SHOP, "shop", 1),
        ];
        all.iter().for_each(|object| self.admin.ensure(object));
    }

    pub fn apply_file(&self, path: &Path) {
        unwedge_kube::file::yaml_documents(read(path).as_bytes())
            .unwrap()
            .iter()
            .for_each(|object| self.admin.ensure(object));
    }

    pub fn create_many(&self, count: usize, make: impl Fn(usize) -> Value + Sync) {
        const AT_ONCE: usize = 4;
        let (admin, make) = (&self.admin, &make);
        std::thread::scope(|scope| {
            for first in 0..AT_ONCE {
                scope.spawn(move || {
                    (first..count)
                        .step_by(AT_ONCE)
                        .for_each(|number| admin.ensure(&make(number)))
                });
            }
        });
    }

    pub fn add_node(&mut self, name: &str) {
        self.kubelets.insert(
            name.into(),
            kubelet::start(&self.admin, name, &self.runtime),
        );
    }

    /// Runs an engine behind a Service, from a workload of this kind, and waits for the whole cluster.
    pub fn deploy(&self, namespace: &str, service: &str, kind: &str) -> Engine {
        let engine = Engine::new(namespace, service);
        let workload = objects::workload(kind, &format!("{namespace}/engine"), engine::LABEL, 1);
        self.run_behind_service(&engine, &workload);
        engine
    }

    pub fn run_behind_service(&self, engine: &Engine, workload: &Value) {
        self.add_image(engine.clone());
        let mut front = objects::service(&engine.name(), engine.label, 443);
        if engine.service == "kyverno-svc" && !self.runtime.ipv6 {
            front["spec"]["clusterIP"] = json!("10.109.202.249");
        }
        for object in [&objects::namespace(&engine.namespace), &front, workload] {
            self.admin.ensure(object);
        }
        self.wait_for_services(&[API, DNS, SHOP, &engine.name()]);
    }

    /// It applies to pods that start from now on.
    pub fn add_image(&self, image: impl Image + 'static) {
        self.runtime.settings().images.push(Arc::new(image));
    }

    /// Creates a ServiceAccount, with a ClusterRole everywhere.
    pub fn bind_account(&self, namespace: &str, name: &str, role: &str) {
        self.admin.ensure(&object(
            "v1",
            "ServiceAccount",
            &format!("{namespace}/{name}"),
            json!({}),
        ));
        let mut binding = objects::binding(role, "ServiceAccount", name, Some(namespace));
        binding["metadata"]["name"] = json!(format!("lab-{role}-{namespace}-{name}"));
        self.admin.ensure(&binding);
    }

    /// From now on, other pods start only beside a ready pod of this DaemonSet.
    pub fn install_cni(&self, namespace: &str) {
        self.admin.ensure(&objects::namespace(namespace));
        self.bind_account(namespace, "cni", "system:node");
        self.admin.ensure(&objects::cni(namespace));
        let is_ready =
            |pod: &Value| kubelet::has_label(pod, kubelet::CNI_LABEL) && kubelet::is_running(pod);
        wait::until("the CNI", || self.pods(namespace).iter().any(is_ready));
        self.runtime.settings().needs_cni = true;
    }

    /// Restarts the first node's containers, as its reboot does.
    pub fn restart_containers(&self) {
        self.runtime.settings().is_rebooting = true;
        wait::until("the containers to end", || {
            !self.runtime.settings().is_rebooting
        });
    }

    /// Creates a configuration, and returns it as stored once every API server uses it.
    pub fn register(&self, configuration: &Value) -> Value {
        self.admin.ensure(configuration);
        self.settle(text(configuration, "/kind"));
        self.note_forecasts();
        self.admin.current(configuration).unwrap()
    }

    /// Waits until admission has seen all changes to configurations of one kind, by sending a marker after them.
    pub fn settle(&self, kind: &str) {
        let name = format!("marker-{:x}.lab.test", fastrand::u32(..));
        let hook = objects::Hook::new(&name, &Engine::new("none", "none"), &["podtemplates"])
            .with("objectSelector", json!({"matchLabels": {&name: ""}}));
        let marker = objects::configuration(kind, &format!("0-{name}"), &[hook]);
        let template = json!({"metadata": {"name": "marker", "labels": {&name: ""}}, "template": {"spec": objects::pod("x", &json!({}))["spec"]}});
        self.admin.ensure(&marker);
        for host in &self.plane.hosts {
            let attempt = || {
                host.admin.post(
                    "/api/v1/namespaces/kube-public/podtemplates?dryRun=All",
                    &template,
                )
            };
            wait::until("admission to see a marker", || {
                attempt().is_err_and(|refusal| refusal.1.contains("failed calling webhook"))
            });
        }
        self.admin.delete(&objects::path_of(&marker)).unwrap();
    }

    /// Stops the control plane, loses these keys, goes through a real snapshot and restore, and empties the maps.
    pub fn restore_without(&mut self, lost: &[&str]) {
        self.note_forecasts();
        self.plane.stop();
        self.plane.forget(lost);
        let snapshot = self.plane.snapshot();
        self.restore(&snapshot);
    }

    /// It leaves the control plane stopped.
    pub fn restore(&mut self, snapshot: &Path) {
        self.plane.stop();
        self.plane.restore(snapshot);
        self.datapaths.iter().for_each(Datapath::reboot);
    }

    pub fn tenant(&self) -> Api {
        self.admin.as_user("tenant", &[])
    }

    /// Whether a forbidden pod is denied by the policy itself, as opposed to a failed call.
    pub fn policy_answers(&self) -> bool {
        self.try_forbidden_pod()
            .is_err_and(|refusal| refusal.1.contains(engine::FORBIDDEN))
    }

    pub fn try_forbidden_pod(&self) -> Result<Value, Refusal> {
        self.tenant().post(
            "/api/v1/namespaces/tenant/pods?dryRun=All",
            &objects::pod("tenant/trial", &json!({"forbidden": "yes"})),
        )
    }

    pub fn address(&self, service: &str) -> Option<SocketAddr> {
        let service = self
            .admin
            .current(&object("v1", "Service", service, json!({})))
            .ok()?;
        socket(
            text(&service, "/spec/clusterIP"),
            &service["spec"]["ports"][0],
        )
    }

    /// Ready endpoints in the API, but for those whose address is gone.
    pub fn endpoints(&self, service: &str) -> usize {
        let (namespace, name) = service.split_once('/').unwrap();
        let path = format!(
            "/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices?labelSelector=kubernetes.io/service-name={name}"
        );
        let slices = self.admin.list(&path).unwrap_or_default();
        let lost = self.runtime.settings().lost_addresses.clone();
        let is_lost = |endpoint: &Value| {
            text(endpoint, "/addresses/0")
                .parse()
                .is_ok_and(|ip| lost.contains(&ip))
        };
        slices
            .iter()
            .flat_map(|slice| items(slice, "/endpoints"))
            .filter(|endpoint| !is_lost(endpoint))
            .filter(|endpoint| endpoint["conditions"]["ready"] == true)
            .count()
    }

    /// Backends in the first node's datapath.
    pub fn backends(&self, service: &str) -> usize {
        self.address(service)
            .map_or(0, |address| self.datapaths[0].backends(address))
    }

    pub fn is_serving(&self, service: &str) -> bool {
        self.endpoints(service) > 0 && self.backends(service) > 0
    }

    #[track_caller]
    pub fn wait_for_services(&self, services: &[&str]) {
        for service in services {
            wait::until(&format!("{service} to have backends"), || {
                self.is_serving(service)
            });
        }
    }

    pub fn pods(&self, namespace: &str) -> Vec<Value> {
        self.admin
            .list(&format!("/api/v1/namespaces/{namespace}/pods"))
            .unwrap_or_default()
    }

    /// Removes a namespace's pods at once, as the loss of their node does.
    pub fn kill_pods(&self, namespace: &str) {
        self.note_forecasts();
        for pod in self.pods(namespace) {
            self.admin
                .delete(&format!(
                    "/api/v1/namespaces/{namespace}/pods/{}",
                    text(&pod, "/metadata/name")
                ))
                .unwrap();
        }
    }

    /// The API servers' log lines about failed calls, but for the lab's own markers.
    pub fn failed_calls(&self) -> Vec<String> {
        let log: String = self.plane.hosts.iter().map(Host::log).collect();
        let is_failure = |line: &&str| {
            line.contains("Failed calling webhook") || line.contains("when calling webhook")
        };
        log.lines()
            .filter(is_failure)
            .filter(|line| !line.contains("marker-"))
            .map(String::from)
            .collect()
    }

    /// Shows that a Service stays without backends while the cluster keeps trying to mend itself.
    #[track_caller]
    pub fn assert_stuck(&self, service: &str) {
        wait::until(&format!("{service} to lose its backends"), || {
            self.admin.get("/version").is_ok() && !self.is_serving(service)
        });
        self.assert_stuck_while(|| !self.is_serving(service));
    }

    /// For a deadlock. `check` must have seen it coming, and must now name its cause.
    #[track_caller]
    pub fn assert_stuck_while(&self, still_broken: impl FnMut() -> bool) {
        self.assert_failing_while(still_broken);
        self.assert_check_agrees();
    }

    /// Holds until the API server has logged new failed calls in two different seconds, so that one burst of
    /// retries is not taken for an outage.
    #[track_caller]
    pub fn assert_failing_while(&self, mut still_broken: impl FnMut() -> bool) {
        let second = |line: &String| line[..19].to_owned();
        let began = objects::now()[..19].to_owned();
        wait::until("the cluster to retry and fail", || {
            assert!(still_broken(), "the cluster healed without the agent");
            self.failed_calls()
                .iter()
                .map(second)
                .filter(|at| *at >= began)
                .collect::<BTreeSet<_>>()
                .len()
                >= 2
        });
    }

    /// A kubeconfig for a user with a certificate from the cluster's CA.
    pub fn kubeconfig(&self, user: &str, group: Option<&str>, server: &str) -> PathBuf {
        let ca = &self.plane.ca;
        write(
            self.directory
                .join(format!("{user}-{:x}.kubeconfig", fastrand::u32(..))),
            ca.kubeconfig(server, &ca.client(user, group, 365)),
        )
    }

    /// A program as an administrator runs it on a laptop.
    pub fn laptop(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env(
            "KUBECONFIG",
            self.kubeconfig("admin", Some("system:masters"), &self.admin.server),
        );
        command
            .env("HOME", &self.directory)
            .current_dir(&self.directory);
        command
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Ran {
        run(self.laptop(&tool("kubectl")).args(arguments))
    }

    pub fn unwedge(&self, arguments: &[&str]) -> Ran {
        let mut command = self.laptop(tools::unwedge());
        // The machine that runs the tests may be a Kubernetes node itself.
        let no_logs = ["--pod-logs", "/nonexistent"]
            .into_iter()
            .filter(|_| arguments[0] == "check");
        run(command
            .arg(arguments[0])
            .args(no_logs)
            .args(&arguments[1..]))
    }
}
