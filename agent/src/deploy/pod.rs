//! The agent's pod. One invalid static pod stops a whole Talos control plane, so all input is checked.

use serde_json::{Value, json};

pub const SERVER: &str = "https://127.0.0.1:6443";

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
    pub uncordon: bool,
}

impl Settings {
    pub fn new(image: &str, flags: &[String], uncordon: bool) -> Result<Self, InvalidImage> {
        let image = image.to_owned();
        match check_image(&image) {
            Ok(()) => Ok(Self {
                image,
                flags: flags.to_vec(),
                uncordon,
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
    /// The files belong to another user.
    pub foreign: bool,
}

impl Credential {
    pub const MOUNT: &str = "/credential";

    /// A file named `kubeconfig` in a directory of the node.
    pub fn kubeconfig_in(directory: &str) -> Self {
        Self {
            flags: vec![format!("--kubeconfig={}/kubeconfig", Self::MOUNT)],
            volume: host_path(directory),
            foreign: false,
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
            foreign: false,
        }
    }
}

/// Always a directory, and without a `type`: Talos's kubelet would check that in its own container, and a
/// missing file would be created as a directory, in the way of the real one.
pub fn host_path(directory: &str) -> Value {
    json!({"hostPath": {"path": directory}})
}

pub fn labels() -> Value {
    json!({"app.kubernetes.io/name": "unwedge"})
}

pub fn static_pod(name: &str, settings: &Settings, credential: Credential) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "kube-system", "labels": labels()},
        "spec": spec(settings, credential),
    })
}

/// It has no probes: a static pod that is not ready makes the whole Talos machine not ready.
pub fn spec(settings: &Settings, credential: Credential) -> Value {
    let args: Vec<String> = ["run".to_owned(), format!("--server={SERVER}")]
        .into_iter()
        .chain(credential.flags)
        .chain(settings.flags.clone())
        .collect();
    // The default seccomp profile allows bpf(2) only with CAP_BPF.
    let capabilities: Vec<&str> = std::iter::once("BPF")
        .chain(credential.foreign.then_some("DAC_OVERRIDE"))
        .collect();
    let mut volumes = [
        ("credential", Credential::MOUNT, credential.volume),
        ("pod-logs", "/var/log/pods", host_path("/var/log/pods")),
        ("bpffs", "/sys/fs/bpf", host_path("/sys/fs/bpf")),
    ];
    let mounts: Value = volumes
        .iter()
        .map(|(name, path, _)| json!({"name": name, "mountPath": path, "readOnly": true}))
        .collect();
    for (name, _, volume) in &mut volumes {
        volume["name"] = json!(name);
    }
    json!({
        "hostNetwork": true,
        "dnsPolicy": "Default",
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "priorityClassName": "system-node-critical",
        "tolerations": [{"operator": "Exists"}],
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{
            "name": "agent",
            "image": settings.image,
            "imagePullPolicy": "IfNotPresent",
            "args": args,
            "env": [{"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
            "resources": {"requests": {"cpu": "5m", "memory": "12Mi"}, "limits": {"memory": "128Mi"}},
            "securityContext": {
                // The logs and the pinned maps belong to root.
                "runAsUser": 0,
                "readOnlyRootFilesystem": true,
                "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"], "add": capabilities},
            },
            "volumeMounts": mounts,
        }],
        "volumes": volumes.map(|(_, _, volume)| volume),
    })
}
