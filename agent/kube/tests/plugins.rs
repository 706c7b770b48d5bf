//! A plugin's answer is kept while it lasts, and no longer.
#![expect(
    clippy::disallowed_methods,
    reason = "it writes a plugin, and certificates expire by the real clock"
)]

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rcgen::{CertificateParams, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use serde_json::{Value, json};
use time::OffsetDateTime;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use unwedge_kube::kubeconfig::Overrides;
use unwedge_kube::text::rfc3339;
use unwedge_kube::{Api, Client, Request, tls};

/// Answers every request on a loopback port, and writes a kubeconfig for it whose plugin prints `answer`.
async fn client_in(directory: &Path, keeps_alive: bool) -> Client {
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(pair.signing_key.serialize_der().into());
    let builder =
        ServerConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions();
    let config = builder
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![pair.cert.der().clone()], key);
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = format!("https://{}", listener.local_addr().unwrap());
    let connection = if keeps_alive { "keep-alive" } else { "close" };
    let reply = format!("HTTP/1.1 200 OK\r\nconnection: {connection}\r\ncontent-length: 0\r\n\r\n");
    tokio::spawn(async move {
        while let Ok((tcp, _)) = listener.accept().await {
            let (mut stream, reply) = (acceptor.accept(tcp).await.unwrap(), reply.clone());
            tokio::spawn(async move {
                while stream.read(&mut [0; 4096]).await.is_ok_and(|size| size > 0) {
                    stream.write_all(reply.as_bytes()).await.unwrap();
                }
            });
        }
    });

    let plugin = json!({"command": "sh", "args": ["-c", "cd \"$0\"; echo >> runs; printenv KUBERNETES_EXEC_INFO > told; cat answer", directory], "provideClusterInfo": true});
    let extensions =
        json!([{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}]);
    let kubeconfig = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": server, "certificate-authority": "ca.crt", "tls-server-name": "127.0.0.1", "extensions": extensions}}],
        "users": [{"name": "u", "user": {"exec": plugin}}],
    });
    std::fs::write(directory.join("ca.crt"), pair.cert.pem()).unwrap();
    std::fs::write(directory.join("config"), kubeconfig.to_string()).unwrap();
    Client::new(Overrides {
        kubeconfig: Some(directory.join("config")),
        ..Overrides::default()
    })
}

fn certificate(expiry: OffsetDateTime) -> Value {
    let key = KeyPair::generate().unwrap();
    let mut parameters = CertificateParams::default();
    parameters.not_after = expiry;
    json!({"clientCertificateData": parameters.self_signed(&key).unwrap().pem(), "clientKeyData": key.serialize_pem()})
}

fn token(expiry: OffsetDateTime) -> Value {
    json!({"token": "opaque", "expirationTimestamp": rfc3339(expiry.unix_timestamp())})
}

async fn runs_again_after_expiry(issue: fn(OffsetDateTime) -> Value, keeps_alive: bool) {
    let directory = tempfile::tempdir().unwrap();
    let client = client_in(directory.path(), keeps_alive).await;
    let answer = |expiry| {
        std::fs::write(
            directory.path().join("answer"),
            json!({"status": issue(expiry)}).to_string(),
        )
        .unwrap()
    };
    let runs = || std::fs::read(directory.path().join("runs")).unwrap().len();
    let expiry = OffsetDateTime::now_utc() + Duration::from_secs(2);
    answer(expiry);
    client.call(Request::get("/")).await.unwrap();

    answer(expiry + Duration::from_secs(3600));
    while OffsetDateTime::now_utc().unix_timestamp() < expiry.unix_timestamp() {
        client.call(Request::get("/")).await.unwrap();
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    client.call(Request::get("/")).await.unwrap();
    assert_eq!(runs(), 2);
}

#[tokio::test]
async fn a_plugin_runs_again_when_its_certificate_or_token_expires() {
    tokio::join!(
        runs_again_after_expiry(certificate, false),
        runs_again_after_expiry(certificate, true),
        runs_again_after_expiry(token, false),
        runs_again_after_expiry(token, true),
    );
}

#[tokio::test]
async fn an_unusable_answer_is_not_kept() {
    let directory = tempfile::tempdir().unwrap();
    let client = client_in(directory.path(), true).await;
    let answer = |status: Value| {
        std::fs::write(
            directory.path().join("answer"),
            json!({"status": status}).to_string(),
        )
        .unwrap()
    };
    answer(json!({"clientCertificateData": "rubbish", "clientKeyData": "rubbish"}));
    assert!(client.call(Request::get("/")).await.is_err());
    answer(json!({"token": "good"}));
    client.call(Request::get("/")).await.unwrap();
}

#[tokio::test]
async fn requests_that_start_together_share_one_run_which_is_told_of_the_cluster() {
    let directory = tempfile::tempdir().unwrap();
    let client = client_in(directory.path(), true).await;
    let read = |name| std::fs::read_to_string(directory.path().join(name)).unwrap();
    std::fs::write(
        directory.path().join("answer"),
        r#"{"status": {"token": "t"}}"#,
    )
    .unwrap();
    tokio::try_join!(
        client.call(Request::get("/")),
        client.call(Request::get("/"))
    )
    .unwrap();
    assert_eq!(read("runs").len(), 1);

    let cluster = &read("told").parse::<Value>().unwrap()["spec"]["cluster"];
    assert_eq!(cluster["config"], json!({"audience": "a"}));
    let fields = [
        "certificate-authority-data",
        "config",
        "server",
        "tls-server-name",
    ];
    assert!(cluster.as_object().unwrap().keys().eq(fields));
}
