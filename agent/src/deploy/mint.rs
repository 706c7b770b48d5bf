//! Mints the agent's kubeconfig, offline, from the cluster's CA.

use std::time::Duration;

use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use rustls::{SignatureScheme, sign::Signer};
use serde_json::{Value, json};
use time::OffsetDateTime;

use super::{pod::SERVER, yaml};
use crate::{
    decide::expression::AGENT_USER,
    input::{from_base64, to_base64, yaml_documents},
    kube::{
        access::{Identity, Secret},
        tls,
    },
};

/// A node's clock may be behind the laptop's.
const BACKDATE_SECONDS: i64 = 3600;

pub struct Authority(Identity);

impl Authority {
    /// Finds the Kubernetes CA in a secrets bundle or a control-plane machine config.
    pub fn read(file: &[u8]) -> Result<Self, String> {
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
            return Err(
                "it is encrypted; pass it decrypted, as in --secrets <(sops -d secrets.yaml)"
                    .into(),
            );
        }
        let documents: Vec<Value> =
            yaml_documents(file).map_err(|why| format!("it is not valid YAML: {why}"))?;
        if let Some(identity) = documents.iter().find_map(Self::find) {
            return identity.map(Self);
        }
        let any = |test: fn(&Value) -> bool| documents.iter().any(test);
        Err(if any(|document| document["machine"]["type"] == "worker") {
            "it is a worker's config, which has no CA key; pass controlplane.yaml or secrets.yaml"
        } else if any(|document| document["contexts"].is_object()) {
            "it is a talosconfig; pass secrets.yaml or controlplane.yaml"
        } else if any(|document| document["clusters"].is_array()) {
            "it is a kubeconfig; pass secrets.yaml or controlplane.yaml"
        } else {
            "it holds no Kubernetes CA with its key; pass secrets.yaml or controlplane.yaml"
        }
        .into())
    }

    fn find(document: &Value) -> Option<Result<Identity, String>> {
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
        Some(decoded.ok_or_else(|| "its Kubernetes CA is not base64; is it redacted?".into()))
    }
}

pub struct Minted {
    pub kubeconfig: String,
    pub expiry: i64,
}

pub fn mint(Authority(ca): &Authority, now: i64, lifetime: Duration) -> Result<Minted, String> {
    let loaded = tls::certified_key(ca, "CA")?;
    let ca_der = loaded
        .end_entity_cert()
        .map_err(|error| error.to_string())?;
    let parsed = tls::parse(ca_der)
        .filter(|parsed| parsed.is_ca())
        .ok_or("its Kubernetes certificate is not a CA")?;
    let signer = loaded
        .key
        .choose_scheme(&SCHEMES.map(|(scheme, _)| scheme))
        .ok_or("the CA key cannot sign certificates")?;
    let algorithm = SCHEMES
        .iter()
        .find(|(scheme, _)| *scheme == signer.scheme())
        .ok_or("the CA key is of an unknown kind")?
        .1;
    let ca_key = CaKey {
        signer,
        algorithm,
        public: parsed.public_key().subject_public_key.data.to_vec(),
    };

    let expiry = now
        .saturating_add_unsigned(lifetime.as_secs())
        .min(parsed.validity().not_after.timestamp());
    let date =
        |unix: i64| OffsetDateTime::from_unix_timestamp(unix).map_err(|error| error.to_string());
    let mut params = CertificateParams::default();
    (params.not_before, params.not_after) = (date(now - BACKDATE_SECONDS)?, date(expiry)?);
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::CommonName, AGENT_USER);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    let failed = |error: rcgen::Error| format!("cannot mint a certificate: {error}");
    let key = KeyPair::generate().map_err(failed)?;
    let certificate = params
        .signed_by(
            &key,
            &Issuer::from_ca_cert_der(ca_der, ca_key).map_err(failed)?,
        )
        .map_err(failed)?;

    // Rebuilt from the certificate alone, so that nothing else in its PEM can reach the output.
    let ca_pem = format!(
        "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
        to_base64(ca_der)
    );
    let user = json!({"client-certificate-data": to_base64(certificate.pem().as_bytes()), "client-key-data": to_base64(key.serialize_pem().as_bytes())});
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "local", "cluster": {"server": SERVER, "certificate-authority-data": to_base64(ca_pem.as_bytes())}}],
        "users": [{"name": AGENT_USER, "user": user}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": AGENT_USER}}],
        "current-context": "local",
    });
    Ok(Minted {
        kubeconfig: yaml(&[kubeconfig])?,
        expiry,
    })
}

static SCHEMES: [(SignatureScheme, &rcgen::SignatureAlgorithm); 4] = [
    (
        SignatureScheme::ECDSA_NISTP256_SHA256,
        &rcgen::PKCS_ECDSA_P256_SHA256,
    ),
    (
        SignatureScheme::ECDSA_NISTP384_SHA384,
        &rcgen::PKCS_ECDSA_P384_SHA384,
    ),
    (SignatureScheme::RSA_PKCS1_SHA256, &rcgen::PKCS_RSA_SHA256),
    (SignatureScheme::ED25519, &rcgen::PKCS_ED25519),
];

/// rcgen loads only PKCS#8, and Talos writes SEC1. rustls loads both, so it does the signing.
struct CaKey {
    signer: Box<dyn Signer>,
    algorithm: &'static rcgen::SignatureAlgorithm,
    public: Vec<u8>,
}

impl PublicKeyData for CaKey {
    fn der_bytes(&self) -> &[u8] {
        &self.public
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        self.algorithm
    }
}

impl rcgen::SigningKey for CaKey {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.signer
            .sign(message)
            .map_err(|_| rcgen::Error::RemoteKeyError)
    }
}
