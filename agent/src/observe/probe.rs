//! Dials what the API server dials and shakes hands. It sends no HTTP.

use std::{sync::Arc, time::Duration};

use rustls::{
    AlertDescription, CertificateError, Error, client::Resumption, pki_types::ServerName,
};
use tokio::{io::AsyncWriteExt, net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;

use crate::{
    input::from_base64,
    kube::tls,
    model::{Address, Answer, Probe, Wiring},
    run::clock,
};

const TIME_LIMIT: Duration = Duration::from_secs(2);

pub async fn probe(address: &Address, wiring: &Wiring, ca_bundle: &str) -> Probe {
    let result = timeout(TIME_LIMIT, shake_hands(address, wiring, ca_bundle)).await;
    let hangs = || {
        (
            Answer::Hangs,
            format!("no answer within {}s", TIME_LIMIT.as_secs()),
        )
    };
    let (answer, detail, certificate_expiry) = match result.unwrap_or_else(|_| Err(hangs())) {
        Ok(expiry) => (Answer::Up, "the probe passes".to_owned(), expiry),
        Err((answer, detail)) => (answer, detail, None),
    };
    Probe {
        at: clock::now().tick,
        answer,
        detail,
        certificate_expiry,
    }
}

/// Returns when the serving certificate expires.
async fn shake_hands(
    address: &Address,
    wiring: &Wiring,
    ca_bundle: &str,
) -> Result<Option<i64>, (Answer, String)> {
    let (connected, host) = match wiring {
        Wiring::ClusterIp(ip) => (TcpStream::connect(ip).await, ""),
        Wiring::Host { host, port } => (
            TcpStream::connect((host.as_str(), *port)).await,
            host.as_str(),
        ),
        Wiring::Unusable(why) => return Err((Answer::Down, format!("it {why}"))),
        Wiring::ServiceMissing => return Err((Answer::Down, "its Service does not exist".into())),
    };
    let tcp = connected.map_err(|error| classify(&error))?;
    let name = match address {
        Address::Service {
            namespace, name, ..
        } => format!("{name}.{namespace}.svc"),
        Address::Url(_) => host.to_owned(),
    };
    let unknown = |error: &dyn std::error::Error| (Answer::Unknown, error.to_string());
    let name = ServerName::try_from(name).map_err(|error| unknown(&error))?;
    // An empty bundle means the API server's own roots. We lack those, so only its log can tell.
    let roots = tls::roots(tls::certificates(
        &from_base64(ca_bundle).unwrap_or_default(),
    ));
    let mut config = tls::builder()
        .map_err(|error| unknown(&error))?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    let asked = Arc::new(NoticeDemand::default());
    config.client_auth_cert_resolver = asked.clone();

    let shaken = TlsConnector::from(Arc::new(config))
        .connect(name, tcp)
        .await;
    let mut stream = match shaken {
        Err(error)
            if !asked.was_demanded()
                || matches!(tls::cause(&error), Some(Error::InvalidCertificate(_))) =>
        {
            return Err(classify(&error));
        }
        Ok(stream) if !asked.was_demanded() => stream,
        _ => return Err((Answer::Unknown, "it asks for a client certificate".into())),
    };
    let expiry = stream
        .get_ref()
        .1
        .peer_certificates()
        .and_then(|chain| tls::expiry(chain.first()?));
    // A clean close keeps the probe out of the backend's error log.
    let _ = stream.shutdown().await;
    Ok(expiry)
}

fn classify(error: &std::io::Error) -> (Answer, String) {
    /// ENFILE and EMFILE are our own shortage, not the backend's.
    const OUT_OF_FILES: [Option<i32>; 2] = [Some(23), Some(24)];
    let Some(cause) = tls::cause(error) else {
        let answer = if OUT_OF_FILES.contains(&error.raw_os_error()) {
            Answer::Unknown
        } else {
            Answer::Down
        };
        let text = error.to_string().to_lowercase();
        return (
            answer,
            text.split(" (os error")
                .next()
                .unwrap_or_default()
                .to_owned(),
        );
    };
    let answer = match cause {
        Error::InvalidCertificate(
            CertificateError::UnsupportedSignatureAlgorithmContext { .. }
            | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        ) => Answer::Unknown,
        Error::InvalidCertificate(_) => Answer::BadCertificate,
        // Not TLS at all, or a server that has no certificate to offer.
        Error::InvalidMessage(_) | Error::AlertReceived(AlertDescription::InternalError) => {
            Answer::Down
        }
        _ => Answer::Unknown,
    };
    (answer, tls::describe(cause))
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
