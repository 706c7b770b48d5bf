//! Certificates and keys.

use std::sync::Arc;

use base64::Engine;
use rustls::client::Resumption;
use rustls::crypto::ring::kx_group;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};
use x509_parser::certificate::X509Certificate;
use x509_parser::parse_x509_certificate;

use crate::access::{Credential, Identity};
use crate::text::rfc3339;

#[derive(Clone, Debug, thiserror::Error)]
pub enum TlsError {
    #[error("the certificate-authority holds no PEM certificate")]
    EmptyAuthority,
    #[error("there is no certificate-authority, and this system has no root certificates")]
    NoRoots,
    #[error("the {0} certificate is not a PEM certificate")]
    NotCertificate(&'static str),
    #[error("the {} certificate expired on {}; renew it", .0, rfc3339(*.1))]
    Expired(&'static str, i64),
    #[error("the {} certificate is not valid before {}; check the clock", .0, rfc3339(*.1))]
    NotYetValid(&'static str, i64),
    #[error("the {0} key is encrypted with a passphrase")]
    EncryptedKey(&'static str),
    #[error("the {0} key is not a PEM private key")]
    NotKey(&'static str),
    #[error("the {0} key is not RSA (2048 to 4096 bits), ECDSA P-256 or P-384, or Ed25519")]
    UnsupportedKey(&'static str),
    #[error("the {0} key does not belong to the {0} certificate")]
    ForeignKey(&'static str),
    #[error(transparent)]
    Rustls(#[from] rustls::Error),
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but is far smaller than aws-lc"
)]
pub fn provider() -> Arc<CryptoProvider> {
    // The first is the one that a handshake offers. The default, P-384, costs both ends several times the CPU.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP384R1, kx_group::SECP256R1];
    Arc::new(CryptoProvider {
        kx_groups,
        ..ring::default_provider()
    })
}

pub fn builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, rustls::Error> {
    ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()
}

pub fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem)
        .map_while(Result::ok)
        .collect()
}

pub fn parse<'a>(certificate: &'a CertificateDer) -> Option<X509Certificate<'a>> {
    parse_x509_certificate(certificate)
        .ok()
        .map(|(_, parsed)| parsed)
}

pub fn expiry(certificate: &CertificateDer) -> Option<i64> {
    parse(certificate).map(|parsed| parsed.validity().not_after.timestamp())
}

pub fn roots(certificates: Vec<CertificateDer<'static>>) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    roots
}

/// Without an `authority`, the system's roots are trusted.
pub fn client_config(
    authority: Option<&[u8]>,
    identity: Option<&Identity>,
    now: i64,
) -> Result<Arc<ClientConfig>, TlsError> {
    let (trusted, if_none) = match authority {
        Some(pem) => (certificates(pem), TlsError::EmptyAuthority),
        None => (
            rustls_native_certs::load_native_certs().certs,
            TlsError::NoRoots,
        ),
    };
    let roots = roots(trusted);
    if roots.is_empty() {
        return Err(if_none);
    }
    let builder = builder()?.with_root_certificates(roots);
    let mut config = match identity {
        Some(identity) => {
            let key = certified_key(identity, "client", now)?;
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key)))
        }
        None => builder.with_no_client_auth(),
    };
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config))
}

/// Loads a certificate chain with its key, and checks that they are valid `now` and belong together.
/// rustls's own check refuses X.509 v1 certificates, which openssl mints and the API server takes.
pub fn certified_key(
    identity: &Identity,
    role: &'static str,
    now: i64,
) -> Result<CertifiedKey, TlsError> {
    let chain = certificates(&identity.chain);
    let leaf = chain
        .first()
        .and_then(parse)
        .ok_or(TlsError::NotCertificate(role))?;
    let not_after = leaf.validity().not_after.timestamp();
    if not_after < now {
        return Err(TlsError::Expired(role, not_after));
    }
    let not_before = leaf.validity().not_before.timestamp();
    if not_before > now {
        return Err(TlsError::NotYetValid(role, not_before));
    }
    let pem = identity.key.expose();
    if memchr::memmem::find(pem, b"ENCRYPTED").is_some() {
        return Err(TlsError::EncryptedKey(role));
    }
    let der = PrivateKeyDer::from_pem_slice(pem).map_err(|_| TlsError::NotKey(role))?;
    let key = ring::sign::any_supported_type(&der).map_err(|_| TlsError::UnsupportedKey(role))?;
    if key
        .public_key()
        .is_some_and(|public| public.as_ref() != leaf.public_key().raw)
    {
        return Err(TlsError::ForeignKey(role));
    }
    Ok(CertifiedKey::new(chain, key))
}

/// When the credential expires, if it says: a certificate does, and so does a token that is a JWT.
pub fn credential_expiry(credential: &Credential) -> Option<i64> {
    if let Some(identity) = &credential.identity {
        return certificates(&identity.chain)
            .iter()
            .filter_map(expiry)
            .min();
    }
    let token = credential.token.as_ref()?.expose();
    let claims = token.split(|byte| *byte == b'.').nth(1)?;
    let claims = base64::engine::general_purpose::URL_SAFE_NO_PAD
        .decode(claims)
        .ok()?;
    serde_json::from_slice::<serde_json::Value>(&claims).ok()?["exp"].as_i64()
}

/// When its certificate became valid, if it has one.
pub fn valid_from(credential: &Credential) -> Option<i64> {
    let chain = certificates(&credential.identity.as_ref()?.chain);
    Some(parse(chain.first()?)?.validity().not_before.timestamp())
}

/// The user and the groups that its certificate stands for.
pub fn subject(credential: &Credential) -> Option<(String, Vec<String>)> {
    let chain = certificates(&credential.identity.as_ref()?.chain);
    let leaf = parse(chain.first()?)?;
    let name = leaf.subject().iter_common_name().next()?.as_str().ok()?;
    let groups = leaf
        .subject()
        .iter_organization()
        .filter_map(|group| group.as_str().ok());
    Some((name.into(), groups.map(String::from).collect()))
}

/// The TLS error inside an I/O error, if that is what it is.
pub fn cause(error: &std::io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

pub fn describe(error: &rustls::Error) -> String {
    match error {
        rustls::Error::InvalidCertificate(
            CertificateError::UnknownIssuer | CertificateError::BadSignature,
        ) => "its certificate is signed by an unknown authority".into(),
        rustls::Error::InvalidCertificate(CertificateError::ExpiredContext {
            not_after, ..
        }) => {
            format!(
                "its certificate expired on {}",
                rfc3339(not_after.as_secs().try_into().unwrap_or(0))
            )
        }
        other => other.to_string(),
    }
}
