//! Talos machine-config patches.

use serde_json::{Value, json};

use super::{
    pod::{Credential, Settings, host_path, static_pod},
    rbac,
    yaml::{YamlError, yaml},
};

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
    pub kubeconfig: Option<String>,
}

/// All but the credential.
pub fn install(settings: &Settings, dialect: Dialect) -> Patch {
    let pod = static_pod(
        "unwedge",
        settings,
        Credential::kubeconfig_in(dialect.credential_directory()),
    );
    let uncordon = rbac::for_uncordon()
        .into_iter()
        .filter(|_| settings.uncordon);
    Patch {
        pod: Some(pod),
        rbac: rbac::for_user().into_iter().chain(uncordon).collect(),
        kubeconfig: None,
    }
}

pub fn rescue(settings: &Settings) -> Patch {
    let files = [
        ("certificate-authority", "ca.crt"),
        ("client-certificate", "apiserver-kubelet-client.crt"),
        ("client-key", "apiserver-kubelet-client.key"),
    ];
    let credential = Credential {
        foreign: true,
        ..Credential::files(
            host_path("/system/secrets/kubernetes/kube-apiserver"),
            &files,
        )
    };
    Patch {
        pod: Some(static_pod("unwedge-rescue", settings, credential)),
        ..Patch::default()
    }
}

impl Patch {
    pub fn render(&self, dialect: Dialect) -> Result<String, YamlError> {
        // Talos applies manifests in the order of their names, and this one must precede an inline CNI.
        const MANIFEST: &str = "00-unwedge-rbac";
        const OWNER_READS: u32 = 0o400;
        let rbac = Some(yaml(&self.rbac)?).filter(|_| !self.rbac.is_empty());
        if dialect == Dialect::Documents {
            let documents = [
                self.kubeconfig.as_ref().map(|text| json!({"kind": "EtcFileConfig", "name": "unwedge/kubeconfig", "mode": OWNER_READS, "contents": text})),
                self.pod.as_ref().map(|pod| json!({"kind": "KubeStaticPodConfig", "name": pod["metadata"]["name"], "pod": pod})),
                rbac.map(|text| json!({"kind": "KubeInlineManifestConfig", "name": MANIFEST, "manifest": text})),
            ];
            let mut documents: Vec<Value> = documents.into_iter().flatten().collect();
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
        if let Some(text) = rbac {
            patch["cluster"]["inlineManifests"] = json!([{"name": MANIFEST, "contents": text}]);
        }
        yaml(&[patch])
    }
}
