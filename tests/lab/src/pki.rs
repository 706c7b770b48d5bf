//! Certificates.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use time::{Duration, OffsetDateTime};

#[derive(Clone)]
pub struct Pair {
    pub certificate: String,
    /// PKCS#8.
    pub key: String,
}

/// As Talos makes them. The default, P-384, costs the API server a quarter of its CPU time.
fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

fn parameters(name: &str, hosts: &[&str], days: i64) -> CertificateParams {
    let mut parameters =
        CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.not_before = OffsetDateTime::now_utc() - Duration::days(30);
    parameters.not_after = OffsetDateTime::now_utc() + Duration::days(days) + Duration::hours(1);
    parameters
}

impl Pair {
    pub fn authority(name: &str, days: i64) -> Self {
        let (mut parameters, key) = (parameters(name, &[], days), new_key());
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self {
            certificate: parameters.self_signed(&key).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }

    /// It expires in `days`, which may be negative.
    pub fn server(&self, hosts: &[&str], days: i64) -> Self {
        self.sign(&parameters(hosts[0], hosts, days))
    }

    pub fn client(&self, user: &str, group: Option<&str>, days: i64) -> Self {
        let mut parameters = parameters(user, &[], days);
        group.into_iter().for_each(|group| {
            parameters
                .distinguished_name
                .push(DnType::OrganizationName, group)
        });
        self.sign(&parameters)
    }

    fn sign(&self, parameters: &CertificateParams) -> Self {
        let issuer =
            Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key).unwrap())
                .unwrap();
        let key = new_key();
        Self {
            certificate: parameters.signed_by(&key, &issuer).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }

    pub fn base64(&self) -> String {
        unwedge_kube::file::to_base64(self.certificate.as_bytes())
    }

    /// With `clients`, it demands a client certificate from that CA.
    pub fn tls(&self, clients: Option<&Self>) -> Arc<rustls::ServerConfig> {
        let der =
            |pair: &Self| CertificateDer::from_pem_slice(pair.certificate.as_bytes()).unwrap();
        let provider = unwedge_kube::tls::provider();
        let builder = rustls::ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .unwrap();
        let builder = match clients {
            Some(ca) => {
                let roots = Arc::new(unwedge_kube::tls::roots(vec![der(ca)]));
                builder.with_client_cert_verifier(
                    rustls::server::WebPkiClientVerifier::builder_with_provider(roots, provider)
                        .build()
                        .unwrap(),
                )
            }
            None => builder.with_no_client_auth(),
        };
        Arc::new(
            builder
                .with_single_cert(
                    vec![der(self)],
                    PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap(),
                )
                .unwrap(),
        )
    }

    /// A kubeconfig that trusts this CA.
    pub fn kubeconfig(&self, server: &str, user: &Self) -> String {
        let key = unwedge_kube::file::to_base64(user.key.as_bytes());
        format!(
            "apiVersion: v1\nkind: Config\ncurrent-context: lab\n\
             clusters:\n- name: lab\n  cluster:\n    server: {server}\n    certificate-authority-data: {}\n\
             contexts:\n- name: lab\n  context:\n    cluster: lab\n    user: lab\n\
             users:\n- name: lab\n  user:\n    client-certificate-data: {}\n    client-key-data: {key}\n",
            self.base64(),
            user.base64(),
        )
    }
}
