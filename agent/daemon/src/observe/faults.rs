//! The class of an error, by the words of Go's libraries and of the API server.

use unwedge_core::model::Fault;

/// The first that fits counts. A reply's body can be quoted in the rest, so statuses come first.
const CLASSES: [(&str, Fault); 39] = [
    ("an error on the server", Fault::Status(500)),
    ("the server rejected our request", Fault::Status(400)),
    (
        "the server has asked for the client to provide credentials",
        Fault::Status(401),
    ),
    (
        "the server could not find the requested resource",
        Fault::Status(404),
    ),
    ("the server does not allow this method", Fault::Status(405)),
    (
        "the server has received too many requests",
        Fault::Status(429),
    ),
    (
        "the server is currently unable to handle",
        Fault::Status(503),
    ),
    (
        "the server was unable to return a response",
        Fault::Status(504),
    ),
    ("invalid webhook response", Fault::BrokenReply),
    ("json parse error", Fault::BrokenReply),
    ("couldn't get version/kind", Fault::BrokenReply),
    ("invalid character", Fault::BrokenReply),
    ("unable to load root certificates", Fault::BadBundle),
    ("certificate has expired", Fault::Expired),
    ("unknown authority", Fault::UnknownAuthority),
    ("certificate is valid for", Fault::WrongName),
    ("not valid for any names", Fault::WrongName),
    ("legacy Common Name", Fault::WrongName),
    ("any IP SANs", Fault::WrongName),
    ("x509: ", Fault::UnknownAuthority),
    ("tls: certificate required", Fault::WantsClientCertificate),
    ("tls: bad certificate", Fault::WantsClientCertificate),
    ("HTTP response to HTTPS client", Fault::NotTls),
    ("tls: ", Fault::NotTls),
    ("no endpoints available", Fault::NoEndpoints),
    ("no service port", Fault::MissingPort),
    ("cannot route to service", Fault::MissingPort),
    ("\" not found", Fault::MissingService),
    ("dial tcp: lookup ", Fault::UnknownHost),
    ("operation not permitted", Fault::NoRoute),
    ("no route to host", Fault::NoRoute),
    ("network is unreachable", Fault::NoRoute),
    ("connection refused", Fault::NotListening),
    ("deadline exceeded", Fault::Hang),
    ("context canceled", Fault::Hang),
    ("imeout", Fault::Hang),
    ("EOF", Fault::BrokenReply),
    ("connection reset", Fault::BrokenReply),
    ("http2: ", Fault::BrokenReply),
];

/// What a denial says when the backend itself is in trouble.
const INTERNAL: [&str; 12] = [
    "internal error",
    "internal server error",
    "panic",
    "nil pointer",
    "deadline exceeded",
    "connection refused",
    "i/o timeout",
    "not synced",
    "failed to load",
    "failed to fetch",
    "failed to list",
    "failed to get",
];

pub fn of_call(cause: &str) -> Fault {
    let status = cause.strip_prefix("the server responded with the status code ");
    if let Some(code) = status.and_then(|rest| rest.split(' ').next()?.parse().ok()) {
        return Fault::Status(code);
    }
    let class = CLASSES.iter().find(|(words, _)| cause.contains(words));
    class.map_or(Fault::Other, |(_, fault)| *fault)
}

pub fn is_internal(denial: &str) -> bool {
    let denial = denial.to_ascii_lowercase();
    INTERNAL.iter().any(|words| denial.contains(words))
}
