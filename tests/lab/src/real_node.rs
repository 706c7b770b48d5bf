//! A real kubelet and containerd, which take their static pods from a URL as on Talos.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::http::{Listener, listen, respond};
use crate::objects::object;
use crate::process::{Process, Program, Supervised};
use crate::tools::{ok, read, repository, run, shell, tool, write};
use crate::{Lab, wait};

pub const NAME: &str = "talos1";
pub const IMAGE: &str = "127.0.0.1:5000/unwedge:lab";
/// With `UNWEDGE_RELEASED_BIN`, if that is set, and else the same.
pub const RELEASED_IMAGE: &str = "127.0.0.1:5000/unwedge:released";
const BUSYBOX: &str = "127.0.0.1:5000/busybox:lab";

/// Gives the sandbox a root of its own, so that a node's paths can exist without touching the machine's.
/// Call it before anything else runs there.
pub fn make_room() {
    shell(
        r#"new=$(mktemp -d); mount -t tmpfs root "$new"
           for path in /*; do
             if [ -L "$path" ]; then cp -a "$path" "$new"
             elif [ -d "$path" ]; then mkdir "$new$path"; mount --rbind "$path" "$new$path"; fi
           done
           mkdir "$new/.old"; pivot_root "$new" "$new/.old"; cd /; umount -l /.old; umount -l "$new" || true; rmdir "$new"
           for path in /run /var/log /var/lib /system; do mkdir -p $path; mount -t tmpfs node $path; done
           mkdir /var/log/pods; mount --make-rshared /"#,
    );
}

/// A registry on localhost, with the image that `make push` sends it and one of busybox.
pub fn registry(directory: &Path) -> Process {
    let crane = |arguments: &[&str]| {
        ok(Command::new(tool("crane"))
            .args(arguments)
            .current_dir(directory))
    };
    let registry = Program::new(
        tool("crane"),
        ["registry", "serve", "--address=127.0.0.1:5000"],
    )
    .spawn(&directory.join("registry.log"));
    wait::until("the registry", || {
        std::net::TcpStream::connect("127.0.0.1:5000").is_ok()
    });
    ok(Command::new("make")
        .arg("-C")
        .arg(repository())
        .args(["push", &format!("IMAGE={IMAGE}")]));
    let released = std::env::var("UNWEDGE_RELEASED_BIN");
    let own = format!("--platform=linux/{}", crate::tools::architecture());
    if let Ok(binary) = released {
        shell(&format!(
            "cd {}; install -D {binary} layer/usr/bin/unwedge; tar -C layer -cf released.tar usr",
            directory.display()
        ));
        crane(&[
            "append",
            &own,
            "-b",
            IMAGE,
            "-f",
            "released.tar",
            "-t",
            RELEASED_IMAGE,
        ]);
    } else {
        crane(&["copy", IMAGE, RELEASED_IMAGE]);
    }
    shell(&format!(
        "tar -C $(dirname $(command -v busybox)) -cf {}/busybox.tar busybox",
        directory.display()
    ));
    crane(&[
        "append",
        "--oci-empty-base",
        "-f",
        "busybox.tar",
        "-t",
        BUSYBOX,
    ]);
    let platform = format!("--set-platform=linux/{}", crate::tools::architecture());
    crane(&[
        "mutate",
        BUSYBOX,
        &platform,
        "--entrypoint=/busybox,sleep,1000000",
    ]);
    registry
}

pub struct RealNode {
    static_pods: Arc<Mutex<Vec<Value>>>,
    _pod_server: Listener,
    programs: [Program; 2],
    containerd: Option<Process>,
    /// It exits when a dead webhook keeps it from writing its CSINode.
    kubelet: Option<Supervised>,
    directory: PathBuf,
}

impl RealNode {
    /// Takes over the lab's first host. From the next boot on, its API server is a static pod.
    pub fn new(lab: &Lab) -> Self {
        let (host, directory) = (&lab.plane.hosts[0], lab.directory.clone());
        shell(&format!(
            "rm -r {0}; ln -s /var/log/pods {0}; mount --bind {1} /sys/fs/bpf",
            host.pod_logs().display(),
            host.bpffs().display()
        ));
        // A node that has run before.
        let room = json!({"cpu": "2", "memory": "4Gi", "pods": "110"});
        let role = "node-role.kubernetes.io/control-plane";
        let reserved = json!({"metadata": {"labels": {role: ""}}, "spec": {"taints": [{"key": role, "effect": "NoSchedule"}]}, "status": {"capacity": room, "allocatable": room}});
        lab.admin.ensure(&object("v1", "Node", NAME, reserved));

        let static_pods = Arc::new(Mutex::new(vec![api_server_pod(&host.api_server)]));
        let served = static_pods.clone();
        let pod_server = listen(([127, 0, 0, 1], 0).into(), move |mut stream| {
            let list =
                json!({"apiVersion": "v1", "kind": "PodList", "items": *served.lock().unwrap()});
            let _ = stream.read(&mut [0; 4096]).and_then(|_| {
                respond(
                    &mut stream,
                    200,
                    "connection: close\r\n",
                    list.to_string().as_bytes(),
                )
            });
        });
        let kubelet = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "staticPodURL": format!("http://{}", pod_server.address), "httpCheckFrequency": "1s",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "cgroupsPerQOS": false, "enforceNodeAllocatable": [], "failSwapOn": false, "failCgroupV1": false, "resolvConf": "",
            "makeIPTablesUtilChains": false, "seccompDefault": true, "evictionHard": {"memory.available": "1Mi"},
        });
        let containerd = format!(
            "version = 2\n[plugins.'io.containerd.internal.v1.opt']\npath = '/run/opt'\n\
             [plugins.'io.containerd.grpc.v1.cri']\nsandbox_image = '{BUSYBOX}'\n\
             restrict_oom_score_adj = true\ndisable_cgroup = true\ndisable_apparmor = true\n\
             [plugins.'io.containerd.grpc.v1.cri'.containerd]\nsnapshotter = 'native'\n\
             [plugins.'io.containerd.grpc.v1.cri'.cni]\nconf_dir = '/run/cni'\n"
        );
        // runc makes each container's cgroup at the top, so the top must be behind the connect hook.
        let (runtime, cgroup) = (
            host.cgroup.as_ref().unwrap().join("runtime"),
            crate::sandbox::cgroup2_mount(),
        );
        shell(&format!(
            "mkdir {0}; mount --bind {0} {1}",
            runtime.display(),
            cgroup.display()
        ));
        let kubeconfig = lab.kubeconfig(
            &format!("system:node:{NAME}"),
            Some("system:nodes"),
            &lab.admin.server,
        );
        let kubelet_flags = [
            format!(
                "--config={}",
                write(directory.join("kubelet.json"), kubelet.to_string()).display()
            ),
            format!("--kubeconfig={}", kubeconfig.display()),
            format!("--hostname-override={NAME}"),
            "--node-ip=10.5.0.1".into(),
            "--volume-plugin-dir=/run/volume-plugins".into(),
        ];
        let containerd_flag = format!(
            "--config={}",
            write(directory.join("containerd.toml"), containerd).display()
        );
        let programs = [
            Program {
                cgroup: Some(cgroup),
                ..Program::new("containerd", [containerd_flag])
            },
            Program::new(tool("kubelet"), kubelet_flags),
        ];
        Self {
            static_pods,
            _pod_server: pod_server,
            programs,
            containerd: None,
            kubelet: None,
            directory,
        }
    }

    pub fn add_static_pod(&self, pod: &Value) {
        self.static_pods.lock().unwrap().push(pod.clone());
    }

    /// All but the API server's.
    pub fn set_static_pods(&self, pods: &[Value]) {
        self.static_pods
            .lock()
            .unwrap()
            .splice(1.., pods.iter().cloned());
    }

    /// It starts with empty logs, so that all evidence comes from this boot.
    pub fn boot(&mut self, lab: &mut Lab) {
        shell("rm -rf /var/log/pods/*");
        self.containerd = Some(self.programs[0].spawn(&self.directory.join("containerd.log")));
        wait::until("containerd", || {
            run(Command::new("ctr").args(["--connect-timeout=1s", "version"])).code == Some(0)
        });
        let (kubelet, log) = (self.programs[1].clone(), self.directory.join("kubelet.log"));
        self.kubelet = Some(Supervised::new(move |_| kubelet.spawn(&log)));
        lab.plane.start_controllers();
    }

    pub fn power_off(&mut self) {
        // The kubelet goes first, or it would start the containers again.
        self.kubelet = None;
        let each = "for task in $(ctr -n k8s.io tasks ls -q); do ctr -n k8s.io tasks rm -f $task || true; done";
        self.containerd
            .take()
            .iter()
            .for_each(|_containerd| _ = shell(each));
    }

    /// What containerd wrote for the agent's container.
    pub fn agent_log(&self) -> String {
        let pods = std::fs::read_dir("/var/log/pods").unwrap().flatten();
        let logs = pods
            .filter_map(|pod| pod.path().join("agent").read_dir().ok())
            .flatten()
            .flatten();
        logs.map(|log| read(log.path())).collect()
    }
}

impl Drop for RealNode {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("--- the agent's container log\n{}", self.agent_log());
        }
        self.power_off();
    }
}

/// The lab's own API server binary and flags, in a container whose log containerd writes.
fn api_server_pod(program: &Program) -> Value {
    let words = std::iter::once(program.path.as_os_str()).chain(
        program
            .arguments
            .iter()
            .map(|argument| argument.as_os_str()),
    );
    let command: Vec<&str> = ["/busybox", "chroot", "/host"]
        .into_iter()
        .chain(words.map(|word| word.to_str().unwrap()))
        .collect();
    let container = json!({
        "name": "kube-apiserver", "image": BUSYBOX, "command": command,
        "securityContext": {"privileged": true}, "volumeMounts": [{"name": "host", "mountPath": "/host"}],
    });
    let spec = json!({"hostNetwork": true, "containers": [container], "volumes": [{"name": "host", "hostPath": {"path": "/"}}]});
    object(
        "v1",
        "Pod",
        "kube-system/kube-apiserver",
        json!({"spec": spec}),
    )
}
