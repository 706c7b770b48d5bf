//! Credential plugins.

use std::{
    io::IsTerminal,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use serde::Deserialize;
use serde_json::{Value, json};

use super::access::{Access, Identity, Secret};
use crate::{input::to_base64, subprocess};

/// Long enough for a login in a browser.
const TIME_LIMIT: Duration = Duration::from_secs(300);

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
}

#[derive(Clone, Deserialize)]
struct Variable {
    name: String,
    value: String,
}

#[derive(Clone)]
pub struct Credential {
    pub token: Option<Secret>,
    pub identity: Option<Identity>,
}

impl Plugin {
    /// A bare name is looked up in PATH; any other path starts at the kubeconfig.
    pub fn relative_to(mut self, directory: &Path) -> Self {
        if self.command.components().count() > 1 {
            self.command = directory.join(&self.command);
        }
        self
    }

    pub async fn run(&self, access: &Access) -> Result<Credential, String> {
        let interactive =
            self.interactive_mode.as_deref() != Some("Never") && std::io::stdin().is_terminal();
        let mut spec = json!({"interactive": interactive});
        if self.provide_cluster_info == Some(true) {
            let server = format!(
                "https://{}{}",
                access.server.authority, access.server.prefix
            );
            spec["cluster"] = json!({"server": server, "certificate-authority-data": access.authority.as_deref().map(to_base64)});
        }
        let mut command = tokio::process::Command::new(&self.command);
        command
            .args(self.args.iter().flatten())
            .envs(
                self.env
                    .iter()
                    .flatten()
                    .map(|variable| (&variable.name, &variable.value)),
            )
            .env(
                "KUBERNETES_EXEC_INFO",
                json!({"apiVersion": self.api_version, "kind": "ExecCredential", "spec": spec})
                    .to_string(),
            )
            .stdin(if interactive {
                Stdio::inherit()
            } else {
                Stdio::null()
            });
        let hint = self
            .install_hint
            .as_deref()
            .map(|hint| format!(". {}", hint.trim()))
            .unwrap_or_default();
        let (succeeded, printed) = subprocess::output(&mut command, TIME_LIMIT, 1 << 20)
            .await
            .map_err(|error| format!("exec plugin: {error}{hint}"))?;

        let reply: Value = serde_json::from_slice(&printed).unwrap_or_default();
        let field = |name: &str| {
            reply["status"][name]
                .as_str()
                .filter(|value| !value.is_empty())
        };
        let pair = field("clientCertificateData").zip(field("clientKeyData"));
        let identity = pair.map(|(chain, key)| Identity {
            chain: chain.into(),
            key: Secret::new(key),
        });
        let token = field("token").map(Secret::new);
        if !succeeded || token.is_none() && identity.is_none() {
            let what = if succeeded {
                "printed no credential"
            } else {
                "failed"
            };
            return Err(format!("the exec plugin {} {what}", self.command.display()));
        }
        Ok(Credential { token, identity })
    }
}
