//! The agent's pod. One invalid static pod stops a whole Talos control plane, so all input is checked.

use serde_json::{Value, json};
use unwedge_daemon::issuer::mint::{API_PORT, server};
use unwedge_daemon::permissions::Powers;
use unwedge_daemon::resources::lease::LABEL;

/// That of `system-node-critical`. Nothing resolves a static pod's class, and without the number the agent
/// would be among the first to stop at a shutdown.
const PRIORITY: u32 = 2_000_001_000;

#[derive(Debug, thiserror::Error)]
#[error("{image:?} is not an image reference: {why}")]
pub struct InvalidImage {
    image: String,
    why: &'static str,
}

/// An image that has passed its checks, and the flags of `unwedge run`.
pub struct Settings {
    image: String,
    flags: Vec<String>,
    pub powers: Powers,
    pub api_port: u16,
    pub audit_directory: Option<String>,
}

impl Settings {
    pub fn new(image: &str, flags: &[String], powers: Powers) -> Result<Self, InvalidImage> {
        let image = image.to_owned();
        match check_image(&image) {
            Ok(()) => Ok(Self {
                image,
                flags: flags.to_vec(),
                powers,
                api_port: API_PORT,
                audit_directory: None,
            }),
            Err(why) => Err(InvalidImage { image, why }),
        }
    }
}

fn check_image(image: &str) -> Result<(), &'static str> {
    let (name, digest) = image
        .split_once('@')
        .map_or((image, None), |(name, digest)| (name, Some(digest)));
    let (path, last) = name.rsplit_once('/').unwrap_or(("", name));
    let (last, tag) = last.split_once(':').unwrap_or((last, "latest"));
    let made_of = |text: &str, others: &str| {
        !text.is_empty()
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || others.contains(c))
    };
    let mut repository = path.split('/').skip(1).chain([last]);
    if image.contains("://") {
        Err("leave out the scheme")
    } else if !made_of(name, "._-:/[]") || !made_of(tag, "._-") || name.starts_with(['/', '-']) {
        Err("write it like REGISTRY/unwedge:TAG")
    } else if repository
        .any(|part| !made_of(part, "._-") || part.chars().any(|c| c.is_ascii_uppercase()))
    {
        Err("a repository is lower-case letters, digits and separators")
    } else if digest.is_some_and(|digest| {
        digest
            .strip_prefix("sha256:")
            .is_none_or(|hex| hex.len() != 64 || !hex.chars().all(|c| c.is_ascii_hexdigit()))
    }) {
        Err("a digest is sha256: and 64 hex digits")
    } else {
        Ok(())
    }
}

/// Where a pod gets its credential.
pub struct Credential {
    pub flags: Vec<String>,
    /// The body of a volume, mounted at [`Credential::MOUNT`].
    pub volume: Value,
    /// A container that fills the volume.
    issuer: Option<Issuer>,
}

pub struct Issuer {
    /// The node's directory with `ca.crt` and `ca.key`, and the user who may read them.
    pub authority: &'static str,
    pub user: u32,
    pub is_admin: bool,
}

impl Credential {
    pub const MOUNT: &str = "/credential";

    /// A file named `kubeconfig` in a directory of the node.
    pub fn kubeconfig_in(directory: &str) -> Self {
        Self {
            flags: vec![format!("--kubeconfig={}/kubeconfig", Self::MOUNT)],
            volume: host_path(directory),
            issuer: None,
        }
    }

    /// A kubeconfig in memory, which a second container keeps fresh.
    pub fn issued_by(issuer: Issuer) -> Self {
        Self {
            volume: json!({"emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}),
            issuer: Some(issuer),
            ..Self::kubeconfig_in("")
        }
    }

    /// Pairs of a flag and a file in the volume.
    pub fn files(volume: Value, files: &[(&str, &str)]) -> Self {
        Self {
            flags: files
                .iter()
                .map(|(flag, file)| format!("--{flag}={}/{file}", Self::MOUNT))
                .collect(),
            volume,
            issuer: None,
        }
    }
}

/// Always a directory, and without a `type`: Talos's kubelet would check that in its own container, and a
/// missing file would be created as a directory, in the way of the real one.
pub fn host_path(directory: &str) -> Value {
    json!({"hostPath": {"path": directory}})
}

pub fn labels() -> Value {
    json!({LABEL.0: LABEL.1})
}

pub fn static_pod(name: &str, settings: &Settings, credential: Credential) -> Value {
    let mut spec = spec(settings, credential);
    spec["priority"] = json!(PRIORITY);
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "kube-system", "labels": labels()},
        "spec": spec,
    })
}

