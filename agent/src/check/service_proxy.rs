//! Has the API server dial a backend, for a webhook that no dry run can reach. It dials a pod and checks no
//! certificate, so only a failure to connect proves anything.

use unwedge_core::model::{Address, Callee, Fault, Webhook};
use unwedge_daemon::observe::faults;
use unwedge_kube::{Api, ApiError, Request, collection, encode};

use super::dry_run::tries::Answer;

pub async fn dial(api: &impl Api, webhook: &Webhook) -> Option<Answer> {
    let Address::Service {
        namespace,
        name,
        port,
    } = webhook.address()
    else {
        return None;
    };
    let services = collection("", Some(namespace), "services");
    let request = Request::get(format!("{services}/https:{}:{port}/proxy/", encode(name)));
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
