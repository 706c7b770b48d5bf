//! Runs a real program as the container of a simulated pod.
//!
//! It gets the pod's arguments, environment, token and Secrets in a root directory of its own. It shares
//! the lab's network, so each workload runs one container at a time. Init containers are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use ureq::tls::TlsConfig;

use crate::api::{Api, items, text};
use crate::container::{Image, Running};
use crate::process::Process;
use crate::tools::write;
use crate::wait::{Repeating, every};

const ACCOUNT: &str = "var/run/secrets/kubernetes.io/serviceaccount";
/// The mounts exist only in the container's own namespace.
const ENTER: &str = r#"
    for shared in /proc /sys /dev /usr /lib /lib64; do
        if [ -d $shared ]; then mkdir -p "$0$shared"; mount --rbind $shared "$0$shared"; fi
    done
    touch "$0/program"; mount --bind "$1" "$0/program"; shift
    exec chroot "$0" /program "$@"
"#;

pub struct RealEngine {
    /// The last part of the image's name, as in `gatekeeper`.
    pub name: &'static str,
    pub binary: PathBuf,
    pub directory: PathBuf,
    pub cluster_ca: String,
    /// The workloads that have a container now.
    pub busy: Arc<Mutex<BTreeSet<String>>>,
}

struct Instance {
    process: Option<Process>,
    ip: IpAddr,
    ports: Vec<Value>,
    workload: String,
    busy: Arc<Mutex<BTreeSet<String>>>,
    is_stopping: bool,
    _refreshing: Repeating,
}

impl Image for RealEngine {
    fn is_for(&self, pod: &Value) -> bool {
        let image = text(pod, "/spec/containers/0/image");
        image
            .rsplit('/')
            .next()
            .and_then(|last| last.split([':', '@']).next())
            == Some(self.name)
    }

    fn start(&self, pod: &Value, ip: IpAddr, node: &Api) -> Option<Box<dyn Running>> {
        let workload = text(pod, "/metadata/generateName").to_owned();
        if self.busy.lock().unwrap().contains(&workload) {
            return None;
        }
        let name = text(pod, "/metadata/name");
        let root = self.directory.join("containers").join(name);
        self.mount_account(pod, &root, node)?;
        mount_volumes(pod, &root, node)?;

        let container = &pod["spec"]["containers"][0];
        let environment = environment(pod);
        let arguments = items(container, "/args")
            .iter()
            .map(|argument| expand(text(argument, ""), &environment));
        let log = std::fs::File::options()
            .create(true)
            .append(true)
            .open(self.directory.join(format!("{name}.log")))
            .unwrap();
        let child = Command::new("unshare")
            .args(["--mount", "sh", "-ec", ENTER])
            .args([&root, &self.binary])
            .args(arguments)
            .env_clear()
            .envs(&environment)
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn();
        self.busy.lock().unwrap().insert(workload.clone());
        let (pod, node) = (pod.clone(), node.clone());
        Some(Box::new(Instance {
            process: Some(Process(child.unwrap())),
            ip,
            ports: items(container, "/ports").to_vec(),
            workload,
            busy: self.busy.clone(),
            is_stopping: false,
            _refreshing: every(2000, move || _ = mount_volumes(&pod, &root, &node)),
        }))
    }
}

impl RealEngine {
    /// A container that restarts keeps its token.
    fn mount_account(&self, pod: &Value, root: &Path, node: &Api) -> Option<()> {
        let directory = root.join(ACCOUNT);
        if directory.exists() {
            return Some(());
        }
        let (namespace, account) = (
            text(pod, "/metadata/namespace"),
            text(pod, "/spec/serviceAccountName"),
        );
        let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]});
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let issued = node
            .post(&path, &json!({"spec": {"boundObjectRef": bound}}))
            .ok()?;
        write(directory.join("token"), text(&issued, "/status/token"));
        write(directory.join("namespace"), namespace);
        write(directory.join("ca.crt"), &self.cluster_ca);
        std::fs::create_dir_all(root.join("tmp")).ok()
    }
}

/// Any volume but a Secret is an empty directory.
fn mount_volumes(pod: &Value, root: &Path, node: &Api) -> Option<()> {
    for mount in items(pod, "/spec/containers/0/volumeMounts") {
        let directory = root.join(text(mount, "/mountPath").trim_start_matches('/'));
        std::fs::create_dir_all(&directory).unwrap();
        let volume = items(pod, "/spec/volumes")
            .iter()
            .find(|volume| volume["name"] == mount["name"])?;
        let Some(secret) = volume["secret"]["secretName"].as_str() else {
            continue;
        };
        let namespace = text(pod, "/metadata/namespace");
        let secret = node
            .get(&format!("/api/v1/namespaces/{namespace}/secrets/{secret}"))
            .ok()?;
        for (name, encoded) in secret["data"].as_object().into_iter().flatten() {
            let contents = unwedge_kube::file::from_base64(text(encoded, "")).unwrap();
            if std::fs::read(directory.join(name)).ok().as_ref() != Some(&contents) {
                write(directory.join(name), contents);
            }
        }
    }
    Some(())
}

fn environment(pod: &Value) -> BTreeMap<String, String> {
    let given = [
        ("PATH", "/usr/sbin:/usr/bin:/sbin:/bin"),
        ("HOME", "/tmp"),
        ("KUBERNETES_SERVICE_HOST", "10.96.0.1"),
        ("KUBERNETES_SERVICE_PORT", "443"),
    ];
    let mut environment =
        BTreeMap::from(given.map(|(name, value)| (name.to_owned(), value.to_owned())));
    for variable in items(pod, "/spec/containers/0/env") {
        let value = match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
            Some(field) => text(pod, &format!("/{}", field.replace('.', "/"))).to_owned(),
            None => expand(text(variable, "/value"), &environment),
        };
        environment.insert(text(variable, "/name").into(), value);
    }
    environment
}

fn expand(template: &str, environment: &BTreeMap<String, String>) -> String {
    environment
        .iter()
        .fold(template.to_owned(), |text, (name, value)| {
            text.replace(&format!("$({name})"), value)
        })
}

impl Running for Instance {
    fn has_exited(&mut self) -> bool {
        !self.process.as_mut().is_some_and(Process::is_running)
    }

    fn passes(&mut self, probe: &Value) -> bool {
        let Some(get) = probe.get("httpGet") else {
            return true;
        };
        let named = self.ports.iter().find(|port| port["name"] == get["port"]);
        let port = named.map_or(&get["port"], |port| &port["containerPort"]);
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(unwedge_kube::tls::provider())
            .disable_verification(true);
        let timeout = Duration::from_secs(probe["timeoutSeconds"].as_u64().unwrap_or(1));
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .timeout_global(Some(timeout))
            .proxy(None);
        let url = format!(
            "{}://{}:{port}{}",
            text(get, "/scheme").to_lowercase(),
            self.ip,
            text(get, "/path")
        );
        ureq::Agent::new_with_config(config.build())
            .get(url)
            .call()
            .is_ok()
    }

    fn stop(&mut self) -> bool {
        if let Some(process) = &self.process
            && !std::mem::replace(&mut self.is_stopping, true)
        {
            let _ = kill(
                Pid::from_raw(process.0.id().try_into().unwrap()),
                Signal::SIGTERM,
            );
        }
        self.has_exited()
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // Its ports must be free before the next one starts.
        self.process = None;
        self.busy.lock().unwrap().remove(&self.workload);
    }
}
