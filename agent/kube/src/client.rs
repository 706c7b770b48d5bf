//! HTTP/1.1 over TLS, with a few idle connections kept for reuse.
//!
//! Only a read is ever repeated here. A 401, a 403 or the credential's expiry drops all that was
//! made with the old credential, so that the next request starts afresh.

use std::cell::RefCell;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, DATE, HOST, RETRY_AFTER, USER_AGENT};
use hyper::{Method, Response};
use hyper_util::rt::TokioIo;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::access::{Credential, Secret, Server};
use crate::api::{Api, Connection, Stream};
use crate::clock::ClockOffset;
use crate::error::{ApiError, CredentialError};
use crate::exec::Issued;
use crate::kubeconfig::{Access, Overrides};
use crate::pages::Skipped;
use crate::proxy::Proxy;
use crate::request::{Request, TIME_LIMIT};
use crate::{dns, tls};

const LONGEST_RETRY_AFTER: u64 = 30;
const IDLE_CONNECTIONS: usize = 3;

pub struct Client {
    overrides: Overrides,
    idle: RefCell<Vec<Channel>>,
    /// A plugin may prompt or be slow, so its answer is kept until it expires or is rejected.
    issued: RefCell<Option<Issued>>,
    /// Requests that start together wait for one run of it.
    running_plugin: Mutex<()>,
    skipped: Skipped,
    clock_offset: ClockOffset,
}

/// An open connection.
struct Channel {
    sender: SendRequest<Full<Bytes>>,
    server: Server,
    token: Option<Secret>,
    /// When the credential that it was made with expires.
    expiry: Option<i64>,
}

pub struct Body {
    body: Incoming,
    _channel: Channel,
}

impl Stream for Body {
    async fn next(&mut self) -> Result<Option<Bytes>, ApiError> {
        next_chunk(&mut self.body).await
    }
}

impl Api for Client {
    type Stream = Body;

    fn connection(&self) -> Option<Connection> {
        let access = self.overrides.load().ok()?;
        Some(Connection {
            expiry: tls::credential_expiry(&access.credential),
            valid_from: tls::valid_from(&access.credential),
            subject: tls::subject(&access.credential),
            server: access.server.authority,
            context: access.context,
        })
    }

    fn skipped(&self) -> &Skipped {
        &self.skipped
    }

    fn clock_offset(&self) -> Option<i64> {
        self.clock_offset.get()
    }

    async fn stream(&self, request: Request) -> Result<Body, ApiError> {
        let (response, channel) = self.begin(&request).await?;
        Ok(Body {
            body: response.into_body(),
            _channel: channel,
        })
    }

    async fn call(&self, request: Request) -> Result<Vec<u8>, ApiError> {
        let (mut response, channel) = self.begin(&request).await?;
        let body = limited(
            TIME_LIMIT,
            read_all(response.body_mut(), request.reply_limit),
        )
        .await?;
        self.release(channel);
        Ok(body)
    }
}

impl Client {
    pub fn new(overrides: Overrides) -> Self {
        Self {
            overrides,
            idle: RefCell::default(),
            issued: RefCell::default(),
            running_plugin: Mutex::default(),
            skipped: Skipped::default(),
            clock_offset: ClockOffset::default(),
        }
    }

