//! A small threaded server, for webhooks and for proxies.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, Weak};

use rustls::{ServerConfig, ServerConnection, StreamOwned};

/// When dropped it stops listening and cuts its connections, as a process that dies does.
pub struct Listener {
    pub address: SocketAddr,
    socket: TcpListener,
    connections: Arc<Mutex<Vec<Weak<TcpStream>>>>,
}

pub fn listen(address: SocketAddr, serve: impl Fn(TcpStream) + Send + Sync + 'static) -> Listener {
    let socket = crate::wait::some("a free address", || TcpListener::bind(address).ok());
    let listener = Listener {
        address: socket.local_addr().unwrap(),
        socket: socket.try_clone().unwrap(),
        connections: Arc::default(),
    };
    let (serve, connections) = (Arc::new(serve), listener.connections.clone());
    std::thread::spawn(move || {
        for stream in socket.incoming().map_while(Result::ok) {
            let _ = stream.set_nodelay(true);
            let (serve, handle) = (serve.clone(), Arc::new(stream.try_clone().unwrap()));
            let mut connections = connections.lock().unwrap();
            connections.retain(|connection| connection.strong_count() > 0);
            connections.push(Arc::downgrade(&handle));
            std::thread::spawn(move || {
                serve(stream);
                let _ = handle.shutdown(Shutdown::Both);
            });
        }
    });
    listener
}

impl Listener {
    pub fn cut_connections(&self) {
        for connection in self
            .connections
            .lock()
            .unwrap()
            .iter()
            .filter_map(Weak::upgrade)
        {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // Shutting a listening socket down ends a blocked accept.
        let handle = TcpStream::from(std::os::fd::OwnedFd::from(self.socket.try_clone().unwrap()));
        let _ = handle.shutdown(Shutdown::Both);
        self.cut_connections();
    }
}

pub struct Request {
    pub method: String,
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

/// Answers requests on one connection until `answer` or the peer ends it.
pub fn serve_tls(
    tcp: TcpStream,
    tls: Arc<ServerConfig>,
    answer: impl Fn(&Request, &mut dyn Write) -> io::Result<()>,
) {
    let mut stream = StreamOwned::new(ServerConnection::new(tls).unwrap(), tcp);
    while let Some(request) = read_request(&mut stream) {
        if answer(&request, &mut stream)
            .and_then(|()| stream.flush())
            .is_err()
        {
            return;
        }
    }
}

fn read_request(stream: &mut impl Read) -> Option<Request> {
    let (mut received, mut chunk) = (Vec::new(), [0; 8192]);
    loop {
        let size = stream.read(&mut chunk).ok().filter(|size| *size > 0)?;
        received.extend(&chunk[..size]);
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut head = httparse::Request::new(&mut headers);
        let httparse::Status::Complete(start) = head.parse(&received).ok()? else {
            continue;
        };
        let pair = |header: &httparse::Header| {
            (
                header.name.to_lowercase(),
                String::from_utf8_lossy(header.value).into_owned(),
            )
        };
        let headers: Vec<(String, String)> = head.headers.iter().map(pair).collect();
        let length = headers
            .iter()
            .find(|(name, _)| name == "content-length")
            .map_or(Some(0), |(_, value)| value.parse().ok())?;
        if received.len() - start >= length {
            return Some(Request {
                method: head.method?.into(),
                path: head.path?.into(),
                headers,
                body: received[start..].to_vec(),
            });
        }
    }
}

/// `headers` are whole lines.
pub fn respond(stream: &mut dyn Write, code: u16, headers: &str, body: &[u8]) -> io::Result<()> {
    let head = format!(
        "HTTP/1.1 {code} X\r\ncontent-type: application/json\r\n{headers}content-length: {}\r\n\r\n",
        body.len()
    );
    stream.write_all(&[head.as_bytes(), body].concat())
}
