//! A server, and the means to be let in.

use rustls::pki_types::ServerName;

use super::exec::Plugin;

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

pub struct Access {
    pub server: Server,
    /// `None` means the system's roots.
    pub authority: Option<Vec<u8>>,
    pub identity: Option<Identity>,
    pub token: Option<Secret>,
    pub plugin: Option<Plugin>,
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
    pub fn parse(url: &str, tls_name: Option<&str>) -> Result<Self, String> {
        let wrong = |why: &str| format!("the server {url:?} {why}");
        let full = if url.contains("://") {
            url.trim().to_owned()
        } else {
            format!("https://{}", url.trim())
        };
        let uri: hyper::Uri = full
            .parse()
            .map_err(|_| wrong("is not a URL (an IPv6 address needs brackets)"))?;
        let authority = uri
            .authority()
            .filter(|_| uri.scheme_str() == Some("https"))
            .ok_or_else(|| wrong("is not https"))?;
        let has_port = authority
            .as_str()
            .rsplit(']')
            .next()
            .is_some_and(|tail| tail.contains(':'));
        let port = if has_port {
            authority
                .port_u16()
                .ok_or_else(|| wrong("has no valid port"))?
        } else {
            443
        };
        let host = authority.host().trim_matches(['[', ']']).to_owned();
        let tls_name = tls_name.unwrap_or(&host).to_owned();
        Ok(Self {
            tls_name: tls_name
                .clone()
                .try_into()
                .map_err(|_| format!("{tls_name:?} is not a host name or an address"))?,
            authority: authority.to_string(),
            host,
            port,
            prefix: uri.path().trim_end_matches('/').to_owned(),
        })
    }
}
