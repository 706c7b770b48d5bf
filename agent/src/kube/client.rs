//! HTTP/1.1 over TLS, with a few idle connections kept for reuse.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use http_body_util::{BodyExt, Full};
use hyper::{
    Method, Response,
    body::{Bytes, Incoming},
    client::conn::http1::{Builder, SendRequest},
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST, RETRY_AFTER, USER_AGENT},
};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpStream,
    time::{Instant, sleep_until, timeout},
};
use tokio_rustls::TlsConnector;

use super::{
    Api, ApiError, Request,
    access::{Access, Secret, Server},
    exec,
    kubeconfig::Source,
    tls,
};

const TIME_LIMIT: Duration = Duration::from_secs(10);
const REPLY_LIMIT: usize = 16 << 20;
const LONGEST_RETRY_AFTER: u64 = 30;
const IDLE_CONNECTIONS: usize = 3;

pub struct Client {
    source: Source,
    idle: RefCell<Vec<Connection>>,
    /// A credential plugin may prompt or be slow, so its answer is kept until the server rejects it.
    from_plugin: RefCell<Option<exec::Credential>>,
    /// The server asked everyone to wait until then.
    not_before: Cell<Option<Instant>>,
}

struct Connection {
    sender: SendRequest<Full<Bytes>>,
    server: Server,
    token: Option<Secret>,
}

/// The body of a long reply, such as a watch.
pub struct Stream {
    body: Incoming,
    _connection: Connection,
}

impl Stream {
    /// The next piece, or `None` at a clean end.
    pub async fn next(&mut self) -> Result<Option<Bytes>, ApiError> {
        next_chunk(&mut self.body).await
    }
}

impl Client {
    pub fn new(source: Source) -> Self {
        Self {
            source,
            idle: RefCell::default(),
            from_plugin: RefCell::default(),
            not_before: Cell::default(),
        }
    }

    /// Reads the kubeconfig and the files that it names, as they are now.
    pub fn access(&self) -> Result<Access, ApiError> {
        self.source.load().map_err(ApiError::Credentials)
    }

    pub async fn stream(&self, request: Request) -> Result<Stream, ApiError> {
        let (response, connection) = self.begin(&request).await?;
        Ok(Stream {
            body: response.into_body(),
            _connection: connection,
        })
    }

    /// Sends a request, and returns once the head of a successful reply is in.
    async fn begin(&self, request: &Request) -> Result<(Response<Incoming>, Connection), ApiError> {
        if let Some(not_before) = self.not_before.get() {
            sleep_until(not_before).await;
        }
        let idle = std::iter::from_fn(|| self.idle.borrow_mut().pop())
            .find(|idle| !idle.sender.is_closed());
        let reused = idle.is_some();
        let mut connection = match idle {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let mut response = limited(connection.send(request)).await;
        if response.is_err() {
            self.idle.borrow_mut().clear();
        }
        // The server may have closed an idle connection just now. Only a read is safe to repeat.
        if reused && request.method == Method::GET && matches!(response, Err(ApiError::Broken(_))) {
            connection = self.connect().await?;
            response = limited(connection.send(request)).await;
        }
        let mut response = response?;
        let code = response.status().as_u16();
        if response.status().is_success() {
            return Ok((response, connection));
        }
        if code == 429 || code == 503 {
            let seconds = response
                .headers()
                .get(RETRY_AFTER)
                .and_then(|value| value.to_str().ok()?.parse().ok());
            let wait = seconds
                .or((code == 429).then_some(1_u64))
                .map(|s| Duration::from_secs(s.min(LONGEST_RETRY_AFTER)));
            self.not_before.set(
                wait.map(|wait| Instant::now() + wait)
                    .max(self.not_before.get()),
            );
        }
        let body = limited(read_all(response.body_mut())).await?;
        if code == 401 {
            self.idle.borrow_mut().clear();
            self.from_plugin.take();
        } else {
            self.release(connection);
        }
        Err(ApiError::from_status(code, &body))
    }

    fn release(&self, connection: Connection) {
        let mut idle = self.idle.borrow_mut();
        if idle.len() < IDLE_CONNECTIONS {
            idle.push(connection);
        }
    }

    async fn connect(&self) -> Result<Connection, ApiError> {
        let mut access = self.access()?;
        if let Some(plugin) = &access.plugin {
            let known = self.from_plugin.borrow().clone();
            let credential = match known {
                Some(credential) => credential,
                None => plugin.run(&access).await.map_err(ApiError::Credentials)?,
            };
            self.from_plugin.replace(Some(credential.clone()));
            (access.token, access.identity) = (credential.token, credential.identity);
        }
        let config = tls::client_config(&access).map_err(ApiError::Credentials)?;
        let Access { server, token, .. } = access;
        limited(async move {
            let unreachable = |error: std::io::Error| ApiError::Connect {
                server: server.authority.clone(),
                cause: error.to_string(),
            };
            let tcp = TcpStream::connect((server.host.as_str(), server.port))
                .await
                .map_err(unreachable)?;
            tcp.set_nodelay(true).map_err(unreachable)?;
            let stream = TlsConnector::from(config)
                .connect(server.tls_name.clone(), tcp)
                .await
                .map_err(|error| match tls::cause(&error) {
                    Some(cause) => ApiError::Tls {
                        server: server.authority.clone(),
                        cause: tls::describe(cause),
                    },
                    None => unreachable(error),
                })?;
            let (sender, driver) = Builder::new()
                .max_buf_size(64 << 10)
                .handshake(TokioIo::new(stream))
                .await
                .map_err(broken)?;
            tokio::spawn(driver);
            Ok(Connection {
                sender,
                server,
                token,
            })
        })
        .await
    }
}

impl Api for Client {
    async fn call(&self, request: Request) -> Result<Vec<u8>, ApiError> {
        let (mut response, connection) = self.begin(&request).await?;
        let body = limited(read_all(response.body_mut())).await?;
        self.release(connection);
        Ok(body)
    }
}

impl Connection {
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
        if let Some((content_type, _)) = &request.body {
            head = head.header(CONTENT_TYPE, *content_type);
        }
        let body = request
            .body
            .as_ref()
            .map(|(_, body)| body.clone())
            .unwrap_or_default();
        let request = head.body(Full::from(body)).map_err(|error| {
            ApiError::Credentials(format!(
                "cannot build a request from the token and server: {error}"
            ))
        })?;
        self.sender.ready().await.map_err(broken)?;
        self.sender.send_request(request).await.map_err(broken)
    }
}

async fn limited<T>(work: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    timeout(TIME_LIMIT, work)
        .await
        .unwrap_or(Err(ApiError::Timeout))
}

async fn next_chunk(body: &mut Incoming) -> Result<Option<Bytes>, ApiError> {
    let frame = body.frame().await.transpose().map_err(broken)?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

async fn read_all(body: &mut Incoming) -> Result<Vec<u8>, ApiError> {
    let mut all = Vec::new();
    while let Some(chunk) = next_chunk(body).await? {
        if all.len() + chunk.len() > REPLY_LIMIT {
            return Err(ApiError::Reply(format!(
                "it is larger than {} MiB",
                REPLY_LIMIT >> 20
            )));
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
