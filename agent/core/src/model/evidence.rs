//! What the log and Events report. A tenant can steer it, so it only nominates, and its text is for
//! display only.

use super::time::Tick;

#[derive(Clone, Debug, Default)]
pub struct Sighting {
    pub count: usize,
    pub last: Tick,
    pub text: String,
}

#[derive(Clone, Debug, Default)]
pub struct Failure {
    pub calls: Sighting,
    /// When the API server's own log last named it, and for what kind of cause.
    pub logged: Option<Tick>,
    pub logged_certificate_error: Option<Tick>,
    pub logged_timeout: Option<Tick>,
    /// An Event has named it.
    pub is_in_events: bool,
}

/// Trouble that resembles a dead admission webhook, and that opening one would not cure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lookalike {
    ConversionWebhook,
    ApiService,
    AdmissionPolicy,
    NamelessTimeout,
}
