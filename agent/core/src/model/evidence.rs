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
    /// When the API server itself last said so: in its log, its audit log, or a reply.
    pub attested: Option<Tick>,
    /// Of the latest call.
    pub fault: Fault,
    pub refused: Option<Refused>,
}

/// Why a call failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    MissingService,
    MissingPort,
    NoEndpoints,
    NoRoute,
    NotListening,
    UnknownHost,
    Hang,
    Expired,
    UnknownAuthority,
    WrongName,
    BadBundle,
    NotTls,
    WantsClientCertificate,
    Status(u16),
    BrokenReply,
    #[default]
    Other,
}

impl Fault {
    /// It comes after the handshake, so a backend can have it and pass the probe.
    pub fn eludes_the_probe(self) -> bool {
        matches!(
            self,
            Self::WantsClientCertificate | Self::Status(_) | Self::BrokenReply | Self::Other
        )
    }
}

/// A write that did not go through.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Refused {
    pub verb: String,
    pub resource: String,
    /// For an Event, its own namespace, since its author can name any other.
    pub namespace: Option<String>,
    pub name: Option<String>,
    /// A user, or the object whose controller made the write.
    pub by: String,
    pub is_by_person: bool,
}

/// The latest denials of one webhook.
#[derive(Clone, Debug, Default)]
pub struct Denials {
    pub all: Sighting,
    /// Those whose message tells of an error in the backend.
    pub faulty: Option<Sighting>,
    /// Those whose write is known.
    pub writes: Vec<(Refused, Sighting)>,
}

/// Trouble that resembles a dead admission webhook, and that opening one would not cure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lookalike {
    ConversionWebhook,
    ApiService,
    AdmissionPolicy,
    NamelessTimeout,
}
