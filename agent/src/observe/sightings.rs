//! Adding evidence to the world, within bounds, and with as much trust as its origin deserves.

use unwedge_core::{
    model::{Denials, Failure, Fault, Now, Refused, Sighting, Tick, World},
    timing::LOOKBACK,
};

use super::{evidence::Evidence, faults};

/// Names that no configuration is known to hold are kept only up to this number.
const MOST_STRANGERS: usize = 256;
const MOST_DENIED_WRITES: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    /// The API server's own log, or its reply to us.
    Log,
    Audit(Refused),
    /// An Event or a workload's condition, which a tenant can write.
    Event {
        count: usize,
        refused: Option<Refused>,
    },
}

impl Origin {
    fn into_parts(self) -> (usize, Option<Refused>) {
        match self {
            Self::Log => (1, None),
            Self::Audit(refused) => (1, Some(refused)),
            Self::Event { count, refused } => (count, refused),
        }
    }
}

/// Returns whether it is news, as opposed to one more of the same.
pub fn note(world: &mut World, evidence: Evidence, origin: Origin, at: Tick, now: Now) -> bool {
    if now.since(at) >= LOOKBACK {
        return false;
    }
    match evidence {
        Evidence::FailedCall { webhook, cause } => {
            (world.failures.contains_key(&webhook) || has_room(world, &webhook, &origin, now))
                && note_failure(
                    world.failures.entry(webhook).or_default(),
                    cause,
                    origin,
                    at,
                    now,
                )
        }
        Evidence::Denial { webhook, message } => {
            (world.denials.contains_key(&webhook) || has_room(world, &webhook, &origin, now))
                && note_denial(
                    world.denials.entry(webhook).or_default(),
                    message,
                    origin,
                    at,
                )
        }
        Evidence::Lookalike(kind, text) => sight(
            world.lookalikes.entry(kind).or_default(),
            text,
            origin.into_parts().0,
            at,
        ),
    }
}

fn note_failure(failure: &mut Failure, cause: String, origin: Origin, at: Tick, now: Now) -> bool {
    let fault = faults::of_call(&cause);
    let (is_logged, is_event) = (
        origin == Origin::Log,
        matches!(origin, Origin::Event { .. }),
    );
    // The API server has already counted this call, and its text is the more trustworthy.
    let is_known = !is_logged
        && now.within(
            if is_event {
                failure.attested
            } else {
                failure.logged
            },
            LOOKBACK,
        );
    failure.is_in_events |= is_event;
    failure.attested = failure.attested.max((!is_event).then_some(at));
    if is_logged {
        let is_certificate = ["x509: ", "tls: failed to verify certificate"]
            .iter()
            .any(|head| cause.starts_with(head));
        failure.logged = failure.logged.max(Some(at));
        failure.logged_certificate_error = failure
            .logged_certificate_error
            .max(is_certificate.then_some(at));
        failure.logged_timeout = failure
            .logged_timeout
            .max((fault == Fault::Hang).then_some(at));
    }
    let (count, refused) = origin.into_parts();
    if refused.is_some() && (failure.refused.is_none() || at >= failure.calls.last) {
        failure.refused = refused;
    }
    let news = if is_known {
        let cause = failure.calls.text.clone();
        sight(&mut failure.calls, cause, 0, at)
    } else {
        sight(&mut failure.calls, cause, count, at)
    };
    failure.fault = faults::of_call(&failure.calls.text);
    news
}

fn note_denial(denials: &mut Denials, message: String, origin: Origin, at: Tick) -> bool {
    let (count, refused) = origin.into_parts();
    if faults::is_internal(&message) {
        sight(
            denials.faulty.get_or_insert_default(),
            message.clone(),
            count,
            at,
        );
    }
    if let Some(refused) = refused {
        let writes = &mut denials.writes;
        let known = writes.iter().position(|(write, _)| *write == refused);
        let (write, mut seen) =
            known.map_or((refused, Sighting::default()), |index| writes.remove(index));
        sight(&mut seen, message.clone(), count, at);
        writes.insert(0, (write, seen));
        writes.truncate(MOST_DENIED_WRITES);
    }
    sight(&mut denials.all, message, count, at)
}

/// Anyone can write an Event, so it must name a real webhook. The logs are read before any is known.
fn has_room(world: &mut World, webhook: &str, origin: &Origin, now: Now) -> bool {
    world
        .failures
        .retain(|_, failure| now.since(failure.calls.last) < LOOKBACK);
    world
        .denials
        .retain(|_, denials| now.since(denials.all.last) < LOOKBACK);
    let is_trusted = !matches!(origin, Origin::Event { .. });
    world.has_webhook(webhook)
        || is_trusted && world.failures.len() + world.denials.len() < MOST_STRANGERS
}

fn sight(seen: &mut Sighting, text: String, occurrences: usize, at: Tick) -> bool {
    let gap = at.since(seen.last);
    let first = seen.count == 0 || gap >= LOOKBACK;
    seen.count = if first {
        occurrences
    } else {
        seen.count.saturating_add(occurrences)
    };
    if first || at >= seen.last {
        seen.last = at;
        seen.text = text;
    }
    first || gap.as_secs() >= 1
}
