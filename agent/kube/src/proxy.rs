//! A kubeconfig's `proxy-url`. TLS runs through the tunnel, so the proxy sees no credential of the cluster's.

use std::io;

use async_http_proxy::{http_connect_tokio, http_connect_tokio_with_basic_auth};
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use tokio_socks::tcp::Socks5Stream;

use crate::access::Server;
use crate::dns;

#[derive(Clone)]
pub struct Proxy {
    is_socks: bool,
    /// With its port.
    pub address: String,
    host: String,
    port: u16,
    login: Option<(String, String)>,
}

impl Proxy {
    pub fn parse(url: &str) -> Option<Self> {
        let uri: hyper::Uri = url.trim().parse().ok()?;
        let (is_socks, usual_port) = match uri.scheme_str()? {
            "http" => (false, 80),
            "socks5" | "socks5h" => (true, 1080),
            _ => return None,
        };
        let authority = uri.authority()?;
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = authority.as_str().rsplit_once('@').map(|(login, _)| {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            (decoded(user), decoded(password))
        });
        let (host, port) = (authority.host(), authority.port_u16().unwrap_or(usual_port));
        Some(Self {
            is_socks,
            address: format!("{host}:{port}"),
            host: host.trim_matches(['[', ']']).into(),
            port,
            login,
        })
    }

    pub(crate) async fn tunnel(&self, server: &Server) -> io::Result<TcpStream> {
        let mut tcp = dns::connect(&self.host, self.port).await?;
        if self.is_socks {
            let target = (server.host.as_str(), server.port);
            let stream = match &self.login {
                Some((user, password)) => {
                    Socks5Stream::connect_with_password_and_socket(tcp, target, user, password)
                        .await
                }
                None => Socks5Stream::connect_with_socket(tcp, target).await,
            };
            return stream
                .map(Socks5Stream::into_inner)
                .map_err(io::Error::other);
        }
        let host = if server.host.contains(':') {
            format!("[{}]", server.host)
        } else {
            server.host.clone()
        };
        let opened = match &self.login {
            Some((user, password)) => {
                http_connect_tokio_with_basic_auth(&mut tcp, &host, server.port, user, password)
                    .await
            }
            None => http_connect_tokio(&mut tcp, &host, server.port).await,
        };
        opened.map(|()| tcp).map_err(io::Error::other)
    }
}
