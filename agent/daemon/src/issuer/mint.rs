//! Mints the agent's kubeconfig, offline, from the cluster's CA.

use std::time::Duration;

use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use rustls::SignatureScheme;
use rustls::sign::Signer;
use serde_json::json;
use time::OffsetDateTime;
use unwedge_core::admission::exemption::AGENT_USER;
use unwedge_kube::access::Identity;
use unwedge_kube::file::to_base64;
use unwedge_kube::tls::{self, TlsError};

use crate::resources::yaml::{YamlError, yaml};

pub const API_PORT: u16 = 6443;

pub fn server(port: u16) -> String {
    format!("https://127.0.0.1:{port}")
}

/// A node's clock may be behind the laptop's, or step back.
const BACKDATE_SECONDS: i64 = 3600;

#[derive(Debug, thiserror::Error)]
pub enum MintError {
    #[error("its Kubernetes certificate is not a CA")]
    NotAuthority,
    #[error("the CA key cannot sign certificates")]
    CannotSign,
    #[error(transparent)]
    Unusable(#[from] TlsError),
    #[error("cannot mint a certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("cannot date the certificate: {0}")]
    Date(#[from] time::error::ComponentRange),
    #[error(transparent)]
    Output(#[from] YamlError),
}

pub struct Authority(pub Identity);

pub struct Terms {
    pub lifetime: Duration,
    pub server: String,
    /// It is in `system:masters`.
    pub is_admin: bool,
    /// An earlier CA, as PEM, that may still have signed the server's certificate.
    pub also_trusted: String,
}

impl Terms {
    pub fn lasting(lifetime: Duration) -> Self {
        Self {
            lifetime,
            server: server(API_PORT),
            is_admin: false,
            also_trusted: String::new(),
        }
    }
}

pub struct Minted {
    pub kubeconfig: String,
    /// The certificate of the CA that signed it, as PEM.
    pub authority: String,
    pub expiry: i64,
}

pub fn mint(Authority(ca): &Authority, now: i64, terms: &Terms) -> Result<Minted, MintError> {
    let loaded = tls::certified_key(ca, "CA", now)?;
    let ca_der = loaded.end_entity_cert().map_err(TlsError::from)?;
    let parsed = tls::parse(ca_der)
        .filter(|parsed| parsed.is_ca())
        .ok_or(MintError::NotAuthority)?;
    let signer = loaded
        .key
        .choose_scheme(&SCHEMES.map(|(scheme, _)| scheme))
        .ok_or(MintError::CannotSign)?;
    let algorithm = SCHEMES
        .iter()
        .find(|(scheme, _)| *scheme == signer.scheme())
        .ok_or(MintError::CannotSign)?
        .1;
    let ca_key = CaKey {
        signer,
        algorithm,
        public: parsed.public_key().subject_public_key.data.to_vec(),
    };

    let expiry = now
        .saturating_add_unsigned(terms.lifetime.as_secs())
        .min(parsed.validity().not_after.timestamp());
    let mut params = CertificateParams::default();
    params.not_before = OffsetDateTime::from_unix_timestamp(now - BACKDATE_SECONDS)?;
    params.not_after = OffsetDateTime::from_unix_timestamp(expiry)?;
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::CommonName, AGENT_USER);
    if terms.is_admin {
        params
            .distinguished_name
            .push(DnType::OrganizationName, "system:masters");
    }
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    let key = KeyPair::generate()?;
    let certificate = params.signed_by(&key, &Issuer::from_ca_cert_der(ca_der, ca_key)?)?;

    // Rebuilt from the certificate alone, so that nothing else in its PEM can reach the output.
    let ca_pem = format!(
        "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
        to_base64(ca_der)
    );
    let trusted = to_base64(format!("{ca_pem}{}", terms.also_trusted).as_bytes());
    let user = json!({"client-certificate-data": to_base64(certificate.pem().as_bytes()), "client-key-data": to_base64(key.serialize_pem().as_bytes())});
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "local", "cluster": {"server": terms.server, "certificate-authority-data": trusted}}],
        "users": [{"name": AGENT_USER, "user": user}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": AGENT_USER}}],
        "current-context": "local",
    });
    Ok(Minted {
        kubeconfig: yaml(&[kubeconfig])?,
        authority: ca_pem,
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
