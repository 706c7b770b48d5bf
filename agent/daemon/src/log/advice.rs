//! What each class of fault means, and the step that mends it.

use unwedge_core::admission::denials::Concern;
use unwedge_core::model::{Address, Failure, Fault, Observation, Refused};
use unwedge_core::status::finding::{Finding, LikelyCause};

use super::names;

pub const IN_DEFAULT: &str =
    "its backend is in default, which tenants share; move it, or pass --recovery-namespace default";

pub fn meaning(fault: Fault) -> String {
    let text = match fault {
        Fault::MissingService => "its Service does not exist",
        Fault::MissingPort => "its Service has no address with the port that the webhook names",
        Fault::NoEndpoints => "its Service has no ready endpoints",
        Fault::NoRoute => "the API server has no route to it",
        Fault::NotListening => "nothing takes the connection",
        Fault::UnknownHost => "the API server cannot resolve its name",
        Fault::Hang => "calls to it hang",
        Fault::Expired => "its certificate has expired, or a clock is wrong",
        Fault::UnknownAuthority => "the webhook's caBundle does not vouch for its certificate",
        Fault::WrongName => "its certificate is for another name",
        Fault::BadBundle => "the webhook's caBundle holds no certificate",
        Fault::NotTls => "it does not speak TLS on that port, or has no certificate yet",
        Fault::WantsClientCertificate => {
            "it demands a client certificate that the API server lacks"
        }
        Fault::Status(404) => "it answers 404: it runs, but does not serve the webhook's path",
        Fault::Status(code) => return format!("it answers with the HTTP status {code}"),
        Fault::BrokenReply => "its reply is no admission review, or is cut off",
        Fault::Other => "calls to it fail",
    };
    text.into()
}

/// The likeliest way to get its backend answering.
pub fn next_step(finding: &Finding) -> String {
    let configuration = names::configuration(&finding.annotated_object);
    let (kubectl, service) = match (&finding.namespace, &finding.backend) {
        (Some(namespace), Address::Service { name, .. }) => {
            (format!("kubectl -n {namespace}"), name.as_str())
        }
        (Some(namespace), Address::Url(_)) => (format!("kubectl -n {namespace}"), ""),
        (None, _) => (String::new(), ""),
    };
    let log = if service.is_empty() {
        "read its log".into()
    } else {
        format!("{kubectl} logs service/{service}")
    };
    match (finding.likely_cause, finding.fault) {
        (LikelyCause::Uninstalled, _) => format!("if its product was uninstalled, kubectl delete {configuration}"),
        (LikelyCause::BackendInDefault, _) => IN_DEFAULT.to_owned(),
        (_, Some(Fault::MissingPort)) => "give the Service a ClusterIP and that port, or correct the webhook's clientConfig".into(),
        (_, Some(Fault::NoRoute)) => "look at the CNI on the control-plane nodes, and at any firewall or network policy".into(),
        (_, Some(Fault::UnknownHost)) => "use a name that the control-plane nodes resolve; they do not use the cluster's DNS".into(),
        (_, Some(Fault::Expired)) => "renew its certificate, and have it load the new one".into(),
        (_, Some(Fault::UnknownAuthority | Fault::BadBundle)) => format!("put the CA of its certificate into the caBundle of {configuration}, or mend what should inject it"),
        (_, Some(Fault::WrongName)) => match &finding.backend {
            Address::Service { namespace, name, .. } => format!("give it a certificate for {name}.{namespace}.svc"),
            Address::Url(_) => "give it a certificate for the host in the webhook's url".into(),
        },
        (_, Some(Fault::WantsClientCertificate)) => "turn that off, or give the API server one in its admission configuration".into(),
        (_, Some(Fault::Status(404 | 405))) => "bring the backend and its webhook configuration to the same version, or correct the path; a restart will not help".into(),
        (LikelyCause::Outside, _) => format!("bring {} back", finding.backend),
        (_, Some(Fault::NotListening | Fault::NotTls)) => format!("compare the Service's targetPort with the port that it serves TLS on: {log}"),
        (_, Some(Fault::Hang)) => format!("{log}; if no call arrives there, look for a firewall or a network policy"),
        (_, Some(Fault::Status(_) | Fault::BrokenReply | Fault::Other)) => log,
        (_, Some(Fault::NoEndpoints | Fault::MissingService) | None) => format!("{kubectl} get pods,endpointslices"),
    }
}

/// As in `create pods in kyverno, by the controller of ReplicaSet engine-1`.
pub fn refused(write: &Refused) -> String {
    let Refused {
        verb, resource, by, ..
    } = write;
    let name: String = write.name.iter().map(|name| format!(" {name}")).collect();
    let place: String = write
        .namespace
        .iter()
        .map(|namespace| format!(" in {namespace}"))
        .collect();
    format!("{verb} {resource}{name}{place}, by {by}")
}

/// To follow another sentence. Empty if the API server names no write.
pub fn refused_sentence(failure: &Failure) -> String {
    let latest = failure.refusals.first();
    latest.map_or_else(String::new, |(write, _)| {
        format!(". Refused: {}", refused(write))
    })
}

/// The latest refused write. One that only an Event names is marked as that.
pub fn last_refused(failure: &Failure) -> Option<String> {
    if let Some((write, _)) = failure.refusals.first() {
        return Some(refused(write));
    }
    let (calls, write) = failure.event.as_ref()?;
    let text = refused(write.as_ref()?);
    Some(quote(&Observation {
        text,
        ..calls.seen.clone()
    }))
}

/// The latest error, and who says so.
pub fn report(failure: &Failure) -> Option<String> {
    Some(quote(&failure.latest()?.seen))
}

/// A tenant can write an Event, and get words into a denial, so neither may pass for ours.
pub fn quote(seen: &Observation) -> String {
    let text = seen.text.replace('"', "'");
    match &seen.namespace {
        Some(namespace) => format!("an Event in {namespace} says \"{text}\""),
        None => format!("the API server says \"{text}\""),
    }
}

/// What a report would mean, and the report.
pub fn by_report(meaning: &str, seen: &Observation) -> String {
    match seen.namespace {
        Some(_) => format!("{}; if that is true, {meaning}", quote(seen)),
        None => format!("{meaning} ({})", quote(seen)),
    }
}

pub fn concern(concern: &Concern) -> String {
    match concern {
        Concern::Broken => "it denies writes with an internal error".into(),
        Concern::Vital(write) => format!(
            "it denies a write that the cluster needs: {}",
            refused(write)
        ),
        Concern::WithoutNodes => "it keeps denying writes, and no node is ready".into(),
    }
}

pub const ALLOW_IT: &str = "make its policy allow that write, or give the writer the right that the message asks for; a restart will not help";
pub const FIND_THE_WRITE: &str = "unwedge check --audit-log FILE, which names the denied write";
