//! Dials what the API server dials and shakes hands. It sends no HTTP.

use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::{AlertDescription, CertificateError, Error};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use unwedge_core::model::{Address, Backend, Probe, Target, Wiring};
use unwedge_kube::file::from_base64;
use unwedge_kube::{dns, tls};

pub const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn probe(target: &Target, wiring: &Wiring) -> Probe {
    match timeout(PROBE_TIMEOUT, shake_hands(target, wiring)).await {
        Ok(Ok(certificate_expiry)) => Probe::Passed { certificate_expiry },
        Ok(Err(probe)) => probe,
        Err(_) => Probe::Hangs,
    }
}

/// Away from a node, a ClusterIP is unreachable, or is some other machine.
pub fn without_dialling(backend: &Backend) -> Probe {
    match backend.wiring {
        Wiring::ClusterIp(_) => Probe::Skipped {
            has_endpoints: !backend.ready.is_empty(),
        },
        Wiring::Host { .. } => Probe::SkippedOutside,
        Wiring::Undialable(why) => Probe::Undialable(why),
    }
}

/// Returns when the serving certificate expires.
async fn shake_hands(target: &Target, wiring: &Wiring) -> Result<Option<i64>, Probe> {
    let (connected, host) = match wiring {
        Wiring::ClusterIp(ip) => (TcpStream::connect(ip).await, ""),
        Wiring::Host { host, port } => (dns::connect(host, *port).await, host.as_str()),
        Wiring::Undialable(why) => return Err(Probe::Undialable(*why)),
    };
    let tcp = connected.map_err(|error| classify(&error))?;
    let name = match &target.address {
        Address::Service {
            namespace, name, ..
        } => format!("{name}.{namespace}.svc"),
        Address::Url(_) => host.to_owned(),
    };
    let name =
        ServerName::try_from(name).map_err(|error| Probe::Inconclusive(error.to_string()))?;
    // An empty bundle means the API server's own roots. We lack those, so only its log can tell.
    let bundle = from_base64(&target.ca_bundle).unwrap_or_default();
    let mut config = tls::builder()
        .map_err(|error| Probe::Inconclusive(error.to_string()))?
        .with_root_certificates(tls::roots(tls::certificates(&bundle)))
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    let asked = Arc::new(NoticeDemand::default());
    config.client_auth_cert_resolver = asked.clone();

    let mut stream = match TlsConnector::from(Arc::new(config))
        .connect(name, tcp)
        .await
    {
        Err(error) if matches!(tls::cause(&error), Some(Error::InvalidCertificate(_))) => {
            return Err(classify(&error));
        }
        _ if asked.was_demanded() => return Err(Probe::WantsClientCertificate),
        shaken => shaken.map_err(|error| classify(&error))?,
    };
    let chain = stream.get_ref().1.peer_certificates();
    let expiry = chain.and_then(|chain| tls::expiry(chain.first()?));
    // A clean close keeps the probe out of the backend's error log.
    let _ = stream.shutdown().await;
    Ok(expiry)
}

fn classify(error: &std::io::Error) -> Probe {
    let Some(cause) = tls::cause(error) else {
        return match error.raw_os_error().map(Errno::from_raw) {
            // Our own shortage, not the backend's.
            Some(errno @ (Errno::ENFILE | Errno::EMFILE)) => {
                Probe::Inconclusive(errno.desc().to_lowercase())
            }
            Some(errno) => Probe::Failed(errno.desc().to_lowercase()),
            None => Probe::Failed(error.to_string().to_lowercase()),
        };
    };
    let detail = tls::describe(cause);
    match cause {
        Error::InvalidCertificate(
            CertificateError::UnsupportedSignatureAlgorithmContext { .. }
            | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        ) => Probe::Inconclusive(detail),
        Error::InvalidCertificate(
            CertificateError::Expired | CertificateError::ExpiredContext { .. },
        ) => Probe::ExpiredCertificate(detail),
        Error::InvalidCertificate(_) => Probe::BadCertificate(detail),
        // Not TLS at all.
        Error::InvalidMessage(_) => Probe::Failed(detail),
        Error::AlertReceived(AlertDescription::InternalError) => Probe::NoCertificate(detail),
        _ => Probe::Inconclusive(detail),
    }
}

/// Under TLS 1.3 the handshake seems to succeed without the client certificate that was demanded.
#[derive(Debug, Default)]
struct NoticeDemand(std::sync::OnceLock<()>);

impl NoticeDemand {
    fn was_demanded(&self) -> bool {
        self.0.get().is_some()
    }
}

impl rustls::client::ResolvesClientCert for NoticeDemand {
    fn resolve(
        &self,
        _: &[&[u8]],
        _: &[rustls::SignatureScheme],
    ) -> Option<Arc<rustls::sign::CertifiedKey>> {
        self.0.get_or_init(|| ());
        None
    }

    fn has_certs(&self) -> bool {
        true
    }
}