    /// Sends a request, and returns once the head of a successful reply is in.
    async fn begin(&self, request: &Request) -> Result<(Response<Incoming>, Channel), ApiError> {
        let idle = self.take_idle();
        let reused = idle.is_some();
        let mut channel = match idle {
            Some(channel) => channel,
            None => self.connect().await?,
        };
        let sent = now_millis();
        let mut response = limited(request.time_limit, channel.send(request)).await;
        if response.is_err() {
            self.idle.borrow_mut().clear();
        }
        // The server may have closed an idle connection just now.
        if reused && request.method == Method::GET && matches!(response, Err(ApiError::Broken(_))) {
            channel = self.connect().await?;
            response = limited(request.time_limit, channel.send(request)).await;
        }
        let mut response = response?;
        if let Some(date) = date(&response) {
            self.clock_offset.note(date, sent, now_millis());
        }
        if response.status().is_success() {
            return Ok((response, channel));
        }
        let retry_after = retry_after(&response);
        let body = limited(
            TIME_LIMIT,
            read_all(response.body_mut(), request.reply_limit),
        )
        .await?;
        let error = ApiError::from_status(response.status().as_u16(), retry_after, &body);
        if let ApiError::Unauthorized = error {
            self.idle.borrow_mut().clear();
            self.issued.take();
        } else if let ApiError::Forbidden(_) = error {
            // The files may hold another identity by now.
            self.idle.borrow_mut().clear();
        } else {
            self.release(channel);
        }
        Err(error)
    }

    fn take_idle(&self) -> Option<Channel> {
        let mut idle = self.idle.borrow_mut();
        idle.retain(|channel| !channel.sender.is_closed() && !has_passed(channel.expiry));
        idle.pop()
    }

    fn release(&self, channel: Channel) {
        let mut idle = self.idle.borrow_mut();
        if idle.len() < IDLE_CONNECTIONS {
            idle.push(channel);
        }
    }

    /// The credential to connect with, and when it must be read or asked for again.
    async fn credential(
        &self,
        access: &Access,
    ) -> Result<(Credential, Option<i64>), CredentialError> {
        let Some(plugin) = &access.plugin else {
            return Ok((
                access.credential.clone(),
                tls::credential_expiry(&access.credential),
            ));
        };
        let _turn = self.running_plugin.lock().await;
        if let Some(issued) = &*self.issued.borrow()
            && !has_passed(issued.expiry)
        {
            return Ok((issued.credential.clone(), issued.expiry));
        }
        let issued = plugin.run().await?;
        let answer = (issued.credential.clone(), issued.expiry);
        self.issued.replace(Some(issued));
        Ok(answer)
    }

    /// Boxed, or every task that can make a request would hold room for a handshake.
    async fn connect(&self) -> Result<Channel, ApiError> {
        Box::pin(self.open_channel()).await
    }

    async fn open_channel(&self) -> Result<Channel, ApiError> {
        let access = self.overrides.load().map_err(CredentialError::from)?;
        let (credential, expiry) = self.credential(&access).await?;
        let config = tls::client_config(
            access.authority.as_deref(),
            credential.identity.as_ref(),
            unix_now(),
        )
        // Whatever is wrong with a plugin's answer, its next one may be right.
        .inspect_err(|_| drop(self.issued.take()))
        .map_err(CredentialError::from)?;
        let sender = limited(
            TIME_LIMIT,
            dial(
                &access.server,
                access.proxy.as_ref(),
                TlsConnector::from(config),
            ),
        )
        .await?;
        Ok(Channel {
            sender,
            server: access.server,
            token: credential.token,
            expiry,
        })
    }
}

/// One request to a server that is not the API server, and so gets no credential.
pub async fn call_anonymously(
    server: Server,
    authority: Option<&[u8]>,
    request: &Request,
) -> Result<Vec<u8>, ApiError> {
    let config = tls::client_config(authority, None, unix_now()).map_err(CredentialError::from)?;
    limited(request.time_limit, async {
        let mut channel = Channel {
            sender: dial(&server, None, TlsConnector::from(config)).await?,
            server,
            token: None,
            expiry: None,
        };
        read_all(channel.send(request).await?.body_mut(), request.reply_limit).await
    })
    .await
}

