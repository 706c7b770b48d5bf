//! Stands between the agent and the real API server, for faults that the server cannot be made to produce. Like
//! Omni's proxy, it sends each request as a user of its own choosing.

use std::io::{self, Read, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use crate::Lab;
use crate::api::Api;
use crate::control_plane::AGENT_TOKEN;
use crate::http::{Listener, Request, listen, respond, serve_tls};

pub enum Fault {
    None,
    /// The request goes through, then this runs, and no reply comes.
    LoseReply(Box<dyn FnOnce(u16)>),
    /// A status code and header lines.
    Status(u16, &'static str),
    /// What the authorizer says before it has loaded RBAC.
    Forbidden,
    Body(Vec<u8>),
    CutMidBody,
    EndlessBody,
    Hang,
}

type Chooser = Box<dyn FnMut(&Request) -> Fault + Send>;

pub struct Proxy {
    pub listener: Listener,
    /// How many seconds ahead it dates its replies.
    pub clock_error: Arc<AtomicU64>,
    chooser: Arc<Mutex<Chooser>>,
}

impl Lab {
    pub fn proxy(&self) -> Proxy {
        let chooser: Arc<Mutex<Chooser>> = Arc::new(Mutex::new(Box::new(|_| Fault::None)));
        let (choose, upstream) = (chooser.clone(), self.admin.with_token(AGENT_TOKEN));
        let tls = self.plane.ca.server(&["127.0.0.1"], 30).tls(None);
        let clock_error = Arc::new(AtomicU64::new(0));
        let ahead = clock_error.clone();
        let listener = listen(([127, 0, 0, 1], 0).into(), move |tcp| {
            serve_tls(tcp, tls.clone(), |request, stream| {
                let fault = choose.lock().unwrap()(request);
                let date = SystemTime::now() + Duration::from_secs(ahead.load(Relaxed));
                answer(&upstream, request, fault, date, stream)
            });
        });
        Proxy {
            listener,
            clock_error,
            chooser,
        }
    }
}

impl Proxy {
    pub fn flag(&self) -> String {
        format!("--server=https://{}", self.listener.address)
    }

    pub fn inject(&self, choose: impl FnMut(&Request) -> Fault + Send + 'static) {
        *self.chooser.lock().unwrap() = Box::new(choose);
    }
}

fn answer(
    upstream: &Api,
    request: &Request,
    fault: Fault,
    date: SystemTime,
    stream: &mut dyn Write,
) -> io::Result<()> {
    let cut = || Err(io::ErrorKind::ConnectionReset.into());
    let forward = || {
        let headers = request
            .headers
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()));
        let headers: Vec<_> = headers
            .filter(|(name, _)| ["accept", "content-type"].contains(name))
            .collect();
        // As behind Rancher's proxy, any prefix is dropped.
        let path = request
            .path
            .strip_prefix("/k8s/clusters/local")
            .unwrap_or(&request.path);
        upstream
            .exchange(&request.method, path, &headers, &request.body)
            .map_err(|refusal| io::Error::other(refusal.1))
    };
    match fault {
        Fault::None => {
            let response = forward()?;
            stream_reply(
                response.status().as_u16(),
                date,
                response.into_body().into_reader(),
                stream,
            )
        }
        Fault::LoseReply(then) => {
            then(forward()?.status().as_u16());
            cut()
        }
        Fault::Status(code, headers) => respond(
            stream,
            code,
            headers,
            br#"{"kind":"Status","message":"injected fault"}"#,
        ),
        Fault::Forbidden => respond(
            stream,
            403,
            "",
            br#"{"message":"forbidden: User \"unwedge\" cannot do that"}"#,
        ),
        Fault::Body(body) => respond(stream, 200, "", &body),
        Fault::CutMidBody => stream
            .write_all(b"HTTP/1.1 200 X\r\ncontent-length: 999\r\n\r\n{\"items\":[")
            .and_then(|()| stream.flush())
            .and(cut()),
        Fault::EndlessBody => stream_reply(200, date, io::repeat(b' '), stream),
        Fault::Hang => loop {
            std::thread::park();
        },
    }
}

fn stream_reply(
    code: u16,
    date: SystemTime,
    mut body: impl Read,
    stream: &mut dyn Write,
) -> io::Result<()> {
    let date = httpdate::fmt_http_date(date);
    write!(
        stream,
        "HTTP/1.1 {code} X\r\ndate: {date}\r\ncontent-type: application/json\r\ntransfer-encoding: chunked\r\n\r\n"
    )?;
    let mut chunk = vec![0; 16 << 10];
    loop {
        stream.flush()?;
        let size = body.read(&mut chunk)?;
        stream
            .write_all(&[format!("{size:x}\r\n").as_bytes(), &chunk[..size], b"\r\n"].concat())?;
        if size == 0 {
            return Ok(());
        }
    }
}
