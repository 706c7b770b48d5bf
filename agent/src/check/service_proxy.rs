//! Has the API server dial a backend, for a webhook that no dry run can reach. It dials a pod and checks no
//! certificate, so only a failure to connect proves anything.

use unwedge_core::model::{Address, Callee, Fault, Webhook};
use unwedge_daemon::observe::faults;
use unwedge_kube::{Api, ApiError, Request};

use super::dry_run::tries::Answer;
use crate::report::direct_review::proxy_root;

pub async fn dial(api: &impl Api, webhook: &Webhook) -> Option<Answer> {
    let Address::Service {
        namespace,
        name,
        port,
    } = webhook.address()
    else {
        return None;
    };
    let request = Request::get(proxy_root(namespace, name, *port));
    let cause = match api.call(request).await.err()? {
        ApiError::Timeout => "the API server's own connection to it met a timeout".into(),
        ApiError::Status { message, .. } => message
            .strip_prefix("error trying to reach service: ")?
            .to_owned(),
        _ => return None,
    };
    let callee = Callee::of(webhook);
    let fault = faults::of_call(&callee, &cause);
    matches!(fault, Fault::NoRoute | Fault::NotListening | Fault::Hang)
        .then_some(Answer::Fails(callee, cause))
}