async fn dial(
    server: &Server,
    proxy: Option<&Proxy>,
    connector: TlsConnector,
) -> Result<SendRequest<Full<Bytes>>, ApiError> {
    let failed = |error: std::io::Error| match tls::cause(&error) {
        Some(cause) => ApiError::Tls {
            server: server.authority.clone(),
            cause: tls::describe(cause),
        },
        None => ApiError::Connect {
            server: proxy.map_or(server.authority.clone(), |proxy| {
                format!("{} through the proxy {}", server.authority, proxy.address)
            }),
            cause: error.to_string(),
        },
    };
    let tcp = match proxy {
        Some(proxy) => proxy.tunnel(server).await,
        None => dns::connect(&server.host, server.port).await,
    };
    let tcp = tcp.map_err(failed)?;
    tcp.set_nodelay(true).map_err(failed)?;
    let stream = connector
        .connect(server.tls_name.clone(), tcp)
        .await
        .map_err(failed)?;
    let (sender, connection) = Builder::new()
        .max_buf_size(64 << 10)
        .handshake(TokioIo::new(stream))
        .await
        .map_err(broken)?;
    tokio::spawn(connection);
    Ok(sender)
}

fn retry_after(response: &Response<Incoming>) -> Duration {
    let header = response.headers().get(RETRY_AFTER);
    let stated: Option<u64> = header.and_then(|value| value.to_str().ok()?.parse().ok());
    Duration::from_secs(match (response.status().as_u16(), stated) {
        (429 | 503, Some(seconds)) => seconds.min(LONGEST_RETRY_AFTER),
        (429, None) => 1,
        _ => 0,
    })
}

fn date(response: &Response<Incoming>) -> Option<i64> {
    let header = response.headers().get(DATE)?.to_str().ok()?;
    httpdate::parse_http_date(header).ok().map(unix_millis)
}

fn unix_millis(time: SystemTime) -> i64 {
    let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    since_epoch.as_millis().try_into().unwrap_or(0)
}

#[expect(
    clippy::disallowed_methods,
    reason = "TLS goes by this machine's clock"
)]
fn now_millis() -> i64 {
    unix_millis(SystemTime::now())
}

fn unix_now() -> i64 {
    now_millis() / 1000
}

fn has_passed(expiry: Option<i64>) -> bool {
    expiry.is_some_and(|expiry| expiry <= unix_now())
}

impl Channel {
    async fn send(&mut self, request: &Request) -> Result<Response<Incoming>, ApiError> {
        let mut head = hyper::Request::builder()
            .method(request.method.clone())
            .uri(format!("{}{}", self.server.prefix, request.path))
            .header(HOST, &self.server.authority)
            .header(USER_AGENT, concat!("unwedge/", env!("CARGO_PKG_VERSION")))
            .header(ACCEPT, request.accept);
        if let Some(token) = &self.token {
            head = head.header(AUTHORIZATION, [b"Bearer ", token.expose()].concat());
        }
        for (name, value) in &request.headers {
            head = head.header(*name, value.as_bytes());
        }
        if let Some((content_type, _)) = &request.body {
            head = head.header(CONTENT_TYPE, *content_type);
        }
        let body = request
            .body
            .as_ref()
            .map(|(_, body)| body.clone())
            .unwrap_or_default();
        let request = head
            .body(Full::from(body))
            .map_err(|error| CredentialError::Unsendable(error.to_string()))?;
        self.sender.ready().await.map_err(broken)?;
        self.sender.send_request(request).await.map_err(broken)
    }
}

async fn limited<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    timeout(limit, work).await.unwrap_or(Err(ApiError::Timeout))
}

async fn next_chunk(body: &mut Incoming) -> Result<Option<Bytes>, ApiError> {
    let frame = body.frame().await.transpose().map_err(broken)?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

async fn read_all(body: &mut Incoming, limit: usize) -> Result<Vec<u8>, ApiError> {
    let mut all = Vec::new();
    while let Some(chunk) = next_chunk(body).await? {
        if all.len() + chunk.len() > limit {
            return Err(ApiError::TooLarge(limit));
        }
        all.extend_from_slice(&chunk);
    }
    Ok(all)
}

fn broken(error: hyper::Error) -> ApiError {
    ApiError::Broken(
        std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string),
    )
}
