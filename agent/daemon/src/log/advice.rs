//! What each class of fault means, what it refuses, and who says so.

use unwedge_core::admission::denials::Concern;
use unwedge_core::model::{Failure, Fault, Observation, Refused, World};
use unwedge_core::status::bypass::Bypass;
use unwedge_core::status::finding::Finding;

use super::names;
use super::steps::Steps;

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
        Fault::Proxy => {
            "the API server sends the call to its HTTP proxy, which does not pass it on"
        }
        Fault::Tunnel => "the API server's tunnel into the cluster does not pass the call on",
        Fault::Other => "calls to it fail",
    };
    text.into()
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

/// The refused write that its backend is likeliest to wait for. One that only an Event names is marked as that.
pub fn most_telling_refusal(finding: &Finding) -> Option<String> {
    let failure = finding.failure.as_ref()?;
    let awaited = match &finding.bypass {
        Some(Bypass::Namespace(namespace)) => Some(namespace),
        _ => finding.namespace.as_ref(),
    };
    // Most writes in other namespaces are tenants'.
    let rank = |write: &&Refused| {
        let place = write.namespace.as_deref();
        (
            write.is_by_person,
            place != awaited.map(|one| one.as_str()),
            place.is_some(),
        )
    };
    if let Some(write) = failure
        .refusals
        .iter()
        .map(|(write, _)| write)
        .min_by_key(rank)
    {
        return Some(refused(write));
    }
    let (calls, write) = failure.event.as_ref()?;
    let text = refused(write.as_ref()?);
    Some(quote(&Observation {
        text,
        ..calls.seen.clone()
    }))
}

/// What a failing webhook refuses, and to whom, to follow another sentence.
pub fn refusal_sentence(finding: &Finding, world: &World) -> String {
    let Some(placed) = world
        .webhook(&finding.id)
        .filter(|_| finding.refuses_writes)
    else {
        return String::new();
    };
    let to_whom = match &finding.opening {
        Some(opening) if opening.is_full_bypass() => return String::new(),
        Some(_) => "all but recovery writers",
        None => "whoever it checks",
    };
    let example = most_telling_refusal(finding).map(|write| format!(", such as: {write}"));
    format!(
        ". Refused to {to_whom}: writes to {}{}",
        names::resources([placed.webhook]),
        example.unwrap_or_default()
    )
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
pub fn find_the_write() -> Steps {
    Steps::run_to(
        "to name the denied write, with a copy of the API server's audit log",
        "unwedge check --audit-log audit.log",
    )
}
