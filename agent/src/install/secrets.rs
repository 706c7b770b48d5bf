//! Finds the cluster's CA in a Talos file.

use serde_json::Value;
use unwedge_daemon::issuer::mint::Authority;
use unwedge_kube::access::{Identity, Secret};
use unwedge_kube::file::{self, from_base64, yaml_documents};

#[derive(Debug, thiserror::Error)]
pub enum SecretsError {
    #[error("it is encrypted; pass it decrypted, as in --secrets <(sops -d secrets.yaml)")]
    Encrypted,
    #[error("it is not valid YAML: {0}")]
    Malformed(#[from] file::YamlError),
    #[error("it is a worker's config, which has no CA key; pass controlplane.yaml or secrets.yaml")]
    Worker,
    #[error("it is a talosconfig; pass secrets.yaml or controlplane.yaml")]
    Talosconfig,
    #[error("it is a kubeconfig; pass secrets.yaml or controlplane.yaml")]
    Kubeconfig,
    #[error("it holds no Kubernetes CA with its key; pass secrets.yaml or controlplane.yaml")]
    NoAuthority,
    #[error("its Kubernetes CA is not base64; is it redacted?")]
    NotBase64,
}

/// Finds the Kubernetes CA in a secrets bundle or a control-plane machine config.
pub fn authority(file: &[u8]) -> Result<Authority, SecretsError> {
    let contains = |marker: &str| memchr::memmem::find(file, marker.as_bytes()).is_some();
    if [
        "ENC[AES256_GCM",
        "age-encryption.org",
        "BEGIN AGE ENCRYPTED",
        "BEGIN PGP MESSAGE",
        "GITCRYPT",
        "$ANSIBLE_VAULT",
    ]
    .into_iter()
    .any(contains)
    {
        return Err(SecretsError::Encrypted);
    }
    let documents: Vec<Value> = yaml_documents(file)?;
    if let Some(identity) = documents.iter().find_map(find) {
        return identity.map(Authority);
    }
    let any = |test: fn(&Value) -> bool| documents.iter().any(test);
    Err(if any(|document| document["machine"]["type"] == "worker") {
        SecretsError::Worker
    } else if any(|document| document["contexts"].is_object()) {
        SecretsError::Talosconfig
    } else if any(|document| document["clusters"].is_array()) {
        SecretsError::Kubeconfig
    } else {
        SecretsError::NoAuthority
    })
}

fn find(document: &Value) -> Option<Result<Identity, SecretsError>> {
    let text = |value: &Value| {
        value
            .as_str()
            .filter(|text| !text.is_empty())
            .map(String::from)
    };
    if document["kind"] == "KubeAPIServerCAConfig" {
        let (chain, key) =
            text(&document["issuingCA"]["cert"]).zip(text(&document["issuingCA"]["key"]))?;
        return Some(Ok(Identity {
            chain: chain.into(),
            key: Secret::new(key),
        }));
    }
    let (chain, key) = [&document["certs"]["k8s"], &document["cluster"]["ca"]]
        .into_iter()
        .find_map(|ca| text(&ca["crt"]).zip(text(&ca["key"])))?;
    let decoded = from_base64(&chain)
        .zip(from_base64(&key))
        .map(|(chain, key)| Identity {
            chain,
            key: Secret::new(key),
        });
    Some(decoded.ok_or(SecretsError::NotBase64))
}
