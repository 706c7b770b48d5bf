//! The class of an error, by the words of Go's libraries and of the API server.

use unwedge_core::model::{Callee, Fault};

/// The first that fits counts. A reply's body can be quoted in the rest, so statuses come first.
const CLASSES: [(&str, Fault); 43] = [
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
    ("proxyconnect ", Fault::Proxy),
    ("proxy error from ", Fault::Tunnel),
    ("No agent available", Fault::Tunnel),
    ("Address is not allowed", Fault::NoRoute),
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
    "panic: ",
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

pub fn of_call(callee: &Callee, cause: &str) -> Fault {
    let status = cause.strip_prefix("the server responded with the status code ");
    if let Some(code) = status.and_then(|rest| rest.split(' ').next()?.parse().ok()) {
        return Fault::Status(code);
    }
    let class = CLASSES.iter().find(|(words, _)| cause.contains(words));
    // Go's own errors are in lower case. When a proxy refuses to connect, it gives only that reply's reason phrase.
    let is_reason_phrase =
        callee.url.is_some() && cause.starts_with(char::is_uppercase) && !cause.contains(':');
    match class {
        None | Some((_, Fault::Hang)) if is_reason_phrase => Fault::Proxy,
        None => Fault::Other,
        Some((_, fault)) => *fault,
    }
}

/// For the denial of someone else's write. Only its start counts, since the rest may quote a tenant.
pub fn begins_as_internal(denial: &str) -> bool {
    let denial = denial.to_ascii_lowercase();
    INTERNAL.iter().any(|words| denial.starts_with(words))
}

/// For the denial of an object of our own.
pub fn is_internal(denial: &str) -> bool {
    let denial = denial.to_ascii_lowercase();
    INTERNAL.iter().any(|words| denial.contains(words))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observe::evidence::{Evidence, in_client_error};

    #[test]
    fn a_proxy_is_told_from_the_backend() {
        for (error, expected) in [
            ("POST Forbidden", Fault::Proxy),
            ("POST Gateway Timeout", Fault::Proxy),
            ("POST Access denied", Fault::Proxy),
            (
                "POST proxyconnect tcp: dial tcp 10.0.0.1:3128: connect: connection refused",
                Fault::Proxy,
            ),
            ("POST No agent available", Fault::Tunnel),
            (
                "POST proxy error from 127.0.0.1:6443 while dialing 10.42.0.5:9443, code 502: 502 Bad Gateway",
                Fault::Tunnel,
            ),
            ("POST EOF", Fault::BrokenReply),
            ("POST net/http: TLS handshake timeout", Fault::Hang),
            ("Forbidden", Fault::Other),
        ] {
            let error = error.replace("POST", r#"Post "https://s.n.svc:443/?timeout=10s":"#);
            let text =
                format!(r#"failed calling webhook "a.b.c": failed to call webhook: {error}"#);
            let Some(Evidence::FailedCall { callee, cause }) = in_client_error(&text) else {
                panic!("{text}")
            };
            assert_eq!(of_call(&callee, &cause), expected, "{error}");
        }
    }

    #[test]
    fn a_tenants_words_are_no_internal_error() {
        for (denial, expected) in [
            ("Internal error: no policy is loaded", true),
            (
                "panic: runtime error: invalid memory address [recovered]",
                true,
            ),
            ("panic is not an allowed name", false),
            (
                r#"the label "team: panic: connection refused" is not allowed"#,
                false,
            ),
        ] {
            assert_eq!(begins_as_internal(denial), expected, "{denial}");
        }
    }
}
