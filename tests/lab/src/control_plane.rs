//! Real etcd, API servers, controller manager and scheduler.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::api::{ADMIN_TOKEN, Api};
use crate::pki::Pair;
use crate::process::{Process, Program, Supervised};
use crate::tools::{ok, read, run, tool, write};
use crate::{Setup, wait};

/// The agent's identity as a token, for a proxy that cannot pass its certificate on.
pub const AGENT_TOKEN: &str = "lab-agent";
pub(crate) const ETCD: &str = "http://127.0.0.1:2379";
const CONTROLLERS: &str = "endpoint,endpointslice,deployment,replicaset,daemonset,statefulset,serviceaccount,\
    serviceaccount-token,namespace,garbagecollector,nodelifecycle,podgc,csrapproving,csrsigning";

/// Each `check` fetches the metrics, and these are nearly all of that page.
const HISTOGRAMS: &str = "apiserver_request_duration_seconds,apiserver_request_sli_duration_seconds,\
    apiserver_request_slo_duration_seconds,apiserver_request_body_size_bytes,apiserver_response_sizes,\
    apiserver_watch_events_sizes,apiserver_watch_list_duration_seconds,apiserver_watch_cache_read_wait_seconds,\
    apiserver_admission_controller_admission_duration_seconds,etcd_request_duration_seconds,\
    apiserver_flowcontrol_priority_level_request_utilization,apiserver_flowcontrol_demand_seats,\
    workqueue_queue_duration_seconds,workqueue_work_duration_seconds";

/// A control-plane node.
pub struct Host {
    pub name: String,
    /// What its API server advertises.
    pub address: IpAddr,
    pub directory: PathBuf,
    pub cgroup: Option<PathBuf>,
    pub admin: Api,
    pub api_server: Program,
    pub running: Option<Supervised>,
}

impl Host {
    pub fn pod_logs(&self) -> PathBuf {
        self.directory.join("pods")
    }

    pub fn bpffs(&self) -> PathBuf {
        self.directory.join("bpffs")
    }

    /// Each boot gets a new pod directory, and each restart a new file in it.
    pub fn boot(&mut self) {
        let pod = format!(
            "kube-system_kube-apiserver-{}_{:x}/kube-apiserver",
            self.name,
            fastrand::u64(..)
        );
        let (program, directory) = (self.api_server.clone(), self.pod_logs().join(pod));
        self.running = None;
        self.running = Some(Supervised::new(move |restarts| {
            program.spawn_as_container(&directory.join(format!("{restarts}.log")))
        }));
    }

    pub fn log(&self) -> String {
        let files =
            unwedge_daemon::observe::log_files::discover(&self.pod_logs()).unwrap_or_default();
        files.iter().rev().map(|(path, _)| read(path)).collect()
    }
}

pub struct ControlPlane {
    pub ca: Pair,
    pub hosts: Vec<Host>,
    /// The controller manager, then the scheduler.
    pub controllers: Vec<Supervised>,
    directory: PathBuf,
    controller_programs: [Program; 2],
    etcd: Option<Process>,
}

impl ControlPlane {
    /// Starts etcd, and prepares the rest.
    pub fn new(directory: &Path, cgroup: Option<&Path>, setup: &Setup) -> Self {
        let ca = setup
            .ca
            .clone()
            .unwrap_or_else(|| Pair::authority("kubernetes", 3650));
        let file = |name: &str, contents: &str| {
            write(directory.join("pki").join(name), contents)
                .display()
                .to_string()
        };
        let names = [
            "kubernetes",
            "localhost",
            "127.0.0.1",
            "::1",
            "10.96.0.1",
            "10.5.0.1",
            "10.5.0.2",
            "10.5.0.3",
        ];
        let serving = ca.server(&names, 365);
        let accounts = Pair::authority("accounts", 1);
        let (ca_file, account_key) = (
            file("ca.crt", &ca.certificate),
            file("sa.key", &accounts.key),
        );
        let mut audited = json!([
            {"level": "None", "userGroups": ["system:masters", "system:serviceaccounts:kube-system", "system:nodes"]},
            {"level": "Metadata", "users": ["unwedge"], "omitStages": ["RequestReceived"]},
        ]);
        if setup.audits_everyone {
            audited = json!([{"level": "Metadata"}]);
        }
        let audit = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": audited});
        let common = [
            format!("--etcd-servers={ETCD}"),
            format!("--client-ca-file={ca_file}"),
            format!("--tls-cert-file={}", file("api.crt", &serving.certificate)),
            format!("--tls-private-key-file={}", file("api.key", &serving.key)),
            format!(
                "--token-auth-file={}",
                file(
                    "tokens.csv",
                    &format!("{ADMIN_TOKEN},admin,1,system:masters\n{AGENT_TOKEN},unwedge,2\n")
                )
            ),
            format!(
                "--service-account-key-file={}",
                file("sa.crt", &accounts.certificate)
            ),
            format!("--service-account-signing-key-file={account_key}"),
            format!(
                "--service-cluster-ip-range={}",
                if setup.ipv6 {
                    "fd00:96::/112"
                } else {
                    "10.96.0.0/12"
                }
            ),
            format!(
                "--audit-policy-file={}",
                file("audit.json", &audit.to_string())
            ),
            "--service-account-issuer=https://kubernetes.default.svc".into(),
            "--authorization-mode=Node,RBAC".into(),
            "--enable-admission-plugins=NodeRestriction".into(),
            "--enable-bootstrap-token-auth".into(),
            "--anonymous-auth=false".into(),
            "--allow-privileged".into(),
            format!("--disabled-metrics={HISTOGRAMS}"),
        ];
        let host = |number: usize| {
            let (name, ip) = (format!("cp{number}"), format!("10.5.0.{number}"));
            let (bind, dial) = if setup.servers == 1 {
                ("::", "127.0.0.1")
            } else {
                (&*ip, &*ip)
            };
            let address = if setup.ipv6 { "fd00:5::1" } else { &ip };
            let own = [
                format!("--bind-address={bind}"),
                format!("--advertise-address={address}"),
                format!(
                    "--audit-log-path={}",
                    directory.join(&name).join("audit.log").display()
                ),
            ];
            let flags = common
                .iter()
                .cloned()
                .chain(own)
                .chain(setup.api_flags.iter().map(ToString::to_string));
            let cgroup = cgroup.map(|parent| parent.join(&name));
            [&directory.join(&name).join("pods")]
                .into_iter()
                .chain(&cgroup)
                .for_each(|path| std::fs::create_dir_all(path).unwrap());
            Host {
                address: address.parse().unwrap(),
                admin: Api::admin(&format!("https://{dial}:6443"), &ca.certificate),
                api_server: Program {
                    cgroup: cgroup.clone(),
                    ..Program::new(tool(&format!("kube-apiserver-{}", setup.version)), flags)
                },
                directory: directory.join(&name),
                name,
                cgroup,
                running: None,
            }
        };
        let hosts: Vec<Host> = (1..=setup.servers).map(host).collect();

        let controller = |name: &str, own: &[String]| {
            let kubeconfig = ca.kubeconfig(
                &hosts[0].admin.server,
                &ca.client(&format!("system:{name}"), None, 365),
            );
            let shared = [
                format!("--kubeconfig={}", file(name, &kubeconfig)),
                format!("--leader-elect={}", setup.leader_election),
                "--secure-port=0".into(),
            ];
            Program::new(
                tool(&format!("{name}-{}", setup.version)),
                shared.iter().chain(own),
            )
        };
        let manager = [
            format!("--controllers={CONTROLLERS}{}", setup.more_controllers),
            format!("--service-account-private-key-file={account_key}"),
            format!("--root-ca-file={ca_file}"),
            format!("--cluster-signing-cert-file={ca_file}"),
            format!("--cluster-signing-key-file={}", file("ca.key", &ca.key)),
            "--use-service-account-credentials".into(),
        ];
        let controller_programs = [
            controller("kube-controller-manager", &manager),
            controller("kube-scheduler", &[]),
        ];
        let mut plane = Self {
            ca,
            hosts,
            controllers: Vec::new(),
            directory: directory.into(),
            controller_programs,
            etcd: None,
        };
        plane.start_etcd();
        plane
    }

