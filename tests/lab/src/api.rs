//! The lab's own API client. It shares no code with the agent's.

use std::io::{BufRead, BufReader};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use ureq::Body;
use ureq::http::{Request, Response};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::objects::path_of;
use crate::pki::Pair;
use crate::wait;

pub const ADMIN_TOKEN: &str = "lab-admin";

#[derive(Clone)]
pub struct Api {
    http: ureq::Agent,
    pub server: String,
    headers: Vec<(&'static str, String)>,
}

/// The status code, or 0 if there was no reply, and the message.
#[derive(Debug)]
pub struct Refusal(pub u16, pub String);

pub type Reply = Result<Value, Refusal>;

impl Api {
    pub fn admin(server: &str, ca: &str) -> Self {
        Self::connect(server, ca, None).with_token(ADMIN_TOKEN)
    }

    pub fn with_certificate(server: &str, ca: &Pair, user: &Pair) -> Self {
        let chain = [Certificate::from_pem(user.certificate.as_bytes()).unwrap()];
        let key = ureq::tls::PrivateKey::from_pem(user.key.as_bytes()).unwrap();
        Self::connect(
            server,
            &ca.certificate,
            Some(ureq::tls::ClientCert::new_with_certs(&chain, key)),
        )
    }

    fn connect(server: &str, ca: &str, identity: Option<ureq::tls::ClientCert>) -> Self {
        let roots = RootCerts::Specific(Arc::new(vec![
            Certificate::from_pem(ca.as_bytes()).unwrap(),
        ]));
        let config = ureq::Agent::config_builder()
            .tls_config(
                TlsConfig::builder()
                    .unversioned_rustls_crypto_provider(unwedge_kube::tls::provider())
                    .root_certs(roots)
                    .client_cert(identity)
                    .build(),
            )
            .http_status_as_error(false)
            .timeout_connect(Some(Duration::from_secs(10)))
            .max_idle_connections_per_host(8)
            .input_buffer_size(16 << 10)
            .output_buffer_size(16 << 10)
            .proxy(None);
        Self {
            http: config.build().into(),
            server: server.into(),
            headers: Vec::new(),
        }
    }

    /// Impersonates someone.
    pub fn as_user(&self, user: &str, groups: &[&str]) -> Self {
        let mut api = self.clone();
        api.headers.truncate(1);
        api.headers.push(("impersonate-user", user.into()));
        api.headers.extend(
            groups
                .iter()
                .map(|group| ("impersonate-group", group.to_string())),
        );
        api
    }

    pub fn as_node(&self, name: &str) -> Self {
        self.as_user(&format!("system:node:{name}"), &["system:nodes"])
    }

    pub fn as_account(&self, namespace: &str, name: &str) -> Self {
        self.as_user(&format!("system:serviceaccount:{namespace}:{name}"), &[])
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self {
            headers: vec![("authorization", format!("Bearer {token}"))],
            ..self.clone()
        }
    }

    pub fn exchange(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<Response<Body>, Refusal> {
        let own = self
            .headers
            .iter()
            .map(|(name, value)| (*name, value.as_str()));
        let head = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.server));
        let head = own
            .chain(headers.iter().copied())
            .fold(head, |head, (name, value)| head.header(name, value));
        let sent = if body.is_empty() {
            self.http.run(head.body(()).unwrap())
        } else {
            self.http.run(head.body(body).unwrap())
        };
        sent.map_err(|error| Refusal(0, error.to_string()))
    }

    pub fn call(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Reply {
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        let response = self.exchange(
            method,
            path,
            &[("content-type", content_type)],
            body.as_bytes(),
        )?;
        let code = response.status().as_u16();
        let text = std::io::read_to_string(response.into_body().into_reader())
            .map_err(|error| Refusal(0, error.to_string()))?;
        let value: Value = serde_json::from_str(&text).unwrap_or(Value::String(text));
        if code < 300 {
            Ok(value)
        } else {
            Err(Refusal(
                code,
                value["message"]
                    .as_str()
                    .map_or(value.to_string(), String::from),
            ))
        }
    }

    pub fn get(&self, path: &str) -> Reply {
        self.call("GET", path, "application/json", &Value::Null)
    }

    pub fn post(&self, path: &str, object: &Value) -> Reply {
        self.call("POST", path, "application/json", object)
    }

    pub fn merge(&self, path: &str, patch: &Value) -> Reply {
        self.call("PATCH", path, "application/merge-patch+json", patch)
    }

    pub fn delete(&self, path: &str) -> Reply {
        self.call(
            "DELETE",
            path,
            "application/json",
            &json!({"gracePeriodSeconds": 0}),
        )
    }

    pub fn create(&self, object: &Value) -> Reply {
        self.post(path_of(object).rsplit_once('/').unwrap().0, object)
    }

    pub fn replace(&self, object: &Value) -> Reply {
        self.call("PUT", &path_of(object), "application/json", object)
    }

    /// Creates an object, waiting out a server that is starting or a permission that is still spreading.
    #[track_caller]
    pub fn ensure(&self, object: &Value) {
        wait::until(
            &format!("the creation of {}", path_of(object)),
            || match self.create(object) {
                Ok(_) | Err(Refusal(409, _)) => true,
                Err(Refusal(400 | 422, message)) => panic!("{message}"),
                Err(_) => false,
            },
        );
    }

    /// The object as the server has it now.
    pub fn current(&self, object: &Value) -> Reply {
        self.get(&path_of(object))
    }

    pub fn list(&self, path: &str) -> Result<Vec<Value>, Refusal> {
        Ok(self.get(path)?["items"]
            .as_array()
            .cloned()
            .unwrap_or_default())
    }

    /// The changes after a version, until the connection ends.
    pub fn watch(&self, path: &str, version: &str) -> impl Iterator<Item = Value> + use<> {
        let separator = if path.contains('?') { '&' } else { '?' };
        let response = self.exchange(
            "GET",
            &format!("{path}{separator}watch=true&resourceVersion={version}"),
            &[],
            b"",
        );
        let lines = response
            .into_iter()
            .flat_map(|response| BufReader::new(response.into_body().into_reader()).lines());
        lines.map_while(|line| serde_json::from_str(&line.ok()?).ok())
    }
}

/// The string at a JSON pointer, or an empty one.
pub fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value
        .pointer(pointer)
        .and_then(Value::as_str)
        .unwrap_or_default()
}

/// The elements at a JSON pointer, or none.
pub fn items<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    value
        .pointer(pointer)
        .and_then(Value::as_array)
        .map_or(&[], Vec::as_slice)
}
