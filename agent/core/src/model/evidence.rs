//! What the API server's logs and Events report. Its texts are for display only.

use std::time::Duration;

use super::time::Tick;
use super::webhook::Webhook;
use crate::timing::RECENT;

/// A tenant's own writes must not crowd out a backend's.
const MOST_REFUSALS_IN_A_NAMESPACE: usize = 8;
const MOST_REFUSALS: usize = 128;

/// One thing that was reported, how often, and in which words the last time.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    pub count: usize,
    pub last: Tick,
    pub text: String,
    /// The namespace of the Event or status that says it, where anyone who can write there may have made
    /// it up. `None` for the API server's own words.
    pub namespace: Option<String>,
}

/// Whom a failed call was for, as far as its error says.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Callee {
    pub webhook: String,
    /// As [`Webhook::url`] gives it.
    pub url: Option<String>,
    /// How long the API server was going to wait. The caller can shorten that.
    pub timeout: Option<Duration>,
}

impl Callee {
    pub fn of(webhook: &Webhook) -> Self {
        Self {
            webhook: webhook.name.clone(),
            url: Some(webhook.url()),
            timeout: Some(webhook.timeout()),
        }
    }

    pub fn may_be(&self, webhook: &Webhook) -> bool {
        self.webhook == webhook.name && self.url.as_ref().is_none_or(|url| *url == webhook.url())
    }
}

/// Failed calls, and what went wrong with the last.
#[derive(Clone, Debug)]
pub struct Calls {
    pub seen: Observation,
    pub fault: Fault,
}

/// What stands against one webhook, apart by how far it can be trusted.
#[derive(Clone, Debug, Default)]
pub struct Failure {
    /// The API server says so: in its log, its audit log, or a reply.
    pub proved: Option<Calls>,
    /// It says so too, but the caller gave up first, or the calls may have been for a namesake.
    pub doubtful: Option<Calls>,
    /// An Event says so, and which write it was. That only makes the agent look.
    pub event: Option<(Calls, Option<Refused>)>,
    /// The first that the API server reports.
    pub first: Option<Tick>,
    pub certificate_error: Option<Tick>,
    pub is_logged: bool,
    /// How many calls the audit log shows.
    pub audited: usize,
    /// The writes that the API server says were refused, the latest first.
    pub refusals: Vec<(Refused, Tick)>,
}

impl Calls {
    fn merge(into: &mut Option<Self>, new: Option<Self>) {
        let Some(mut new) = new else { return };
        match into {
            Some(old) if old.seen.last > new.seen.last => {
                old.seen.count = old.seen.count.saturating_add(new.seen.count)
            }
            _ => {
                let before = into.as_ref().map_or(0, |old| old.seen.count);
                new.seen.count = new.seen.count.saturating_add(before);
                *into = Some(new);
            }
        }
    }
}

impl Failure {
    pub fn merge(&mut self, new: Self) {
        Calls::merge(&mut self.proved, new.proved);
        Calls::merge(&mut self.doubtful, new.doubtful);
        let last = |event: &Option<(Calls, _)>| event.as_ref().map(|(calls, _)| calls.seen.last);
        if last(&new.event) >= last(&self.event) {
            self.event = new.event;
        }
        self.certificate_error = self.certificate_error.max(new.certificate_error);
        self.first = self.first.into_iter().chain(new.first).min();
        self.is_logged |= new.is_logged;
        self.audited = self.audited.saturating_add(new.audited);
        for (write, at) in new.refusals.into_iter().rev() {
            self.refusals.retain(|(known, _)| !known.is_like(&write));
            let mut in_its_namespace = 0;
            self.refusals.retain(|(known, _)| {
                in_its_namespace += usize::from(known.namespace == write.namespace);
                known.namespace != write.namespace
                    || in_its_namespace < MOST_REFUSALS_IN_A_NAMESPACE
            });
            self.refusals.insert(0, (write, at));
        }
        self.refusals.truncate(MOST_REFUSALS);
    }

    pub fn has_ended_before(&self, later: &Self) -> bool {
        let last = |failure: &Self| failure.attested().map(|calls| calls.seen.last);
        let both = last(self).zip(last(later));
        both.is_some_and(|(last, next)| next.since(last) >= RECENT)
    }

    pub fn cast_doubt(&mut self) {
        Calls::merge(&mut self.doubtful, self.proved.take());
    }

    /// The latest that the API server itself reports.
    pub fn attested(&self) -> Option<&Calls> {
        let both = self.doubtful.iter().chain(&self.proved);
        both.max_by_key(|calls| calls.seen.last)
    }

    /// How many the API server reports. Its log and its audit log tell of the same ones.
    pub fn count(&self) -> usize {
        let both = self.doubtful.iter().chain(&self.proved);
        let logged = both.fold(0, |sum: usize, calls| sum.saturating_add(calls.seen.count));
        logged.max(self.audited).max(1)
    }

    /// By the API server. Only where that has said nothing, by an Event.
    pub fn latest(&self) -> Option<&Calls> {
        self.attested()
            .or(self.event.as_ref().map(|(calls, _)| calls))
    }

    /// By anyone.
    pub fn last_report(&self) -> Option<Tick> {
        let event = self.event.as_ref().map(|(calls, _)| calls.seen.last);
        self.attested().map(|calls| calls.seen.last).max(event)
    }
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
    /// The API server sends its calls to an HTTP proxy, which does not pass them on.
    Proxy,
    /// The same for an egress tunnel, such as Konnectivity.
    Tunnel,
    #[default]
    Other,
}

impl Fault {
    /// It may come after the handshake, or on a path of the API server's own, so the probe can pass beside it.
    pub fn eludes_the_probe(self) -> bool {
        matches!(
            self,
            Self::WantsClientCertificate
                | Self::Status(_)
                | Self::BrokenReply
                | Self::Hang
                | Self::Proxy
                | Self::Tunnel
                | Self::Other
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

impl Refused {
    fn is_like(&self, other: &Self) -> bool {
        self.resource == other.resource && self.namespace == other.namespace && self.by == other.by
    }
}

/// The latest denials of one webhook.
#[derive(Clone, Debug, Default)]
pub struct Denials {
    pub all: Observation,
    /// Those whose message tells of an error in the backend.
    pub faulty: Option<Observation>,
    /// Those whose write is known.
    pub writes: Vec<(Refused, Observation)>,
}

/// Trouble that resembles a dead admission webhook, and that opening one would not cure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lookalike {
    ConversionWebhook,
    ApiService,
    AdmissionPolicy,
    NamelessTimeout,
}
