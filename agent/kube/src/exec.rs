//! Credential plugins: running one, and knowing how long its answer lasts.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::access::{Credential, Identity, Secret};
use crate::subprocess::{self, Limits, SubprocessError};
use crate::text::parse_rfc3339;
use crate::tls;

const LIMITS: Limits = Limits {
    // Long enough for a login in a browser.
    time: Duration::from_secs(300),
    bytes: 1 << 20,
};

#[derive(Clone, Debug, thiserror::Error)]
pub enum PluginError {
    #[error("exec plugin: {cause}{hint}")]
    Run {
        cause: SubprocessError,
        hint: String,
    },
    #[error("the exec plugin {} failed", .0.display())]
    Failed(PathBuf),
    #[error("the exec plugin {} printed no credential", .0.display())]
    NoCredential(PathBuf),
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Plugin {
    api_version: String,
    command: PathBuf,
    args: Option<Vec<String>>,
    env: Option<Vec<Variable>>,
    install_hint: Option<String>,
    interactive_mode: Option<String>,
    provide_cluster_info: Option<bool>,
    #[serde(skip)]
    cluster: Value,
}

#[derive(Clone, Deserialize)]
struct Variable {
    name: String,
    value: String,
}

/// A plugin's answer.
pub struct Issued {
    pub credential: Credential,
    /// The earlier of what the plugin said and what the credential itself says.
    pub expiry: Option<i64>,
}

impl Plugin {
    /// A bare name is looked up in PATH; any other path starts at the kubeconfig.
    pub fn prepared(mut self, directory: &Path, cluster: Value) -> Self {
        self.cluster = cluster;
        if self.command.components().count() > 1 {
            self.command = directory.join(&self.command);
        }
        self
    }

    pub async fn run(&self) -> Result<Issued, PluginError> {
        let interactive =
            self.interactive_mode.as_deref() != Some("Never") && std::io::stdin().is_terminal();
        let mut spec = json!({"interactive": interactive});
        if self.provide_cluster_info == Some(true) {
            spec["cluster"] = self.cluster.clone();
        }
        let info = json!({"apiVersion": self.api_version, "kind": "ExecCredential", "spec": spec});
        let variables = self.env.iter().flatten();
        let mut command = tokio::process::Command::new(&self.command);
        command
            .args(self.args.iter().flatten())
            .envs(variables.map(|variable| (&variable.name, &variable.value)))
            .env("KUBERNETES_EXEC_INFO", info.to_string())
            .stdin(if interactive {
                Stdio::inherit()
            } else {
                Stdio::null()
            });
        let hint = match &self.install_hint {
            Some(hint) => format!(". {}", hint.trim()),
            None => String::new(),
        };
        let output = subprocess::output(&mut command, &[], LIMITS)
            .await
            .map_err(|cause| PluginError::Run { cause, hint })?;
        if !output.succeeded {
            return Err(PluginError::Failed(self.command.clone()));
        }
        Issued::read(&output.printed).ok_or_else(|| PluginError::NoCredential(self.command.clone()))
    }
}

impl Issued {
    fn read(printed: &[u8]) -> Option<Self> {
        let reply: Value = serde_json::from_slice(printed).ok()?;
        let field = |name: &str| {
            reply["status"][name]
                .as_str()
                .filter(|value| !value.is_empty())
        };
        let pair = field("clientCertificateData").zip(field("clientKeyData"));
        let credential = Credential {
            identity: pair.map(|(chain, key)| Identity {
                chain: chain.into(),
                key: Secret::new(key),
            }),
            token: field("token").map(Secret::new),
        };
        if credential.is_empty() {
            return None;
        }
        let stated = field("expirationTimestamp").and_then(parse_rfc3339);
        let expiry = stated
            .into_iter()
            .chain(tls::credential_expiry(&credential))
            .min();
        Some(Self { credential, expiry })
    }
}
