//! Every known wording of a failed call, from Kubernetes 1.9 on, and what only resembles one.

use super::*;

const NAME: &str = "validate.kyverno.svc-fail";

fn failed(cause: &str) -> Option<(String, String)> {
    Some((NAME.into(), cause.into()))
}

fn name_and_cause(evidence: Option<Evidence>) -> Option<(String, String)> {
    match evidence? {
        Evidence::FailedCall { callee, cause } => Some((callee.webhook, cause)),
        _ => None,
    }
}

#[test]
fn every_envelope_yields_the_name_and_every_cause_survives() {
    let causes = [
        r#"no endpoints available for service "kyverno-svc""#,
        "getsockopt: connection refused",
        "context deadline exceeded",
        "context canceled",
        "net/http: request canceled while waiting for connection (Client.Timeout exceeded while awaiting headers)",
        "net/http: TLS handshake timeout",
        "EOF",
        "read tcp 10.0.0.1:1->10.0.0.2:2: read: connection reset by peer",
        "http2: client connection lost",
        "No agent available",
        "proxy error from 127.0.0.1:6443 while dialing 10.42.0.5:9443, code 502: 502 Bad Gateway",
        "Address is not allowed",
        "Internal Server Error",
        r#"service "kyverno-svc" not found"#,
        r#"no service port 8443 found for service "kyverno-svc""#,
        r#"unsupported service type "ExternalName""#,
        "x509: certificate has expired or is not yet valid",
        "tls: failed to verify certificate: x509: certificate signed by unknown authority",
    ];
    let dialled = [
        (
            "dial tcp 10.109.202.249:443: connect: operation not permitted",
            "dial 10.109.202.249:443: operation not permitted",
        ),
        (
            "dial tcp [fd99::86ac]:5722: connect: network is unreachable",
            "dial [fd99::86ac]:5722: network is unreachable",
        ),
        (
            "dial tcp 10.0.0.1:8443: i/o timeout",
            "dial 10.0.0.1:8443: i/o timeout",
        ),
        (
            "dial tcp: lookup policy.test: no such host",
            "dial tcp: lookup policy.test: no such host",
        ),
    ];
    let envelopes = [
        format!(
            r#"failed calling admission webhook "{NAME}": Post https://s.n.svc:443/validate: "#
        ),
        format!(
            r#"failed calling webhook "{NAME}": Post https://s.n.svc:443/validate?timeout=30s: "#
        ),
        format!(r#"failed calling webhook "{NAME}": Post "https://[::1]:9743/node?timeout=10s": "#),
        format!(
            r#"failed calling webhook "{NAME}": failed to call webhook: Post "https://s.n.svc:443/?timeout=7s": "#
        ),
    ];
    for (cause, shown) in causes
        .map(|cause| (cause, cause))
        .into_iter()
        .chain(dialled)
    {
        for envelope in &envelopes {
            assert_eq!(
                name_and_cause(in_client_error(&format!(
                    "Error creating: Internal error occurred: {envelope}{cause}"
                ))),
                failed(shown)
            );
            for policy in ["closed", "open"] {
                assert_eq!(
                    name_and_cause(in_dispatcher_message(&format!(
                        "Failed calling webhook, failing {policy} {NAME}: {envelope}{cause}"
                    ))),
                    failed(shown)
                );
            }
        }
    }
}

#[test]
fn failures_without_a_request_and_nested_quotes() {
    for cause in [
        r#"an error on the server ("") has prevented the request from succeeding"#,
        "the server could not find the requested resource",
        "could not get REST client: unable to load root certificates",
        "could not create admission objects: x",
        "received invalid webhook response: webhook response was absent",
    ] {
        for quote in ["\"", "\\\"", "\\\\\\\"", "\"\""] {
            assert_eq!(
                name_and_cause(in_client_error(&format!(
                    "outer: failed calling webhook {quote}{NAME}{quote}: {cause}"
                ))),
                failed(cause)
            );
        }
    }
    assert_eq!(
        name_and_cause(in_client_error(&format!(
            r#"failed calling webhook "{NAME}"; no further details available"#
        ))),
        failed("no further details available")
    );
    for spelling in ["Canceled", "canceled"] {
        assert_eq!(
            name_and_cause(in_dispatcher_message(&format!(
                "Context {spelling} when calling webhook {NAME}"
            ))),
            failed("context canceled")
        );
    }
}

#[test]
fn denials_and_lookalikes_are_no_failures() {
    let quoting = format!(r#"failed calling webhook "{NAME}": EOF"#);
    let denial = Evidence::Denial {
        webhook: "other.test.io".into(),
        message: quoting.clone(),
    };
    assert_eq!(
        in_client_error(&format!(
            r#"admission webhook "other.test.io" denied the request: {quoting}"#
        )),
        Some(denial)
    );
    for text in [
        r#"admission webhook "a.b.c" does not support dry run"#,
        "not yet ready to handle request",
        r#"failed calling webhook """#,
    ] {
        assert_eq!(in_client_error(text), None, "{text}");
    }
    assert_eq!(
        in_dispatcher_message(&format!(
            "userAgent=Failed calling webhook, failing closed {NAME}: EOF"
        )),
        None
    );
    for (text, expected) in [
        (
            r#"conversion webhook for g/v, Kind=K failed: Post "https://x": service "x" not found"#,
            Lookalike::ConversionWebhook,
        ),
        (
            "unable to retrieve the complete list of server APIs: m/v1: the server is currently unable",
            Lookalike::ApiService,
        ),
        (
            "ValidatingAdmissionPolicy 'X' with binding 'Y' denied request: not yet synced to use for admission",
            Lookalike::AdmissionPolicy,
        ),
        (
            r#"pods "x" is forbidden: policy 'X' with binding 'Y' denied request: no such key"#,
            Lookalike::AdmissionPolicy,
        ),
        (
            "Timeout: request did not complete within allowed duration",
            Lookalike::NamelessTimeout,
        ),
        (
            "Timeout: request did not complete within requested timeout - context deadline exceeded",
            Lookalike::NamelessTimeout,
        ),
        (
            "request did not complete within the allotted timeout",
            Lookalike::NamelessTimeout,
        ),
    ] {
        assert!(
            matches!(in_client_error(text), Some(Evidence::Lookalike(kind, _)) if kind == expected),
            "{text}"
        );
    }
}

#[test]
fn a_failed_call_tells_where_it_went_and_how_long_it_was_given() {
    let callee = |request: &str| {
        let text = format!(r#"failed calling webhook "{NAME}": {request}"#);
        match in_client_error(&text) {
            Some(Evidence::FailedCall { callee, .. }) => {
                (callee.url, callee.timeout.map(|time| time.as_secs()))
            }
            other => panic!("{other:?}"),
        }
    };
    let url = Some("s.n.svc:443/v".to_owned());
    for (request, expected) in [
        (
            r#"Post "https://s.n.svc:443/v?timeout=7s": EOF"#,
            (url.clone(), Some(7)),
        ),
        (
            r#"Post \"https://s.n.svc:443/v/?timeout=7s\": EOF"#,
            (url.clone(), Some(7)),
        ),
        ("Post https://s.n.svc:443/v: EOF", (url.clone(), None)),
        (
            r#"Post "https://s.n.svc:443/v?timeout=7s": context canceled"#,
            (url, None),
        ),
        ("could not get REST client", (None, None)),
    ] {
        assert_eq!(callee(request), expected, "{request}");
    }
}

#[test]
fn the_api_servers_failure_to_publish_itself_counts_only_at_the_start() {
    let error =
        format!(r#"{OWN_ENDPOINTS}Internal error occurred: failed calling webhook "{NAME}": EOF"#);
    let (evidence, refused) = in_own_endpoints_error(&error).unwrap();
    assert_eq!(name_and_cause(Some(evidence)), failed("EOF"));
    assert_eq!(refused.name.as_deref(), Some("kubernetes"));
    assert_eq!(in_own_endpoints_error(&format!("denied: {error}")), None);
}