/// It has no probes: a static pod that is not ready makes the whole Talos machine not ready.
pub fn spec(settings: &Settings, credential: Credential) -> Value {
    let mut containers = vec![agent(settings, &credential.flags)];
    let mut volumes = vec![
        named("credential", credential.volume),
        named("pod-logs", host_path("/var/log/pods")),
        named("bpffs", host_path("/sys/fs/bpf")),
    ];
    volumes.extend(
        settings
            .audit_directory
            .iter()
            .map(|path| named("audit-log", host_path(path))),
    );
    if let Some(wanted) = &credential.issuer {
        containers.push(issuer(settings, wanted));
        volumes.push(named("authority", host_path(wanted.authority)));
    }
    json!({
        "hostNetwork": true,
        "dnsPolicy": "Default",
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "priorityClassName": "system-node-critical",
        "tolerations": [{"operator": "Exists"}],
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "containers": containers,
        "volumes": volumes,
    })
}

fn agent(settings: &Settings, credential_flags: &[String]) -> Value {
    let own = [
        "run".to_owned(),
        format!("--server={}", server(settings.api_port)),
    ];
    // The logs and the pinned maps belong to root.
    let mut agent = container(
        "agent",
        settings,
        &[&own, credential_flags, &settings.flags].concat(),
        0,
    );
    // The default seccomp profile allows bpf(2) only with CAP_BPF.
    let mut capabilities = vec!["BPF"];
    let mut mounts = vec![
        read_only("credential", Credential::MOUNT),
        read_only("pod-logs", "/var/log/pods"),
        read_only("bpffs", "/sys/fs/bpf"),
    ];
    if let Some(directory) = &settings.audit_directory {
        // It belongs to the API server's user alone.
        capabilities.push("DAC_OVERRIDE");
        mounts.push(read_only("audit-log", directory));
    }
    agent["securityContext"]["capabilities"]["add"] = json!(capabilities);
    agent["env"] =
        json!([{"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]);
    agent["resources"] =
        json!({"requests": {"cpu": "5m", "memory": "12Mi"}, "limits": {"memory": "128Mi"}});
    agent["volumeMounts"] = json!(mounts);
    agent
}

/// An ordinary container, since an init container could not renew.
fn issuer(settings: &Settings, wanted: &Issuer) -> Value {
    let mut args = vec![
        "issue".to_owned(),
        "--authority=/authority".into(),
        format!("--out={}", Credential::MOUNT),
    ];
    if wanted.is_admin {
        args.push("--admin".into());
    }
    let mut issuer = container("issuer", settings, &args, wanted.user);
    issuer["resources"] =
        json!({"requests": {"cpu": "1m", "memory": "6Mi"}, "limits": {"memory": "64Mi"}});
    issuer["volumeMounts"] = json!([read_only("authority", "/authority"), {"name": "credential", "mountPath": Credential::MOUNT}]);
    issuer
}

/// Both have the group 0, through which the agent reads what the issuer writes.
fn container(name: &str, settings: &Settings, args: &[String], user: u32) -> Value {
    json!({
        "name": name,
        "image": settings.image,
        "imagePullPolicy": "IfNotPresent",
        "args": args,
        "securityContext": {
            "runAsUser": user,
            "runAsGroup": 0,
            "readOnlyRootFilesystem": true,
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
        },
    })
}

fn read_only(name: &str, path: &str) -> Value {
    json!({"name": name, "mountPath": path, "readOnly": true})
}

fn named(name: &str, mut volume: Value) -> Value {
    volume["name"] = json!(name);
    volume
}
