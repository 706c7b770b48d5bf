//! Every reader of the API, against a server that gives one reply to whatever it is asked.

use std::cell::Cell;
use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use hyper::body::Bytes;
use unwedge::check::extras;
use unwedge::discovery;
use unwedge::status::posts;
use unwedge_core::model::{Address, Namespace, PodSet, WorkloadKind};
use unwedge_daemon::observe::{
    api_services, backend, cluster, deployments, guard, hosts, leaders, pods, rbac, stuck,
    workloads,
};
use unwedge_kube::{Api, ApiError, Connection, Request, Skipped, Stream};

/// A reply that always promises another page would keep a reader busy.
const MOST_REPLIES: usize = 60;

struct Parrot<'a> {
    reply: &'a [u8],
    replies: Cell<usize>,
    skipped: Skipped,
}

struct Silence;

impl Stream for Silence {
    async fn next(&mut self) -> Result<Option<Bytes>, ApiError> {
        Ok(None)
    }
}

impl Api for Parrot<'_> {
    type Stream = Silence;

    fn connection(&self) -> Option<Connection> {
        None
    }

    fn skipped(&self) -> &Skipped {
        &self.skipped
    }

    fn clock_offset(&self) -> Option<i64> {
        None
    }

    async fn stream(&self, _: Request) -> Result<Silence, ApiError> {
        Ok(Silence)
    }

    async fn call(&self, request: Request) -> Result<Vec<u8>, ApiError> {
        // Names from one reply go into the path of the next request, and must not break it.
        assert!(
            request.path.parse::<hyper::Uri>().is_ok(),
            "{}",
            request.path
        );
        if self.replies.replace(self.replies.get() + 1) >= MOST_REPLIES {
            return Err(ApiError::Timeout);
        }
        Ok(self.reply.to_vec())
    }
}

pub fn reply(input: &[u8]) {
    for code in [403, 409, 422, 500] {
        assert!(
            ApiError::from_status(code, Duration::ZERO, input)
                .to_string()
                .chars()
                .count()
                < 1000
        );
    }
    let api = Parrot {
        reply: input,
        replies: Cell::new(0),
        skipped: Skipped::default(),
    };
    let mut context = Context::from_waker(Waker::noop());
    assert!(pin!(read_everything(&api)).poll(&mut context).is_ready());
    assert!(
        api.skipped
            .take()
            .iter()
            .all(|what| what.chars().count() < 500)
    );
}

async fn read_everything(api: &Parrot<'_>) {
    let namespace: Namespace = "shop".parse().unwrap();
    let address = Address::Service {
        namespace: "shop".into(),
        name: "web".into(),
        port: 443,
    };
    let set = PodSet {
        namespace: namespace.clone(),
        selector: [("app".into(), "web".into())].into(),
    };
    let _ = backend::read(api, &address).await;
    let _ = cluster::read(api).await;
    let _ = deployments::in_namespace(api, &namespace).await;
    let _ = workloads::in_namespace(api, &namespace, WorkloadKind::DaemonSet).await;
    let _ = pods::read(api, &set).await;
    let _ = hosts::claims(api, "10.96.0.7").await;
    let _ = rbac::grants(api).await;
    let _ = rbac::rules(api, &namespace, "web").await;
    let _ = leaders::read(api, 0).await;
    let _ = api_services::unavailable(api).await;
    let _ = cluster::node(api, "cp1").await;
    let _ = guard::read(api).await;
    let _ = posts::read(api, 0).await;
    let _ = stuck::stuck(api).await;
    let _ = stuck::stale_services(api).await;
    let _ = extras::standing_failures(api, |evidence, _| crate::assert_bounded(&evidence)).await;
    let _ = extras::kyverno(api).await;
    for group in discovery::groups(api).await.unwrap_or_default() {
        let _ = discovery::resources(api, &group).await;
    }
}
