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
}

#[derive(Default)]
pub struct Patch {
    pub pod: Option<Value>,
    pub rbac: Vec<Value>,
    pub flow_schema: Option<Value>,
    pub kubeconfig: Option<String>,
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
        pod: Some(static_pod("unwedge", settings, credential)),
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
        pod: Some(static_pod("unwedge-rescue", settings, credential)),
        ..Patch::default()
    }
}

/// The port that a machine config gives the API server, if it is one and does.
pub fn api_port(file: &[u8]) -> Option<u16> {
    let documents: Vec<Value> = unwedge_kube::file::yaml_documents(file).ok()?;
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
    pub fn render(&self, dialect: Dialect) -> Result<String, YamlError> {
        const OWNER_READS: u32 = 0o400;
        // Talos applies manifests in the order of their names, and stops at one that fails. The RBAC must precede
        // an inline CNI, and the FlowSchema must hold nothing up on a server that is too old for it.
        let mut manifests = Vec::new();
        for (name, objects) in [
            ("00-unwedge-rbac", &self.rbac[..]),
            ("zz-unwedge-priority", self.flow_schema.as_slice()),
        ] {
            if !objects.is_empty() {
                manifests.push((name, yaml(objects)?));
            }
        }
        if dialect == Dialect::Documents {
            let documents = [
                self.kubeconfig.as_ref().map(|text| json!({"kind": "EtcFileConfig", "name": "unwedge/kubeconfig", "mode": OWNER_READS, "contents": text})),
                self.pod.as_ref().map(|pod| json!({"kind": "KubeStaticPodConfig", "name": pod["metadata"]["name"], "pod": pod})),
            ];
            let inline = manifests.iter().map(|(name, text)| json!({"kind": "KubeInlineManifestConfig", "name": name, "manifest": text}));
            let mut documents: Vec<Value> = documents.into_iter().flatten().chain(inline).collect();
            documents
                .iter_mut()
                .for_each(|document| document["apiVersion"] = json!("v1alpha1"));
            return Ok(format!(
                "# Talos 1.14 documents: checked against Talos's source only, never run.\n{}",
                yaml(&documents)?
            ));
        }
        let mut patch = json!({});
        if let Some(text) = &self.kubeconfig {
            let path = format!("{}/kubeconfig", dialect.credential_directory());
            patch["machine"]["files"] = json!([{"path": path, "op": "create", "permissions": OWNER_READS, "content": text}]);
        }
        if let Some(pod) = &self.pod {
            patch["machine"]["pods"] = json!([pod]);
        }
        if !manifests.is_empty() {
            let inline = manifests
                .iter()
                .map(|(name, text)| json!({"name": name, "contents": text}));
            patch["cluster"]["inlineManifests"] = inline.collect();
        }
        yaml(&[patch])
    }
}
