//! Certificates and keys.

use std::sync::Arc;

use base64::Engine;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier,
    client::Resumption,
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use x509_parser::{certificate::X509Certificate, parse_x509_certificate};

use super::access::{Access, Identity};
use crate::{run::clock, text::rfc3339};

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but is far smaller than aws-lc"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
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

pub fn client_config(access: &Access) -> Result<Arc<ClientConfig>, String> {
    let trusted = access.authority.as_deref().map_or_else(
        || rustls_native_certs::load_native_certs().certs,
        certificates,
    );
    let roots = roots(trusted);
    if roots.is_empty() {
        return Err(match access.authority {
            Some(_) => "the certificate-authority holds no PEM certificate".into(),
            None => "there is no certificate-authority, and this system has no root certificates"
                .to_owned(),
        });
    }
    let builder = builder()
        .map_err(|error| error.to_string())?
        .with_root_certificates(roots);
    let mut config = match &access.identity {
        Some(identity) => {
            let key = certified_key(identity, "client")?;
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key)))
        }
        None => builder.with_no_client_auth(),
    };
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config))
}

/// Loads a certificate chain with its key, and checks that they are valid now and belong together.
/// rustls's own check refuses X.509 v1 certificates, which openssl mints and the API server takes.
pub fn certified_key(identity: &Identity, role: &str) -> Result<CertifiedKey, String> {
    let chain = certificates(&identity.chain);
    let leaf = chain
        .first()
        .and_then(parse)
        .ok_or_else(|| format!("the {role} certificate is not a PEM certificate"))?;
    let (now, validity) = (clock::now().unix, leaf.validity());
    if validity.not_after.timestamp() < now {
        return Err(format!(
            "the {role} certificate expired on {}; renew it",
            rfc3339(validity.not_after.timestamp())
        ));
    }
    if validity.not_before.timestamp() > now {
        return Err(format!(
            "the {role} certificate is not valid before {}; check the clock",
            rfc3339(validity.not_before.timestamp())
        ));
    }
    let pem = identity.key.expose();
    if memchr::memmem::find(pem, b"ENCRYPTED").is_some() {
        return Err(format!("the {role} key is encrypted with a passphrase"));
    }
    let der = PrivateKeyDer::from_pem_slice(pem)
        .map_err(|_| format!("the {role} key is not a PEM private key"))?;
    let key = ring::sign::any_supported_type(&der).map_err(|_| {
        format!("the {role} key is not RSA (2048 to 4096 bits), ECDSA P-256 or P-384, or Ed25519")
    })?;
    if key
        .public_key()
        .is_some_and(|public| public.as_ref() != leaf.public_key().raw)
    {
        return Err(format!(
            "the {role} key does not belong to the {role} certificate"
        ));
    }
    Ok(CertifiedKey::new(chain, key))
}

/// When the credential expires, if it says: a certificate does, and so does a token that is a JWT.
pub fn credential_expiry(access: &Access) -> Option<i64> {
    if let Some(identity) = &access.identity {
        return certificates(&identity.chain)
            .iter()
            .filter_map(expiry)
            .min();
    }
    let claims = access
        .token
        .as_ref()?
        .expose()
        .split(|byte| *byte == b'.')
        .nth(1)?;
    let claims = base64::engine::general_purpose::URL_SAFE_NO_PAD
        .decode(claims)
        .ok()?;
    serde_json::from_slice::<serde_json::Value>(&claims).ok()?["exp"].as_i64()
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
