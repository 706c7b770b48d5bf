//! A server, and the means to be let in.

use rustls::pki_types::ServerName;

/// Bytes that never print.
#[derive(Clone, PartialEq)]
pub struct Secret(Vec<u8>);

impl Secret {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self(bytes.into())
    }

    pub fn expose(&self) -> &[u8] {
        &self.0
    }
}

#[derive(Clone)]
pub struct Identity {
    pub chain: Vec<u8>,
    pub key: Secret,
}

#[derive(Clone, Default)]
pub struct Credential {
    pub identity: Option<Identity>,
    pub token: Option<Secret>,
}

impl Credential {
    pub fn is_empty(&self) -> bool {
        self.identity.is_none() && self.token.is_none()
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ServerError {
    #[error("the server {0:?} is not a URL (an IPv6 address needs brackets)")]
    NotUrl(String),
    #[error("the server {0:?} is not https")]
    NotHttps(String),
    #[error("the server {0:?} has no valid port")]
    BadPort(String),
    #[error("{0:?} is not a host name or an address")]
    BadName(String),
}

#[derive(Clone, Debug)]
pub struct Server {
    pub authority: String,
    pub host: String,
    pub port: u16,
    /// The path before `/api`, as behind Rancher's proxy.
    pub prefix: String,
    pub tls_name: ServerName<'static>,
}

impl Server {
    pub fn parse(url: &str, tls_name: Option<&str>) -> Result<Self, ServerError> {
        let scheme = if url.contains("://") { "" } else { "https://" };
        let uri: hyper::Uri = format!("{scheme}{}", url.trim())
            .parse()
            .map_err(|_| ServerError::NotUrl(url.into()))?;
        let (Some("https"), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
            return Err(ServerError::NotHttps(url.into()));
        };
        let after_ipv6 = authority.as_str().rsplit(']').next().unwrap_or_default();
        let port = match authority.port_u16() {
            Some(port) => port,
            None if after_ipv6.contains(':') => return Err(ServerError::BadPort(url.into())),
            None => 443,
        };
        let host = authority.host().trim_matches(['[', ']']);
        let tls_name = tls_name.unwrap_or(host);
        Ok(Self {
            tls_name: ServerName::try_from(tls_name.to_owned())
                .map_err(|_| ServerError::BadName(tls_name.into()))?,
            authority: authority.to_string(),
            host: host.to_owned(),
            port,
            prefix: uri.path().trim_end_matches('/').to_owned(),
        })
    }
}
