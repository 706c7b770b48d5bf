//! Why a request failed. A reply is classified once, here, so that no caller matches text.

use std::time::Duration;

use serde_json::Value;

use crate::exec::PluginError;
use crate::kubeconfig::KubeconfigError;
use crate::text::clip;
use crate::tls::TlsError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum CredentialError {
    #[error(transparent)]
    Kubeconfig(#[from] KubeconfigError),
    #[error(transparent)]
    Plugin(#[from] PluginError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("cannot build a request from the token and server: {0}")]
    Unsendable(String),
}

impl CredentialError {
    pub fn is_unreadable_file(&self) -> bool {
        matches!(self, Self::Kubeconfig(KubeconfigError::File(_)))
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error(transparent)]
    Credentials(Box<CredentialError>),
    #[error("cannot connect to {server}: {cause}")]
    Connect { server: String, cause: String },
    #[error("TLS with {server} failed: {cause}")]
    Tls { server: String, cause: String },
    #[error("the connection to the API server broke: {0}")]
    Broken(String),
    #[error("the API server did not answer in time")]
    Timeout,
    #[error("the API server's reply is unusable: {0}")]
    Reply(String),
    #[error("the API server's reply is unusable: it is larger than {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("the API server rejected the credential (401): it is revoked, or from another cluster")]
    Unauthorized,
    /// The authorizer refused. That can pass: a new server refuses everything until it has loaded RBAC.
    #[error("{0} (403)")]
    Forbidden(String),
    #[error("{0} (404)")]
    NotFound(String),
    /// The object is not the version that the request was made for.
    #[error("{message} ({code})")]
    Conflict { code: u16, message: String },
    /// Validation or admission refused.
    #[error("{message} ({code})")]
    Refused {
        code: u16,
        message: String,
        by: Refuser,
    },
    /// Any other status, such as the 500 of a failed webhook call.
    #[error("{message} ({code})")]
    Status {
        code: u16,
        message: String,
        /// Zero unless the server has asked for a pause. It binds only whoever made this request.
        retry_after: Duration,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Refuser {
    /// The admission policy of this name.
    Policy(String),
    /// An admission plugin, such as Pod Security, or one that is not ready yet.
    Plugin,
    /// A resource quota.
    Quota,
    /// Validation or a webhook, which would refuse the same request again.
    Other,
}

impl Refuser {
    fn of(code: u16, message: &str) -> Self {
        match denying_policy(message) {
            _ if message.starts_with("admission webhook ") => Self::Other,
            Some(name) => Self::Policy(name.to_owned()),
            None if message.contains("forbidden: exceeded quota") => Self::Quota,
            None if code == 403 => Self::Plugin,
            None => Self::Other,
        }
    }
}

/// The admission policy that has denied a request. Only a validating one is named by its kind.
fn denying_policy(message: &str) -> Option<&str> {
    let (_, rest) = message
        .split_once("AdmissionPolicy '")
        .or(message.split_once("policy '"))?;
    let (name, rest) = rest.split_once('\'')?;
    (rest.starts_with(" with binding '") || rest.starts_with(" denied request")).then_some(name)
}

impl From<CredentialError> for ApiError {
    fn from(error: CredentialError) -> Self {
        Self::Credentials(Box::new(error))
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        Self::Reply(clip(&error.to_string(), 200))
    }
}

impl ApiError {
    pub fn from_status(code: u16, retry_after: Duration, body: &[u8]) -> Self {
        let status: Value = serde_json::from_slice(body).unwrap_or_default();
        let message = match status["message"].as_str() {
            Some(message) => clip(message.trim(), 400),
            None => clip(String::from_utf8_lossy(body).trim(), 400),
        };
        let by = Refuser::of(code, &message);
        match code {
            401 => Self::Unauthorized,
            // Only its wording tells the authorizer from a policy.
            403 if message.contains("forbidden: User ") => Self::Forbidden(message),
            404 => Self::NotFound(message),
            409 => Self::Conflict { code, message },
            // A failed `test` in a JSON Patch. Unlike a validation error, it lists no causes.
            422 if by == Refuser::Other && !status["details"]["causes"].is_array() => {
                Self::Conflict { code, message }
            }
            400 | 403 | 413 | 422 => Self::Refused { code, message, by },
            _ => Self::Status {
                code,
                message,
                retry_after,
            },
        }
    }

    pub fn retry_after(&self) -> Duration {
        match self {
            Self::Status { retry_after, .. } => *retry_after,
            _ => Duration::ZERO,
        }
    }

    /// Whether there is no working connection, as opposed to one request that failed.
    pub fn is_disconnection(&self) -> bool {
        matches!(
            self,
            Self::Credentials(_)
                | Self::Connect { .. }
                | Self::Tls { .. }
                | Self::Broken(_)
                | Self::Unauthorized
        )
    }

    /// Whether waiting may be all that it takes.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Connect { .. }
                | Self::Broken(_)
                | Self::Timeout
                | Self::Reply(_)
                | Self::TooLarge(_)
                | Self::Status { .. }
        )
    }
}