    fn start_etcd(&mut self) {
        let data = format!("--data-dir={}", self.directory.join("etcd").display());
        let flags = [
            data,
            format!("--listen-client-urls={ETCD}"),
            format!("--advertise-client-urls={ETCD}"),
            "--unsafe-no-fsync".into(),
        ];

        self.etcd = Some(Program::new(tool("etcd"), flags).spawn(&self.directory.join("etcd.log")));
        wait::until("etcd", || {
            std::net::TcpStream::connect("127.0.0.1:2379").is_ok()
                && run(etcdctl().args(["get", "x"])).code == Some(0)
        });
    }

    /// Starts the API servers, and the controllers once those answer.
    pub fn start(&mut self) {
        self.hosts.iter_mut().for_each(Host::boot);
        self.start_controllers();
    }

    pub fn start_controllers(&mut self) {
        for host in &self.hosts {
            wait::until("the API server", || {
                host.admin
                    .get("/readyz/poststarthook/rbac/bootstrap-roles")
                    .is_ok()
            });
        }
        let supervise = |program: &Program| {
            let (program, log) = (
                program.clone(),
                self.directory
                    .join(program.path.file_name().unwrap())
                    .with_extension("log"),
            );
            Supervised::new(move |_| program.spawn(&log))
        };
        self.controllers = self.controller_programs.iter().map(supervise).collect();
    }

    /// Kills everything but etcd.
    pub fn stop(&mut self) {
        self.controllers.clear();
        for host in &mut self.hosts {
            host.running = None;
            // The kill may have cut a line, for which `report` would rightly give no all-clear.
            let path = host.directory.join("audit.log");
            let bytes = std::fs::read(&path).unwrap_or_default();
            let whole = bytes
                .iter()
                .rposition(|byte| *byte == b'\n')
                .map_or(0, |end| end + 1);
            if whole < bytes.len() {
                std::fs::File::options()
                    .write(true)
                    .open(path)
                    .unwrap()
                    .set_len(whole as u64)
                    .unwrap();
            }
        }
    }

    /// Removes keys under `/registry`, as a snapshot taken at a bad moment lacks them.
    pub fn forget(&self, prefixes: &[&str]) {
        for prefix in prefixes {
            ok(etcdctl().args(["del", "--prefix", &format!("/registry/{prefix}/")]));
        }
    }

    pub fn snapshot(&self) -> PathBuf {
        let path = self
            .directory
            .join(format!("snapshot-{:x}.db", fastrand::u32(..)));
        ok(etcdctl().args(["snapshot", "save"]).arg(&path));
        path
    }

    /// Replaces etcd's data. The API servers must be stopped.
    pub fn restore(&mut self, snapshot: &Path) {
        let data = self.directory.join("etcd");
        self.etcd = None;
        std::fs::remove_dir_all(&data).unwrap();
        ok(etcdctl()
            .args(["snapshot", "restore"])
            .arg(snapshot)
            .arg("--data-dir")
            .arg(data));
        self.start_etcd();
    }
}

fn etcdctl() -> Command {
    let mut command = Command::new(tool("etcdctl"));
    command.arg(format!("--endpoints={ETCD}"));
    command
}
