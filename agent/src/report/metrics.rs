//! Prometheus metrics.

use std::{cell::RefCell, convert::Infallible, fmt::Write, rc::Rc, time::Duration};

use http_body_util::Full;
use hyper::{
    Response, StatusCode, body::Bytes, header::CONTENT_TYPE, server::conn::http1::Builder,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, sync::Semaphore, task::spawn_local, time::timeout};

use crate::decide::{Finding, State};

const CONNECTIONS: usize = 8;
const TIME_LIMIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Metrics {
    pub api_up: bool,
    pub permissions_ok: Option<bool>,
    pub credential_expiry: Option<i64>,
    pub webhooks: usize,
    pub stopped: usize,
    pub findings: Vec<Finding>,
    pub openings: u64,
    pub closings: u64,
}

impl Metrics {
    fn render(&self) -> String {
        let mut page = String::new();
        let mut family = |name: &str, help: &str, samples: Vec<(String, String)>| {
            let kind = if name.ends_with("_total") {
                "counter"
            } else {
                "gauge"
            };
            let _ = writeln!(
                page,
                "# HELP unwedge_{name} {help}\n# TYPE unwedge_{name} {kind}"
            );
            for (labels, value) in samples {
                let _ = writeln!(page, "unwedge_{name}{labels} {value}");
            }
        };
        fn plain(value: Option<impl ToString>) -> Vec<(String, String)> {
            value
                .into_iter()
                .map(|value| (String::new(), value.to_string()))
                .collect()
        }
        let version = format!("{{version=\"{}\"}}", env!("CARGO_PKG_VERSION"));
        family(
            "build_info",
            "The agent's version.",
            vec![(version, "1".into())],
        );
        family(
            "api_up",
            "Whether the agent can read the API server.",
            plain(Some(u8::from(self.api_up))),
        );
        family(
            "permissions_ok",
            "Whether the last permission test passed.",
            plain(self.permissions_ok.map(u8::from)),
        );
        family(
            "credential_expiry_timestamp_seconds",
            "When the credential expires.",
            plain(self.credential_expiry),
        );
        family(
            "webhooks",
            "Webhooks in the cluster.",
            plain(Some(self.webhooks)),
        );
        family(
            "stopped_deployments",
            "Deployments that unwedge has scaled to 0.",
            plain(Some(self.stopped)),
        );
        family(
            "openings_total",
            "Webhooks that this agent opened.",
            plain(Some(self.openings)),
        );
        family(
            "closings_total",
            "Webhooks that this agent closed.",
            plain(Some(self.closings)),
        );
        let troubled = self
            .findings
            .iter()
            .filter(|finding| finding.state.is_trouble());
        let state = |finding: &Finding| {
            (
                labels(finding, "state", State::word(finding.state)),
                "1".into(),
            )
        };
        family(
            "webhook_state",
            "1 for each webhook that is not well.",
            troubled.map(state).collect(),
        );
        let open = |finding: &Finding| {
            let opening = finding.opening.as_ref()?;
            Some((
                labels(finding, "remedy", opening.remedy.word()),
                opening.since.to_string(),
            ))
        };
        family(
            "webhook_opened_timestamp_seconds",
            "When each open webhook was opened.",
            self.findings.iter().filter_map(open).collect(),
        );
        page
    }
}

fn labels(finding: &Finding, key: &str, value: &str) -> String {
    let quote = |text: &str| {
        crate::text::escape(text)
            .replace('\\', "\\\\")
            .replace('"', "\\\"")
    };
    let id = &finding.id;
    format!(
        "{{kind=\"{}\",configuration=\"{}\",name=\"{}\",{key}=\"{value}\"}}",
        id.kind.word(),
        quote(&id.configuration),
        quote(&id.name)
    )
}

/// Serves until accepting fails.
pub async fn serve(
    listener: TcpListener,
    metrics: &Rc<RefCell<Metrics>>,
) -> std::io::Result<Infallible> {
    let slots = std::sync::Arc::new(Semaphore::new(CONNECTIONS));
    loop {
        let slot = slots.clone().acquire_owned().await;
        let (stream, _) = listener.accept().await?;
        let metrics = metrics.clone();
        let answer = service_fn(move |request: hyper::Request<_>| {
            let (status, page) = match request.uri().path() {
                "/metrics" => (StatusCode::OK, metrics.borrow().render()),
                _ => (StatusCode::NOT_FOUND, "see /metrics\n".to_owned()),
            };
            let head = Response::builder()
                .status(status)
                .header(CONTENT_TYPE, "text/plain; version=0.0.4");
            std::future::ready(head.body(Full::<Bytes>::from(page)))
        });
        spawn_local(async move {
            let connection = Builder::new()
                .keep_alive(false)
                .max_buf_size(16 << 10)
                .serve_connection(TokioIo::new(stream), answer);
            let _ = timeout(TIME_LIMIT, connection).await;
            drop(slot);
        });
    }
}
