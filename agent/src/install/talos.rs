//! Talos machine-config patches.

use serde_json::{Value, json};
use unwedge_daemon::resources::yaml::{YamlError, yaml};

use super::pod::{Credential, Issuer, Settings, static_pod};
use super::{priority, rbac};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    /// `machine.pods`, `machine.files` and `cluster.inlineManifests`.
    Fields,
    /// The documents that replace them in 1.14.
    Documents,
}

impl std::str::FromStr for Dialect {
    type Err = &'static str;

    fn from_str(version: &str) -> Result<Self, Self::Err> {
        let minor = version
            .trim_start_matches('v')
            .strip_prefix("1.")
            .and_then(|rest| rest.split(['.', '-']).next()?.parse().ok());
        minor
            .map(|minor: u32| {
                if minor < 14 {
                    Self::Fields
                } else {
                    Self::Documents
                }
            })
            .ok_or("write it like 1.12 or v1.14.0")
    }
}

impl Dialect {
    /// `machine.files` may create files only under /var, and `EtcFileConfig` only under /etc.
    fn credential_directory(self) -> &'static str {
        match self {
            Self::Fields => "/var/lib/unwedge",
            Self::Documents => "/etc/unwedge",
        }
    }

    pub fn credential_file(self) -> String {
        format!("{}/kubeconfig", self.credential_directory())
    }
}

pub const POD: &str = "unwedge";
pub const RESCUE_POD: &str = "unwedge-rescue";
/// Talos applies manifests in the order of their names, and stops at one that fails. The RBAC must precede
/// an inline CNI, and the FlowSchema must hold nothing up on a server that is too old for it.
pub const MANIFESTS: [&str; 2] = ["00-unwedge-rbac", "zz-unwedge-priority"];
pub const ETC_FILE: &str = "unwedge/kubeconfig";

#[derive(Default)]
pub struct Patch {
    pub pod: Option<Value>,
    pub rbac: Vec<Value>,
    pub flow_schema: Option<Value>,
    /// With the dialect that places it.
    pub kubeconfig: Option<(String, Dialect)>,
}

/// What a patch replaces or removes.
pub struct Parts {
    pub pods: &'static [&'static str],
    pub manifests: bool,
    pub credential: bool,
}

pub const AUDIT_LOG: &str = "/var/log/audit/kube/kube-apiserver.log";

/// The controller manager's directory has the issuing CA, and belongs to its user.
const ISSUER: Issuer = Issuer {
    authority: "/system/secrets/kubernetes/kube-controller-manager",
    user: 65535,
    is_admin: false,
};

/// The pod that issues its own credential, and its RBAC.
pub fn install(settings: &Settings) -> Patch {
    with_rbac(settings, Credential::issued_by(ISSUER))
}

/// The pod for a minted credential, and its RBAC.
pub fn install_minted(settings: &Settings, dialect: Dialect) -> Patch {
    with_rbac(
        settings,
        Credential::kubeconfig_in(dialect.credential_directory()),
    )
}

fn with_rbac(settings: &Settings, credential: Credential) -> Patch {
    Patch {
        pod: Some(static_pod(POD, settings, credential)),
        rbac: rbac::for_user(settings.powers),
        flow_schema: Some(priority::flow_schema()),
        kubeconfig: None,
    }
}

pub fn rescue(settings: &Settings) -> Patch {
    let credential = Credential::issued_by(Issuer {
        is_admin: true,
        ..ISSUER
    });
    Patch {
        pod: Some(static_pod(RESCUE_POD, settings, credential)),
        ..Patch::default()
    }
}

/// The port that a machine config gives the API server, if it is one and does.
pub fn api_port(documents: &[Value]) -> Option<u16> {
    let port = |document: &Value| match document["kind"].as_str() {
        Some("KubeAPIServerConfig") => document["apiPort"].as_u64(),
        _ => document["cluster"]["controlPlane"]["localAPIServerPort"].as_u64(),
    };
    documents
        .iter()
        .find_map(port)?
        .try_into()
        .ok()
        .filter(|port| *port != 0)
}

impl Patch {
    /// What it sets of the v1alpha1 document, which may be null, and its other documents.
    pub fn contents(&self, dialect: Dialect) -> Result<(Value, Vec<Value>), YamlError> {
        const OWNER_READS: u32 = 0o400;
        let (mut fields, mut documents) = (Value::Null, Vec::new());
        match &self.kubeconfig {
            Some((text, own @ Dialect::Fields)) => {
                fields["machine"]["files"] = json!([{"path": own.credential_file(), "op": "create", "permissions": OWNER_READS, "content": text}]);
            }
            Some((text, Dialect::Documents)) => {
                documents.push(json!({"kind": "EtcFileConfig", "name": ETC_FILE, "mode": OWNER_READS, "contents": text}));
            }
            None => {}
        }
        let mut manifests = Vec::new();
        for (name, objects) in MANIFESTS
            .into_iter()
            .zip([&self.rbac[..], self.flow_schema.as_slice()])
        {
            if !objects.is_empty() {
                manifests.push((name, yaml(objects)?));
            }
        }
        if dialect == Dialect::Documents {
            let pod = |pod: &Value| json!({"kind": "KubeStaticPodConfig", "name": pod["metadata"]["name"], "pod": pod});
            let inline = |(name, text)| json!({"kind": "KubeInlineManifestConfig", "name": name, "manifest": text});
            documents.extend(
                self.pod
                    .iter()
                    .map(pod)
                    .chain(manifests.into_iter().map(inline)),
            );
        } else {
            if let Some(pod) = &self.pod {
                fields["machine"]["pods"] = json!([pod]);
            }
            if !manifests.is_empty() {
                let inline = |(name, text)| json!({"name": name, "contents": text});
                fields["cluster"]["inlineManifests"] = manifests.into_iter().map(inline).collect();
            }
        }
        for document in &mut documents {
            document["apiVersion"] = json!("v1alpha1");
        }
        Ok((fields, documents))
    }

    pub fn render(&self, dialect: Dialect) -> Result<String, YamlError> {
        let (fields, documents) = self.contents(dialect)?;
        render([vec![fields], documents].concat())
    }
}

/// With what must be known before it is applied. Nulls are left out.
pub fn render(mut documents: Vec<Value>) -> Result<String, YamlError> {
    documents.retain(|document| !document.is_null());
    let mut heading = String::new();
    if documents
        .iter()
        .any(|document| document["kind"].is_string())
    {
        heading += "# For Talos 1.14 and later.\n";
    }
    if documents
        .iter()
        .any(|document| !document["machine"]["files"].is_null())
    {
        heading += "# It changes machine.files, which reboots a node. Apply it with --mode staged, and reboot one node at a time.\n";
    }
    if documents.is_empty() {
        // Talos refuses an empty file.
        heading += "# There is nothing to change.\n";
        documents.push(json!({"machine": {}}));
    }
    Ok(heading + &yaml(&documents)?)
}
